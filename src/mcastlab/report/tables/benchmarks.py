"""Each benchmark as a table, with variants side by side."""

from collections.abc import Mapping
from typing import NamedTuple

from mcastlab.analysis.grouping import collect, group_by
from mcastlab.analysis.scenarios import TrialEntry, compared_sections
from mcastlab.report.tables.grid import Grid, TableCell, TableColumn, grid_of, text_columns
from mcastlab.report.text.numbers import show_benchmark_metric
from mcastlab.results import BenchmarkTrial, Results

_TITLES = {
    "throughput": "Highest lossless rate to all receivers",
    "mixed": "Highest lossless rate, half of it unicast",
    "latency": "Latency, idle and under load",
    "join_delay": "Join and leave delay",
    "groups": "Group capacity, and forwarding against the number of groups",
}
# A metric's subject and name.
_Row = tuple[str, str]


class BenchmarkTable(NamedTuple):
    title: str
    # Without the figures that no variant has.
    grid: Grid
    # Why a figure is missing, or where its search ended.
    notes: list[str]


def _figures(entry: TrialEntry[BenchmarkTrial]) -> TableColumn[_Row]:
    metrics = {(metric.subject, metric.name): metric for metric in entry.trial.metrics}

    def cell(row: _Row) -> TableCell:
        if not (metric := metrics.get(row)):
            return TableCell("")
        is_void = metric.unit in ("ms", "µs") and not entry.trial.timing_valid
        return TableCell(show_benchmark_metric(metric), is_void)

    return TableColumn(entry.label, cell)


def _grid(entries: list[TrialEntry[BenchmarkTrial]]) -> Grid:
    figures = (figure for entry in entries for figure in entry.trial.metrics)
    known = (figure for figure in figures if figure.value is not None)
    rows = dict.fromkeys((figure.subject, figure.name) for figure in known)
    columns = [*text_columns("Of", "Figure"), *map(_figures, entries)]
    return grid_of(columns, group_by(rows, lambda row: row[0]))


def _notes(entries: list[TrialEntry[BenchmarkTrial]]) -> list[str]:
    figures = ((entry.label, figure) for entry in entries for figure in entry.trial.metrics)
    subjects = collect(((label, found.reason), found.subject) for label, found in figures)
    reasons = (
        f"{label}, {', '.join(dict.fromkeys(names))}: {reason}"
        for (label, reason), names in subjects.items()
        if reason
    )
    warnings = (warning.message for entry in entries for warning in entry.trial.warnings)
    return list(dict.fromkeys([*reasons, *warnings]))


def benchmark_tables(runs: Mapping[str, Results]) -> list[BenchmarkTable]:
    return [
        BenchmarkTable(section.title, _grid(section.entries), _notes(section.entries))
        for section in compared_sections(
            runs, BenchmarkTrial, lambda trial: f"{trial.topology}: {_TITLES[trial.kind]}"
        )
    ]
