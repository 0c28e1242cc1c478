"""Loss and latency per receiver, with variants side by side."""

import math

from mcastlab.analysis.scenarios import StreamSection
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import Look, Looks, Panel, Plot, Series, Spans
from mcastlab.report.figures.marks import heights, known, legend_for
from mcastlab.report.text.phrases import sentences

_MOST_BESIDE, _MOST_LABELS = 12, 56
_EXPECTED = Look("black", "_")


def receiver_figure(scenario: str, section: StreamSection, looks: Looks) -> Plot:
    hops = section.receivers
    is_crowded = len(hops) > _MOST_BESIDE
    names = list(hops)
    if is_crowded:
        medians_us = {
            receiver.name: receiver.latency_us.p50 or math.inf
            for entry in reversed(section.entries)
            for receiver in entry.trial.receivers
        }
        names.sort(key=medians_us.__getitem__)
    positions = {name: place for place, name in enumerate(names)}
    losses: list[Series | Spans] = []
    latencies: list[Series | Spans] = []
    tails_us = []
    for rank, entry in enumerate(section.entries):
        trial, look, receivers = entry.trial, looks[entry.variant], entry.trial.receivers
        shift = scales.side_by_side(rank, len(section.entries))
        places = [positions[receiver.name] + shift for receiver in receivers]
        lost = known((receiver.loss for receiver in receivers), 100)
        medians = known(receiver.latency_us.p50 for receiver in receivers)
        tails = known(receiver.latency_us.p99 for receiver in receivers)
        tails_us += tails
        losses.append(Series(look, places, lost, "points", is_hollow=not trial.valid))
        latencies.append(Series(look, places, medians, "points", is_hollow=not trial.is_sound))
        latencies.append(Spans(look, places, medians, tails))
        if trial.impairments and not is_crowded:
            expected = [receiver.expected for receiver in receivers]
            shares = known((model.loss if model else None for model in expected), 100)
            delays_us = known(model.delay_us if model else None for model in expected)
            losses.append(Series(_EXPECTED, places, shares, "points"))
            latencies.append(Series(_EXPECTED, places, delays_us, "points"))
    with_hops = [name for name in names if len(names) <= 6 and hops[name] is not None]
    labels = [f"{name} ({hops[name]})" if name in with_hops else name for name in names]
    title = "Receiver (routers on its path)" if with_hops else ""
    x = scales.of_names(title, labels, every=math.ceil(len(names) / _MOST_LABELS))
    has_loss, values, panels = any(heights(losses)), heights(latencies), []
    if has_loss or not values:
        panels.append(Panel(x, scales.for_marks("Loss (%)", losses), losses))
    if values:
        panels.append(Panel(x, scales.for_values("Latency (µs)", values + tails_us), latencies))
    keys = legend_for({**looks, "expected": _EXPECTED}, panels)
    caption = sentences(
        f"Each trial at each receiver, with {section.title}.",
        "Latency is the median, with a line up to p99." if values else "",
        f"Receivers are in the order of their latency with {section.entries[0].variant}."
        if is_crowded
        else "",
        "" if has_loss else "No packet was lost.",
    )
    rows = [[panel] for panel in panels] if is_crowded else [panels]
    return Plot(f"{scenario} {section.title}", caption, keys, rows, is_wide=is_crowded)
