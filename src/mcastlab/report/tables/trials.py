"""Tables of single trials: at each receiver, as a whole, and of tests between nodes.

The lists of columns here give their order and headings. A metric that none names follows them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from mcastlab.analysis.counters import metrics_of
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Section, StreamSection, TrialEntry
from mcastlab.report.tables.grid import Grid, TableCell, TableColumn, grid_of
from mcastlab.report.text.numbers import UNKNOWN, show_value
from mcastlab.results import Content, PairTrial, Receiver, WatchedTrial, metrics
from mcastlab.results.metrics import BY_NAME, PAGE, Metric, divided_reader
from mcastlab.spec.units import show_share

_LATENCY = "Latency (µs)"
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


class _Subject(NamedTuple):
    """What a row is about: a trial, and the part of the trial that has the figures."""

    entry: TrialEntry[Any]
    name: str
    figures: Any
    # Whether it opens the rows of that name.
    is_first: bool = True


_Column = TableColumn[_Subject]


def _metric(
    metric: Metric | str,
    heading: str = "",
    group: str = "",
    *,
    show: Callable[[float | None], str] = show_value,
    usual: str = "",
) -> _Column:
    """Returns a metric's column, in which the figures of trials that are not valid are marked."""
    shown = BY_NAME[metric] if isinstance(metric, str) else metric

    def cell(row: _Subject) -> TableCell:
        return TableCell(show(shown.read(row.figures)), not shown.is_valid_in(row.entry.trial))

    return TableColumn(heading or shown.title, cell, group=group, usual=usual, metric=shown.name)


def _count(field: str) -> Metric:
    """Treats a stored count that the table of metrics lacks as a metric."""
    return Metric(field, field.title(), is_timing=False)


def _latency(field: str, heading: str = "", group: str = _LATENCY) -> _Column:
    usual_heading = field if field.startswith("p") else field.title()
    return _metric(f"latency_{field}_us", heading or usual_heading, group)


def _peak(window: str) -> _Column:
    read = divided_reader(f"peak_{window.replace(' ', '')}_bps", 1e6)
    return _metric(Metric("", f"In {window}", read, is_timing=True), group="Peak (Mbit/s)")


def _expected(name: str, show: Callable[[float | None], str], group: str, usual: str) -> _Column:
    def cell(row: _Subject) -> TableCell:
        if not (expected := row.figures.expected):
            return TableCell(UNKNOWN)
        return TableCell(show(getattr(expected, name)), note=expected.note or "")

    return TableColumn("Expected", cell, group=group, usual=usual)


def _repair(row: _Subject) -> TableCell:
    receiver: Receiver = row.figures
    text = show_value(receiver.repair_s)
    if receiver.repair_s is None:
        text = "never" if receiver.outages else ""
    return TableCell(text, not row.entry.trial.valid)


def _stretch(row: _Subject) -> TableCell:
    stretch = row.figures.delay_stretch
    return TableCell(
        show_value(stretch), note="" if stretch is None else " ".join(row.figures.path or ())
    )


def _real_name(row: _Subject) -> str:
    label = row.figures.label
    return label if label and row.is_first and f"rx_{label}" != row.name else ""


def _errors_by_pid(row: _Subject) -> str:
    content: Content = row.figures
    faulty = (pid for pid in (content.ts and content.ts.pids) or () if pid.continuity_errors)
    return ", ".join(f"{pid.pid}: {pid.continuity_errors:,}" for pid in faulty)


_CLOCK_ERROR = Metric(
    "", "Clock ±", lambda at: (at.clock and at.clock.error_us) or None, is_timing=True
)
_VARIANT = _Column("Variant", lambda row: row.entry.variant, is_text=True)
_GOODPUT = _metric(metrics.GOODPUT, "Goodput (Mbit/s)")
_PACKETS = [_metric(_count(field), group="Packets") for field in ("received", "lost")]
_DETOURS = [
    _metric(metrics.STRESS),
    _Column("Delay stretch", _stretch, metric="delay_stretch"),
]
_OUTAGES = [_metric("outage_s", "Outage (s)"), _Column("Repair (s)", _repair, metric="repair_s")]
_DELIVERY = [
    _Column("Place", _real_name, is_text=True),
    _Column("Hops", lambda row: show_value(row.figures.hops)),
    *_PACKETS,
    _metric(_count("loss"), "Measured", "Loss", show=show_share, usual="0 %"),
    _expected("loss", show_share, "Loss", "0 %"),
]
_TIMINGS_AND_ODDITIES = [
    *_OUTAGES,
    _expected("delay_us", show_value, _LATENCY, "0"),
    *map(_latency, ("p50", "mean", "p99", "max")),
    _metric(metrics.JITTER, "Jitter", _LATENCY),
    _metric(_CLOCK_ERROR, group=_LATENCY),
    _GOODPUT,
    _metric("lost_on_all", "Lost on all feeds"),
    _metric("skew_p50_us"),
    *(_metric(name, heading, "Other packets", usual="0") for name, heading in _ODDITIES.items()),
]
_CONTENT = [
    *map(_peak, ("1 ms", "100 ms")),
    _metric("rtp_lost", "Lost", "RTP"),
    _metric("rtp_repaired", "Repaired", "RTP", usual="0"),
    _metric("rtp_restarts", "Restarts", "RTP", usual="0"),
    _metric("rtp_jitter_mean_us", "Jitter (µs)", "RTP"),
    _Column("Remark", lambda row: row.figures.why_rtp_loss_is_unknown(), group="RTP", is_text=True),
    _metric("ts_continuity_errors", group="MPEG-TS"),
    _metric("ts_sync_errors", group="MPEG-TS", usual="0"),
    _metric("ts_delay_factor_ms", group="MPEG-TS"),
    _metric("ts_media_loss_rate", "Media loss per s", "MPEG-TS"),
    _Column("Errors by PID", _errors_by_pid, group="MPEG-TS", is_text=True),
]
_OF_TRIAL = [
    _Column("Packets sent", lambda row: show_value(row.figures.sent)),
    _Column("Packets/s", lambda row: show_value(row.figures.offered_pps), metric="offered_pps"),
    _Column("CPUs busy", lambda row: f"{100 * row.figures.cpu.mean:.0f} %"),
    _metric(metrics.CPU),
    _metric(metrics.SPREAD, "p50", "Delivery spread (µs)"),
    _metric(metrics.SPREAD_TAIL, "p99", "Delivery spread (µs)"),
    _metric(metrics.PACKING),
    _metric(metrics.CONTROL_KBPS, "Control (kbit/s)"),
    _Column(
        "First probe after (s)",
        lambda row: f"{row.figures.convergence_s:.2f}",
        metric="convergence_s",
    ),
]
_PLACED = {
    column.metric
    for column in (*_DELIVERY, *_DETOURS, *_TIMINGS_AND_ODDITIES, *_CONTENT, *_OF_TRIAL)
}


def _other_metrics(section: StreamSection, *, of_trial: bool) -> list[_Column]:
    shown = metrics_of((entry.plan for entry in section.entries), PAGE)
    others = (metric for metric in shown if metric.name not in _PLACED)
    return [_metric(metric) for metric in others if metric.of_trial == of_trial]


def _naming(heading: str, entries: Sequence[TrialEntry[Any]]) -> list[_Column]:
    """Returns the first columns. Trials have their ids where their variants do not tell them apart."""
    has_repeats = any(entry.label != entry.variant for entry in entries)
    return [
        _Column(heading, lambda row: row.name if row.is_first else "", is_text=True),
        _VARIANT,
        _Column("Trial", lambda row: row.entry.trial.id if has_repeats else "", is_text=True),
    ]


def _bodies(rows: Iterable[_Subject], names: Iterable[str] | None = None) -> list[list[_Subject]]:
    """Groups rows by their names. With `names`, only those are kept, and in that order."""
    by_name = collect((row.name, row) for row in rows)
    bodies = (by_name[name] for name in (by_name if names is None else names))
    return [[first._replace(is_first=True), *others] for first, *others in bodies]


def _by_receiver(section: StreamSection, names: Iterable[str]) -> list[list[_Subject]]:
    rows = (
        _Subject(entry, receiver.name, receiver, is_first=False)
        for entry in section.entries
        for receiver in entry.trial.receivers
    )
    return _bodies(rows, names)


def receiver_grid(section: StreamSection) -> Grid:
    columns = [
        *_naming("Receiver", section.entries),
        *_DELIVERY,
        *(_DETOURS if section.has_detours else ()),
        *_TIMINGS_AND_ODDITIES,
        *_other_metrics(section, of_trial=False),
    ]
    bodies = _by_receiver(section, section.receivers)
    return grid_of(columns, bodies, lambda row: {"trial": row.entry.trial.id, "receiver": row.name})


def brief_receiver_grid(section: StreamSection, names: Sequence[str]) -> Grid:
    """Returns a table of the named receivers that is narrow enough for a terminal."""
    columns = [
        *_naming("Receiver", section.entries),
        *_PACKETS,
        _metric(_count("loss"), show=show_share, usual="0 %"),
        _latency("p50", "p50 µs"),
    ]
    if section.has_events:
        columns += _OUTAGES
    else:
        columns.append(_latency("p99", "p99 µs"))
        jitter = _metric(metrics.JITTER, "Jitter µs")
        columns += _DETOURS if section.has_detours and not section.has_repeats else [jitter]
    return grid_of(columns, _by_receiver(section, names))


def trial_grid(section: StreamSection) -> Grid:
    """Returns a table of what each trial has once, and not at each receiver."""
    has_machines = len({entry.trial.machine for entry in section.entries}) > 1
    columns = [
        _Column("Trial", lambda row: row.name, is_text=True),
        _VARIANT,
        _Column("Machine", lambda row: row.figures.machine if has_machines else "", is_text=True),
        *_OF_TRIAL,
        *_other_metrics(section, of_trial=True),
    ]
    rows = [_Subject(entry, entry.trial.id, entry.trial) for entry in section.entries]
    return grid_of(columns, [rows])


def content_grid(section: StreamSection) -> Grid:
    """Returns a table of what a watched flow's payload showed at its sender and its receivers."""
    entries = cast(list[TrialEntry[WatchedTrial]], section.entries)
    at_sender = [
        _Subject(entry, entry.trial.sender, entry.trial, entry is entries[0]) for entry in entries
    ]
    bodies = [at_sender, *_by_receiver(section, section.receivers)]
    return grid_of([*_naming("Payload at", entries), *_CONTENT], bodies)


def pair_grid(section: Section[PairTrial], *, is_brief: bool = False) -> Grid:
    rows = [
        _Subject(entry, figures.subject, figures, is_first=False)
        for entry in section.entries
        for figures in entry.trial.figures()
    ]
    is_round_trip = any(row.figures.is_round_trip for row in rows)
    if is_brief:
        trip = "RTT " if is_round_trip else ""
        timings = [_latency(field, f"{trip}{field} µs") for field in ("p50", "mean", "p99")]
    else:
        group = "Round trip (µs)" if is_round_trip else _LATENCY
        timings = [_latency(field, group=group) for field in ("min", "p50", "mean", "p99", "max")]
    lost = _metric(_count("loss"), "Lost or failed", show=show_share)
    columns = [*_naming("Of", section.entries), _GOODPUT, lost, *timings]
    return grid_of(columns, _bodies(rows), lambda row: {"trial": row.entry.trial.id})
