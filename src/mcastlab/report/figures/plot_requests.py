"""The figures that a user asks for, as QUANTITY:AXIS or QUANTITY@RECEIVER:AXIS."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import TypeVar

from mcastlab.analysis.axes import Axis, all_axes, without_unit
from mcastlab.analysis.counters import metrics_of
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Scenario
from mcastlab.analysis.sweeps import CONDITIONS, sweeps_along
from mcastlab.errors import InputError, Problems
from mcastlab.report.figures.against_axis import axis_figure
from mcastlab.report.figures.charts import Looks, Plot
from mcastlab.results.metrics import MEANS, Metric

Named = TypeVar("Named", Axis, Metric)


def _find(word: str, known: Sequence[Named], kind: str) -> Named:
    # Of two with the same short name, the lab's own comes first and keeps it.
    by_name = collect((without_unit(item.name), item) for item in known)
    if found := [item for item in known if item.name == word] or by_name.get(word):
        return found[0]
    if close := get_close_matches(word, by_name, cutoff=0.7):
        raise InputError(f"--plot: there is no {kind} {word!r}. Did you mean {' or '.join(close)}?")
    raise InputError(f"--plot: there is no {kind} {word!r}. There are: {', '.join(by_name)}.")


def _figures(text: str, scenarios: list[Scenario], looks: Looks) -> list[Plot]:
    if not (parts := re.fullmatch(r"([^:@]+)(?:@([^:@]+))?:([^:@]+)", text)):
        raise InputError(f"--plot takes QUANTITY:AXIS, such as latency_p99:load, not {text!r}.")
    plans = [plan for scenario in scenarios for plan in scenario.plans]
    metric, receiver = _find(parts[1], metrics_of(plans, MEANS), "quantity"), parts[2]
    if receiver and metric.of_trial:
        raise InputError(f"--plot {text}: {parts[1]} is of the whole network, not of a receiver.")
    known_axes = [*all_axes(plans), CONDITIONS]
    axis = _find(parts[3], known_axes, "axis")
    if not (sweeps := sweeps_along(axis, scenarios)):
        varied = [
            without_unit(other.name) for other in known_axes if sweeps_along(other, scenarios)
        ]
        raise InputError(
            f"--plot {text}: no streams here differ in {without_unit(axis.name)} alone. "
            + (f"Some do in: {', '.join(varied)}." if varied else "They differ along no axis.")
        )
    if receiver and all(receiver not in scenario.receivers for scenario in scenarios):
        raise InputError(f"--plot {text}: there is no receiver {receiver}.")
    drawn = (axis_figure(sweep, looks, [metric], receiver, is_asked=True) for sweep in sweeps)
    if not (plots := [plot for of_sweep in drawn for plot in of_sweep]):
        raise InputError(f"--plot {text}: these trials have no {without_unit(metric.name)}.")
    return plots


def requested_figures(
    requests: Iterable[str], scenarios: list[Scenario], looks: Looks
) -> list[Plot]:
    """Returns, for each request, a figure for every set of trials that differ only on its axis."""
    problems, plots = Problems(), list[Plot]()
    for request in dict.fromkeys(requests):
        with problems.catching():
            plots += _figures(request, scenarios, looks)
    problems.raise_if_any()
    return plots
