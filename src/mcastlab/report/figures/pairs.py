"""A plot for each kind of test between a client and servers, with variants side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Section
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import DASHES, LegendEntry, Looks, Panel, Plot, Series
from mcastlab.report.figures.marks import PERCENTILES, heights, known, lost_percent
from mcastlab.report.text.phrases import sentences
from mcastlab.results import Latency, PairTrial, pairs

_MOST_LINES = 4
_TIME, _SIZE, _RANK = "Time (s)", "Size (B)", "Percentile"


class _Trace(NamedTuple):
    """One line of one trial. Its two labels choose its panel."""

    y_label: str
    x_label: str
    xs: Sequence[float]
    ys: Sequence[float]
    # What sets it apart from the trial's other lines in that panel.
    name: str = ""


def _scaled(values: Iterable[float | None], divisor: float) -> list[float]:
    return known(value and value / divisor for value in values)


def _percentiles(label: str, latency: Latency, name: str = "") -> _Trace:
    times_ms = _scaled((getattr(latency, field) for field in PERCENTILES), 1e3)
    return _Trace(f"{label} (ms)", _RANK, list(PERCENTILES.values()), times_ms, name)


def _tcp(trial: pairs.TcpTrial) -> Iterator[_Trace]:
    times_s = [interval.end_s for interval in trial.intervals]
    for way, other, field in (("push", "pull", "send_bps"), ("pull", "push", "receive_bps")):
        if trial.pattern != other:
            mbps = _scaled((getattr(interval, field) for interval in trial.intervals), 1e6)
            name = way if trial.pattern == "duplex" else ""
            yield _Trace("Goodput (Mbit/s)", _TIME, times_s, mbps, name)
    trips_ms = _scaled((interval.rtt_us.mean for interval in trial.intervals), 1e3)
    yield _Trace("Mean round trip under load (ms)", _TIME, times_s, trips_ms)


def _udp(trial: pairs.UdpTrial) -> Iterator[_Trace]:
    for receiver in trial.receivers[:_MOST_LINES]:
        name = receiver.name if len(trial.receivers) > 1 else ""
        sent = list(accumulate(receiver.bins.sent))
        yield _Trace("Loss (%)", "Packets sent", sent, lost_percent(receiver), name)
        yield _percentiles("Latency, one-way", receiver.latency_us, name)


def _http(trial: pairs.RequestTrial) -> Iterator[_Trace]:
    yield _percentiles("Time to the answer's head", trial.cases[0].first_byte_us)
    yield _percentiles("Time to its end", trial.cases[0].rtt_us)


def _rtt(trial: pairs.RequestTrial) -> Iterator[_Trace]:
    for protocol, cases in collect((case.protocol, case) for case in trial.cases).items():
        cases.sort(key=lambda case: case.bytes or 0)
        sizes = [case.bytes or 1 for case in cases]
        for field, label in (("p50", "Median"), ("p99", "p99")):
            trips_ms = _scaled((getattr(case.rtt_us, field) for case in cases), 1e3)
            yield _Trace(f"{label} round trip (ms)", _SIZE, sizes, trips_ms, protocol)


def _stream(trial: pairs.StreamTrial) -> Iterator[_Trace]:
    times_s = [interval.end_s for interval in trial.intervals]
    mbps = _scaled((interval.bps for interval in trial.intervals), 1e6)
    yield _Trace("Received (Mbit/s)", _TIME, times_s, mbps)
    dropped = list(accumulate(interval.dropped for interval in trial.intervals))
    yield _Trace("Frames dropped so far", _TIME, times_s, dropped)


def _iperf3(trial: pairs.Iperf3Trial) -> Iterator[_Trace]:
    # Its last interval is a sliver, with a rate that means little.
    whole = [
        part for part in trial.intervals if part.end_s - part.start_s > trial.intervals[0].end_s / 4
    ]
    mbps = [part.goodput_bps / 1e6 for part in whole]
    yield _Trace("Goodput (Mbit/s)", _TIME, [part.end_s for part in whole], mbps)


_TRACES: dict[str, Callable[[Any], Iterator[_Trace]]] = {
    "tcp": _tcp,
    "udp": _udp,
    "rtt": _rtt,
    "http": _http,
    "stream": _stream,
    "iperf3": _iperf3,
}


def _panel(y_label: str, x_label: str, lines: list[Series]) -> Panel:
    places = [place for line in lines for place in line.xs]
    x = scales.for_values(x_label, places)
    if x_label == _SIZE and places:
        x = replace(x, limits=(min(places) / 1.3, max(places) * 1.3), is_log=True)
    return Panel(x, scales.for_marks(y_label, lines), lines)


def pair_figure(section: Section[PairTrial], looks: Looks) -> Plot:
    """Draws a test. A trial's first line has its variant's dashes, and the others the next ones."""
    lines, keys = [], []
    for entry in section.entries:
        trial, look, named = entry.trial, looks[entry.variant], Looks()
        for y_label, x_label, xs, ys, name in _TRACES[trial.kind](trial):
            if name not in named:
                dashes = DASHES[(DASHES.index(look.dashes) + 2 * len(named)) % len(DASHES)]
                named[name] = look._replace(dashes=dashes)
                label = sentences(entry.label, name, "" if trial.valid else "(not valid)")
                keys.append(LegendEntry(label, named[name], is_hollow=not trial.is_sound))
            line = Series(named[name], xs, ys, is_hollow=not trial.is_sound)
            lines.append(((y_label, x_label), line))
    panels = [_panel(*labels, own) for labels, own in collect(lines).items()]
    shown = [panel for panel in panels if any(heights(panel.marks))] or panels[:1]
    zeros = (panel for panel in panels if panel not in shown and heights(panel.marks))
    caption = sentences(
        f"The course of {section.title}.", *(f"{panel.y.label}: 0 throughout." for panel in zeros)
    )
    return Plot(section.title, caption, keys, [shown])
