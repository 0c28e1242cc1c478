"""The loss that is left in tunnels that resend, where links lose each datagram independently."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

# Of mcastrelay, as docs/relay-protocol.md describes it: the share of fresh bytes that it resends,
# and the part of the time allowed after which it tells of a last datagram.
SHARE, NOTICE = 0.25, 0.1
_ROUND_TRIPS, _MARGIN_S, _MOST_TRIES, _MOST_COPIES = 1.25, 0.002, 50, 4
# A relay doubts a round trip over this part of the time allowed, until it has seen no shorter one.
_DOUBTED = 0.2
# What the relays themselves may add to a round trip.
_HANDLING_S = 0.001
# Waiting times are counted in this many steps of the time allowed.
_STEPS = 100


@dataclass(frozen=True)
class LossyTunnel:
    loss: float
    # Of the way back, which requests take.
    request_loss: float
    round_trip_s: float
    datagrams_per_s: float

    def retry_gap_s(self, allowed_s: float) -> float:
        return max(_ROUND_TRIPS * self.round_trip_s + _MARGIN_S, allowed_s / _MOST_TRIES)

    def tries(self, allowed_s: float, left_s: float) -> int:
        """How many requests can be answered in the time that is left."""
        return max(0, math.floor((left_s - self.round_trip_s) / self.retry_gap_s(allowed_s)) + 1)

    def is_asked_early(self, allowed_s: float, least_measured_s: float) -> bool:
        """Whether more tries fit than should, as they do for some seconds after a delay has grown."""
        believed_s = max(least_measured_s, _DOUBTED * allowed_s)
        if believed_s >= self.round_trip_s:
            return False
        believed = replace(self, round_trip_s=believed_s)
        left_s = allowed_s - self.round_trip_s + believed_s
        return believed.tries(allowed_s, left_s) > self.tries(allowed_s, allowed_s)

    def missing_after(self, tries: int) -> float:
        """Each request is sent in one copy more than the last."""
        unheard = (self.request_loss ** min(_MOST_COPIES, done + 1) for done in range(tries))
        return self.loss * math.prod(lost + (1 - lost) * self.loss for lost in unheard)

    @property
    def resent_share(self) -> float:
        """Resent over fresh datagrams, if each is sent until it arrives."""
        return self.loss / (1 - self.loss) if self.loss < 1 else math.inf


def least_residue(tunnel: LossyTunnel, allowed_s: float) -> float:
    """The share of datagrams that is given up, if each has all of the time."""
    return tunnel.missing_after(tunnel.tries(allowed_s, allowed_s))


@lru_cache(maxsize=1024)
def _missing_by_step(tunnel: LossyTunnel, allowed_s: float) -> list[float]:
    """The chance that a datagram is missing so many steps after it was due, on a slow relay."""
    slow = replace(tunnel, round_trip_s=tunnel.round_trip_s + _HANDLING_S)
    after = [slow.missing_after(tries) for tries in range(slow.tries(allowed_s, allowed_s) + 1)]
    # The next datagram or note that arrives shows the loss, and some of those are lost too.
    notices = [
        (
            slow.loss**lost * (1 - slow.loss),
            min(
                (lost + 1) / slow.datagrams_per_s,
                NOTICE * allowed_s + lost * slow.retry_gap_s(allowed_s),
            ),
        )
        for lost in range(_MOST_TRIES)
    ]
    unnoticed = slow.loss**_MOST_TRIES * slow.loss
    return [
        unnoticed
        + sum(
            chance * after[slow.tries(allowed_s, allowed_s * step / _STEPS - notice_s)]
            for chance, notice_s in notices
        )
        for step in range(_STEPS + 1)
    ]


def _waits(tunnel: LossyTunnel, allowed_s: float) -> list[float]:
    """The chance of each wait in steps. A datagram waits for itself and for all before it."""
    per_step = tunnel.datagrams_per_s * allowed_s / _STEPS
    longer, earlier = [0.0], 0.0
    for missing in _missing_by_step(tunnel, allowed_s)[-2::-1]:
        earlier += per_step * missing
        # The number of those that are still missing is close to Poisson's.
        longer.append(missing - (1 - missing) * math.expm1(-earlier))
    longer = [1.0, *reversed(longer)]
    return [longer[step] - longer[step + 1] for step in range(_STEPS + 1)]


@lru_cache(maxsize=1024)
def _waited(tunnels: tuple[LossyTunnel, ...], allowed_s: float) -> list[float]:
    """The chance of each sum of waits in those tunnels. No packet waits longer than is allowed."""
    if not tunnels:
        return [1.0]
    total, waits = [0.0] * (_STEPS + 1), _waits(tunnels[-1], allowed_s)
    for before, chance in enumerate(_waited(tunnels[:-1], allowed_s)):
        for wait, other in enumerate(waits):
            total[min(_STEPS, before + wait)] += chance * other
    return total


def most_residue(tunnel: LossyTunnel, before: tuple[LossyTunnel, ...], allowed_s: float) -> float:
    """The share of datagrams that is given up, if waits in the tunnels before it add up."""
    missing = _missing_by_step(tunnel, allowed_s)
    return sum(
        chance * missing[_STEPS - spent] for spent, chance in enumerate(_waited(before, allowed_s))
    )
