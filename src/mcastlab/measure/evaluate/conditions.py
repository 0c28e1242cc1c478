"""The conditions under which a stream runs, and what follows from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from mcastlab.backends.impairers.links import Direction
from mcastlab.forwarders.base import Forwarder, RelayState
from mcastlab.measure.diagnosis.events import EarlierChanges
from mcastlab.measure.evaluate.expectation import Predictor
from mcastlab.measure.evaluate.waiting import LINGER_S, WAIT_S, Waiting, longest_hold_s
from mcastlab.measure.observe.seen_flow import SeenPath
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.model import MTU, Path, Plan
from mcastlab.results import (
    Expected,
    LinkState,
)
from mcastlab.spec import limits
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.traffic import Traffic

PROBE_PPS = 50.0
EMULATED_SLOWDOWN = 5
_ONE_FULL_PACKET = Traffic(MTU, 1, 1)


@dataclass(frozen=True)
class StreamConditions:
    plan: Plan
    forwarder: Forwarder
    flow: Flow
    links: Mapping[tuple[str, str], LinkState]
    # How many times longer than usual everything may take.
    timeout_scale: int
    # The default stands in for traffic that is not yet known.
    traffic: Traffic = _ONE_FULL_PACKET
    ttl: int = MAX_TTL
    # Whether the network was changed while the stream ran.
    has_changed: bool = False
    # Whether other streams ran with it, or may have.
    has_company: bool = False
    # The nodes whose forwarder had been killed before it began.
    killed: Sequence[str] = ()
    earlier_changes: EarlierChanges | None = None

    def for_probe(self, timeout_s: float | None) -> Self:
        """Returns the conditions with a probe's traffic, which lasts until its timeout."""
        # Slow enough to leave no queue behind on the thinnest link.
        rates_bps = filter(None, (link.impairment.rate_bps for link in self.links.values()))
        most_pps = min(rates_bps, default=math.inf) / 4000 / len(self.plan.named("receiver"))
        pps = max(0.1, min(max(PROBE_PPS, 2 * self.flow.groups / self.timeout_scale), most_pps))
        one = replace(self, traffic=Traffic(limits.PAYLOAD_BYTES[0], pps, 1))
        if timeout_s is None:
            timeout_s = self.forwarder.converges_within_s + 20 * self.flow.groups / pps
            timeout_s += 5 * (self.timeout_scale + one.longest_delay_s)
        return replace(one, traffic=replace(one.traffic, count=math.ceil(pps * timeout_s) + 1))

    @cached_property
    def paths(self) -> dict[str, Path]:
        return {path.receiver: path for path in self.plan.paths_from(self.flow.sender)}

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.plan, self.forwarder, self.flow, self.links, self.traffic)

    @property
    def _may_lose(self) -> bool:
        return not all(link.impairment.only_delays for link in self.links.values())

    @cached_property
    def longest_delay_s(self) -> float:
        return max(
            self.predictor.longest_delay_s(path) + (self._recovery_s(path) if self._may_lose else 0)
            for path in self.paths.values()
        )

    @property
    def counted_after_s(self) -> float:
        """How long after the last packet the stream can still move a counter.

        A tunnel may learn of a last, lost datagram only when its sender is about to forget it,
        as the notes that tell of it are lost too. It then waits its whole time before it gives up.
        """
        resending_s = self.plan.tunnels.resends_for_s if self._may_lose else None
        return self.longest_delay_s + (resending_s or 0)

    def _recovery_s(self, path: Path) -> float:
        """Returns how long tunnels that recover can hold a packet. Each may first have to miss it."""
        tunnels, count = self.plan.tunnels, max(0, len(path.relays) - 1)
        return (tunnels.resends_for_s or 0) + count * tunnels.notices_loss_within_s

    @property
    def time_limit_s(self) -> float:
        """The time after which the sender gives up. It has long made the trial void by then."""
        return 2 * self.traffic.duration_s + 5

    def waiting(self, receiver: str, backlogs: Mapping[Direction, int] = {}) -> Waiting:
        """Returns a receiver's waiting times. `backlogs` are the bytes on each link at the end."""
        path, slack_s = self.paths[receiver], WAIT_S * self.timeout_scale
        impairments = {ends: state.impairment for ends, state in self.links.items()}
        links = path.links()
        may_have_moved = self.plan.has_measured_tree or self.plan.routes_can_change
        if (self.has_changed and may_have_moved) or not self.plan.tunnels.follow_the_plan:
            # Any link may be on the path that it has now.
            links += [ends for ends in impairments if ends not in links]
        crossed = [impairments[ends] for ends in links if ends in impairments]
        longest_s = longest_hold_s(links, impairments, self.plan.frame_bytes)
        ahead_bytes = sum(backlogs.get(ends, 0) for ends in links)
        behind_s = sum(impairment.time_to_pass_s(ahead_bytes) for impairment in crossed)
        own_s = self.predictor.longest_delay_s(path)
        hold_s = max(own_s, min(longest_s, behind_s))
        # Only a duplicate can come after the last packet, so only then is there a wait for it.
        duplicate_s = hold_s if any(impairment.duplicate for impairment in crossed) else 0
        slack_s += self._recovery_s(path)
        return Waiting(
            wait_s=slack_s + max(own_s, longest_s),
            listen_s=slack_s + hold_s,
            linger_s=LINGER_S * self.timeout_scale + duplicate_s,
        )

    def at_worst(self, worst: Mapping[Direction, Impairment], *, has_changed: bool) -> Self:
        """Returns the conditions with the slowest that each link has been."""
        links = {
            (a, b): LinkState(source=a, target=b, impairment=impairment)
            for (a, b), impairment in worst.items()
        }
        return replace(self, links=links, has_changed=has_changed)

    def expect(
        self,
        seen: SeenPath | None,
        copies: Mapping[Direction, float],
        relays: Mapping[str, RelayState],
    ) -> Expected:
        """Returns what the impairments predict on the path that a receiver was seen to have."""
        if seen is None or not copies:
            return Expected(delay_us=None, loss=None, note="Its path was not seen.")
        states = (self.links.get(ends) for ends in seen.path.links())
        if self.has_company and any(state and state.impairment.rate_bps for state in states):
            return Expected(delay_us=None, loss=None, note="Other streams may share a link's rate.")
        return self.predictor.expect(seen.path, relays, seen.steps, copies)
