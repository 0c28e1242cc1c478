"""Each benchmark as a table, with variants side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcastlab.analysis.scenarios import Column, compared_sections
from mcastlab.analysis.words import show_metric
from mcastlab.report.tables.grid import Cell, Field, Grid, grid_of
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


@dataclass(frozen=True)
class BenchmarkTable:
    title: str
    # Without the figures that no variant has.
    grid: Grid
    # Why a figure is missing, or where its search ended.
    notes: list[str]


def _figures(column: Column[BenchmarkTrial]) -> Field[_Row]:
    metrics = {(metric.subject, metric.name): metric for metric in column.trial.metrics}

    def cell(row: _Row) -> Cell:
        if not (metric := metrics.get(row)):
            return Cell("")
        is_void = metric.unit in ("ms", "µs") and not column.trial.timing_valid
        return Cell(show_metric(metric), is_void)

    return Field(column.label, cell)


def _grid(columns: list[Column[BenchmarkTrial]]) -> Grid:
    bodies: dict[str, dict[_Row, None]] = {}
    for metric in (metric for column in columns for metric in column.trial.metrics):
        if metric.value is not None:
            bodies.setdefault(metric.subject, {})[metric.subject, metric.name] = None
    fields = [
        Field[_Row]("Of", lambda row: row[0], is_text=True),
        Field[_Row]("Figure", lambda row: row[1], is_text=True),
        *map(_figures, columns),
    ]
    return grid_of(fields, bodies.values())


def _notes(columns: list[Column[BenchmarkTrial]]) -> list[str]:
    subjects: dict[tuple[str, str], dict[str, None]] = {}
    for column in columns:
        for metric in column.trial.metrics:
            if metric.reason:
                subjects.setdefault((column.label, metric.reason), {})[metric.subject] = None
    reasons = (f"{label}, {', '.join(of)}: {reason}" for (label, reason), of in subjects.items())
    warnings = (warning.message for column in columns for warning in column.trial.warnings)
    return list(dict.fromkeys([*reasons, *warnings]))


def benchmark_tables(runs: Mapping[str, Results]) -> list[BenchmarkTable]:
    return [
        BenchmarkTable(section.title, _grid(section.columns), _notes(section.columns))
        for section in compared_sections(
            runs, BenchmarkTrial, lambda trial: f"{trial.topology}: {_TITLES[trial.kind]}"
        )
    ]
