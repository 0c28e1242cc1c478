"""Tables of what was measured: the detail of each condition, and each variant's options."""

from collections.abc import Mapping
from typing import Any

from mcastlab.analysis import axes
from mcastlab.analysis.conditions import UNIMPAIRED
from mcastlab.analysis.scenarios import Column, columns_of
from mcastlab.analysis.words import describe_routing, listing, show_axis_value
from mcastlab.report.tables.grid import Field, Grid, grid_of
from mcastlab.results import Results


def conditions_grid(runs: Mapping[str, Results]) -> Grid | None:
    """A row for each aspect of each condition. `None` if all networks are plain."""
    named = {column.conditions_name: column.conditions for column in columns_of(runs)}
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
    fields = [_part(place, heading) for place, heading in enumerate(("Name", "Setting", "Detail"))]
    return grid_of(fields, bodies)


def _in_order(name: str) -> list[tuple[float, str]]:
    """Numbers count by their value, so that 5 ms comes before 10 ms."""
    words = name.split()
    return [
        (float(word), "") if word.replace(".", "", 1).isdecimal() else (0, word) for word in words
    ]


def _part(place: int, heading: str) -> Field[tuple[str, str, str]]:
    return Field(heading, lambda row: row[place], is_text=True)


def _option(axis: axes.Axis) -> Field[list[Column[Any]]]:
    def text(columns: list[Column[Any]]) -> str:
        # Topologies may set an option each for itself.
        values = dict.fromkeys(axis.read(column.trial, column.plan) for column in columns)
        return listing(filter(None, map(show_axis_value, values)), 3)

    return Field(axis.title, text, is_text=not axis.is_numeric, usual="0")


def variants_grid(runs: Mapping[str, Results]) -> Grid:
    by_variant: dict[str, list[Column[Any]]] = {}
    for column in sorted(columns_of(runs), key=lambda column: column.rank):
        by_variant.setdefault(column.variant, []).append(column)
    name = Field[list[Column[Any]]]("Variant", lambda columns: columns[0].variant, is_text=True)
    options = axes.variant_axes(
        column.plan for columns in by_variant.values() for column in columns
    )
    return grid_of([name, *map(_option, options)], [by_variant.values()])


def routing_sentences(runs: Mapping[str, Results]) -> list[str]:
    plans = (plan for run in runs.values() for plan in run.plans.values())
    return list(dict.fromkeys(filter(None, map(describe_routing, plans))))
