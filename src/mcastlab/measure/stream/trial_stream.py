"""One of the streams of an attempt, from its receivers' start to its trial."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property

from mcastlab.measure.diagnosis import switches
from mcastlab.measure.evaluate.assembly import StreamEvidence, assemble
from mcastlab.measure.evaluate.outages import (
    OutageAnalysis,
    first_departure_ns,
    latest_departures_s,
)
from mcastlab.measure.mcastperf import SenderStats
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.observe.tracked_stream import TrackedStream
from mcastlab.measure.session.context import Observed, events_from
from mcastlab.measure.session.schedule import Audience
from mcastlab.measure.stream import channels
from mcastlab.measure.stream.commands import Flow, Stream
from mcastlab.measure.stream.feeds import Delivery
from mcastlab.measure.stream.records import (
    PacketRecord,
    RecordFiles,
    delivery_spread,
    on_senders_clock,
    read_records,
)
from mcastlab.measure.stream.testers import Testers
from mcastlab.measure.stream.unwanted import UnwantedCount
from mcastlab.plan.events import Join
from mcastlab.results import ChannelChange, Clock, Event, Receiver, Trial
from mcastlab.results.parts import ReceiverStats
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.traffic import Traffic

_ANALYSIS_S_PER_RECORD = 20e-6


class TrialStream(TrackedStream):
    """A stream of the lab's own tester: the only one of its attempt, a feed, or a channel."""

    # Set once the sender has ended.
    sender_stats: SenderStats
    # Set by `trial`, if it has records.
    _analysis: OutageAnalysis

    def __init__(
        self,
        state: NetworkState,
        flow: Flow,
        port: int,
        traffic: Traffic,
        ttl: int,
        lasting: Testers | None,
        *,
        only: Sequence[str] | None,
        has_company: bool,
    ) -> None:
        """Prepares the stream. `lasting` are the receivers that stay members between trials."""
        network, recorder = state.context.network, state.context.recorder
        self._compare_clocks, self.id = network.compare_clocks(flow.sender), recorder.next_id()
        super().__init__(state, flow, traffic, ttl, only=only, has_company=has_company)
        stream = Stream(self.conditions.plan, flow, port)
        self.files = RecordFiles(network, recorder.folder, self.id, stream.paths)
        self.testers, self._unwanted = Testers(network, stream), UnwantedCount(network, stream)
        self.audience = Audience(flow.group, only is None, self.testers.receivers, lasting)
        self._receiver_stats: dict[str, ReceiverStats] = {}
        self._offsets_ns: dict[str, int] = {}
        self._records: dict[str, list[PacketRecord]] = {}
        self._analysis_timeout_s = 0.0

    def start_receivers(self, scope: ExitStack) -> None:
        scope.enter_context(self.testers).start_receivers(self.files.arguments)
        scope.enter_context(closing(self._unwanted)).start(self.context.draws.changing_members())

    def end_receivers(self, *, has_changed: bool) -> None:
        """Tells the receivers what was sent, and how long the links as they were can hold it."""
        links, conditions = self.context.links, self.conditions
        worst = conditions.at_worst(links.worst(), has_changed=has_changed)
        backlogs, longest_s = links.backlogs(), 0.0
        for name, receiver in self.testers.receivers.items():
            waiting = worst.waiting(name, backlogs)
            receiver.say(waiting.order())
            longest_s = max(longest_s, waiting.wait_s)
        analysis_s = conditions.traffic.count * len(conditions.paths) * _ANALYSIS_S_PER_RECORD
        self.testers.tell_sent(self.sender_stats)
        self._analysis_timeout_s = analysis_s * conditions.timeout_scale + 10 * longest_s

    def wait_for_receivers(self) -> None:
        self._receiver_stats = self.testers.receiver_stats(self._analysis_timeout_s)
        self._unwanted.stop()

    def collect(self) -> None:
        """Fetches the records, and reads the counters again."""
        self.files.collect()
        self.read_counters(may_have_lost=any(stats.lost for stats in self._receiver_stats.values()))

    @cached_property
    def clocks(self) -> Mapping[str, Clock]:
        """The clocks that differ from the sender's. Read it once the links work again."""
        return self._compare_clocks()

    def _correct_clocks(self) -> None:
        for name, clock in self.clocks.items():
            if stats := self._receiver_stats.get(name):
                self._receiver_stats[name] = on_senders_clock(stats, clock, self.files.paths[name])
                self._offsets_ns[name] = round(clock.offset_us * 1e3)

    def _analyse_records(self, events: list[Event], observed_ns: int) -> OutageAnalysis:
        """Reads the records. The times of `events` count from `observed_ns`."""
        traffic, pps = self.conditions.traffic, self.conditions.traffic.intended_pps
        self._records = {name: read_records(path) for name, path in self.files.paths.items()}
        start_ns = first_departure_ns(self._records, pps, observed_ns)
        departures_s = []
        if events and not any(stats.clock_was_set for stats in self._receiver_stats.values()):
            late_s = self.sender_stats.pacing_error_us.max / 1e6
            departures_s = latest_departures_s(self._records, start_ns, pps, traffic.count, late_s)
        events = events_from((start_ns - observed_ns) / 1e9, events)
        absent, peers = self.audience.absent_at_start, self.conditions.plan.parents()
        return OutageAnalysis(start_ns, pps, events, absent, peers, departures_s)

    def trial(
        self,
        sight: Sight,
        observed: Observed,
        observed_ns: int,
        dead: set[str],
        *,
        has_records: bool,
        has_spread: bool,
        **fields: object,
    ) -> Trial:
        """Makes the stream's trial. `observed_ns` is the observation's start on the sender's clock."""
        self._correct_clocks()
        conditions, all_stats = self.conditions, self._receiver_stats
        receivers = [self.receiver(Receiver, name, stats) for name, stats in all_stats.items()]
        events = [
            event.model_copy()
            for event in observed.events
            if event.kind not in ON_MEMBERS or self.audience.is_meant_by(event)
        ]
        start_s, gaps = 0.0, {}
        if has_records:
            self._analysis = analysis = self._analyse_records(events, observed_ns)
            start_s, events = (analysis.start_ns - observed_ns) / 1e9, list(analysis.events)
            # A draw without any event has no outage, which counts in their mean too.
            if events or conditions.plan.schedules:
                for receiver in receivers:
                    gaps[receiver.name] = analysis.account(receiver, self._records[receiver.name])
        has_fragments = len(conditions.predictor.frames(is_in_tunnel=False)) > 1
        spread = delivery_spread(self.files.paths, all_stats) if has_spread else None
        stored_as = self.files.finish()
        for receiver in receivers:
            # Nobody can leave a unicast stream, so there its socket takes what it is not owed too.
            taken = receiver if conditions.plan.mode == "unicast" else all_stats[receiver.name]
            receiver.records = stored_as.get(receiver.name)
            receiver.unwanted = self._unwanted.at_receiver(
                receiver.name, taken, may_lack_fragments=has_fragments and receiver.lost > 0
            )
        unrouted = self._state.newly_unrouted(self.counter_delta)
        validity = replace(observed.evidence, unrouted=unrouted)
        observed = replace(observed, events=events, evidence=validity)
        seen = sight.flow(self.flow.sender, lambda flow: flow.port == self.testers.stream.port)
        trial = assemble(
            Trial,
            StreamEvidence(self, conditions, self.counter_delta, sight, seen, observed, gaps),
            receivers,
            **dict(self.sender_stats) | fields,
            id=self.id,
            delivery_spread_us=spread,
            routing=self.routing(observed.reroutes, start_s),
            bystanders=self._unwanted.bystanders(),
            is_channel=not self.audience.is_main,
        )
        trial.diagnosis += switches.floods(self.context.network, trial.unwanted(), dead)
        return trial

    def deliveries(self) -> dict[str, Delivery]:
        """Returns each receiver's packets of this feed. Call it after `trial`, with records."""
        return {
            name: Delivery.of(stats, self._records[name], self._analysis.owed(name, stats))
            for name, stats in self._receiver_stats.items()
        }

    def channel_changes(self, left: dict[Join, str]) -> Iterator[ChannelChange]:
        """Yields the changes to this channel. Call it after `trial`, with records."""
        for name, orders in self.audience.orders.items():
            if not self._receiver_stats[name].clock_was_set:
                offset_ns = self._offsets_ns.get(name, 0)
                times_ns = [at_ns - offset_ns for at_ns in self.testers.membership_times_ns(name)]
                yield from channels.changes_to(
                    self.flow.group, left, orders, times_ns, self._records[name]
                )
