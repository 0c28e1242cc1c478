"""Latency against hops, across topologies."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from operator import itemgetter
from statistics import median

from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Scenario, sections_of
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import Look, Looks, Panel, Plot, Series, Spans
from mcastlab.report.figures.marks import heights, legend_for
from mcastlab.report.text.phrases import sentences
from mcastlab.results import Receiver
from mcastlab.results.metrics import MEDIAN, TAIL, Metric

# With more, a line from the least to the most stands for the marks at each distance.
_MOST_MARKS = 200
# A receiver, after the number of routers on its path.
_Placed = tuple[int, Receiver]


def _best_timed(scenarios: list[Scenario]) -> str | None:
    """Names the traffic with the most valid timings, and among equals the highest rate."""
    counts = Counter(
        (section.title, section.pps)
        for section in sections_of(scenarios)
        for entry in section.entries
        if MEDIAN.is_valid_in(entry.trial)
    )
    return max(counts, key=lambda count: (counts[count], count[1]))[0] if counts else None


def _marks(
    receivers: list[_Placed], metric: Metric, look: Look, *, is_joined: bool, as_ranges: bool
) -> Iterator[Series | Spans]:
    nearest_first = sorted(receivers, key=itemgetter(0))
    by_hops = collect((hops, metric.read(receiver) or 0) for hops, receiver in nearest_first)
    places, groups = list(by_hops), by_hops.values()
    # A lone receiver's mark would lie on the line.
    apart = [hops for hops in places if len(by_hops[hops]) > 1 or not is_joined]
    if as_ranges:
        yield Spans(look, places, list(map(min, groups)), list(map(max, groups)))
    elif apart:
        xs, ys = zip(*((hops, value) for hops in apart for value in by_hops[hops]), strict=True)
        yield Series(look, xs, ys, "points", is_pale=True)
    if is_joined:
        yield Series(look, places, list(map(median, groups)))


def hops_figure(scenarios: list[Scenario], looks: Looks) -> Iterator[Plot]:
    plainest = min((scenario.conditions for scenario in scenarios), key=len, default="")
    alike = [scenario for scenario in scenarios if scenario.conditions == plainest]
    traffic = _best_timed(alike)
    sections = (section for section in sections_of(alike) if section.title == traffic)
    entries = [entry for section in sections for entry in section.entries]
    sound = [entry for entry in entries if MEDIAN.is_valid_in(entry.trial)]
    chains = [entry.trial for entry in sound if len(entry.trial.receivers) == 1]
    # In a tree a packet also waits for other branches, so a line through both kinds would mislead.
    by_chains = len({trial.receivers[0].hops for trial in chains} - {None}) > 1
    # By variant, and by whether a line joins them.
    groups = collect(
        (
            (entry.variant, not by_chains or len(entry.trial.receivers) == 1),
            (receiver.hops, receiver),
        )
        for entry in sound
        for receiver in entry.trial.receivers
        if receiver.latency_us.p50 is not None and receiver.hops is not None
    )
    timed = [placed for receivers in groups.values() for placed in receivers]
    if len(hops := {distance for distance, _ in timed}) < 2:
        return
    has_unplaced = any(found.hops is None for entry in sound for found in entry.trial.receivers)
    x, panels = replace(scales.for_values("Routers on the path", hops), is_whole=True), []
    as_ranges = len(timed) > _MOST_MARKS
    for metric in (MEDIAN, TAIL):
        marks: list[Series | Spans] = []
        for variant, is_joined in product(looks, (False, True)):
            own = groups.get((variant, is_joined), [])
            marks += _marks(own, metric, looks[variant], is_joined=is_joined, as_ranges=as_ranges)
        values = heights(marks) + [metric.read(receiver) or 0 for _, receiver in timed]
        panels.append(Panel(x, scales.for_values(metric.title, values, may_be_log=True), marks))
    caption = sentences(
        f"Latency against hops with {traffic}{f' and {plainest}' if plainest else ''},",
        f"from the {len(sound)} of {len(entries)} trials that have valid timings.",
        f"Lines join the medians over {'topologies with one receiver' if by_chains else 'receivers'}.",
        "Upright lines span all receivers of all topologies."
        if as_ranges
        else "A pale mark is one receiver in one trial.",
        "Receivers whose path is not known are left out." if has_unplaced else "",
    )
    yield Plot("latency against hops", caption, legend_for(looks, panels), [panels])
