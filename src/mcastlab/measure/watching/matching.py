"""Pairs the departures of a sender's flows with each receiver's arrivals."""

import csv
import gzip
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcastlab.measure.stream.records import Record, analyse_again, ask_tester, read_records
from mcastlab.measure.watching.taps import FlowKey, Tap
from mcastlab.results import Clock, Histogram, Latency
from mcastlab.results.parts import Ipdv, LatencyWithLoss

_TIMINGS = ("latency_us", "pdv_us", "ipdv_us", "histogram", "jitter_us", "jitter_mean_us")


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
class Port:
    """Where packets arrive. At a `stray` one nobody has asked for them, and no records are kept."""

    tap: Tap
    device: str
    reach: Reach
    stray: bool = False


def match(
    sender: Tap, flows: Sequence[FlowFiles], ports: Sequence[Port], clocks: Mapping[str, Clock]
) -> list[Any]:
    """Fills the files, and returns what was found of each flow.

    Its `receivers` and its `strays` are by host. `None` is a count that cannot be told.
    """

    def end(tap: Tap, tallies: Sequence[Any], *, stray: bool = False) -> dict[str, Any]:
        own = [
            {
                "number": tally and tally["number"],
                "records": os.devnull if stray else str(flow.paths[tap.name]),
            }
            for flow, tally in zip(flows, tallies, strict=True)
        ]
        return {"file": str(tap.file), "flows": own}

    def clock_of(tap: Tap) -> dict[str, Any] | None:
        if tap.name in clocks:
            return clocks[tap.name].model_dump()
        return (
            {"offset_us": 0, "error_us": 0}
            if tap.report["clock"] == sender.report["clock"]
            else None
        )

    departures = sender.departures()
    order = {
        "sender": end(sender, [departures[flow.key] for flow in flows]),
        "receivers": [
            end(
                port.tap,
                [port.tap.arrivals(flow.key).get(port.device) for flow in flows],
                stray=port.stray,
            )
            | vars(port.reach)
            | {"clock": clock_of(port.tap)}
            | {"clock_was_set": port.tap.report["clock_was_set"] or sender.report["clock_was_set"]}
            for port in ports
        ],
    }
    return [_by_host(matched, ports) for matched in ask_tester("match", given=json.dumps(order))]


def _by_host(matched: Any, ports: Sequence[Port]) -> Any:
    receivers, strays = {}, dict[str, int | None]()
    for port, heard in zip(ports, matched["receivers"], strict=True):
        if not port.stray:
            receivers[port.tap.name] = heard
        elif heard["uncountable"] or (count := strays.get(port.tap.name, 0)) is None:
            strays[port.tap.name] = None
        else:
            strays[port.tap.name] = count + heard["received"] + heard["duplicates"] + heard["late"]
    return matched | {"receivers": receivers, "strays": strays}


def read_departures_s(path: Path, first_ns: int) -> list[float]:
    with gzip.open(path, "rt") as file:
        rows = csv.reader(file)
        next(rows)
        return [(int(row[1]) - first_ns) / 1e9 for row in rows]


def certain_records(heard: Mapping[str, Any], path: Path) -> list[Record]:
    doubtful = set(heard["uncertain"])
    return [record for record in read_records(path) if record.seq not in doubtful]


def certain_timings(heard: Mapping[str, Any], records: Sequence[Record]) -> dict[str, Any]:
    """The timings of the `records` whose match is certain, or none if those are under half."""
    again = analyse_again(heard, records, heard["sent"])
    timings = {name: again[name] for name in _TIMINGS}
    bins = {name: again["bins"][name] for name in ("mean_latency_us", "max_latency_us")}
    if 2 * again["received"] < heard["received"]:
        timings = dict.fromkeys(_TIMINGS) | {
            "histogram": Histogram(),
            "latency_us": Latency(),
            "pdv_us": Latency(),
        }
        timings["ipdv_us"] = Ipdv(min=None, max=None, mean_absolute=None)
        bins = {name: [None] * len(values) for name, values in bins.items()}
    unknown = LatencyWithLoss(p50=None, p90=None, p99=None)
    return timings | {"bins": bins, "latency_with_loss_us": unknown, "reorder_late_us": None}
