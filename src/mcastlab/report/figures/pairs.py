"""A plot for each kind of test between a client and servers, with modes side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from mcastlab.analysis.scenarios import Section, TrialEntry
from mcastlab.report.figures.charts import (
    DASHES,
    LegendEntry,
    Look,
    Looks,
    Panel,
    Plot,
    Scale,
    Series,
    heights,
    known,
    scale_for,
    scale_of,
    sentences,
)
from mcastlab.results import (
    Iperf3Trial,
    Latency,
    PairTrial,
    RequestTrial,
    StreamTrial,
    TcpTrial,
    UdpTrial,
)

_MOST_LINES = 4
_TIME, _SIZE = "Time (s)", "Size (B)"
# Draws a line on the left or the right: its x and y, and what sets it apart from the trial's others.
Draw = Callable[[int, Sequence[float], Sequence[float | None], str], None]
# The labels of y and x, for the left and for the right.
Labels = list[tuple[str, str]]


def _scaled(values: Sequence[float | None], divisor: float) -> list[float | None]:
    return [None if value is None else value / divisor for value in values]


def _percentiles(latency: Latency) -> tuple[list[float], list[float | None]]:
    ranks = {"min": 0.0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    return list(ranks.values()), _scaled([getattr(latency, name) for name in ranks], 1e3)


def _tcp(trial: TcpTrial, draw: Draw) -> Labels:
    times = [interval.end_s for interval in trial.intervals]
    if trial.pattern != "pull":
        draw(
            0,
            times,
            _scaled([interval.send_bps for interval in trial.intervals], 1e6),
            "push" if trial.pattern == "duplex" else "",
        )
    if trial.pattern != "push":
        draw(
            0,
            times,
            _scaled([interval.receive_bps for interval in trial.intervals], 1e6),
            "pull" if trial.pattern == "duplex" else "",
        )
    draw(1, times, _scaled([interval.rtt_us.mean for interval in trial.intervals], 1e3), "")
    return [("Goodput (Mbit/s)", _TIME), ("Mean round trip under load (ms)", _TIME)]


def _udp(trial: UdpTrial, draw: Draw) -> Labels:
    for receiver in trial.receivers[:_MOST_LINES]:
        name, bins = receiver.name * (len(trial.receivers) > 1), receiver.bins
        lost = [100 * (1 - got / sent) for sent, got in zip(bins.sent, bins.received, strict=False)]
        draw(0, list(accumulate(bins.sent)), lost, name)
        draw(1, *_percentiles(receiver.latency_us), name)
    return [
        ("Loss (%)", "Packets sent"),
        ("Latency, one-way (ms)", "Percentile"),
    ]


def _requests(trial: RequestTrial, draw: Draw) -> Labels:
    if trial.kind == "http":
        draw(0, *_percentiles(trial.cases[0].first_byte_us), "")
        draw(1, *_percentiles(trial.cases[0].rtt_us), "")
        return [
            ("Time to the answer's head (ms)", "Percentile"),
            ("Time to its end (ms)", "Percentile"),
        ]
    for protocol in dict.fromkeys(case.protocol for case in trial.cases):
        cases = sorted(
            (case for case in trial.cases if case.protocol == protocol),
            key=lambda case: case.bytes or 0,
        )
        for side, name in enumerate(("p50", "p99")):
            draw(
                side,
                [case.bytes or 1 for case in cases],
                _scaled([getattr(case.rtt_us, name) for case in cases], 1e3),
                protocol,
            )
    return [("Median round trip (ms)", _SIZE), ("p99 round trip (ms)", _SIZE)]


def _stream(trial: StreamTrial, draw: Draw) -> Labels:
    times = [interval.end_s for interval in trial.intervals]
    draw(0, times, _scaled([interval.bps for interval in trial.intervals], 1e6), "")
    draw(1, times, list(accumulate(interval.dropped for interval in trial.intervals)), "")
    return [("Received (Mbit/s)", _TIME), ("Frames dropped so far", _TIME)]


def _iperf3(trial: Iperf3Trial, draw: Draw) -> Labels:
    # Its last interval is a sliver, with a rate that means little.
    whole = [
        interval
        for interval in trial.intervals
        if interval.end_s - interval.start_s > trial.intervals[0].end_s / 4
    ]
    draw(
        0,
        [interval.end_s for interval in whole],
        [interval.goodput_bps / 1e6 for interval in whole],
        "",
    )
    return [("Goodput (Mbit/s)", _TIME)]


_PLOTS: dict[str, Callable[[Any, Draw], Labels]] = {
    "tcp": _tcp,
    "udp": _udp,
    "rtt": _requests,
    "http": _requests,
    "stream": _stream,
    "iperf3": _iperf3,
}


def _drawer(
    sides: list[list[Series]], keys: list[LegendEntry], entry: TrialEntry[PairTrial], look: Look
) -> Draw:
    """A trial's first line has its variant's dashes, and the others take the next ones."""
    names: dict[str, Look] = {}
    is_void = not entry.trial.is_sound

    def draw(side: int, xs: Sequence[float], ys: Sequence[float | None], name: str) -> None:
        if name not in names:
            dashes = DASHES[(DASHES.index(look.dashes) + 2 * len(names)) % len(DASHES)]
            names[name] = look._replace(dashes=dashes)
            label = sentences(entry.label, name, "(not valid)" if not entry.trial.valid else "")
            keys.append(LegendEntry(label, names[name], is_hollow=is_void))
        sides[side].append(Series(names[name], xs, known(ys), is_hollow=is_void))

    return draw


def _x_scale(label: str, lines: list[Series]) -> Scale:
    places = [x for line in lines for x in line.xs]
    scale = scale_for(label, places)
    if label == _SIZE and places:
        return replace(scale, limits=(min(places) / 1.3, max(places) * 1.3), is_log=True)
    return scale


def pair_figure(section: Section[PairTrial], looks: Looks) -> Plot:
    sides: list[list[Series]] = [[], []]
    keys, labels = list[LegendEntry](), Labels()
    for entry in section.entries:
        draw = _drawer(sides, keys, entry, looks[entry.variant])
        labels = _PLOTS[entry.trial.kind](entry.trial, draw)
    panels = [
        Panel(_x_scale(x, lines), scale_of(y, lines), lines)
        for (y, x), lines in zip(labels, sides, strict=False)
    ]
    shown = [panel for panel in panels if any(heights(panel.marks))] or panels[:1]
    zeros = (panel for panel in panels if panel not in shown and heights(panel.marks))
    caption = sentences(
        f"The course of {section.title}.", *(f"{panel.y.label}: 0 throughout." for panel in zeros)
    )
    return Plot(section.title, caption, keys, [shown])
