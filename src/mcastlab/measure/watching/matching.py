"""Pairs the departures of a sender's flows with each receiver's arrivals."""

import csv
import gzip
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcastlab.measure.mcastperf import (
    FlowKey,
    MatchedFlow,
    MatchedStats,
    MatchOutput,
    Tally,
    parse,
    run_analysis,
)
from mcastlab.measure.stream.records import analyse_again, read_records
from mcastlab.measure.watching.taps import Tap
from mcastlab.results import Clock, Histogram, Latency, Receiver
from mcastlab.results.parts import Ipdv, LatencyWithLoss


@dataclass(frozen=True)
class Reach:
    """What the way to one receiver can do to a packet. It tells packets with the same bytes apart."""

    least_s: float
    likely_s: float
    wait_s: float
    keeps_order: bool
    duplicates: bool


@dataclass(frozen=True)
class FlowFiles:
    key: FlowKey
    trial_id: str
    # By node: the sender's departures, and each receiver's records.
    paths: Mapping[str, Path]


@dataclass(frozen=True)
class ArrivalPort:
    """Where packets arrive. At a `stray` one nobody has asked for them, and no records are kept."""

    tap: Tap
    device: str
    reach: Reach
    stray: bool = False


def match(
    sender: Tap,
    flows: Sequence[FlowFiles],
    ports: Sequence[ArrivalPort],
    clocks: Mapping[str, Clock],
) -> list[MatchedFlow]:
    """Fills the flows' files, and returns what was found of each flow."""

    def end(tap: Tap, tallies: Sequence[Tally | None], *, stray: bool = False) -> dict[str, object]:
        own = [
            {
                "number": tally and tally.number,
                "records": os.devnull if stray else str(flow.paths[tap.name]),
            }
            for flow, tally in zip(flows, tallies, strict=True)
        ]
        return {"file": str(tap.file), "flows": own}

    def clock_of(tap: Tap) -> dict[str, object] | None:
        if tap.name in clocks:
            return clocks[tap.name].model_dump()
        return {"offset_us": 0, "error_us": 0} if tap.report.clock == sender.report.clock else None

    order = {
        "sender": end(sender, [sender.departures[flow.key] for flow in flows]),
        "receivers": [
            end(
                port.tap,
                [port.tap.arrivals(flow.key).get(port.device) for flow in flows],
                stray=port.stray,
            )
            | vars(port.reach)
            | {"clock": clock_of(port.tap), "is_stray": port.stray}
            | {"clock_was_set": port.tap.report.clock_was_set or sender.report.clock_was_set}
            for port in ports
        ],
    }
    return parse(MatchOutput, run_analysis("match", stdin=json.dumps(order))).root


def count_strays(matched: MatchedFlow, ports: Sequence[ArrivalPort]) -> dict[str, int | None]:
    """Returns the packets at each host's stray ports, or `None` where they cannot be counted."""
    strays: dict[str, int | None] = {}
    for port, stats in zip(ports, matched.receivers, strict=True):
        if port.stray and (count := strays.get(port.tap.name, 0)) is not None:
            count += stats.received + stats.duplicates + stats.late
            strays[port.tap.name] = None if stats.uncountable_seqs else count
    return strays


def read_departures_s(path: Path, first_ns: int) -> list[float]:
    with gzip.open(path, "rt") as file:
        rows = csv.reader(file)
        next(rows)
        return [(int(row[1]) - first_ns) / 1e9 for row in rows]


def keep_certain_timings(
    receiver: Receiver, stats: MatchedStats, path: Path, owed: Sequence[bool]
) -> None:
    """Times a receiver only by packets whose match is certain, and not at all if under half are."""
    doubtful = set(stats.ambiguous_seqs)
    records = (
        record for record in read_records(path) if owed[record.seq] and record.seq not in doubtful
    )
    certain = analyse_again(stats, records, stats.sent)
    if 2 * certain.received < receiver.received:
        certain.latency_us, certain.pdv_us, certain.histogram = Latency(), Latency(), Histogram()
        certain.ipdv_us = Ipdv(min=None, max=None, mean_absolute=None)
        certain.jitter_us = certain.jitter_mean_us = None
        certain.bins.mean_latency_us = [None] * len(certain.bins.sent)
        certain.bins.max_latency_us = [None] * len(certain.bins.sent)
    for name in ("latency_us", "pdv_us", "ipdv_us", "histogram", "jitter_us", "jitter_mean_us"):
        setattr(receiver, name, getattr(certain, name))
    receiver.bins.mean_latency_us = certain.bins.mean_latency_us
    receiver.bins.max_latency_us = certain.bins.max_latency_us
    receiver.latency_with_loss_us = LatencyWithLoss(p50=None, p90=None, p99=None)
    receiver.reorder_late_us = None
