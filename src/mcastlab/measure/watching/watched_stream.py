"""One sender and group in the course of a watch, whether or not anything is sent there."""

from collections.abc import Mapping, Sequence
from functools import partial

from mcastlab.measure.evaluate.waiting import LINGER_S, WAIT_S
from mcastlab.measure.mcastperf import FlowKey
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.seen_flow import SeenFlow
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.observe.sightings import FlowCount
from mcastlab.measure.observe.tracked_stream import TrackedStream
from mcastlab.measure.stream.commands import Flow, Stream
from mcastlab.measure.watching.matching import ArrivalPort, Reach
from mcastlab.measure.watching.taps import Tap
from mcastlab.plan.model import MTU, Path
from mcastlab.results import Event
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.traffic import Traffic


def _is_of(key: FlowKey, flow: FlowCount) -> bool:
    return (flow.source, flow.destination, flow.port) == key


class WatchedStream(TrackedStream):
    def __init__(self, state: NetworkState, flow: Flow) -> None:
        # The traffic is a stand-in until the flows are known.
        super().__init__(state, flow, Traffic(MTU, 1, 1), has_company=True)
        # By each of its flows, once the watch has ended.
        self.seen: dict[FlowKey, SeenFlow] = {}

    def note_seen(self, sight: Sight, keys: Sequence[FlowKey]) -> None:
        for key in keys:
            self.seen[key] = sight.flow(self.flow.sender, partial(_is_of, key))

    def _paths(self, receiver: str) -> list[Path]:
        """Returns the paths that any of its flows took to a receiver, or else the expected one."""
        taken = {
            tuple(own.path.nodes): own.path
            for flow in self.seen.values()
            for own in flow.paths(receiver, has_changed=True)
        }
        return list(taken.values()) or [self.conditions.paths[receiver]]

    def hold_s(self, *, has_changed: bool) -> float:
        """Returns how long what has been sent so far can still be under way, by the links' settings."""
        links = self.context.links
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
        worst = self.conditions.at_worst(self.context.links.worst(), has_changed=has_changed)
        plan, wait_s = worst.plan, worst.waiting(receiver).wait_s
        path, *later = self._paths(receiver)
        first, ever = (
            [links[ends].impairment for ends in path.links() if ends in links]
            for links in (self.conditions.links, worst.links)
        )
        can_move = (
            plan.routes_can_change
            or plan.has_measured_tree
            or self.context.forwarder.chooses_routes
        )
        has_moved = bool(later) or (has_changed and can_move)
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
