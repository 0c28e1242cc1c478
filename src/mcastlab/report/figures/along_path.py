"""Latency along the path to the slowest receiver: in each node, and on each link."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mcastlab.analysis.hop_times import TimedPath, slowest_receiver
from mcastlab.analysis.scenarios import Scenario
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import LegendEntry, Look, Panel, Plot, Series, Spans
from mcastlab.report.figures.marks import heights, known
from mcastlab.report.text.phrases import sentences
from mcastlab.results import Spread

_IN_NODE, _ON_LINK, _SO_FAR = Look("#009E73", "s"), Look("#CC79A7", "D"), Look("#333333", "o")
_KEYS = [
    LegendEntry("in the node", _IN_NODE, has_line=False),
    LegendEntry("on the link", _ON_LINK, has_line=False),
    LegendEntry("since the sender", _SO_FAR),
]
_MOST_NAMES, _MOST_ROWS = 20, 6

Marks = list[Series | Spans]


def _marks(look: Look, spreads: Sequence[Spread | None], first_place: float) -> Marks:
    places = [first_place + step for step in range(len(spreads))]
    medians = known(spread.p50 if spread else None for spread in spreads)
    tails = known(spread.p99 if spread else None for spread in spreads)
    form = Series(look, places, medians, "line" if look is _SO_FAR else "points")
    return [form, Spans(look, places, medians, tails)]


def _steps(path: TimedPath) -> Marks:
    """A node's time stands at its name, and a link's between the names of its ends."""
    return [
        *_marks(_IN_NODE, [hop.in_node_us for hop in path.hops], 0),
        *_marks(_ON_LINK, [hop.on_link_us for hop in path.hops], 0.5),
    ]


def _so_far(path: TimedPath) -> Marks:
    return _marks(_SO_FAR, [hop.so_far_us for hop in path.hops], 1)


def path_figure(scenario: Scenario) -> Iterator[Plot]:
    if not (receiver := slowest_receiver(scenario)):
        return
    paths = receiver.paths[:_MOST_ROWS]
    steps, sums = list(map(_steps, paths)), list(map(_so_far, paths))
    every_step, every_sum = ([mark for own in side for mark in own] for side in (steps, sums))
    step_scale = scales.for_marks("Time at each step (µs)", every_step, may_be_log=True)
    sum_scale = scales.for_marks("Time so far (µs)", every_sum)
    rows = []
    for path, own_steps, own_sums in zip(paths, steps, sums, strict=True):
        names = [path.hops[0].source, *(hop.target for hop in path.hops)]
        x = scales.of_names("", names, every=math.ceil(len(names) / _MOST_NAMES))
        panel = Panel(
            x, step_scale, own_steps, f"{path.entry.variant}, trial {path.entry.trial.id}"
        )
        rows.append([panel, replace(panel, y=sum_scale, marks=own_sums)])
    has_gaps = len(heights(every_step)) < 2 * sum(len(path.hops) for path in paths)
    left_out = len(receiver.paths) - len(paths)
    caption = sentences(
        f"Where latency arises on the way to {receiver.name}, the slowest receiver, with "
        f"{receiver.traffic}. Marks are medians, with a line up to p99. A link's time includes its queue.",
        "Each variant shows its middle trial, of those with valid timings."
        if scenario.has_repeats
        else "",
        "A step without a mark could not be timed." if has_gaps else "",
        f"{left_out} more variants are not drawn." if left_out else "",
        "tables/hop_latency.csv has every trial and receiver.",
    )
    yield Plot(f"{scenario.title} latency along the path", caption, _KEYS, rows, panel_height=96)
