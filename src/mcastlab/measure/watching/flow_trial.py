"""Makes the trial of one watched flow."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.diagnosis.suspects import Gap
from mcastlab.measure.evaluate.assembly import StreamEvidence, assemble
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.evaluate.outages import UnpacedAnalysis
from mcastlab.measure.mcastperf import FlowKey, MatchedFlow, MatchedStats, Tally
from mcastlab.measure.observe.seen_flow import SeenFlow
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.session.context import Observed, events_from
from mcastlab.measure.stream.records import PacketRecord, delivery_spread, read_records
from mcastlab.measure.watching import notices
from mcastlab.measure.watching.matching import (
    ArrivalPort,
    FlowFiles,
    count_strays,
    keep_certain_timings,
    read_departures_s,
)
from mcastlab.measure.watching.memberships import Memberships
from mcastlab.measure.watching.silences import find_silences, silence_notices
from mcastlab.measure.watching.sockets import SocketDrops
from mcastlab.measure.watching.taps import Tap
from mcastlab.measure.watching.watched_stream import WatchedStream
from mcastlab.results import (
    OUTAGE_PACKETS,
    Bystander,
    Clock,
    Draw,
    Event,
    Notice,
    WatchedReceiver,
    WatchedTrial,
)
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.traffic import Traffic

_SIDE_FLOW_FACTOR = 10
# The observer and a tap see one packet within this time.
_SAME_PACKET_S = 20e-6


@dataclass(frozen=True)
class WatchEvidence:
    """What a watch has gathered. Times count from when it began."""

    taps: Mapping[str, Tap]
    sockets: Mapping[str, SocketDrops]
    # Those of each host's own IP stack, and those that the lab held, if it held any.
    memberships: Mapping[str, Memberships]
    held: Mapping[str, Memberships]
    # By group: the receivers that the lab kept out of it at first. `None` if programs do the joining.
    absent: Mapping[str, frozenset[str]] | None
    main_group: str
    duration_s: float
    draw: Draw | None
    observed: Observed
    sight: Sight

    def owed_by(self, name: str) -> Memberships:
        """Returns the memberships that decide what a receiver is owed."""
        return (self.held or self.memberships)[name]

    def is_for(self, event: Event, key: FlowKey) -> bool:
        """Whether a join or a leave is of this flow's group."""
        return (event.group or self.main_group) == key.group


def _content_fields(tally: Tally | None) -> dict[str, object]:
    return dict(tally.content) if tally and tally.content else {}


def _why_loss_is_unknown(conditions: StreamConditions, least_bytes: int) -> str | None:
    """Says why the predicted loss, which is for equal packets at even gaps, does not hold."""
    has_parts = len(conditions.predictor.frames(is_in_tunnel=True)) > 1
    if has_parts and least_bytes < conditions.traffic.payload_bytes:
        return "Packets differ in length, and the long ones travel in parts that are lost apart."
    if conditions.plan.tunnels.resends_for_s:
        return "What recovery leaves is known only for packets at even gaps."
    return None


class FlowTrial:
    def __init__(
        self,
        watch: WatchEvidence,
        stream: WatchedStream,
        files: FlowFiles,
        matched: MatchedFlow,
        ports: Sequence[ArrivalPort],
    ) -> None:
        self._watch, self._stream, self._files, self._matched = watch, stream, files, matched
        self._key, self._sender = files.key, stream.flow.sender
        self._receiver_stats = {
            port.tap.name: stats
            for port, stats in zip(ports, matched.receivers, strict=True)
            if not port.stray
        }
        self._strays = count_strays(matched, ports)
        self._departed = watch.taps[self._sender].departures[self._key]
        self._began_s = (matched.first_ns - watch.memberships[self._sender].began_ns) / 1e9
        self._departures_s = read_departures_s(files.paths[self._sender], matched.first_ns)
        sent, span_s = matched.sent, self._departures_s[-1]
        self._offered_pps = round((sent - 1) / span_s, 3) if span_s > 0 else None
        self._pps = self._offered_pps or sent / watch.duration_s
        self._absent, self._events = self._membership_events()
        # A draw without any event has no outage, which counts in their mean too.
        self._lists_outages = bool(self._events or watch.draw)
        self._gaps: dict[str, list[Gap]] = {}
        self._analysis = UnpacedAnalysis(
            matched.first_ns,
            self._pps,
            self._events,
            self._absent,
            stream.conditions.plan.parents(),
            self._departures_s,
            {name: stats.uncountable_seqs for name, stats in self._receiver_stats.items()},
        )
        self._silences = find_silences(self._departures_s, watch.duration_s - self._began_s)

    def _membership_events(self) -> tuple[frozenset[str], list[Event]]:
        """Returns the receivers that began outside the group, and the events from the flow's start."""
        watch = self._watch
        events = [
            event
            for event in watch.observed.events
            if event.kind not in ON_MEMBERS or watch.is_for(event, self._key)
        ]
        if watch.absent is not None:
            absent = set(watch.absent[self._key.group])
        else:
            absent, happened = set(), list(events)
            for name in self._stream.conditions.paths:
                was_member, changes = watch.memberships[name].changes(self._key, happened)
                # A program that was there for the whole flow has had no event that matters.
                while changes and changes[0].at_s < self._began_s:
                    was_member = changes.pop(0).kind == "join"
                if not was_member:
                    absent.add(name)
                under_way_s = self._stream.reach(name, happened).likely_s
                last_s = self._began_s + self._departures_s[-1] + under_way_s
                events += [change for change in changes if change.at_s <= last_s]
        moved = events_from(self._began_s, events)
        return frozenset(absent), sorted(moved, key=lambda event: event.at_s)

    def _came_unwanted(
        self, name: str, stats: MatchedStats, records: Sequence[PacketRecord]
    ) -> int | None:
        """Returns the packets that came while a receiver was no member, if its clock can tell."""
        changes = self._analysis.membership_events(name)
        if stats.clock is None or stats.clock_was_set:
            return None if changes or name in self._absent else 0
        times_s = sorted((record.received_ns - self._matched.first_ns) / 1e9 for record in records)
        bounds = [0, *(bisect_right(times_s, change.at_s) for change in changes), len(times_s)]
        states = [name not in self._absent, *(change.kind == "join" for change in changes)]
        spans = zip(pairwise(bounds), states, strict=True)
        return sum(end - start for (start, end), is_member in spans if not is_member)

    def _without_socket(self, name: str, stats: MatchedStats) -> int:
        """Returns how many of the packets that a receiver was owed found no socket on its host."""
        if not stats.runs_without_socket:
            return 0
        owed = self._analysis.owed(name, stats)
        seqs = {seq for run in stats.runs_without_socket for seq in range(run.start, run.end)}
        return sum(owed[seq] for seq in seqs)

    def _receiver(self, name: str, stats: MatchedStats) -> WatchedReceiver:
        path = self._files.paths[name]
        tally = self._watch.taps[name].arrivals(self._key).get(self._stream.device(name))
        damaged = tally.checksum_errors if tally else 0
        stats.corrupt = stats.receiver_drops = None
        stats.checksum_errors = None if damaged and self._departed.is_clipped else damaged
        # Nobody has sorted or rounded these records, and the trial itself warns of a clock's error.
        stats.warnings = [warning for warning in stats.warnings if warning.code == "clock_step"]
        receiver = self._stream.receiver(
            WatchedReceiver,
            name,
            stats,
            **_content_fields(tally),
            ambiguous=len(stats.ambiguous_seqs),
            uncountable=len(stats.uncountable_seqs),
            no_socket=self._without_socket(name, stats),
        )
        unwanted: int | None = 0
        has_outage = stats.longest_loss_period >= OUTAGE_PACKETS
        if self._lists_outages or has_outage or name in self._absent or stats.uncountable_seqs:
            records = read_records(path)
            gaps = self._analysis.account(receiver, records, lists_outages=self._lists_outages)
            if self._lists_outages or name in self._absent or stats.uncountable_seqs:
                self._gaps[name] = gaps
            unwanted = self._came_unwanted(name, stats, records)
        if stats.ambiguous_seqs and receiver.received:
            keep_certain_timings(receiver, stats, path, self._analysis.owed(name, stats))
        strays = self._strays.get(name, 0)
        receiver.unwanted = None if unwanted is None or strays is None else unwanted + strays
        return receiver

    def _socket_drops(self, name: str) -> int | None:
        tap = self._watch.taps[name]
        drops = self._watch.sockets[name].of(self._key, tap.arrived)
        # They may be of packets that left just before the watch, or just after it.
        if drops is None or (drops and self._departed.is_clipped):
            return None
        # A socket counts what fails its checksum too.
        damaged = sum(tally.checksum_errors for tally in tap.arrivals(self._key).values())
        return max(0, drops - damaged)

    def _has_another_member(self, name: str) -> bool:
        """Whether a program held the group while timed events had the lab out of it."""
        changes = self._analysis.membership_events(name)
        steps = [
            (0, "leave" if name in self._absent else "join"),
            *((change.at_s + self._began_s, change.kind) for change in changes),
            (self._watch.duration_s, ""),
        ]
        return self._watch.absent is not None and any(
            kind == "leave" and self._watch.memberships[name].overlaps(self._key, start_s, end_s)
            for (start_s, kind), (end_s, _) in pairwise(steps)
        )

    def _counters(self) -> CounterReading:
        """Returns how the counters moved, without what cannot be this flow's."""
        delta, paths = deepcopy(self._stream.counter_delta), self._stream.conditions.paths
        for name in paths:
            own = self._watch.sockets[name].in_all(self._watch.taps[name].arrived)
            delta.counters[name]["UdpRcvbufErrors"] -= own
        return delta

    def _seen(self) -> SeenFlow:
        """Returns what the observer saw, in the tap's numbers. One may have begun a packet earlier."""
        seen = self._stream.seen[self._key]
        for flow in seen.counts:
            after_s = (flow.first_ns - self._matched.first_ns) / 1e9
            first_s = self._departures_s[:2]
            half_gap_s = (first_s[-1] or _SAME_PACKET_S) / 2
            if after_s > max(half_gap_s, _SAME_PACKET_S):
                seen.first_number = bisect_right(self._departures_s, after_s - half_gap_s)
        return seen

    def _bystanders(self) -> list[Bystander]:
        memberships, strays = self._watch.memberships, self._strays
        return [
            Bystander(
                name=name,
                unwanted=None if memberships[name].ever(self._key) else strays.get(name, 0),
            )
            for name in self._stream.conditions.plan.named("host")
        ]

    def _notices(
        self, receivers: Sequence[WatchedReceiver], drops: Mapping[str, int | None]
    ) -> list[Notice]:
        watch, conditions = self._watch, self._stream.conditions
        down = [ends for ends, state in conditions.links.items() if state.down]
        on_port = {name: watch.sockets[name].on_port(self._key.port) for name in drops}
        return [
            *(fault for name in (self._sender, *drops) for fault in watch.taps[name].faults()),
            *notices.of_the_sender(
                conditions.plan,
                list(conditions.paths.values()),
                self._key,
                self._matched.ttl,
                self._events,
                down,
            ),
            *notices.of_the_receivers(receivers),
            *notices.of_the_hosts(list(filter(self._has_another_member, drops))),
            *notices.of_the_sockets(drops, on_port),
            *silence_notices(self._sender, self._matched.sent, self._silences),
        ]

    def _is_side_flow(self) -> bool:
        flows = self._watch.taps[self._sender].departures.items()
        most = max(tally.packets for key, tally in flows if key.group == self._key.group)
        return most >= _SIDE_FLOW_FACTOR * self._departed.packets

    def _bin_times_s(self) -> list[float]:
        """Returns when the middle packet of each of the receivers' bins left."""
        bins = next(iter(self._receiver_stats.values())).bins.sent
        middles = ((start + end - 1) // 2 for start, end in pairwise(accumulate([0, *bins])))
        return [round(self._departures_s[middle], 6) for middle in middles]

    def make(self, clocks: Mapping[str, Clock], convergence_s: float) -> WatchedTrial:
        watch, stream, matched = self._watch, self._stream, self._matched
        all_stats, spread = self._receiver_stats, None
        if not any(stats.ambiguous_seqs or stats.uncountable_seqs for stats in all_stats.values()):
            spread = delivery_spread(
                {name: self._files.paths[name] for name in all_stats}, all_stats
            )
        receivers = [self._receiver(name, stats) for name, stats in all_stats.items()]
        for receiver in receivers:
            receiver.clock = clocks.get(receiver.name, receiver.clock)
        drops = {name: self._socket_drops(name) for name in all_stats}
        traffic = Traffic(matched.most_bytes, self._pps, matched.sent)
        conditions = replace(stream.conditions, traffic=traffic, ttl=matched.ttl)
        observed, delta = replace(watch.observed, events=self._events), self._counters()
        trial = assemble(
            WatchedTrial,
            StreamEvidence(
                stream, conditions, delta, watch.sight, self._seen(), observed, self._gaps
            ),
            receivers,
            **_content_fields(self._departed),
            id=self._files.trial_id,
            source=self._key.source,
            port=self._key.port,
            sent=matched.sent,
            payload_bytes=round(matched.bytes / matched.sent),
            least_payload_bytes=matched.least_bytes,
            most_payload_bytes=matched.most_bytes,
            intended_pps=self._pps,
            offered_pps=self._offered_pps,
            duration_s=round(self._departures_s[-1], 6),
            began_s=round(self._began_s, 6),
            joined=watch.absent is not None,
            bin_times_s=self._bin_times_s(),
            draw=watch.draw,
            convergence_s=convergence_s,
            routing=stream.routing(observed.reroutes, self._began_s),
            bystanders=self._bystanders(),
            delivery_spread_us=spread,
            silences=self._silences,
            is_side_flow=self._is_side_flow(),
            warnings=self._notices(receivers, drops),
        )
        doubt = _why_loss_is_unknown(conditions, matched.least_bytes)
        for receiver in trial.receivers:
            # Only now, because a tester's drops are part of its loss, and void its trial.
            receiver.receiver_drops = drops[receiver.name]
            # No loss and the loss of all hold for packets of any length and pace.
            if doubt and (expected := receiver.expected) and expected.loss not in (None, 0, 1):
                receiver.expected = expected.model_copy(update={"loss": None, "note": doubt})
        return trial
