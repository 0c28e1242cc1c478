"""Figures as plain data: what each shows, apart from how and in which process it is drawn."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# A paper's column and its page, in points.
COLUMN_WIDTH, PAGE_WIDTH = 3.3 * 72, 7.0 * 72
# The mean width of a letter, as a share of the font's size.
LETTER_WIDTH = 0.52
Point = tuple[float, float]
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = ("o", "s", "^", "D", "v", "P")
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (3, 1, 1, 1, 1, 1))
# Times that span more than this ratio get a logarithmic axis.
_WIDE = 30
_LEAST_IN_MS_US = 5000


class Look(NamedTuple):
    """Markers and dashes tell lines apart in grey."""

    colour: str
    marker: str = ""
    dashes: tuple[float, ...] = ()


# Each variant's, the same in every figure.
Looks = dict[str, Look]


def looks_for(variants: Iterable[str]) -> Looks:
    """Gives each variant a look. When the colours run out they come again, with other markers."""
    count = len(_COLOURS)
    return {
        variant: Look(
            _COLOURS[rank % count], _MARKERS[(rank + rank // count) % count], DASHES[rank % count]
        )
        for rank, variant in enumerate(dict.fromkeys(variants))
    }


class LegendEntry(NamedTuple):
    label: str
    look: Look
    has_line: bool = True
    is_hollow: bool = False


@dataclass(frozen=True)
class Series:
    look: Look
    xs: Sequence[float]
    # NaN leaves a gap.
    ys: Sequence[float]
    form: Literal["line", "points", "steps"] = "line"
    # For what is not valid.
    is_hollow: bool = False
    is_pale: bool = False


@dataclass(frozen=True)
class Spans:
    """Lines from `lows` to `highs`: thin and upright, or bars that lie flat."""

    look: Look
    places: Sequence[float]
    lows: Sequence[float]
    highs: Sequence[float]
    are_bars: bool = False


@dataclass(frozen=True)
class Scale:
    label: str
    limits: tuple[float, float]
    is_log: bool = False
    # A logarithmic scale is linear below this, so that it has room for zero.
    linear_below: float = 0
    # Ticks show values over this, such as microseconds as milliseconds.
    unit: float = 1
    is_whole: bool = False
    # Ticks with names, in place of numbers.
    names: Mapping[float, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Panel:
    x: Scale
    y: Scale
    marks: Sequence[Series | Spans]
    title: str = ""
    # Upright dotted lines, each with its label.
    events: Sequence[tuple[float, str]] = ()


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    caption: str
    keys: Sequence[LegendEntry]

    @property
    def stem(self) -> str:
        whole = re.sub(r"[^a-z0-9_]+", "-", self.title.lower().replace("µ", "u")).strip("-")
        # A title ends with what the figure shows.
        return whole if len(whole) <= 80 else f"{whole[:38]}--{whole[-40:]}"


@dataclass(frozen=True, eq=False)
class Plot(Chart):
    """One panel in a row fits a column, unless `is_wide`. More take the page's width."""

    rows: Sequence[Sequence[Panel]]
    is_wide: bool = False
    panel_height: float = 112


@dataclass(frozen=True)
class Strokes:
    """Quadratic Bézier curves, each as its start, control point and end."""

    look: Look
    width: float
    curves: Sequence[tuple[Point, Point, Point]]
    name: str | None = None


@dataclass(frozen=True)
class Frame:
    centre: Point
    size: Point
    rounding: float
    fill: str
    edge: str
    edge_width: float


@dataclass(frozen=True)
class Label:
    text: str
    at: Point
    colour: str = "black"
    align: Literal["left", "center", "right"] = "center"
    # Whether it hides the lines behind it.
    is_backed: bool = False
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Sketch(Chart):
    """A drawing in points, from its upper left corner."""

    size: Point
    font_size: float
    strokes: Sequence[Strokes]
    frames: Sequence[Frame]
    dots: Sequence[Series]
    labels: Sequence[Label]


def known(values: Iterable[float | None], factor: float = 1) -> list[float]:
    return [math.nan if value is None else value * factor for value in values]


def heights(marks: Iterable[Series | Spans]) -> list[float]:
    """Returns the values of all points, without their intervals."""
    series = (mark for mark in marks if isinstance(mark, Series))
    return [y for line in series for y in line.ys if math.isfinite(y)]


def scale_for(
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


def scale_of(label: str, marks: Sequence[Series | Spans], *, may_be_log: bool = False) -> Scale:
    """Returns a y scale for the marks."""
    highs = (high for mark in marks if isinstance(mark, Spans) for high in mark.highs)
    reach = max(filter(math.isfinite, highs), default=0)
    return scale_for(label, heights(marks), may_be_log=may_be_log, reach=reach)


def named_scale(label: str, names: Sequence[str], every: int = 1) -> Scale:
    """Returns a scale with a name at 0, at 1, and so on."""
    return Scale(label, (-0.5, len(names) - 0.5), names=dict(list(enumerate(names))[::every]))


def side_by_side(rank: int, count: int) -> float:
    """Returns how far from its place on a named scale one of several variants stands."""
    return (rank - (count - 1) / 2) * min(0.2, 0.7 / count)


def legend_for(looks: Looks, panels: Iterable[Panel]) -> list[LegendEntry]:
    """Returns the legend of the looks that the panels show."""
    series = [mark for panel in panels for mark in panel.marks if isinstance(mark, Series)]
    shown = [line for line in series if heights([line])]
    shown_looks, joined = (
        {line.look for line in shown},
        any(line.form != "points" for line in shown),
    )
    keys = [
        LegendEntry(label, look, joined) for label, look in looks.items() if look in shown_looks
    ]
    if any(line.is_hollow for line in shown):
        keys.append(
            LegendEntry("hollow: not valid", Look("grey", "o"), has_line=False, is_hollow=True)
        )
    return keys


def sentences(*parts: object) -> str:
    """Joins the parts that are not empty."""
    return " ".join(str(part) for part in parts if part)
