"""A quantity's means and intervals as marks and panels. They are the tables' own estimates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mcastlab.analysis.estimates import estimate_of
from mcastlab.report.figures.charts import Look, Scale, Series, Spans, heights, known, scale_of
from mcastlab.results import Trial
from mcastlab.results.metrics import LOSS, Metric

# Losses that span more than this ratio get a logarithmic axis.
_WIDE_LOSS = 100


class VariantLine(NamedTuple):
    """One variant along an axis."""

    label: str
    look: Look
    # The trials at each place.
    points: Sequence[tuple[float, Sequence[Trial]]]
    is_joined: bool = True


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


def scale_of_metric(metric: Metric, marks: Sequence[Series | Spans]) -> Scale:
    scale = scale_of(metric.title, marks, may_be_log=metric.is_timing)
    some = [value for value in heights(marks) if value > 0]
    if metric is LOSS and some and max(some) > _WIDE_LOSS * min(some):
        linear_below = 10 ** math.floor(math.log10(min(some)))
        return replace(scale, limits=(0, 1.5 * max(some)), is_log=True, linear_below=linear_below)
    return scale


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
