"""The figures that a user asks for, as QUANTITY:AXIS or QUANTITY@RECEIVER:AXIS."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

from mcastlab.analysis.axes import Axis, all_axes
from mcastlab.analysis.estimates import OF_RECEIVERS, OF_TRIALS, Quantity
from mcastlab.analysis.scenarios import Scenario
from mcastlab.errors import InputError, Problems
from mcastlab.plan import Plan
from mcastlab.report.figures.against_axis import CONDITIONS, axis_figure, comparisons
from mcastlab.report.figures.charts import Looks, Plot

Named = TypeVar("Named", Axis, Quantity)
_QUANTITIES = (*OF_RECEIVERS, *OF_TRIALS)


class PlotRequest(NamedTuple):
    text: str
    quantity: Quantity
    axis: Axis
    # `None` for the mean over all.
    receiver: str | None


def _without_unit(name: str) -> str:
    return re.sub(r"_(percent|us|ms|s|mbps|bps|bytes|packets)$", "", name)


def _find(word: str, known: Sequence[Named], kind: str) -> Named:
    by_name = {_without_unit(each.name): each for each in known}
    if found := (by_name | {each.name: each for each in known}).get(word):
        return found
    if close := get_close_matches(word, by_name, cutoff=0.7):
        raise InputError(f"--plot: there is no {kind} {word!r}. Did you mean {' or '.join(close)}?")
    raise InputError(f"--plot: there is no {kind} {word!r}. There are: {', '.join(by_name)}.")


def parse_request(text: str, plans: Iterable[Plan] = ()) -> PlotRequest:
    if not (parts := re.fullmatch(r"([^:@]+)(?:@([^:@]+))?:([^:@]+)", text)):
        raise InputError(f"--plot takes QUANTITY:AXIS, such as latency_p99:load, not {text!r}.")
    quantity, receiver = _find(parts[1], _QUANTITIES, "quantity"), parts[2]
    if receiver and quantity.of_trial:
        raise InputError(f"--plot {text}: {parts[1]} is of the whole network, not of a receiver.")
    return PlotRequest(
        text, quantity, _find(parts[3], [*all_axes(plans), CONDITIONS], "axis"), receiver
    )


def _figures(request: PlotRequest, found: list[Scenario], looks: Looks) -> Iterator[Plot]:
    text, quantity, axis, receiver = request
    if not (along := comparisons(found, [axis], looks)[axis]):
        known = [*all_axes(plan for scenario in found for plan in scenario.plans), CONDITIONS]
        others = comparisons(found, known, looks)
        varied = ", ".join(_without_unit(each.name) for each in known if others[each])
        raise InputError(
            f"--plot {text}: no streams here differ in {_without_unit(axis.name)} alone. "
            + (f"Some do in: {varied}." if varied else "They differ along no axis.")
        )
    if receiver and all(receiver not in scenario.receivers for scenario in found):
        raise InputError(f"--plot {text}: there is no receiver {receiver}.")
    plots = [
        each for one in along for each in axis_figure(one, [quantity], receiver, is_asked=True)
    ]
    if not plots:
        raise InputError(f"--plot {text}: these trials have no {_without_unit(quantity.name)}.")
    yield from plots


def requested_figures(
    requests: Iterable[PlotRequest], found: list[Scenario], looks: Looks
) -> list[Plot]:
    """For each request, a figure for every set of trials that differ only along its axis."""
    problems, plots = Problems(), list[Plot]()
    for request in requests:
        with problems.catching():
            plots += _figures(request, found, looks)
    problems.raise_if_any()
    return plots
