"""Tables of estimates over repeats: of all receivers together, and of each."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from mcastlab.analysis import axes, estimates
from mcastlab.analysis.conditions import UNIMPAIRED
from mcastlab.analysis.estimates import CONTROL_KBPS, LOSS, MEDIAN, TAIL, Quantity, show_value
from mcastlab.analysis.scenarios import Column, Scenario, StreamSection
from mcastlab.analysis.words import endpoint_of, show_axis_value
from mcastlab.report.tables.grid import UNKNOWN, Cell, Field, Grid, grid_of
from mcastlab.results import Trial, WatchedTrial


class _Repeats(NamedTuple):
    """A row's subject: one variant's trials in one section."""

    section: StreamSection
    # The first of them.
    column: Column[Trial]
    trials: list[Trial]
    # `None` for all together.
    receiver: str | None = None


def _repeats(section: StreamSection) -> list[_Repeats]:
    firsts = {column.variant: column for column in reversed(section.columns)}
    return [_Repeats(section, firsts[name], trials) for name, trials in section.variants.items()]


def _cell(quantity: Quantity, trials: list[Trial], receiver: str | None) -> Cell:
    """Where no trial is valid, it has the mean of the others, marked as not valid."""
    if estimate := quantity.estimate(trials, receiver):
        return Cell(estimate.show())
    void = quantity.values(trials, receiver, valid=False)
    return Cell(show_value(fmean(void)), is_void=True) if void else Cell(UNKNOWN)


def _mean(heading: str, quantity: Quantity, group: str = "") -> Field[_Repeats]:
    return Field(heading, lambda row: _cell(quantity, row.trials, row.receiver), group=group)


def _worst(quantity: Quantity, group: str) -> Field[_Repeats]:
    def cell(row: _Repeats) -> Cell:
        counted = list(filter(quantity.holds_in, row.trials)) or row.trials
        by_name: dict[str, list[float]] = {}
        for receiver in (receiver for trial in counted for receiver in trial.receivers):
            if (value := quantity.read(receiver)) is not None:
                by_name.setdefault(receiver.name, []).append(value)
        if not by_name:
            return Cell(UNKNOWN)
        name = max(by_name, key=lambda name: fmean(by_name[name]))
        return _cell(quantity, row.trials, name)._replace(note=name)

    return Field("Worst", cell, group=group)


def _total(heading: str, count: str) -> Field[_Repeats]:
    def cell(row: _Repeats) -> Cell:
        valid = [trial for trial in row.trials if trial.valid]
        receivers = (receiver for trial in valid or row.trials for receiver in trial.receivers)
        return Cell(show_value(sum(getattr(each, count) for each in receivers)), not valid)

    return Field(heading, cell, group="Packets in all")


def _validity(rows: Sequence[_Repeats]) -> list[Field[_Repeats]]:
    def counts(row: _Repeats) -> str:
        return f"{sum(trial.valid for trial in row.trials)} of {len(row.trials)}"

    def timings(row: _Repeats) -> str:
        return f"{sum(trial.is_sound for trial in row.trials)} of {len(row.trials)}"

    if all(len(row.trials) == 1 for row in rows):
        # What is struck out says the same.
        return []
    if all(counts(row) == timings(row) for row in rows):
        return [Field("Valid trials", counts)]
    return [Field("Counts", counts, group="Valid"), Field("Timings", timings, group="Valid")]


def _on_axis(axis: axes.Axis) -> Field[_Repeats]:
    def text(row: _Repeats) -> str:
        if axis.part == "traffic" and row.section.is_watched:
            return ""
        return show_axis_value(axis.read(row.column.trial, row.column.plan))

    return Field(axis.title, text, is_text=not axis.is_numeric)


def _flow(row: _Repeats) -> str:
    return endpoint_of(trial) if isinstance(trial := row.column.trial, WatchedTrial) else ""


def _places(rows: Sequence[_Repeats]) -> Iterator[Field[_Repeats]]:
    """A column for each axis on which the rows differ."""
    columns = [row.column for row in rows]
    trials = [(column.trial, column.plan) for column in columns]
    yield from map(_on_axis, axes.varying(trials, (axes.TOPOLOGY, axes.SENDER, axes.GROUP_SIZE)))
    of_links = axes.varying(trials, axes.LINK_AXES.values())
    places = {
        column.conditions_name: tuple(axes.values_of(column.trial, column.plan, of_links).values())
        for column in columns
    }
    if len(set(places.values())) == len(places):
        yield from map(_on_axis, of_links)
    else:
        yield Field(
            "Conditions", lambda row: row.column.conditions_name or UNIMPAIRED, is_text=True
        )
    paced = [each for each in trials if not isinstance(each[0], WatchedTrial)]
    yield from map(_on_axis, axes.varying(paced, (axes.PAYLOAD, axes.RATE)))
    if len(set(map(_flow, rows))) > 1:
        yield Field("Flow", _flow, is_text=True)
    yield Field("Packets", lambda row: show_axis_value(row.section.count))


_VARIANT = Field[_Repeats]("Variant", lambda row: row.column.variant, is_text=True)


def _grid_of_all(found: list[Scenario], figures: Sequence[Field[_Repeats]]) -> Grid:
    bodies = [_repeats(section) for scenario in found for section in scenario.sections]
    rows = [row for body in bodies for row in body]
    return grid_of([*_places(rows), _VARIANT, *_validity(rows), *figures], bodies)


def _outage(found: list[Scenario]) -> list[Quantity]:
    is_shown = any(section.shows_outages for scenario in found for section in scenario.sections)
    return [estimates.LONGEST_OUTAGE] if is_shown else []


def delivery_grid(found: list[Scenario]) -> Grid:
    """Loss, latency and outages, with a row for each traffic and variant of each scenario."""
    has_groups = any(len(scenario.receivers) > 1 for scenario in found)
    figures = [_total("Owed", "sent"), _total("Lost", "lost")]
    for quantity in (LOSS, MEDIAN, TAIL, *_outage(found)):
        if has_groups:
            figures += [_mean("Mean", quantity, quantity.title), _worst(quantity, quantity.title)]
        else:
            figures.append(_mean(quantity.title, quantity))
    return _grid_of_all(found, figures)


def _detours(found: list[Scenario]) -> list[Field[_Repeats]]:
    stress, stretch = "Copies on a link", estimates.STRETCH.title
    if not any(section.has_detours for scenario in found for section in scenario.sections):
        return []
    return [
        _mean("Mean", estimates.MEAN_STRESS, stress),
        _mean("Most", estimates.MOST_STRESS, stress),
        _mean("Copies on all links", estimates.TOTAL_COPIES),
        _mean("Mean", estimates.MEAN_STRETCH, stretch),
        _mean("Most", estimates.MOST_STRETCH, stretch),
    ]


def cost_grid(found: list[Scenario]) -> Grid | None:
    """Stress, stretch, CPU time and control traffic, in the rows of `delivery_grid`."""
    spread = "Delivery spread (µs)"
    figures = [
        *_detours(found),
        _mean("p50", estimates.SPREAD, spread),
        _mean("p99", estimates.SPREAD_TAIL, spread),
        _mean(estimates.CPU.title, estimates.CPU),
        _mean(CONTROL_KBPS.title, CONTROL_KBPS),
    ]
    grid, wanted = _grid_of_all(found, figures), {field.heading for field in figures}
    return grid if grid.rows and grid.headings[-1].text in wanted else None


def brief_grid(section: StreamSection) -> Grid:
    """All receivers together, narrow enough for a terminal."""
    figures = [
        _total("Lost", "lost"),
        _mean("Loss %", LOSS),
        _mean("Mean p50 µs", MEDIAN),
        *(
            _mean(heading, quantity)
            for heading, quantity in {
                "Mean stress": estimates.MEAN_STRESS,
                "Most stress": estimates.MOST_STRESS,
                "Mean stretch": estimates.MEAN_STRETCH,
                "Most stretch": estimates.MOST_STRETCH,
            }.items()
            if section.has_detours
        ),
    ]
    return grid_of([_VARIANT, *figures], [_repeats(section)])


def receiver_means_grid(scenario: Scenario) -> Grid:
    bodies = [
        [row._replace(receiver=name) for name in section.receivers for row in _repeats(section)]
        for section in scenario.sections
    ]
    rows = [row for body in bodies for row in body]
    has_detours = any(section.has_detours for section in scenario.sections)
    fields = [
        *_places(rows),
        Field[_Repeats]("Receiver", lambda row: row.receiver or "", is_text=True),
        _VARIANT,
        *_validity(rows),
        _mean(LOSS.title, LOSS),
        *(_mean(each.title, each) for each in (estimates.STRESS, estimates.STRETCH) if has_detours),
        *(_mean(each.title, each) for each in (*_outage([scenario]), *estimates.QUANTITIES[1:])),
    ]
    return grid_of(fields, bodies)
