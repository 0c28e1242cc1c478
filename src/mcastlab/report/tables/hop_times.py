"""The terminal's table of where latency arises."""

from collections.abc import Callable
from typing import NamedTuple

from mcastlab.analysis.hop_times import SlowestReceiver, TimedPath
from mcastlab.report.tables.grid import Grid, TableColumn, grid_of
from mcastlab.report.text.numbers import show_value
from mcastlab.results import HopLatency
from mcastlab.results.metrics import field_reader

MOST_HOPS = 10


class _Row(NamedTuple):
    # Only in a variant's first row.
    variant: str
    hop: HopLatency


def _median_us(hop: HopLatency) -> float:
    return sum(spread.p50 for spread in (hop.in_node_us, hop.on_link_us) if spread)


def _rows(path: TimedPath) -> list[_Row]:
    """Returns the slowest hops, in the order of the path."""
    slowest = sorted(enumerate(path.hops), key=lambda hop: -_median_us(hop[1]))[:MOST_HOPS]
    first, *others = (hop for _, hop in sorted(slowest, key=lambda hop: hop[0]))
    return [_Row(path.entry.variant, first), *(_Row("", hop) for hop in others)]


def _time(field: str) -> Callable[[_Row], str]:
    return lambda row: show_value(field_reader(field)(row.hop))


def hop_grid(receiver: SlowestReceiver) -> Grid:
    columns = [
        TableColumn[_Row]("Variant", lambda row: row.variant, is_text=True),
        TableColumn[_Row]("Node", lambda row: row.hop.source, is_text=True),
        TableColumn("In node p50 µs", _time("in_node_us.p50")),
        TableColumn("In node p99 µs", _time("in_node_us.p99")),
        TableColumn[_Row]("Link to", lambda row: row.hop.target, is_text=True),
        TableColumn("On link p50 µs", _time("on_link_us.p50")),
        TableColumn("On link p99 µs", _time("on_link_us.p99")),
        TableColumn("So far p50 µs", _time("so_far_us.p50")),
    ]
    return grid_of(columns, map(_rows, receiver.paths))
