"""Tables of what was measured: the detail of each condition, and each variant's options."""

from collections.abc import Mapping
from typing import Any

from mcastlab.analysis import axes
from mcastlab.analysis.scenarios import TrialEntry, entries_of
from mcastlab.report.tables.grid import Grid, TableColumn, grid_of
from mcastlab.report.text.routing import describe_routing
from mcastlab.results import Results
from mcastlab.results.conditions import UNIMPAIRED
from mcastlab.results.labels import listing, show_axis_value


def conditions_grid(runs: Mapping[str, Results]) -> Grid | None:
    """Returns a row for each aspect of each condition, or `None` if all networks are plain."""
    named = {entry.conditions_name: entry.conditions for entry in entries_of(runs)}
    if not any(named):
        return None
    bodies = [
        [
            ("" if place else name, aspect.name, aspect.detail)
            for place, aspect in enumerate(conditions)
        ]
        or [(UNIMPAIRED, "none", "")]
        for name, conditions in sorted(named.items(), key=lambda item: _in_order(item[0]))
    ]
    columns = [_part(place, heading) for place, heading in enumerate(("Name", "Setting", "Detail"))]
    return grid_of(columns, bodies)


def _in_order(name: str) -> list[tuple[float, str]]:
    """Returns a key that sorts numbers by their value, so that 5 ms comes before 10 ms."""
    words = name.split()
    return [
        (float(word), "") if word.replace(".", "", 1).isdecimal() else (0, word) for word in words
    ]


def _part(place: int, heading: str) -> TableColumn[tuple[str, str, str]]:
    return TableColumn(heading, lambda row: row[place], is_text=True)


def _option(axis: axes.Axis) -> TableColumn[list[TrialEntry[Any]]]:
    def text(entries: list[TrialEntry[Any]]) -> str:
        # Topologies may set an option each for itself.
        values = dict.fromkeys(axis.read(entry.trial, entry.plan) for entry in entries)
        return listing(filter(None, map(show_axis_value, values)), 3)

    return TableColumn(axis.title, text, is_text=not axis.is_numeric, usual="0")


def variants_grid(runs: Mapping[str, Results]) -> Grid:
    by_variant: dict[str, list[TrialEntry[Any]]] = {}
    for entry in sorted(entries_of(runs), key=lambda entry: entry.rank):
        by_variant.setdefault(entry.variant, []).append(entry)
    name = TableColumn[list[TrialEntry[Any]]](
        "Variant", lambda entries: entries[0].variant, is_text=True
    )
    options = axes.variant_axes(entry.plan for entries in by_variant.values() for entry in entries)
    return grid_of([name, *map(_option, options)], [by_variant.values()])


def routing_sentences(runs: Mapping[str, Results]) -> list[str]:
    plans = (plan for run in runs.values() for plan in run.plans.values())
    return list(dict.fromkeys(filter(None, map(describe_routing, plans))))
