"""Redundant feeds: what a receiver lost on all of them, and how far apart they came."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from mcastlab.measure.evaluate.outages import in_time
from mcastlab.measure.stream.records import PacketRecord
from mcastlab.results import Spread, Trial
from mcastlab.results.parts import ReceiverStats


@dataclass(frozen=True)
class Delivery:
    """One feed at one receiver, by the packets' numbers."""

    lost: set[int]
    # Of each packet's first copy. Empty if a clock was set.
    latency_ns: dict[int, int]

    @classmethod
    def of(
        cls, stats: ReceiverStats, records: Sequence[PacketRecord], owed: Sequence[bool]
    ) -> Self:
        latency_ns = {
            record.seq: record.received_ns - record.sent_ns
            for record in reversed(in_time(stats, records))
        }
        lost = {seq for seq, is_owed in enumerate(owed) if is_owed and seq not in latency_ns}
        return cls(lost, {} if stats.clock_was_set else latency_ns)


def compare_feeds(trials: Sequence[Trial], deliveries: Sequence[Mapping[str, Delivery]]) -> None:
    """Fills in the figures that rest on several feeds, if all of them are valid."""
    if not all(trial.valid for trial in trials):
        return
    for trial, own in zip(trials, deliveries, strict=True):
        for receiver in trial.receivers:
            name = receiver.name
            receiver.lost_on_all = len(set.intersection(*(feed[name].lost for feed in deliveries)))
            if trial is not trials[0] and (trials[0].timing_valid or not trial.timing_valid):
                # Latencies and not arrivals, or a sender that woke late would count as skew.
                first = deliveries[0][name].latency_ns
                receiver.skew_us = Spread.of(
                    (latency_ns - first[seq]) / 1e3
                    for seq, latency_ns in own[name].latency_ns.items()
                    if seq in first
                )
