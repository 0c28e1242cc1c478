"""Figures against the offered load, with a panel for each payload and variants side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from mcastlab.analysis.axes import LOAD
from mcastlab.analysis.grouping import group_by
from mcastlab.analysis.scenarios import Scenario, StreamSection
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import Looks, Panel, Plot
from mcastlab.report.figures.marks import (
    VariantLine,
    left_out_words,
    legend_for,
    marks_of,
    says_nothing,
)
from mcastlab.report.text.phrases import sentences
from mcastlab.results.metrics import GOODPUT, JITTER, LOSS, TRIMMED, Metric

_MOST_PANELS = 4
_TOPICS = {LOSS: "loss", TRIMMED: "latency", GOODPUT: "bandwidth", JITTER: "jitter"}


def _against_load(
    scenario: Scenario,
    payloads: list[list[StreamSection]],
    receiver: str,
    shown_metrics: Sequence[Metric],
    looks: Looks,
) -> Iterator[Plot]:
    def line(variant: str, sections: list[StreamSection]) -> VariantLine:
        points = [(section.load_mbps, section.variants.get(variant, [])) for section in sections]
        return VariantLine(variant, looks[variant], points)

    lines = [[line(variant, sections) for variant in scenario.variants] for sections in payloads]
    rows: list[list[Panel]] = []
    topics, left_out = [], []
    for metric in shown_metrics:
        marks = [
            [mark for line in of_payload for mark in marks_of(line, metric, receiver)]
            for of_payload in lines
        ]
        if says_nothing(together := list(chain(*marks))):
            left_out.append(left_out_words(metric, together))
            continue
        y, row = scales.for_metric(metric, together), list[Panel]()
        for sections, own in zip(payloads, marks, strict=True):
            x = scales.for_values(LOAD.title, (section.load_mbps for section in sections))
            title = "" if rows else f"Payload of {sections[0].payload_bytes} B"
            row.append(Panel(x, replace(y, label="") if row else y, own, title))
        rows.append(row)
        topics.append(_TOPICS[metric])
    if not rows:
        return
    for row in rows[:-1]:
        row[:] = [replace(panel, x=replace(panel.x, label="")) for panel in row]
    topic = " and ".join(topics)
    hops = scenario.receivers[receiver]
    distance = "" if hops is None else f", {hops} routers from the sender"
    caption = sentences(f"{topic.capitalize()} against load at {receiver}{distance}.", *left_out)
    keys = legend_for(looks, chain(*rows))
    asked = " and ".join(_TOPICS[metric] for metric in shown_metrics)
    yield Plot(f"{scenario.title} {receiver} {asked}", caption, keys, rows, panel_height=96)


def load_figures(scenario: Scenario, looks: Looks, *, every_receiver: bool) -> Iterator[Plot]:
    """Yields loss and latency, and then bandwidth and jitter, at the farthest receiver."""
    paced = (section for section in scenario.sections if not section.is_watched)
    payloads = group_by(paced, lambda section: section.payload_bytes)
    if all(len({section.pps for section in sections}) == 1 for sections in payloads):
        return
    hops = scenario.receivers
    farthest = max(hops, key=lambda name: hops[name] or 0)
    for start in range(0, len(payloads), _MOST_PANELS):
        chunk = payloads[start : start + _MOST_PANELS]
        for receiver in scenario.receivers if every_receiver else [farthest]:
            yield from _against_load(scenario, chunk, receiver, (LOSS, TRIMMED), looks)
        yield from _against_load(scenario, chunk, farthest, (GOODPUT, JITTER), looks)
