"""What the impairments on a path predict for its receiver."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from mcastlab.forwarders.base import Forwarder, RelayState
from mcastlab.measure.evaluate import residue
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.frames import ETHERNET, fragments
from mcastlab.plan.model import Path, Plan, is_ipv6
from mcastlab.results import Expected, LinkState
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.units import show_share

_UDP = 8
# The most that a tunnel of unknown make is taken to add to a packet.
_UNKNOWN_HEADERS = 160
# A loss after recovery is stated if its two bounds are this close: as a share, or of each other.
_CLOSE, _CLOSE_RATIO = 1e-6, 1.1
# Resending that needs more of the relay's share than this meets the limit now and then.
_SAFE_SHARE = 0.8 * residue.SHARE


_Tunnel = tuple[str, str]


class _Unknown(Exception):
    """Says why a figure cannot be worked out."""


@dataclass(frozen=True)
class _Crossing:
    """One packet of the stream on one impaired link."""

    impairment: Impairment
    frames: int
    bits: int
    # How many times the link carries each packet, for all receivers together.
    copies: int
    tunnel: _Tunnel | None


class Predictor:
    def __init__(
        self,
        plan: Plan,
        forwarder: Forwarder,
        flow: Flow,
        links: Mapping[tuple[str, str], LinkState],
        traffic: Traffic,
    ) -> None:
        self._links = links
        self._traffic = traffic
        self._copies = plan.link_stress(flow.sender)
        self._is_over_tcp = bool(plan.overlay and plan.overlay.tunnel == "tcp")
        header, self._plan = 40 if is_ipv6(flow.group) else 20, plan
        self._frames = fragments(
            _UDP + traffic.payload_bytes, header, plan.sending_mtu(flow.sender)
        )
        self._tunnel_frames = self._frames
        self._may_be_cut = (
            not forwarder.tunnel_frames
            and max(self._frames) - ETHERNET + _UNKNOWN_HEADERS > plan.mtus[0]
        )
        if wrap := forwarder.tunnel_frames:
            self._tunnel_frames = [
                wrapped for size in self._frames for wrapped in wrap(plan, size - ETHERNET)
            ]

    def _crossings(self, path: Path) -> list[_Crossing]:
        crossings = []
        for ends, tunnel in zip(path.links(), path.tunnels(), strict=True):
            if ends in self._links:
                frames = self.frames(is_in_tunnel=bool(tunnel))
                impairment = self._links[ends].impairment
                crossings.append(
                    _Crossing(impairment, len(frames), 8 * sum(frames), self._copies[ends], tunnel)
                )
        return crossings

    def frames(self, *, is_in_tunnel: bool) -> list[int]:
        """The lengths of the frames that carry one packet."""
        return self._tunnel_frames if is_in_tunnel else self._frames

    def longest_delay_s(self, path: Path) -> float:
        """The most that the impairments can hold a packet back, if the stream fills every queue."""
        total = 0.0
        for crossing in self._crossings(path):
            fitting = crossing.impairment.queue_packets / crossing.frames + 1
            queued = min(fitting, 2 * self._traffic.count * crossing.copies)
            total += crossing.impairment.time_to_pass_s(queued * crossing.bits / 8)
        return total

    def expect(self, path: Path, relays: Mapping[str, RelayState] = {}) -> Expected:
        if any(self._links[ends].down for ends in path.links() if ends in self._links):
            return Expected(delay_us=None, loss=1.0, note="A link on the path is down.")
        for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True):
            longest = max(self.frames(is_in_tunnel=bool(tunnel))) - ETHERNET
            if longest > self._plan.nodes[near].towards(far).mtu:
                return Expected(delay_us=None, loss=None, note="Packets are over a link's MTU.")
        crossings = self._crossings(path)
        tunnelled = [crossing.impairment for crossing in crossings if crossing.tunnel]
        if self._is_over_tcp and any(
            impairment != Impairment(delay_s=impairment.delay_s) for impairment in tunnelled
        ):
            return Expected(
                delay_us=None, loss=None, note="TCP turns loss and disorder into delay."
            )
        delay_s, note = 0.0, None
        for crossing in crossings:
            delay_s += crossing.impairment.delay_s * (1 - crossing.impairment.reorder)
            if rate := crossing.impairment.rate_bps:
                if (
                    self._traffic.intended_pps
                    * crossing.bits
                    * crossing.copies
                    * (1 + crossing.impairment.duplicate)
                    > rate
                ):
                    return Expected(
                        delay_us=None, loss=None, note="The load is over a link's rate."
                    )
                delay_s += crossing.bits / rate
            varies = crossing.impairment.jitter_s or crossing.impairment.reorder
            if (rate and crossing.copies * crossing.frames > 1) or (
                varies and (crossing.frames > 1 or crossing.impairment.duplicate)
            ):
                note = "The delay depends on the order of copies or fragments."
        delay_us = None if note else round(delay_s * 1e6, 3)
        if any(
            crossing.frames > 1 and (crossing.impairment.burst or crossing.impairment.duplicate)
            for crossing in crossings
        ):
            return Expected(
                delay_us=delay_us,
                loss=None,
                note="Fragments of a packet do not fare independently.",
            )
        if self._may_be_cut and any(each.loss or each.corrupt for each in tunnelled):
            note = "This overlay may cut so long a packet in two, and either part may be lost."
            return Expected(delay_us=delay_us, loss=None, note=note)
        if self._plan.recover_s and any(map(_disturbs_order, tunnelled)):
            try:
                loss = self._loss_after_recovery(path, crossings, self._plan.recover_s, relays)
            except _Unknown as unknown:
                return Expected(delay_us=None, loss=None, note=str(unknown))
            return Expected(
                delay_us=None, loss=loss, note="Packets wait for those that are missing."
            )
        # The kernel's tunnels pass on every copy, as routers do.
        loss = (
            _loss_over(crossings[::-1], 0) if self._plan.has_kernel_datapath else _loss(crossings)
        )
        return Expected(delay_us=delay_us, loss=round(loss, 12), note=note)

    def _ways_back(self, path: Path) -> dict[_Tunnel | None, list[_Crossing]]:
        """What a request meets in each tunnel, in the stream's order of links."""
        found: dict[_Tunnel | None, list[_Crossing]] = {}
        for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True):
            if state := self._links.get((far, near)):
                impairment = Impairment(loss=1) if state.down else state.impairment
                found.setdefault(tunnel, []).append(_Crossing(impairment, 1, 0, 1, tunnel))
        return found

    def _lossy_tunnel(
        self, there: list[_Crossing], back: list[_Crossing], allowed_s: float
    ) -> residue.LossyTunnel:
        both, pps = there + back, self._traffic.intended_pps
        tunnel = residue.LossyTunnel(
            loss=_loss_over((replace(crossing, frames=1) for crossing in reversed(there)), 0),
            request_loss=_loss_over(back, 0),
            round_trip_s=sum(each.impairment.time_to_pass_s(each.bits / 8) for each in both),
            datagrams_per_s=pps * there[0].frames,
        )
        if any(each.impairment.jitter_s or each.impairment.reorder for each in both):
            raise _Unknown("Disorder changes how many resends fit, and causes needless ones.")
        for crossing in there:
            most_bps = pps * crossing.bits * crossing.copies * (1 + residue.SHARE)
            if (rate := crossing.impairment.rate_bps) and most_bps > rate:
                raise _Unknown("With resends, the load may be over a link's rate.")
        if tunnel.tries(allowed_s, allowed_s):
            if any(crossing.impairment.burst for crossing in both):
                raise _Unknown("A burst also takes requests and resends, so tries fail together.")
            if tunnel.resent_share > _SAFE_SHARE:
                raise _Unknown("So much loss takes more resends than a tunnel's share allows.")
        return tunnel

    def _loss_after_recovery(
        self,
        path: Path,
        crossings: list[_Crossing],
        allowed_s: float,
        relays: Mapping[str, RelayState],
    ) -> float:
        ways_back, lossy = self._ways_back(path), list[residue.LossyTunnel]()
        least: dict[_Tunnel, float] = {}
        most: dict[_Tunnel, float] = {}
        overtaking_s = sum(_overtaking_s(each.impairment) for each in crossings if each.tunnel)
        for ends, stretch in groupby(crossings, key=lambda crossing: crossing.tunnel):
            there = list(stretch)
            if ends and _loss_over(reversed(there), 0):
                tunnel = self._lossy_tunnel(there, ways_back.get(ends, []), allowed_s)
                measured = relays[ends[1]].round_trips_s if ends[1] in relays else {}
                if tunnel.is_asked_early(allowed_s, measured.get(ends[0], math.inf)):
                    raise _Unknown(
                        f"{ends[1]} still went by a shorter round trip than its tunnel has."
                    )
                frames = there[0].frames
                least[ends] = _any_of(frames, residue.least_residue(tunnel, allowed_s))
                most[ends] = _any_of(frames, residue.most_residue(tunnel, tuple(lossy), allowed_s))
                lossy.append(tunnel)
        if overtaking_s and (lossy or overtaking_s >= allowed_s):
            raise _Unknown("Waiting for packets that were overtaken uses up the time to recover.")
        low, high = _loss(crossings, least), _loss(crossings, most)
        if high > max(low + _CLOSE, low * _CLOSE_RATIO):
            raise _Unknown(
                "It depends on how much of the time to recover a packet has left: "
                f"from {show_share(low)} to about {show_share(high)}."
            )
        return float(f"{high:.6g}")


def _overtaking_s(impairment: Impairment) -> float:
    """By how much a later packet can get ahead of an earlier one."""
    return 2 * impairment.jitter_s + (impairment.delay_s if impairment.reorder else 0)


def _disturbs_order(impairment: Impairment) -> bool:
    """Whether a packet can arrive while one before it has not."""
    return bool(impairment.loss or impairment.corrupt or _overtaking_s(impairment))


def _any_of(count: int, chance: float) -> float:
    """The chance of at least one in so many, which keeps its digits however small it is."""
    return -math.expm1(count * math.log1p(-chance)) if chance < 1 else 1.0


def _loss(crossings: list[_Crossing], residues: Mapping[_Tunnel, float] = {}) -> float:
    """The chance that no copy of a packet arrives, worked out from the receiver backwards.

    `residues` take the place of the links' loss in tunnels that recover.
    """
    lost = 0.0
    for tunnel, stretch in groupby(reversed(crossings), key=lambda crossing: crossing.tunnel):
        # A relay passes on one copy, however many reach it.
        if tunnel:
            here = residues.get(tunnel, _loss_over(stretch, 0))
            lost = here + (1 - here) * lost
        else:
            lost = _loss_over(stretch, lost)
    return lost


def _loss_over(backwards: Iterable[_Crossing], lost: float) -> float:
    """The expected loss over these links, beyond which each copy still runs that risk."""
    for crossing in backwards:
        loss, twice = crossing.impairment.loss, crossing.impairment.duplicate
        copy_lost = 1 - (1 - crossing.impairment.corrupt) ** crossing.frames * (1 - lost)
        # netem's rule: a loss cancels a duplication, and the copy runs the risk of loss again.
        none, two = 1 - (1 - (1 - twice) * loss) ** crossing.frames, twice * (1 - loss) ** 2
        lost = none + (1 - none - two) * copy_lost + two * copy_lost**2
    return lost
