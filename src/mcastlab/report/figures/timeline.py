"""A close look at one traffic: the worst receiver's latency and loss, and everyone's outages."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate

from mcastlab.analysis.scenarios import Scenario, StreamSection
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import Look, Looks, Panel, Plot, Scale, Series, Spans
from mcastlab.report.figures.marks import heights, known, legend_for, lost_percent
from mcastlab.report.text.phrases import sentences
from mcastlab.results import Event, Receiver, Trial, WatchedTrial
from mcastlab.spec.event import ON_MEMBERS

_MOST_MARKS, _MOST_LABELLED, _MOST_ROWS = 30, 8, 16
# What makes a receiver the worst, in the order of `badness`.
_FAULTS = ("the longest time without the stream", "the most loss", "the highest p99 latency")


def _soundest(section: StreamSection) -> dict[str, Trial]:
    """Returns each variant's first trial among those that can be trusted most."""
    return {
        variant: max(trials, key=lambda trial: (trial.valid, trial.timing_valid))
        for variant, trials in section.variants.items()
    }


def _merit(section: StreamSection) -> tuple[object, ...]:
    shown = _soundest(section).values()
    return (
        len(shown),
        all(trial.valid for trial in shown),
        all(trial.timing_valid for trial in shown),
        section.pps,
    )


def badness(trial: Trial, receiver: Receiver) -> tuple[bool, float, float, bool, float]:
    """Ranks receivers, a worse one higher. Figures that are not valid rank below all valid ones."""
    outage_s, loss, p99_us = receiver.outage_s, receiver.loss, receiver.latency_us.p99
    return trial.valid, outage_s or 0, loss or 0, trial.timing_valid, p99_us or 0


def _worst(shown: Mapping[str, Trial]) -> tuple[str, str]:
    """Returns the worst receiver's name, and what makes it the worst."""
    (_, outage_s, loss, _, _), name = max(
        (badness(trial, receiver), receiver.name)
        for trial in shown.values()
        for receiver in trial.receivers
    )
    return name, _FAULTS[0 if outage_s else 1 if loss else 2]


def tail_points(receiver: Receiver) -> list[tuple[float, float]]:
    """Returns latencies with the percentage of slower packets. The slowest counts as half a packet."""
    histogram, latency, count = receiver.histogram, receiver.latency_us, receiver.received
    ranks = list(zip(histogram.upper_us, accumulate(histogram.counts), strict=True))
    # Behind a long delay most packets share one bucket, which these exact values divide.
    for field, per_mille in (("min", 0), ("p50", 500), ("p90", 900), ("p99", 990), ("p999", 999)):
        ranks.append((getattr(latency, field) or 0, math.ceil(count * per_mille / 1000)))
    return [(us, max(0.5, count - rank) / count * 100) for us, rank in sorted(ranks) if us > 0]


def _bin_times_s(trial: Trial, receiver: Receiver) -> list[float]:
    if isinstance(trial, WatchedTrial):
        return trial.bin_times_s[: len(receiver.bins.sent)]
    count = len(receiver.bins.sent)
    width, pps = math.ceil(trial.sent / max(1, count)), trial.offered_pps or trial.intended_pps
    # The last slice may be shorter.
    return [(part * width + min((part + 1) * width, trial.sent)) / 2 / pps for part in range(count)]


def _time_scale(shown: Mapping[str, Trial]) -> Scale:
    ends_s = [trial.duration_s for trial in shown.values()]
    ends_s += [event.at_s for trial in shown.values() for event in trial.events]
    return Scale("Time (s)", (0, 1.02 * max(ends_s) or 1))


def _first_within(most: int, *choices: list[Event]) -> list[Event]:
    return next((events for events in choices if len(events) <= most), [])


def _marked(shown: Mapping[str, Trial], receiver: str | None = None) -> list[Event]:
    """Chooses the events to mark: of many, only the receiver's own or the network's."""
    happened = next(iter(shown.values())).events
    own = [event for event in happened if receiver and event.node == receiver]
    faults = [event for event in happened if event.kind not in ON_MEMBERS]
    return _first_within(_MOST_MARKS, happened, own or faults, faults)


def _tail_panel(tails: list[Series]) -> Panel:
    latencies = [latency for tail in tails for latency in tail.xs]
    limits = min(latencies) / 1.05, max(latencies) * 1.05
    x = scales.for_values("Latency (µs)", latencies, may_be_log=True)
    x = replace(x, limits=limits, is_log=True, is_whole=False)
    y = Scale("Packets slower (%)", (min(heights(tails)) / 1.5, 130), is_log=True)
    return Panel(x, y, tails)


def _trial_words(shown: Mapping[str, Trial], *, has_events: bool) -> str:
    first, *others = (trial.id for trial in shown.values())
    return sentences(
        f"Trials {first}, {', '.join(others)}." if others else f"Trial {first}.",
        f"Dotted lines are the events{f' of {first}' if others else ''}." if has_events else "",
    )


def close_look(scenario: Scenario, looks: Looks) -> Iterator[Plot]:
    """Draws the trials of the highest packet rate at which every variant has a sound trial."""
    section = max(scenario.sections, key=_merit)
    shown = _soundest(section)
    name, fault = _worst(shown)
    tails, latencies, losses = [], [], []
    for variant, trial in shown.items():
        look, is_void = looks[variant], not trial.is_sound
        for receiver in (receiver for receiver in trial.receivers if receiver.name == name):
            if points := tail_points(receiver):
                slowness, shares = zip(*points, strict=True)
                tails.append(Series(look, slowness, shares, is_hollow=is_void))
            times_s, bins = _bin_times_s(trial, receiver), receiver.bins
            latencies.append(Series(look, times_s, known(bins.mean_latency_us), is_hollow=is_void))
            losses.append(Series(look, times_s, lost_percent(receiver), is_hollow=not trial.valid))
    events = [(event.at_s, "") for event in _marked(shown, name)]
    time, has_loss = _time_scale(shown), any(heights(losses))
    panels = [_tail_panel(tails)] if tails else []
    if heights(latencies):
        y = scales.for_marks("Mean latency (µs)", latencies, may_be_log=True)
        panels.append(Panel(time, y, latencies, events=events))
    if has_loss:
        panels.append(Panel(time, scales.for_marks("Loss (%)", losses), losses, events=events))
    if not panels:
        return
    caption = sentences(
        f"A close look at {name} with {section.title}:",
        "the distribution of latency, and" if tails else "",
        "the stream over time.",
        f"Of all receivers it had {fault}." if len(section.receivers) > 1 else "",
        "It lost no packet." if heights(losses) and not has_loss else "",
        _trial_words(shown, has_events=bool(events)),
    )
    yield Plot(f"{scenario.title} close look", caption, legend_for(looks, panels), [panels])


def _event_label(event: Event) -> str:
    return sentences(event.kind.replace("_", " "), event.node or "-".join(event.link or ()))


def _outage_bars(trial: Trial, rows: Mapping[str, float], look: Look) -> Iterator[Series | Spans]:
    outages = [
        (rows[receiver.name], outage.start_s, outage.start_s + outage.duration_s)
        for receiver in trial.receivers
        if receiver.name in rows
        for outage in receiver.outages or ()
    ]
    if outages:
        places, starts_s, ends_s = zip(*outages, strict=True)
        yield Spans(look, places, starts_s, ends_s, are_bars=True)
        yield Series(look, starts_s, places, "points", is_hollow=not trial.valid)


def outage_timeline(scenario: Scenario, looks: Looks) -> Iterator[Plot]:
    """Draws when each receiver went without the stream, beside the events, if any did."""

    def outages_s(section: StreamSection) -> dict[str, float]:
        longest: dict[str, float] = {}
        for trial in _soundest(section).values():
            for receiver in (receiver for receiver in trial.receivers if receiver.outages):
                longest[receiver.name] = max(longest.get(receiver.name, 0), receiver.outage_s or 0)
        return longest

    if not (sections := list(filter(outages_s, scenario.sections))):
        return
    section = max(sections, key=_merit)
    shown, cut_off = _soundest(section), outages_s(section)
    worst = sorted(cut_off, key=cut_off.__getitem__, reverse=True)[:_MOST_ROWS]
    names = [name for name in section.receivers if name in worst]
    marks: list[Series | Spans] = []
    for rank, (variant, trial) in enumerate(shown.items()):
        shift = (rank - (len(shown) - 1) / 2) * 0.7 / len(shown)
        rows = {name: row + shift for row, name in enumerate(names)}
        marks += _outage_bars(trial, rows, looks[variant])
    marked = _marked(shown)
    # Among many joins and leaves, only the other events are named.
    faults = [event for event in marked if event.kind not in ON_MEMBERS]
    named = _first_within(_MOST_LABELLED, marked, faults)
    events = [(event.at_s, _event_label(event) if event in named else "") for event in marked]
    y = replace(scales.of_names("", names), limits=(len(names) - 0.5, -0.5))
    panel = Panel(_time_scale(shown), y, marks, events=events)
    keys = legend_for(looks, [panel])
    spared = [variant for variant in shown if all(key.label != variant for key in keys)]
    caption = sentences(
        f"Outages with {section.title}: each bar is a time in which a receiver got nothing.",
        f"These are the {len(names)} worst of {len(cut_off)} receivers that had any."
        if len(names) < len(cut_off)
        else "The other receivers had none."
        if len(names) < len(section.receivers)
        else "",
        f"These had none with {' or '.join(spared)}." if spared else "",
        _trial_words(shown, has_events=bool(events)),
    )
    height = min(480, max(40, len(names) * (6 + 6 * len(shown))))
    title = f"{scenario.title} outages"
    yield Plot(title, caption, keys, [[panel]], is_wide=True, panel_height=height)
