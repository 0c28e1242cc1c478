"""Tables of what was measured: the detail of each condition, and each variant's options."""

from collections.abc import Mapping

from mcastlab.analysis import axes
from mcastlab.analysis.grouping import group_by
from mcastlab.analysis.scenarios import TrialEntry, by_rank, entries_of
from mcastlab.report.tables.grid import Grid, TableColumn, grid_of, text_columns
from mcastlab.report.text.routing import describe_routing
from mcastlab.results import AnyTrial, Results
from mcastlab.results.conditions import UNIMPAIRED
from mcastlab.results.labels import listing, show_axis_value

# All trials of one variant.
_Variant = list[TrialEntry[AnyTrial]]


def conditions_grid(runs: Mapping[str, Results]) -> Grid | None:
    """Returns a row for each aspect of each condition, or `None` if all networks are plain."""
    named = {entry.conditions_name: entry.conditions for entry in entries_of(runs, AnyTrial)}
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
    return grid_of(text_columns("Name", "Setting", "Detail"), bodies)


def _in_order(name: str) -> list[tuple[float, str]]:
    """Returns a key that sorts numbers by their value, so that 5 ms comes before 10 ms."""
    words = name.split()
    return [
        (float(word), "") if word.replace(".", "", 1).isdecimal() else (0, word) for word in words
    ]


def _option(axis: axes.Axis) -> TableColumn[_Variant]:
    def text(entries: _Variant) -> str:
        # Topologies may set an option each for itself.
        values = dict.fromkeys(axis.read(entry.trial, entry.plan) for entry in entries)
        return listing(filter(None, map(show_axis_value, values)), 3)

    return TableColumn(axis.title, text, is_text=not axis.is_numeric, usual="0")


def variants_grid(runs: Mapping[str, Results]) -> Grid:
    ranked = by_rank(entries_of(runs, AnyTrial))
    name = TableColumn[_Variant]("Variant", lambda entries: entries[0].variant, is_text=True)
    options = map(_option, axes.variant_axes(entry.plan for entry in ranked))
    return grid_of([name, *options], [group_by(ranked, lambda entry: entry.variant)])


def routing_sentences(runs: Mapping[str, Results]) -> list[str]:
    plans = (plan for run in runs.values() for plan in run.plans.values())
    return list(dict.fromkeys(filter(None, map(describe_routing, plans))))
