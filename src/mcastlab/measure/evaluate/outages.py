"""What events did to each receiver: which packets it was owed, its outages, and their repair."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise

from mcastlab.measure.diagnosis.suspects import Gap
from mcastlab.measure.stream.records import PacketRecord, analyse_again
from mcastlab.results import OUTAGE_PACKETS, Event, Outage, Receiver
from mcastlab.results.failures import is_failure
from mcastlab.results.parts import ReceiverStats

_MOST_STORED = 100
# How long after an event began packets may still get through.
_TAKING_EFFECT_S = 0.1


def first_departure_ns(
    records: Mapping[str, Sequence[PacketRecord]], pps: float, after_ns: int
) -> int:
    """Returns when the first packet was due, which the least late one tells: none leaves early.

    That was after `after_ns`, whatever a clock that has been set back since then says.
    """
    starts = (
        record.sent_ns - round(record.seq * 1e9 / pps)
        for arrivals in records.values()
        for record in arrivals
    )
    return min((start for start in starts if start >= after_ns), default=after_ns)


def latest_departures_s(
    records: Mapping[str, Sequence[PacketRecord]],
    start_ns: int,
    pps: float,
    count: int,
    most_late_s: float,
) -> list[float]:
    """Returns when each packet left. For one that nobody got, that is the latest possible time.

    A sender may stall between stamping a packet and sending it, and all then get that one late.
    """
    known_s: dict[int, float] = {}
    for arrivals in records.values():
        least_ns = min((record.received_ns - record.sent_ns for record in arrivals), default=0)
        for record in arrivals:
            held_s = min((record.received_ns - record.sent_ns - least_ns) / 1e9, most_late_s)
            left_s = (record.sent_ns - start_ns) / 1e9 + held_s
            known_s[record.seq] = min(left_s, known_s.get(record.seq, math.inf))
    times_s = [known_s.get(seq, seq / pps + most_late_s) for seq in range(count)]
    return list(accumulate(reversed(times_s), min))[::-1]


def lost_runs(owed: list[bool], arrivals: Collection[int]) -> Iterator[range]:
    end = 0
    for is_lost, run in groupby(
        is_owed and seq not in arrivals for seq, is_owed in enumerate(owed)
    ):
        start, end = end, end + sum(1 for _ in run)
        if is_lost:
            yield range(start, end)


def _longest_latency_s(stats: ReceiverStats) -> float:
    """Returns the longest that a packet took to a receiver, or may have taken."""
    return stats.wait_s if stats.clock_was_set else (stats.latency_us.max or 0) / 1e6


def in_time(stats: ReceiverStats, records: Sequence[PacketRecord]) -> list[PacketRecord]:
    """Returns the records of the packets that came within the receiver's waiting time."""
    if stats.clock_was_set:
        return list(records)
    least_ns = min((record.received_ns - record.sent_ns for record in records), default=0)
    latest_ns = least_ns + round(stats.wait_s * 1e9)
    return [record for record in records if record.received_ns - record.sent_ns <= latest_ns]


def _keep_only_owed(
    receiver: Receiver, records: Sequence[PacketRecord], owed: list[bool], arrived: Collection[int]
) -> None:
    """Works a receiver's figures out again, as if only the packets that it was owed had been sent."""
    numbers = list(accumulate(map(int, owed)))
    kept = (record._replace(seq=numbers[record.seq] - 1) for record in records if owed[record.seq])
    stats = analyse_again(receiver, kept, numbers[-1])
    # Its slices still cover the whole stream, so that they stand for the same times.
    slices = [range(*bounds) for bounds in pairwise(accumulate([0, *receiver.bins.sent]))]
    stats.bins = receiver.bins.model_copy()
    stats.bins.sent = [sum(owed[seq] for seq in part) for part in slices]
    stats.bins.received = [sum(seq in arrived for seq in part) for part in slices]
    for name, value in stats:
        setattr(receiver, name, value)


@dataclass(frozen=True)
class OutageAnalysis:
    """A stream, and the events during it, in seconds from its first packet."""

    start_ns: int
    pps: float
    events: Sequence[Event]
    # The receivers that began outside the group, and the nodes whose failure can hit another.
    absent: Collection[str] = ()
    peers: Collection[str] = ()
    # When each packet left, if that is known. A busy sender falls behind its schedule.
    departures_s: Sequence[float] = ()
    # By receiver: the packets of which it is not known whether they came. None of them is owed.
    uncountable: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def membership_events(self, name: str) -> list[Event]:
        kinds = ("join", "leave", "crash")
        return [event for event in self.events if event.kind in kinds and event.node == name]

    def _time_s(self, seq: int) -> float:
        return seq / self.pps

    def _duration_s(self, run: range) -> float:
        return len(run) / self.pps

    def _first_after(self, join: Event) -> int:
        return max(0, int(join.at_s * self.pps) + 1)

    def _sent_before(self, time_s: float) -> int:
        count = max(0, int(time_s * self.pps))
        return min(count, bisect_left(self.departures_s, time_s)) if self.departures_s else count

    def owed(self, name: str, stats: ReceiverStats) -> list[bool]:
        """Returns for each packet whether it was sent while the receiver was a member."""
        changes, sent = self.membership_events(name), stats.sent
        begins_outside = name in self.absent or (bool(changes) and changes[0].kind == "join")
        owed = [not begins_outside] * sent
        for event in changes:
            is_join = event.kind == "join"
            # What is still under way when it leaves cannot reach it.
            cut = self._sent_before(event.at_s - _longest_latency_s(stats))
            first = min(sent, self._first_after(event) if is_join else cut)
            owed[first:] = [is_join] * (sent - first)
        for seq in self.uncountable.get(name, ()):
            owed[seq] = False
        return owed

    def _times_of_causes(self, name: str) -> list[float]:
        """Returns the times of events that may end an outage. Other hosts' count only for peers."""
        crashing = {event.node for event in self.events if event.kind == "crash"}
        return [
            event.at_s
            for event in self.events
            if event.node == name
            or (
                event.kind not in ("join", "leave")
                and (event.node not in crashing or event.node in self.peers)
            )
        ]

    def _is_cut_off(
        self, name: str, last_run: range, owed: Sequence[bool], longest_s: float
    ) -> bool:
        """Whether a failure came while its last run of losses was sent, and nothing arrived again."""
        if any(owed[last_run.stop :]):
            return False
        first_s, last_s = (
            self._time_s(max(0, last_run.start - 1)),
            self._time_s(last_run.stop) + longest_s,
        )
        # Under churn it is usual to go for good while a crashed peer is being replaced.
        peers = set(self.peers) - {name} if last_run.stop == len(owed) else set()
        return any(
            is_failure(event)
            and (event.kind != "crash" or event.node in peers)
            and first_s - _TAKING_EFFECT_S <= event.at_s <= last_s
            for event in self.events
        )

    def _outage(self, run: range, back_ns: int | None, causes_s: list[float]) -> Outage:
        """Describes a run of losses. `back_ns` is when the next packet arrived, if known."""
        back_s = -math.inf if back_ns is None else (back_ns - self.start_ns) / 1e9
        earlier = bisect_right(causes_s, back_s)
        return Outage(
            start_s=round(self._time_s(run.start), 6),
            duration_s=round(self._duration_s(run), 6),
            lost=len(run),
            repair_s=round(back_s - causes_s[earlier - 1], 6) if earlier else None,
        )

    def account(
        self, receiver: Receiver, records: Sequence[PacketRecord], *, lists_outages: bool = True
    ) -> list[Gap]:
        """Limits a receiver's figures to its membership, adds its outages, and returns its gaps.

        Without `lists_outages`, the receiver gets only the length of its longest outage.
        """
        name, longest_s = receiver.name, _longest_latency_s(receiver)
        owed = self.owed(name, receiver)
        arrivals = {
            record.seq: record.received_ns
            for record in reversed(in_time(receiver, records))
            if owed[record.seq]
        }
        if not all(owed):
            _keep_only_owed(receiver, records, owed, arrivals)
        runs, causes_s = list(lost_runs(owed, arrivals)), sorted(self._times_of_causes(name))
        changes = self.membership_events(name)
        joins = {self._first_after(event) for event in changes if event.kind == "join"}
        long_runs = [run for run in runs if len(run) >= OUTAGE_PACKETS]
        outages = [
            self._outage(run, None if receiver.clock_was_set else arrivals.get(run.stop), causes_s)
            for run in sorted(long_runs, key=self._duration_s, reverse=True)
        ]
        if receiver.sent:
            receiver.longest_outage_s = outages[0].duration_s if outages else 0.0
        if lists_outages:
            receiver.outages = sorted(outages[:_MOST_STORED], key=lambda outage: outage.start_s)
            receiver.outage_s = round(sum(map(self._duration_s, long_runs), 0.0), 6)
            receiver.repair_s = outages[0].repair_s if outages else None
            receiver.is_cut_off = bool(runs) and self._is_cut_off(name, runs[-1], owed, longest_s)
            receiver.join_lost = sum(len(run) for run in runs if run.start in joins)
        return [
            Gap(
                run, self._time_s(run.start), self._time_s(run.stop) + longest_s, run.start in joins
            )
            for run in runs
        ]


class UnpacedAnalysis(OutageAnalysis):
    """For a program that keeps no schedule. `departures_s` are exact, and `pps` is their mean rate."""

    def _time_s(self, seq: int) -> float:
        is_sent = seq < len(self.departures_s)
        return self.departures_s[seq] if is_sent else self.departures_s[-1] + 1 / self.pps

    def _duration_s(self, run: range) -> float:
        return self._time_s(run.stop) - self._time_s(run.start)

    def _first_after(self, join: Event) -> int:
        return bisect_right(self.departures_s, join.at_s)

    def _sent_before(self, time_s: float) -> int:
        return bisect_left(self.departures_s, time_s)
