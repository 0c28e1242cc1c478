"""Tables of single trials: at each receiver, as a whole, and of tests between nodes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from mcastlab.analysis import estimates
from mcastlab.analysis.estimates import Quantity, show_value
from mcastlab.analysis.scenarios import Column, Section, StreamSection
from mcastlab.report.tables.grid import UNKNOWN, Cell, Field, Grid, grid_of
from mcastlab.results import Content, PairTrial, Receiver, WatchedTrial
from mcastlab.spec.units import show_share

_ODDITIES = {
    "late": "Late",
    "duplicates": "Duplicate",
    "reordered": "Reordered",
    "corrupt": "Corrupt",
    "foreign": "Foreign",
    "checksum_errors": "Bad checksum",
    "receiver_drops": "Socket drops",
    "unwanted": "Unwanted",
}
_LATENCY = "Latency (µs)"


class _At(NamedTuple):
    """A row's subject: a trial, and the part of it that has the figures."""

    column: Column[Any]
    name: str
    figures: Any
    # Whether it opens the rows of that name.
    is_first: bool = True


def _counted(
    heading: str,
    read: Callable[[Any], float | None],
    group: str = "",
    *,
    show: Callable[[float | None], str] = show_value,
    usual: str = "",
) -> Field[_At]:
    def cell(at: _At) -> Cell:
        return Cell(show(read(at.figures)), not at.column.trial.valid)

    return Field(heading, cell, group=group, usual=usual)


def _timed(heading: str, read: Callable[[Any], float | None], group: str = "") -> Field[_At]:
    def cell(at: _At) -> Cell:
        return Cell(show_value(read(at.figures)), not at.column.trial.is_sound)

    return Field(heading, cell, group=group)


def _latency(name: str, heading: str, group: str = _LATENCY) -> Field[_At]:
    return _timed(heading, lambda figures: getattr(figures.latency_us, name), group)


def _oddity(name: str) -> Field[_At]:
    return _counted(_ODDITIES[name], lambda each: getattr(each, name), "Other packets", usual="0")


def _expected(name: str, show: Callable[[float | None], str], group: str, usual: str) -> Field[_At]:
    def cell(at: _At) -> Cell:
        expected = at.figures.expected
        return (
            Cell(show(getattr(expected, name)), note=expected.note or "")
            if expected
            else Cell(UNKNOWN)
        )

    return Field("Expected", cell, group=group, usual=usual)


def _repair(at: _At) -> Cell:
    receiver: Receiver = at.figures
    text = show_value(receiver.repair_s)
    if receiver.repair_s is None:
        text = "never" if receiver.outages else ""
    return Cell(text, not at.column.trial.valid)


def _mbps(bps: float | None) -> float | None:
    return bps and bps / 1e6


def _who(heading: str, columns: Sequence[Column[Any]]) -> list[Field[_At]]:
    """The first columns. Trials are told by their ids where their variants do not tell them."""
    has_repeats = any(column.label != column.variant for column in columns)
    return [
        Field(heading, lambda at: at.name if at.is_first else "", is_text=True),
        Field("Variant", lambda at: at.column.variant, is_text=True),
        Field("Trial", lambda at: at.column.trial.id if has_repeats else "", is_text=True),
    ]


def _marks(at: _At) -> dict[str, str]:
    return {"trial": at.column.trial.id, "receiver": at.name}


def _real_name(at: _At) -> str:
    label = at.figures.label
    return label if label and at.is_first and f"rx_{label}" != at.name else ""


_PACKETS = [
    _counted("Received", lambda each: each.received, "Packets"),
    _counted("Lost", lambda each: each.lost, "Packets"),
]
_DETOURS: list[Field[_At]] = [
    Field("Link stress", lambda at: show_value(at.figures.link_stress)),
    Field(
        "Delay stretch",
        lambda at: (
            Cell(show_value(at.figures.delay_stretch), note=" ".join(at.figures.path))
            if at.figures.delay_stretch is not None
            else UNKNOWN
        ),
    ),
]
_OUTAGES = [_counted("Outage (s)", lambda each: each.outage_s), Field("Repair (s)", _repair)]
_DELIVERY: list[Field[_At]] = [
    Field("Place", _real_name, is_text=True),
    Field("Hops", lambda at: show_value(at.figures.hops)),
    *_PACKETS,
    _counted("Measured", lambda each: each.loss, "Loss", show=show_share, usual="0 %"),
    _expected("loss", show_share, "Loss", "0 %"),
]
_TIMINGS_AND_THE_REST: list[Field[_At]] = [
    *_OUTAGES,
    _expected("delay_us", show_value, _LATENCY, "0"),
    *(
        _latency(name, name if name[0] == "p" else name.title())
        for name in ("p50", "mean", "p99", "max")
    ),
    _timed("Jitter", lambda each: each.jitter_mean_us, _LATENCY),
    _timed("Clock ±", lambda each: (each.clock and each.clock.error_us) or None, _LATENCY),
    _counted("Goodput (Mbit/s)", lambda each: _mbps(each.goodput_bps)),
    _counted("Lost on all feeds", lambda each: each.lost_on_all),
    _timed("Median skew (µs)", lambda each: each.skew_us and each.skew_us.p50),
    *map(_oddity, _ODDITIES),
]


def _by_receiver(section: StreamSection, names: Sequence[str]) -> list[list[_At]]:
    bodies: dict[str, list[_At]] = {name: [] for name in names}
    for column in section.columns:
        for receiver in column.trial.receivers:
            if (body := bodies.get(receiver.name)) is not None:
                body.append(_At(column, receiver.name, receiver, not body))
    return list(bodies.values())


def receiver_grid(section: StreamSection) -> Grid:
    detours = _DETOURS if section.has_detours else []
    fields = [*_who("Receiver", section.columns), *_DELIVERY, *detours, *_TIMINGS_AND_THE_REST]
    return grid_of(fields, _by_receiver(section, list(section.receivers)), _marks)


def brief_receiver_grid(section: StreamSection, names: Sequence[str]) -> Grid:
    """For those receivers, and narrow enough for a terminal."""
    fields = [
        *_who("Receiver", section.columns),
        *_PACKETS,
        _counted("Loss", lambda each: each.loss, show=show_share, usual="0 %"),
        _latency("p50", "p50 µs"),
    ]
    if section.has_events:
        fields += _OUTAGES
    else:
        fields.append(_latency("p99", "p99 µs"))
        jitter = _timed("Jitter µs", lambda each: each.jitter_mean_us)
        fields += _DETOURS if section.has_detours and not section.has_repeats else [jitter]
    return grid_of(fields, _by_receiver(section, names))


def _of_trial(heading: str, quantity: Quantity, group: str = "") -> Field[_At]:
    return (_timed if quantity.is_timing else _counted)(heading, quantity.value, group)


def trial_grid(section: StreamSection) -> Grid:
    """What each trial has once, and not at each receiver."""
    has_machines = len({column.trial.machine for column in section.columns}) > 1
    spread = "Delivery spread (µs)"
    fields: list[Field[_At]] = [
        Field("Trial", lambda at: at.name, is_text=True),
        Field("Variant", lambda at: at.column.variant, is_text=True),
        Field("Machine", lambda at: at.figures.machine if has_machines else "", is_text=True),
        Field("Packets sent", lambda at: show_value(at.figures.sent)),
        Field("Packets/s", lambda at: show_value(at.figures.offered_pps)),
        Field("CPUs busy", lambda at: f"{100 * at.figures.cpu.mean:.0f} %"),
        _of_trial("CPU time per packet (µs)", estimates.CPU),
        _of_trial("p50", estimates.SPREAD, spread),
        _of_trial("p99", estimates.SPREAD_TAIL, spread),
        _of_trial("Packets a datagram", estimates.PACKING),
        _of_trial("Control (kbit/s)", estimates.CONTROL_KBPS),
        Field("First probe after (s)", lambda at: f"{at.figures.convergence_s:.2f}"),
    ]
    return grid_of(fields, [[_At(each, each.trial.id, each.trial) for each in section.columns]])


def _errors_by_pid(at: _At) -> str:
    content: Content = at.figures
    pids = (content.ts and content.ts.pids) or ()
    return ", ".join(
        f"{each.pid}: {each.continuity_errors:,}" for each in pids if each.continuity_errors
    )


_OF_CONTENT: list[Field[_At]] = [
    _timed("In 1 ms", lambda each: _mbps(each.peak_1ms_bps), "Peak (Mbit/s)"),
    _timed("In 100 ms", lambda each: _mbps(each.peak_100ms_bps), "Peak (Mbit/s)"),
    _counted("Lost", lambda each: each.rtp and each.rtp.lost, "RTP"),
    _counted("Repaired", lambda each: each.rtp and each.rtp.repaired, "RTP", usual="0"),
    _counted("Restarts", lambda each: each.rtp and each.rtp.restarts, "RTP", usual="0"),
    _timed("Jitter (µs)", lambda each: each.rtp and each.rtp.jitter_mean_us, "RTP"),
    Field("Remark", lambda at: at.figures.why_rtp_loss_is_unknown(), group="RTP", is_text=True),
    _counted("Continuity errors", lambda each: each.ts and each.ts.continuity_errors, "MPEG-TS"),
    _counted("Sync errors", lambda each: each.ts and each.ts.sync_errors, "MPEG-TS", usual="0"),
    _timed("Delay factor (ms)", lambda each: each.ts and each.ts.delay_factor_ms, "MPEG-TS"),
    _counted("Media loss per s", lambda each: each.ts and each.ts.media_loss_rate, "MPEG-TS"),
    Field("Errors by PID", _errors_by_pid, group="MPEG-TS", is_text=True),
]


def content_grid(section: StreamSection) -> Grid:
    """What a watched flow's payload showed at its sender and at each receiver."""
    columns = cast(list[Column[WatchedTrial]], section.columns)
    at_sender = [_At(each, each.trial.sender, each.trial, each is columns[0]) for each in columns]
    bodies = [at_sender, *_by_receiver(section, list(section.receivers))]
    return grid_of([*_who("Payload at", columns), *_OF_CONTENT], bodies)


def _by_subject(section: Section[PairTrial]) -> Iterator[list[_At]]:
    bodies: dict[str, list[_At]] = {}
    for column in section.columns:
        for figures in column.trial.figures():
            body = bodies.setdefault(figures.subject, [])
            body.append(_At(column, figures.subject, figures, not body))
    yield from bodies.values()


def pair_grid(section: Section[PairTrial], *, is_brief: bool = False) -> Grid:
    bodies = list(_by_subject(section))
    is_round_trip = any(at.figures.is_round_trip for body in bodies for at in body)
    if is_brief:
        trip = "RTT " if is_round_trip else ""
        timings = [_latency(name, f"{trip}{name} µs") for name in ("p50", "mean", "p99")]
    else:
        group = "Round trip (µs)" if is_round_trip else _LATENCY
        headings = {"min": "Min", "p50": "p50", "mean": "Mean", "p99": "p99", "max": "Max"}
        timings = [_latency(name, heading, group) for name, heading in headings.items()]
    fields = [
        *_who("Of", section.columns),
        _counted("Goodput (Mbit/s)", lambda each: _mbps(each.goodput_bps)),
        _counted("Lost or failed", lambda each: each.loss, show=show_share),
        *timings,
    ]
    return grid_of(fields, bodies, lambda at: {"trial": at.column.trial.id})
