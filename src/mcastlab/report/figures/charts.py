"""Figures as plain data: what each shows, apart from how and in which process it is drawn."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# A paper's column and its page, in points.
COLUMN_WIDTH, PAGE_WIDTH = 3.3 * 72, 7.0 * 72
# The mean width of a letter, as a share of the font's size.
LETTER_WIDTH = 0.52
Point = tuple[float, float]
# A quadratic curve: its start, control point and end.
Bezier = tuple[Point, Point, Point]
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = ("o", "s", "^", "D", "v", "P")
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (3, 1, 1, 1, 1, 1))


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
    look: Look
    width: float
    curves: Sequence[Bezier]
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
