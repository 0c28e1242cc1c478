"""Tables of estimates over repeats: of all receivers together, and of each."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from mcastlab.analysis import axes
from mcastlab.analysis.estimates import estimate_of
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Scenario, StreamSection, TrialEntry, sections_of
from mcastlab.report.tables.grid import Grid, TableCell, TableColumn, grid_of
from mcastlab.report.text.numbers import UNKNOWN, show_estimate, show_value
from mcastlab.results import Trial, WatchedTrial, metrics
from mcastlab.results.conditions import UNIMPAIRED
from mcastlab.results.labels import endpoint_of, show_axis_value
from mcastlab.results.metrics import CONTROL_KBPS, LOSS, MEDIAN, TAIL, Metric


class _Repeats(NamedTuple):
    """A row's subject: one variant's trials in one section."""

    section: StreamSection
    # The first of them.
    entry: TrialEntry[Trial]
    trials: list[Trial]
    # `None` for all together.
    receiver: str | None = None


def _repeats(section: StreamSection) -> list[_Repeats]:
    trials = section.variants
    return [_Repeats(section, entry, trials[entry.variant]) for entry in section.first_entries]


def _cell(metric: Metric, trials: list[Trial], receiver: str | None) -> TableCell:
    """Returns an estimate, or without valid trials the mean of the others, marked as not valid."""
    if estimate := estimate_of(metric, trials, receiver):
        return TableCell(show_estimate(estimate))
    void = metric.values(trials, receiver, valid=False)
    return TableCell(show_value(fmean(void)), is_void=True) if void else TableCell(UNKNOWN)


def _mean(heading: str, metric: Metric, group: str = "") -> TableColumn[_Repeats]:
    return TableColumn(heading, lambda row: _cell(metric, row.trials, row.receiver), group=group)


def _worst(metric: Metric, group: str) -> TableColumn[_Repeats]:
    def cell(row: _Repeats) -> TableCell:
        counted = list(filter(metric.is_valid_in, row.trials)) or row.trials
        receivers = (receiver for trial in counted for receiver in trial.receivers)
        read = ((receiver.name, metric.read(receiver)) for receiver in receivers)
        by_name = collect((name, value) for name, value in read if value is not None)
        if not by_name:
            return TableCell(UNKNOWN)
        name = max(by_name, key=lambda name: fmean(by_name[name]))
        return _cell(metric, row.trials, name)._replace(note=name)

    return TableColumn("Worst", cell, group=group)


def _total(heading: str, count: str) -> TableColumn[_Repeats]:
    def cell(row: _Repeats) -> TableCell:
        valid = [trial for trial in row.trials if trial.valid]
        receivers = (receiver for trial in valid or row.trials for receiver in trial.receivers)
        total = sum(getattr(receiver, count) for receiver in receivers)
        return TableCell(show_value(total), is_void=not valid)

    return TableColumn(heading, cell, group="Packets in all")


def _validity(rows: Sequence[_Repeats]) -> list[TableColumn[_Repeats]]:
    def counts(row: _Repeats) -> str:
        return f"{sum(trial.valid for trial in row.trials)} of {len(row.trials)}"

    def timings(row: _Repeats) -> str:
        return f"{sum(trial.is_sound for trial in row.trials)} of {len(row.trials)}"

    if all(len(row.trials) == 1 for row in rows):
        # What is struck out says the same.
        return []
    if all(counts(row) == timings(row) for row in rows):
        return [TableColumn("Valid trials", counts)]
    return [
        TableColumn("Counts", counts, group="Valid"),
        TableColumn("Timings", timings, group="Valid"),
    ]


def _on_axis(axis: axes.Axis) -> TableColumn[_Repeats]:
    def text(row: _Repeats) -> str:
        if axis.part == "traffic" and row.section.is_watched:
            return ""
        return show_axis_value(axis.read(row.entry.trial, row.entry.plan))

    return TableColumn(axis.title, text, is_text=not axis.is_numeric)


def _flow(row: _Repeats) -> str:
    return endpoint_of(trial) if isinstance(trial := row.entry.trial, WatchedTrial) else ""


def _places(rows: Sequence[_Repeats]) -> Iterator[TableColumn[_Repeats]]:
    """Yields a column for each axis on which the rows differ."""
    entries = [row.entry for row in rows]
    trials = [(entry.trial, entry.plan) for entry in entries]
    yield from map(_on_axis, axes.varying(trials, (axes.TOPOLOGY, axes.SENDER, axes.GROUP_SIZE)))
    of_links = axes.varying(trials, axes.LINK_AXES.values())
    places = {
        entry.conditions_name: tuple(axes.values_of(entry.trial, entry.plan, of_links).values())
        for entry in entries
    }
    if len(set(places.values())) == len(places):
        yield from map(_on_axis, of_links)
    else:
        yield TableColumn(
            "Conditions", lambda row: row.entry.conditions_name or UNIMPAIRED, is_text=True
        )
    paced = [pair for pair in trials if not isinstance(pair[0], WatchedTrial)]
    yield from map(_on_axis, axes.varying(paced, (axes.PAYLOAD, axes.RATE)))
    if len(set(map(_flow, rows))) > 1:
        yield TableColumn("Flow", _flow, is_text=True)
    yield TableColumn("Packets", lambda row: show_axis_value(row.section.count))


_VARIANT = TableColumn[_Repeats]("Variant", lambda row: row.entry.variant, is_text=True)


def _grid_of_all(scenarios: list[Scenario], figures: Sequence[TableColumn[_Repeats]]) -> Grid:
    bodies = list(map(_repeats, sections_of(scenarios)))
    rows = [row for body in bodies for row in body]
    return grid_of([*_places(rows), _VARIANT, *_validity(rows), *figures], bodies)


def _headlines(*, of_trial: bool) -> list[Metric]:
    return [metric for metric in metrics.METRICS if metric.headline and metric.of_trial == of_trial]


def _outage(scenarios: list[Scenario]) -> list[Metric]:
    is_shown = any(section.shows_outages for section in sections_of(scenarios))
    return [metrics.LONGEST_OUTAGE] if is_shown else []


def delivery_grid(scenarios: list[Scenario]) -> Grid:
    """Returns loss, latency and outages, with a row for each scenario, traffic and variant."""
    has_groups = any(len(scenario.receivers) > 1 for scenario in scenarios)
    shown = LOSS, MEDIAN, TAIL, *_outage(scenarios), *_headlines(of_trial=False)
    figures = [_total("Owed", "sent"), _total("Lost", "lost")]
    for metric in dict.fromkeys(shown):
        if has_groups:
            figures += [_mean("Mean", metric, metric.title), _worst(metric, metric.title)]
        else:
            figures.append(_mean(metric.title, metric))
    return _grid_of_all(scenarios, figures)


def _detours(scenarios: list[Scenario]) -> list[TableColumn[_Repeats]]:
    stress, stretch = "Copies on a link", metrics.STRETCH.title
    if not any(section.has_detours for section in sections_of(scenarios)):
        return []
    return [
        _mean("Mean", metrics.MEAN_STRESS, stress),
        _mean("Most", metrics.MOST_STRESS, stress),
        _mean("Copies on all links", metrics.TOTAL_COPIES),
        _mean("Mean", metrics.MEAN_STRETCH, stretch),
        _mean("Most", metrics.MOST_STRETCH, stretch),
    ]


def cost_grid(scenarios: list[Scenario]) -> Grid | None:
    """Returns stress, stretch, CPU time and control traffic, in the rows of `delivery_grid`."""
    spread, shown = "Delivery spread (µs)", [metrics.CPU, CONTROL_KBPS, *_headlines(of_trial=True)]
    figures = [
        *_detours(scenarios),
        _mean("p50", metrics.SPREAD, spread),
        _mean("p99", metrics.SPREAD_TAIL, spread),
        *(_mean(metric.title, metric) for metric in dict.fromkeys(shown)),
    ]
    grid, wanted = _grid_of_all(scenarios, figures), {column.heading for column in figures}
    return grid if grid.rows and grid.columns[-1].heading in wanted else None


def brief_grid(section: StreamSection) -> Grid:
    """Returns a table of all receivers together that is narrow enough for a terminal."""
    figures = [_total("Lost", "lost")]
    figures += [_mean(metric.headline, metric) for metric in metrics.METRICS if metric.headline]
    if section.has_detours:
        figures += [
            _mean("Mean stress", metrics.MEAN_STRESS),
            _mean("Most stress", metrics.MOST_STRESS),
            _mean("Mean stretch", metrics.MEAN_STRETCH),
            _mean("Most stretch", metrics.MOST_STRETCH),
        ]
    return grid_of([_VARIANT, *figures], [_repeats(section)])


def receiver_means_grid(scenario: Scenario) -> Grid:
    bodies = [
        [row._replace(receiver=name) for name in section.receivers for row in _repeats(section)]
        for section in scenario.sections
    ]
    rows = [row for body in bodies for row in body]
    has_detours = any(section.has_detours for section in scenario.sections)
    detours = [metrics.STRESS, metrics.STRETCH] if has_detours else []
    shown = LOSS, *detours, *_outage([scenario]), *metrics.USUAL, *_headlines(of_trial=False)
    receiver = TableColumn[_Repeats]("Receiver", lambda row: row.receiver or "", is_text=True)
    figures = (_mean(metric.title, metric) for metric in dict.fromkeys(shown))
    return grid_of([*_places(rows), receiver, _VARIANT, *_validity(rows), *figures], bodies)
