"""Chooses the range of a panel's axis, and whether it is logarithmic."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mcastlab.report.figures.charts import Scale, Series, Spans
from mcastlab.report.figures.marks import heights
from mcastlab.results.metrics import LOSS, Metric

# Times that span more than this ratio get a logarithmic axis.
_WIDE = 30
_LEAST_IN_MS_US = 5000
# Losses that span more than this ratio get a logarithmic axis.
_WIDE_LOSS = 100


def for_values(
    label: str, values: Iterable[float], *, may_be_log: bool = False, reach: float = 0
) -> Scale:
    """Returns a scale that holds the values and zero, and grows towards `reach` to twice that."""
    finite = [value for value in values if math.isfinite(value)]
    least, most = min(finite, default=0), max(finite, default=0)
    is_log, unit = may_be_log and 0 < least < most / _WIDE, 1
    if "(µs)" in label and (10 * least if is_log else most) >= _LEAST_IN_MS_US:
        label, unit = label.replace("(µs)", "(ms)"), 1000
    top = max(most, min(reach, 2 * most))
    if is_log:
        return Scale(label, (least / 1.5, top * 1.5), is_log=True, unit=unit)
    is_whole = most > 1 and all(value == int(value) for value in finite)
    return Scale(label, (min(0, 1.08 * least), 1.08 * top or 1), unit=unit, is_whole=is_whole)


def for_marks(label: str, marks: Sequence[Series | Spans], *, may_be_log: bool = False) -> Scale:
    """Returns a y scale for the marks."""
    highs = (high for mark in marks if isinstance(mark, Spans) for high in mark.highs)
    reach = max(filter(math.isfinite, highs), default=0)
    return for_values(label, heights(marks), may_be_log=may_be_log, reach=reach)


def of_names(label: str, names: Sequence[str], every: int = 1) -> Scale:
    """Returns a scale with a name at 0, at 1, and so on."""
    return Scale(label, (-0.5, len(names) - 0.5), names=dict(list(enumerate(names))[::every]))


def side_by_side(rank: int, count: int) -> float:
    """Returns how far from its place on a named scale one of several variants stands."""
    return (rank - (count - 1) / 2) * min(0.2, 0.7 / count)


def for_metric(metric: Metric, marks: Sequence[Series | Spans]) -> Scale:
    scale = for_marks(metric.title, marks, may_be_log=metric.is_timing)
    some = [value for value in heights(marks) if value > 0]
    if metric is LOSS and some and max(some) > _WIDE_LOSS * min(some):
        linear_below = 10 ** math.floor(math.log10(min(some)))
        return replace(scale, limits=(0, 1.5 * max(some)), is_log=True, linear_below=linear_below)
    return scale
