"""One sender and group in the course of a watch, whether or not anything is sent there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mcastlab.measure.diagnosis import switches
from mcastlab.measure.diagnosis.counters import Reading
from mcastlab.measure.evaluate.waiting import LINGER_S, WAIT_S
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.paths_seen import PathsSeen
from mcastlab.measure.session import routes
from mcastlab.measure.stream.commands import Flow, Stream
from mcastlab.measure.watching.matching import Port, Reach
from mcastlab.measure.watching.taps import FlowKey, Tap
from mcastlab.plan.model import MTU
from mcastlab.results import Event
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.traffic import Traffic


class WatchedStream:
    def __init__(self, survey: NetworkState, flow: Flow) -> None:
        """Reads the counters."""
        self._survey, self._context, self.flow = survey, survey.context, flow
        self._before = survey.read(flow)
        graph = survey.follow(flow, self._before)
        # The traffic is a stand-in until the flows are known.
        self.conditions = replace(survey.conditions(flow, Traffic(MTU, 1, 1)), has_company=True)
        self.paths = PathsSeen(self._context, survey.plan, flow, graph)
        self.growth = Reading()

    def hold_s(self, *, has_changed: bool) -> float:
        """How long what has been sent so far can still be under way, by the links' settings."""
        links = self._context.links
        worst, backlogs = (
            self.conditions.at_worst(links.worst(), has_changed=has_changed),
            links.backlogs(),
        )
        longest_s = max(worst.waiting(name, backlogs).listen_s for name in worst.paths)
        return longest_s + (LINGER_S - WAIT_S) * self._survey.timeout_scale

    def device(self, receiver: str) -> str:
        return Stream(self.conditions.plan, self.flow, 0).device(receiver)

    def ports(
        self, taps: Mapping[str, Tap], keys: Sequence[FlowKey], events: Sequence[Event]
    ) -> list[Port]:
        """Each receiver's own, and every other port at which those flows arrived."""
        own = [
            Port(taps[name], self.device(name), self.reach(name, events))
            for name in self.conditions.paths
        ]
        wait_s, known = (
            max(port.reach.wait_s for port in own),
            {(port.tap, port.device) for port in own},
        )
        anyhow = Reach(
            0,
            wait_s,
            wait_s,
            keeps_order=False,
            duplicates=any(port.reach.duplicates for port in own),
        )
        reached = dict.fromkeys(
            (tap, device) for tap in taps.values() for key in keys for device in tap.arrivals(key)
        )
        return own + [Port(*place, anyhow, stray=True) for place in reached if place not in known]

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
        has_moved = bool(self.paths.later()[receiver]) or (has_changed and can_move)
        is_reimpaired = any(event.kind == "impair" for event in events)
        is_steady = not (has_moved or is_reimpaired)
        return Reach(
            least_s=sum(0 if each.reorder else each.delay_s - each.jitter_s for each in first)
            if is_steady
            else 0,
            likely_s=wait_s + (LINGER_S - WAIT_S) * self._survey.timeout_scale,
            wait_s=wait_s,
            keeps_order=is_steady and not any(each.jitter_s or each.reorder for each in first),
            duplicates=has_moved or any(each.duplicate for each in (first if is_steady else ever)),
        )

    def read_counters(self, dead: set[str], members: set[str]) -> None:
        """`members` are the receivers that still want the group."""
        self.growth = self._survey.read(self.flow).since(self._before)
        forgotten = switches.forgotten_ports(self._context.network, self.flow.group, dead)
        crossed = {ends for name in members - dead for ends in self.conditions.paths[name].links()}
        self.growth.forgotten = {
            ends: words for ends, words in forgotten.items() if ends in crossed
        }
        self.growth.protocols = routes.read_protocols(self._context, self.flow)
