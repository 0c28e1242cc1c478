"""One sender and group in the course of a watch, whether or not anything is sent there."""

from collections.abc import Mapping, Sequence

from mcastlab.measure.evaluate.waiting import LINGER_S, WAIT_S
from mcastlab.measure.mcastperf import FlowKey
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.tracked_stream import TrackedStream
from mcastlab.measure.stream.commands import Flow, Stream
from mcastlab.measure.watching.matching import ArrivalPort, Reach
from mcastlab.measure.watching.taps import Tap
from mcastlab.plan.model import MTU
from mcastlab.results import Event
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.traffic import Traffic


class WatchedStream(TrackedStream):
    def __init__(self, state: NetworkState, flow: Flow) -> None:
        # The traffic is a stand-in until the flows are known.
        super().__init__(state, flow, Traffic(MTU, 1, 1), has_company=True)

    def hold_s(self, *, has_changed: bool) -> float:
        """Returns how long what has been sent so far can still be under way, by the links' settings."""
        links = self._context.links
        worst = self.conditions.at_worst(links.worst(), has_changed=has_changed)
        backlogs = links.backlogs()
        longest_s = max(worst.waiting(name, backlogs).listen_s for name in worst.paths)
        return longest_s + (LINGER_S - WAIT_S) * self._state.timeout_scale

    def device(self, receiver: str) -> str:
        return Stream(self.conditions.plan, self.flow, 0).device(receiver)

    def ports(
        self, taps: Mapping[str, Tap], keys: Sequence[FlowKey], events: Sequence[Event]
    ) -> list[ArrivalPort]:
        """Returns each receiver's own port, and then every other at which these flows arrived."""
        own = [
            ArrivalPort(taps[name], self.device(name), self.reach(name, events))
            for name in self.conditions.paths
        ]
        wait_s = max(port.reach.wait_s for port in own)
        duplicates = any(port.reach.duplicates for port in own)
        anyhow = Reach(0, wait_s, wait_s, keeps_order=False, duplicates=duplicates)
        known = {(port.tap, port.device) for port in own}
        reached = dict.fromkeys(
            (tap, device) for tap in taps.values() for key in keys for device in tap.arrivals(key)
        )
        return own + [
            ArrivalPort(*place, anyhow, stray=True) for place in reached if place not in known
        ]

    def reach(self, receiver: str, events: Sequence[Event]) -> Reach:
        has_changed = any(event.kind not in ON_MEMBERS for event in events)
        worst = self.conditions.at_worst(self._context.links.worst(), has_changed=has_changed)
        plan, wait_s = worst.plan, worst.waiting(receiver).wait_s
        first, ever = (
            [links[ends].impairment for ends in worst.paths[receiver].links() if ends in links]
            for links in (self.conditions.links, worst.links)
        )
        can_move = (
            plan.routes_can_change
            or plan.has_measured_tree
            or self._context.forwarder.chooses_routes
        )
        has_moved = bool(self.paths.later(receiver)) or (has_changed and can_move)
        is_reimpaired = any(event.kind == "impair" for event in events)
        is_steady = not (has_moved or is_reimpaired)
        least_s = sum(link.delay_s - link.jitter_s for link in first if not link.reorder)
        return Reach(
            least_s=least_s if is_steady else 0,
            likely_s=wait_s + (LINGER_S - WAIT_S) * self._state.timeout_scale,
            wait_s=wait_s,
            keeps_order=is_steady and not any(link.jitter_s or link.reorder for link in first),
            duplicates=has_moved or any(link.duplicate for link in (first if is_steady else ever)),
        )
