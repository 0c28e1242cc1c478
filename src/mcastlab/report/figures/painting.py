"""Draws one chart with Matplotlib, at its size on paper, as SVG and PDF.

Margins are worked out from the lengths of the labels, and ticks are plain lines and text.
Matplotlib's own layout and ticks would take longer than all the rest.
"""

import io
import math
import threading
import warnings
from collections.abc import Sequence
from itertools import accumulate
from textwrap import fill
from typing import Any, Final

import matplotlib
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform

from mcastlab.report.figures.charts import (
    COLUMN_WIDTH,
    LETTER_WIDTH,
    PAGE_WIDTH,
    Chart,
    LegendEntry,
    Look,
    Panel,
    Plot,
    Point,
    Scale,
    Series,
    Sketch,
    Spans,
)
from mcastlab.report.figures.svg_text import compact, printable

# All lengths are in points.
_FONT, _SMALL_FONT, _LINE = 9, 8, 10.5
_LETTER, _SMALL_LETTER = LETTER_WIDTH * _FONT, LETTER_WIDTH * _SMALL_FONT
_TICK, _PAD, _KEY_HANDLE = 6, 5, 34
# Two of Matplotlib's markers.
_TICK_LEFT: Final = 0
_TICK_DOWN: Final = 3
_MOST_MARKERS, _LONGEST_NAME = 12, 26
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    # It matches a paper's Times, and is embedded in a third of the time that the default takes.
    "font.family": "STIXGeneral",
    "font.size": _FONT,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    # Or Matplotlib would search for a place for a title.
    "axes.titley": 1,
    "legend.fontsize": _SMALL_FONT,
}
# Matplotlib's settings belong to the whole process.
_LOCK = threading.Lock()


def _line_style(look: Look, *, has_line: bool, is_hollow: bool = False) -> dict[str, Any]:
    # A white rim sets a marker off from one behind it, in grey too.
    has_rim = not is_hollow and look.marker != "_"
    return {
        "color": look.colour,
        "marker": look.marker,
        # The first variant's is larger, so that it still shows where the next has the same value.
        "markersize": {"o": 6, "*": 11, "_": 9, "X": 6.5}.get(look.marker, 3.5) + 0.4 * has_rim,
        "markerfacecolor": "white" if is_hollow else look.colour,
        "markeredgecolor": "white" if has_rim else look.colour,
        "markeredgewidth": 0.3 if has_rim else 0.8,
        "linewidth": 1.1,
        "linestyle": ((0, look.dashes) if look.dashes else "-") if has_line else "",
    }


def _line(series: Series) -> Line2D:
    style = _line_style(series.look, has_line=series.form != "points", is_hollow=series.is_hollow)
    count = len(series.xs)
    if series.form != "points":
        # The first point of a distribution is only its foot.
        first = int(series.form == "steps")
        style["markevery"] = slice(first, None, math.ceil(count / _MOST_MARKERS) or 1)
    if count > _MOST_MARKERS or series.is_pale:
        style["markersize"] *= 0.7
    return Line2D(
        series.xs,
        series.ys,
        drawstyle="steps-post" if series.form == "steps" else "default",
        alpha=0.4 if series.is_pale else None,
        zorder=2.5 if series.is_hollow or series.is_pale else 3,
        clip_on=False,
        **style,
    )


def _spans(spans: Spans) -> Line2D:
    across = [value for place in spans.places for value in (place, place, math.nan)]
    along = [value for ends in zip(spans.lows, spans.highs, strict=True) for value in (*ends, 0)]
    xs, ys = (along, across) if spans.are_bars else (across, along)
    width = 2.5 if spans.are_bars else 0.8
    return Line2D(xs, ys, color=spans.look.colour, linewidth=width, solid_capstyle="butt")


def _ticks(scale: Scale, most: int) -> dict[float, str]:
    values: Any
    if scale.names:
        return {
            place: printable(name if len(name) <= _LONGEST_NAME else f"{name[:12]}…{name[-13:]}")
            for place, name in scale.names.items()
        }
    low, high = sorted(limit / scale.unit for limit in scale.limits)
    if scale.linear_below:
        decades = range(round(math.log10(scale.linear_below)), math.ceil(math.log10(high)))
        values = [0, *(10.0**decade for decade in decades)]
    elif scale.is_log and high >= 5 * low:
        span = math.log10(high / low)
        steps = next((subs for subs in ((1, 2, 5), (1, 3)) if span * len(subs) <= most), (1,))
        values = LogLocator(subs=steps, numticks=most + 3).tick_values(low, high)
    else:
        locator = MaxNLocator(most, steps=[1, 2, 5, 10], integer=scale.is_whole)
        values = locator.tick_values(low, high)
    return {value * scale.unit: f"{value:,.10g}" for value in values if low <= value <= high}


def _longest(ticks: dict[float, str]) -> float:
    lines = (line for text in ticks.values() for line in text.splitlines())
    return _SMALL_LETTER * max(map(len, lines), default=0)


def _wrapped(text: str, room: float, letter: float = _LETTER) -> str:
    # A number stays with its percent sign.
    words = printable(text).replace(" %", "\N{NO-BREAK SPACE}%")
    return fill(words, max(8, int(room / letter)), max_lines=3, placeholder="…")


def _height(text: str) -> float:
    return _LINE * len(text.splitlines())


class _YAxis:
    """A panel's y axis, and the room that it takes to the left."""

    def __init__(self, scale: Scale, height: float) -> None:
        self.ticks, self.label = _ticks(scale, 6), _wrapped(scale.label, height + 2 * _LINE)
        self.room = _TICK + _longest(self.ticks) + _height(self.label) + _PAD


class _XAxis:
    """A panel's x axis, and the room that it takes below."""

    def __init__(self, scale: Scale, width: float) -> None:
        self.ticks = _ticks(scale, max(5, min(9, int(width / 24))))
        self.label = _wrapped(scale.label, width + 3 * _LINE)
        tick_width = width / max(1, len(self.ticks))
        if scale.names:
            lines = {
                place: fill(name, max(1, int(tick_width / _SMALL_LETTER)), break_long_words=False)
                for place, name in self.ticks.items()
            }
            if _longest(lines) <= tick_width and max(map(_height, lines.values())) <= 3 * _LINE:
                self.ticks = lines
        self.is_turned = bool(scale.names) and _longest(self.ticks) > tick_width
        tallest = max(map(_height, self.ticks.values()), default=0)
        self.label_at = _TICK + (_longest(self.ticks) if self.is_turned else tallest)
        self.room = self.label_at + _height(self.label) + _PAD


def _write(axes: Axes, text: str, at: Point, within: Transform, shift: Point, **style: Any) -> None:
    """Writes so many points away from a place."""
    moved = ScaledTranslation(shift[0] / 72, shift[1] / 72, axes.figure.dpi_scale_trans)
    axes.text(*at, text, transform=within + moved, linespacing=1.05, **style)


def _draw_axes(axes: Axes, x: _XAxis, y: _YAxis, left: float) -> None:
    axes.xaxis.set_visible(False)
    axes.yaxis.set_visible(False)
    level, upright = axes.get_xaxis_transform(), axes.get_yaxis_transform()
    tick: dict[str, Any] = {"color": "black", "linestyle": "", "markersize": 2.5, "mew": 0.6}
    xs, ys = list(x.ticks), list(y.ticks)
    down, out = MarkerStyle(_TICK_DOWN), MarkerStyle(_TICK_LEFT)
    axes.add_artist(Line2D(xs, [0], marker=down, transform=level, clip_on=False, **tick))
    axes.add_artist(Line2D([0], ys, marker=out, transform=upright, clip_on=False, **tick))
    grid = [0, 1, math.nan] * len(ys), [place for place in ys for _ in range(3)]
    axes.add_artist(Line2D(*grid, color="#e4e4e4", linewidth=0.5, transform=upright, zorder=0))
    small: dict[str, Any] = {"fontsize": _SMALL_FONT}
    turned: dict[str, Any] = {"rotation": 90, "rotation_mode": "anchor"}
    leading: dict[str, Any] = {"ha": "right", "va": "center_baseline"}
    below = turned | leading if x.is_turned else {"ha": "center", "va": "top"}
    for place, text in x.ticks.items():
        _write(axes, text, (place, 0), level, (0, 1 - _TICK), **small, **below)
    for place, text in y.ticks.items():
        _write(axes, text, (0, place), upright, (1 - _TICK, 0), **small, **leading)
    _write(axes, x.label, (0.5, 0), axes.transAxes, (0, -x.label_at), ha="center", va="top")
    _write(axes, y.label, (0, 0.5), axes.transAxes, (2 - left, 0), ha="center", va="top", **turned)


def _event_rows(panel: Panel, width: float) -> list[tuple[float, str, int]]:
    """Places each labelled event in the lowest row above the panel in which its label has room."""
    low, high = panel.x.limits
    ends: list[float] = []
    placed = []
    for at, label in sorted(event for event in panel.events if event[1]):
        length = _SMALL_LETTER * len(label)
        start = min(width * (at - low) / (high - low), width - length)
        row = next((row for row, end in enumerate(ends) if end < start), len(ends))
        ends[row : row + 1] = [start + length + _PAD]
        placed.append((start / width, printable(label), row))
    return placed


def _room_above(panel: Panel, width: float) -> float:
    rows = max((row + 1 for _, _, row in _event_rows(panel, width)), default=0)
    return _PAD + _LINE * (rows + bool(panel.title))


def _draw_panel(axes: Axes, panel: Panel, x: _XAxis, y: _YAxis, left: float) -> None:
    box = axes.get_position().transformed(axes.figure.transSubfigure)
    if panel.x.is_log:
        axes.set_xscale("log")
    if panel.y.linear_below:
        axes.set_yscale("symlog", linthresh=panel.y.linear_below, linscale=0.6)
    elif panel.y.is_log:
        axes.set_yscale("log")
    axes.set(xlim=panel.x.limits, ylim=panel.y.limits)
    _draw_axes(axes, x, y, left)
    _write(axes, printable(panel.title), (0.5, 1), axes.transAxes, (0, 4), ha="center")
    for mark in panel.marks:
        axes.add_line(_line(mark) if isinstance(mark, Series) else _spans(mark))
    for at, _ in panel.events:
        axes.axvline(at, color="#555555", linestyle=":", linewidth=0.7)
    for share, label, row in _event_rows(panel, box.width):
        _write(axes, label, (share, 1), axes.transAxes, (0, 3 + row * _LINE), fontsize=_SMALL_FONT)


def _new_figure(width: float, height: float, keys: Sequence[LegendEntry]) -> tuple[Figure, float]:
    """Returns a figure with a legend added below the height asked for, and the legend's height."""
    labels = [_wrapped(key.label, width - _KEY_HANDLE, _SMALL_LETTER) for key in keys]
    lengths = [_KEY_HANDLE + _longest({0: label}) for label in labels]

    def columns(rows: int) -> list[range]:
        count = math.ceil(len(keys) / rows)
        # As Matplotlib fills them.
        starts = [0, *accumulate(len(range(first, len(keys), count)) for first in range(count))]
        return list(map(range, starts, starts[1:]))

    grids = (columns(rows) for rows in range(1, len(keys) + 1))
    fitting = (
        grid
        for grid in grids
        if len(grid) == 1 or sum(max(lengths[key] for key in column) for column in grid) <= width
    )
    grid = next(fitting, [])
    below = max((sum(_height(labels[key]) + 1 for key in column) + 3 for column in grid), default=0)
    figure = Figure(figsize=(width / 72, (height + below) / 72), dpi=72)
    if keys:
        handles = [
            Line2D([], [], **_line_style(key.look, has_line=key.has_line, is_hollow=key.is_hollow))
            for key in keys
        ]
        figure.legend(
            handles,
            labels,
            loc="lower center",
            ncols=len(grid),
            frameon=False,
            borderaxespad=0,
            handlelength=3 if any(key.has_line for key in keys) else 1,
            handletextpad=0.5,
            columnspacing=1.2,
        )
    return figure, below


def _plot(plot: Plot) -> Figure:
    count, height = len(plot.rows[0]), plot.panel_height
    whole = PAGE_WIDTH if count > 1 or plot.is_wide else COLUMN_WIDTH
    y_axes = [[_YAxis(panel.y, height) for panel in row] for row in plot.rows]
    lefts = [max(y.room for y in column) for column in zip(*y_axes, strict=True)]
    # The last tick's label may stand out to the right.
    right = 2 * _PAD
    width = (whole - sum(lefts)) / count - right
    x_axes = [[_XAxis(panel.x, width) for panel in row] for row in plot.rows]
    belows = [max(x.room for x in row) for row in x_axes]
    aboves = [max(_room_above(panel, width) for panel in row) for row in plot.rows]
    top = sum(aboves) + sum(belows) + height * len(plot.rows)
    figure, legend = _new_figure(whole, top, plot.keys)
    top = total = top + legend
    for row, xs, ys, above, below in zip(plot.rows, x_axes, y_axes, aboves, belows, strict=True):
        start, bottom = 0.0, top - above - height
        for panel, x, y, left in zip(row, xs, ys, lefts, strict=True):
            place = ((start + left) / whole, bottom / total, width / whole, height / total)
            _draw_panel(figure.add_axes(place), panel, x, y, left)
            start += left + width + right
        top = bottom - below
    return figure


def _sketch(sketch: Sketch) -> Figure:
    width, height = sketch.size
    whole = max(width, COLUMN_WIDTH)
    figure, legend = _new_figure(whole, height, sketch.keys)
    inches = Affine2D().scale(1, -1).translate((whole - width) / 2, height + legend).scale(1 / 72)
    on_paper = inches + figure.dpi_scale_trans
    for strokes in sketch.strokes:
        if strokes.curves:
            points = [point for curve in strokes.curves for point in curve]
            path = Path(points, [Path.MOVETO, Path.CURVE3, Path.CURVE3] * len(strokes.curves))
            style = _line_style(strokes.look, has_line=True)
            figure.add_artist(
                PathPatch(
                    path,
                    fill=False,
                    edgecolor=style["color"],
                    linestyle=style["linestyle"],
                    linewidth=strokes.width,
                    gid=strokes.name,
                    transform=on_paper,
                )
            )
    for frame in sketch.frames:
        (x, y), (across, down) = frame.centre, frame.size
        figure.add_artist(
            FancyBboxPatch(
                (x - across / 2, y - down / 2),
                across,
                down,
                f"round,pad=0,rounding_size={frame.rounding}",
                facecolor=frame.fill,
                edgecolor=frame.edge,
                linewidth=frame.edge_width,
                transform=on_paper,
            )
        )
    for dots in sketch.dots:
        style = _line_style(dots.look, has_line=False, is_hollow=dots.is_hollow)
        figure.add_artist(Line2D(dots.xs, dots.ys, transform=on_paper, zorder=4, **style))
    backing = {"facecolor": "white", "linewidth": 0, "pad": 0.3, "alpha": 0.8}
    for label in sketch.labels:
        figure.text(
            *label.at,
            printable(label.text),
            color=label.colour,
            ha=label.align,
            va="center_baseline",
            fontsize=sketch.font_size,
            bbox=backing if label.is_backed else None,
            gid=label.name,
            transform=on_paper,
        )
    return figure


def paint(chart: Chart) -> tuple[str, bytes]:
    """Returns the chart as SVG and as PDF, whatever settings the user has given Matplotlib."""
    style: list[Any] = ["default", _STYLE, {"svg.hashsalt": printable(chart.title)}]
    with _LOCK, matplotlib.style.context(style), warnings.catch_warnings():
        # The browser draws the text, so Matplotlib's own font need not have every glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        assert isinstance(chart, Plot | Sketch)
        figure = _plot(chart) if isinstance(chart, Plot) else _sketch(chart)
        svg, pdf = io.StringIO(), io.BytesIO()
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", metadata=unsigned)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return compact(svg.getvalue()), pdf.getvalue()
