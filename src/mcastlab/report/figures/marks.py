"""Makes a panel's marks and legend. Means and intervals are the tables' own estimates."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mcastlab.analysis.estimates import estimate_of
from mcastlab.report.figures.charts import LegendEntry, Look, Looks, Panel, Series, Spans
from mcastlab.results import Reception, Trial
from mcastlab.results.metrics import LOSS, Metric

# The rank of each figure that a distribution stores.
PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_HOLLOW = LegendEntry("hollow: not valid", Look("grey", "o"), has_line=False, is_hollow=True)


class VariantLine(NamedTuple):
    """One variant along an axis."""

    label: str
    look: Look
    # The trials at each place.
    points: Sequence[tuple[float, Sequence[Trial]]]
    is_joined: bool = True


def known(values: Iterable[float | None], factor: float = 1) -> list[float]:
    return [math.nan if value is None else value * factor for value in values]


def heights(marks: Iterable[Series | Spans]) -> list[float]:
    """Returns the values of all points, without their intervals."""
    series = (mark for mark in marks if isinstance(mark, Series))
    return [y for line in series for y in line.ys if math.isfinite(y)]


def legend_for(looks: Looks, panels: Iterable[Panel]) -> list[LegendEntry]:
    """Returns the legend of the looks that the panels show."""
    series = [mark for panel in panels for mark in panel.marks if isinstance(mark, Series)]
    shown = [line for line in series if heights([line])]
    in_use, has_line = {line.look for line in shown}, any(line.form != "points" for line in shown)
    keys = [LegendEntry(label, look, has_line) for label, look in looks.items() if look in in_use]
    return [*keys, _HOLLOW] if any(line.is_hollow for line in shown) else keys


def lost_percent(receiver: Reception) -> list[float]:
    """Returns the loss in each slice of a stream, and NaN where nothing was owed."""
    slices = zip(receiver.bins.sent, receiver.bins.received, strict=True)
    return [100 * (1 - received / sent) if sent else math.nan for sent, received in slices]


def marks_of(line: VariantLine, metric: Metric, receiver: str | None) -> Iterator[Series | Spans]:
    """Yields the means of valid trials with their intervals, and the other trials as hollow marks."""
    found = [(place, estimate_of(metric, trials, receiver)) for place, trials in line.points]
    means = known(estimate.mean if estimate else None for _, estimate in found)
    places = [place for place, _ in found]
    yield Series(line.look, places, means, "line" if line.is_joined else "points")
    if intervals := [
        (place, estimate.low, estimate.high)
        for place, estimate in found
        if estimate and estimate.low is not None and estimate.high not in (None, estimate.low)
    ]:
        places, lows, highs = map(list, zip(*intervals, strict=True))
        yield Spans(line.look, places, lows, highs)
    if void := [
        (place, value)
        for place, trials in line.points
        for value in metric.values(trials, receiver, valid=False)
    ]:
        places, values = map(list, zip(*void, strict=True))
        yield Series(line.look, places, values, "points", is_hollow=True)


def says_nothing(marks: Sequence[Series | Spans]) -> bool:
    """Whether a panel would be empty, or have only zeros, or only a stress or stretch of 1."""
    return set(heights(marks)) in (set(), {0}, {1})


def left_out_words(metric: Metric, marks: Sequence[Series | Spans]) -> str:
    """Says what a panel that was left out would have shown."""
    if not (values := heights(marks)):
        return ""
    if metric is LOSS and not values[0]:
        return "No packet was lost."
    return f"{metric.label} is {values[0]:g}{f' {metric.unit}'.rstrip()} throughout."
