"""One of the streams of an attempt, from its receivers' start to its trial."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from mcastlab.measure.diagnosis import switches
from mcastlab.measure.diagnosis.counters import Reading
from mcastlab.measure.evaluate.assembly import assemble
from mcastlab.measure.evaluate.outages import (
    OutageAnalysis,
    first_departure_ns,
    latest_departures_s,
)
from mcastlab.measure.evaluate.validity import Circumstances
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.paths_seen import PathsSeen
from mcastlab.measure.session import routes
from mcastlab.measure.session.schedule import Audience
from mcastlab.measure.stream import channels
from mcastlab.measure.stream.commands import Flow, Stream
from mcastlab.measure.stream.feeds import Delivery
from mcastlab.measure.stream.records import (
    Record,
    RecordFiles,
    clock_was_set,
    delivery_spread,
    on_senders_clock,
    read_records,
)
from mcastlab.measure.stream.testers import Testers
from mcastlab.measure.stream.unwanted import UnwantedCount
from mcastlab.plan.paths import for_receivers
from mcastlab.results import ChannelChange, Clock, Event, Reroute, Trial
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.traffic import Traffic

_ANALYSIS_S_PER_RECORD = 20e-6


class Leg:
    def __init__(
        self,
        survey: NetworkState,
        flow: Flow,
        port: int,
        traffic: Traffic,
        ttl: int,
        lasting: Testers | None,
        *,
        only: Sequence[str] | None,
        has_company: bool,
    ) -> None:
        """Reads the counters. A channel goes `only` to the receivers that change to it."""
        self._survey, self._context, self.flow = survey, survey.context, flow
        network = self._context.network
        self.clock_offsets = network.compare_clocks(flow.sender)
        self.id, self._before = self._context.recorder.next_id(), survey.read(flow)
        graph = survey.follow(flow, self._before)
        plan = survey.plan if only is None else for_receivers(survey.plan, only)
        self.conditions = replace(
            survey.conditions(flow, traffic, ttl), plan=plan, has_company=has_company
        )
        stream = Stream(plan, flow, port)
        self.files = RecordFiles(network, self._context.recorder.folder, self.id, stream.paths)
        self.testers, self._unwanted = Testers(network, stream), UnwantedCount(network, stream)
        self.audience = Audience(flow.group, only is None, self.testers.receivers, lasting)
        self.paths = PathsSeen(self._context, plan, flow, graph)
        self.sent: Any = None
        self._heard: dict[str, Any] = {}
        self._forgotten: dict[tuple[str, str], str] = {}
        self._offsets_ns: dict[str, int] = {}
        self._records: dict[str, list[Record]] = {}
        self._analysis_timeout_s, self._growth = 0.0, Reading()
        self.deliveries: dict[str, Delivery] = {}

    def start_receivers(self, scope: ExitStack) -> None:
        scope.enter_context(self.testers).start_receivers(self.files.arguments)
        events = self._context.draws.events
        changing = {event.nodes[0] for event in events if event.action in (*ON_MEMBERS, "crash")}
        scope.enter_context(closing(self._unwanted)).start(changing)

    def conclude(self, dead: set[str], *, has_changed: bool) -> None:
        """Tells the receivers how long to wait, now that it is known what the links have been."""
        links, conditions = self._context.links, self.conditions
        forgotten = switches.forgotten_ports(self._context.network, self.flow.group, dead)
        members = (
            path for name, path in conditions.paths.items() if name not in self.audience.absent
        )
        crossed = {ends for path in members if path.receiver not in dead for ends in path.links()}
        self._forgotten = {ends: words for ends, words in forgotten.items() if ends in crossed}
        worst = conditions.at_worst(links.worst(), has_changed=has_changed)
        backlogs, longest_s = links.backlogs(), 0.0
        for name, receiver in self.testers.receivers.items():
            waiting = worst.waiting(name, backlogs)
            receiver.say(waiting.order())
            longest_s = max(longest_s, waiting.wait_s)
        analysis_s = conditions.traffic.count * len(conditions.paths) * _ANALYSIS_S_PER_RECORD
        self.testers.tell_sent(self.sent)
        self._analysis_timeout_s = analysis_s * conditions.timeout_scale + 10 * longest_s

    def hear(self) -> None:
        self._heard = self.testers.figures(self._analysis_timeout_s)

    def stop_counting(self) -> None:
        self._unwanted.stop()

    def read_counters(self) -> None:
        self.files.collect()
        self._growth = self._survey.read(self.flow).since(self._before)
        self._growth.forgotten = self._forgotten
        if any(heard["lost"] for heard in self._heard.values()):
            self._growth.protocols = routes.read_protocols(self._context, self.flow)

    def _correct_clocks(self, clocks: Mapping[str, Clock]) -> None:
        for name in clocks.keys() & self._heard.keys():
            self._heard[name] = on_senders_clock(
                self._heard[name], clocks[name], self.files.paths[name]
            )
            self._offsets_ns[name] = round(clocks[name].offset_us * 1e3)

    def _analyse(self, events: list[Event], observed_ns: int, *, is_feed: bool) -> float:
        """Gives each receiver its outages. Returns when the first packet left, after `observed_ns`."""
        pps, plan = self.conditions.traffic.intended_pps, self.conditions.plan
        self._records = {name: read_records(path) for name, path in self.files.paths.items()}
        start_ns = first_departure_ns(self._records, pps, observed_ns)
        start_s = (start_ns - observed_ns) / 1e9
        for event in events:
            event.at_s = round(event.at_s - start_s, 6)
        departures_s = []
        if events and not any(map(clock_was_set, self._heard.values())):
            most_late_s = self.sent["pacing_error_us"]["max"] / 1e6
            count = self.conditions.traffic.count
            departures_s = latest_departures_s(self._records, start_ns, pps, count, most_late_s)
        analysis = OutageAnalysis(
            start_ns, pps, events, self.audience.absent_at_start, plan.parents(), departures_s
        )
        for name, records in self._records.items():
            heard = self._heard[name]
            if is_feed:
                self.deliveries[name] = Delivery.of(heard, records, analysis.owed(name, heard))
            # A draw without any event has no outage, which counts in their mean too.
            if events or plan.schedules:
                self._heard[name] = analysis.account(name, heard, records)
        return start_s

    def trial(
        self,
        fields: Mapping[str, Any],
        seen: Circumstances,
        observed_ns: int,
        reroutes: Sequence[Reroute],
        dead: set[str],
        *,
        has_records: bool,
        has_spread: bool,
    ) -> Trial:
        """The times of `reroutes` and of the fields' events count from `observed_ns`."""
        self._correct_clocks(self.clock_offsets())
        events = [
            event.model_copy()
            for event in fields["events"]
            if event.kind not in ON_MEMBERS or self.audience.is_meant_by(event)
        ]
        as_heard, start_s = dict(self._heard), 0.0
        if has_records:
            start_s = self._analyse(events, observed_ns, is_feed=bool(fields["feeds"]))
        # Nobody can leave a unicast stream, so there its socket takes what it is not owed too.
        taken = self._heard if self.conditions.plan.mode == "unicast" else as_heard
        has_fragments = len(self.conditions.predictor.frames(is_in_tunnel=False)) > 1
        spread = delivery_spread(self.files.paths, as_heard) if has_spread else None
        stored_as = self.files.finish()
        for name, heard in self._heard.items():
            is_unsure = has_fragments and bool(heard["lost"])
            unwanted = self._unwanted.at_receiver(name, taken[name], has_fragments=is_unsure)
            heard |= {"records": stored_as.get(name), "unwanted": unwanted}
        own = {
            "id": self.id,
            "cpu": fields["cpu"].model_copy(),
            "events": events,
            "delivery_spread_us": spread,
            "routing": self.paths.routing(reroutes, start_s),
            "bystanders": self._unwanted.bystanders(),
            "is_channel": not self.audience.is_main,
        }
        seen = replace(seen, unrouted=self._survey.newly_unrouted(self._growth))
        trial = assemble(
            self.conditions,
            self.sent,
            self._heard,
            self._growth,
            seen,
            self.paths.graph,
            self.paths.later(),
            **{**fields, **own},
        )
        trial.diagnosis += switches.floods(self._context.network, trial.unwanted(), dead)
        return trial

    def channel_changes(self, left: dict[channels.Join, str]) -> Iterator[ChannelChange]:
        for name, orders in self.audience.orders.items():
            if not clock_was_set(self._heard[name]):
                offset_ns = self._offsets_ns.get(name, 0)
                times_ns = [
                    time_ns - offset_ns for time_ns in self.testers.membership_times_ns(name)
                ]
                yield from channels.changes_to(
                    self.flow.group, left, orders, times_ns, self._records[name]
                )
