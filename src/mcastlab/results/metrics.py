"""The table of metrics. A row of `METRICS` is all that a stored figure needs to be reported.

From a row come its column in summary.csv and on the page, its mean in means.csv and its name for
`--plot`. With a `Threshold` it also gets a flag, a key in studies and their schema, and an assertion:

    _count("reorder_extent", "Reorder extent", threshold=Threshold("max_reorder_extent"))
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Flag, auto
from functools import cached_property, partial
from statistics import fmean
from typing import Any, Literal

from mcastlab.results import AnyTrial, Receiver, Trial, readings
from mcastlab.results.readings import InBenchmark, Readout
from mcastlab.spec.thresholds import PACKETS, SHARE, LimitUnit

# The links' settings that lose packets at random.
LOSING = ("loss", "corrupt")


class Output(Flag):
    """The places where a metric is reported."""

    # summary.csv
    SUMMARY = auto()
    # means.csv and `--plot`
    MEANS = auto()
    # The page's tables of single trials
    PAGE = auto()


SUMMARY, MEANS, PAGE = Output
NOWHERE = Output(0)


@dataclass(frozen=True)
class RareEvents:
    """Marks a metric that adds up rare events, so that few of them give no narrow interval."""

    # Whether each event adds one, or its lost packets, or the time that those span.
    unit: Literal["occurrences", "packets", "seconds"]
    # The links' settings that cause such events.
    causes: Sequence[str] = LOSING


@dataclass(frozen=True)
class Threshold:
    """Lets users bound a metric. All but `key` follows from the metric, unless it is given."""

    # "max_..." or "min_...". It is a study's key, and names the flag and the assertion.
    key: str
    # What a check's message calls the figure.
    title: str = ""
    help: str = ""
    _: KW_ONLY
    # A check's `metric` in results.json.
    stored_as: str = ""
    unit: LimitUnit | None = None
    read: Callable[[Any], list[Readout]] | None = None
    # The trials that have the figure: `Trial`, `AnyTrial` for tests between nodes too, or none.
    found_in: type[AnyTrial] | None = Trial
    benchmark: InBenchmark | None = None


def chosen_receivers(trial: Trial, name: str | None) -> list[Receiver]:
    """Returns the receiver of that name, or all for `None`."""
    return [receiver for receiver in trial.receivers if name in (None, receiver.name)]


def field_reader(path: str) -> Callable[[Any], Any]:
    """Returns a function that reads a dotted path, and gives `None` where a part is missing."""
    name, _, rest = path.partition(".")
    if not rest:
        return lambda holder: getattr(holder, name, None)
    read_rest = field_reader(rest)
    return lambda holder: None if (part := getattr(holder, name, None)) is None else read_rest(part)


@dataclass(frozen=True, eq=False)
class Metric:
    """A figure that a trial has at each receiver, or once for the whole network."""

    # As in CSV files.
    name: str
    label: str
    # A dotted path from the receiver or the trial, or a function of either. The default is `name`.
    source: str | Callable[[Any], float | None] = ""
    _: KW_ONLY
    unit: str = ""
    # Whether it needs a trial with valid timings. All need valid counts.
    is_timing: bool
    of_trial: bool = False
    outputs: Output = SUMMARY | MEANS | PAGE
    # A short heading. With one, the tables of means on the page and in the terminal have its column.
    headline: str = ""
    rare: RareEvents | None = None
    threshold: Threshold | None = None

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @cached_property
    def read(self) -> Callable[[Any], float | None]:
        """Reads the figure from a receiver, or with `of_trial` from a trial."""
        return self.source if callable(self.source) else field_reader(self.source or self.name)

    def is_valid_in(self, trial: AnyTrial) -> bool:
        # Latency at a load that was not offered says nothing either.
        return trial.valid and (trial.timing_valid or not self.is_timing)

    def value(self, trial: Trial, receiver: str | None = None) -> float | None:
        """Returns the figure in one trial, valid or not: at a receiver, or the mean over all."""
        if self.of_trial:
            return self.read(trial)
        return _combined(fmean, map(self.read, chosen_receivers(trial, receiver)))

    def values(
        self, trials: Iterable[Trial], receiver: str | None = None, *, valid: bool = True
    ) -> list[float]:
        """Returns the known figures of the valid trials, or with `valid=False` of the others."""
        chosen = (trial for trial in trials if self.is_valid_in(trial) == valid)
        return [value for trial in chosen if (value := self.value(trial, receiver)) is not None]


class _Loss(Metric):
    def value(self, trial: Trial, receiver: str | None = None) -> float | None:
        """Returns the share of all packets owed, so that a brief member weighs little."""
        chosen = chosen_receivers(trial, receiver)
        sent = sum(member.sent for member in chosen)
        return 100 * sum(member.lost for member in chosen) / sent if sent else None


def _combined(combine: Callable[[list[float]], float], values: Iterable[Any]) -> float | None:
    known = [value for value in values if value is not None]
    return combine(known) if known else None


def _over(combine: Callable[[list[float]], float], path: str) -> Callable[[Trial], float | None]:
    """Returns a function that combines a field of a trial's list, such as "receivers.lost"."""
    parts, field = path.split(".")
    return lambda trial: _combined(combine, map(field_reader(field), getattr(trial, parts) or ()))


def is_above_one(cost: float | None) -> bool:
    """Whether a stress or a stretch exceeds 1 in the digits that are shown."""
    return cost is not None and round(cost, 2) > 1


def divided_reader(path: str, divisor: float) -> Callable[[Any], float | None]:
    read = field_reader(path)
    return lambda holder: (value := read(holder)) and value / divisor


def latency_threshold(field: str) -> Threshold:
    """Returns the threshold on one field of `latency_us`, such as "p99"."""
    return Threshold(
        f"max_{field}",
        f"{field} latency",
        "of any receiver's latency, such as 5ms",
        stored_as=f"{field}_us",
        read=partial(readings.latencies, field),
        found_in=AnyTrial,
        benchmark=InBenchmark("latency", f"{field} latency"),
    )


_count = partial(Metric, is_timing=False)
_time = partial(Metric, is_timing=True, unit="µs")
_trial_count = partial(Metric, is_timing=False, of_trial=True)
_trial_time = partial(Metric, is_timing=True, unit="µs", of_trial=True)
# A figure of the whole trial that is made of those of its links, receivers or hosts.
_total = partial(Metric, is_timing=False, of_trial=True, outputs=MEANS)

_LOSSES = RareEvents("occurrences")
_LOST_PACKETS = RareEvents("packets")
_LOST_TIME = RareEvents("seconds")
_DAMAGE = RareEvents("occurrences", ["corrupt"])
_CSV = SUMMARY | MEANS
_COPIES, _STRETCHES = "link_stress.copies", "receivers.delay_stretch"

# In the order of means.csv. A row that other code names is bound to a constant.
# `_count` rows need a trial with valid counts, and `_time` rows need valid timings too.
METRICS: tuple[Metric, ...] = (
    LOSS := _Loss(
        "loss_percent",
        "Loss",
        lambda receiver: receiver.loss and 100 * receiver.loss,
        unit="%",
        is_timing=False,
        outputs=MEANS,
        headline="Loss %",
        threshold=Threshold(
            "max_loss",
            help="at any receiver, such as 0.1%",
            stored_as="loss",
            unit=SHARE,
            read=readings.losses,
            found_in=AnyTrial,
            benchmark=InBenchmark("groups", "loss", scale=0.01),
        ),
    ),
    GOODPUT := _count(
        "goodput_mbps",
        "Delivered",
        divided_reader("goodput_bps", 1e6),
        unit="Mbit/s",
        outputs=MEANS | PAGE,
    ),
    MEDIAN := _time("latency_p50_us", "Median latency", "latency_us.p50", headline="Mean p50 µs"),
    TRIMMED := _time(
        "latency_trimmed_mean_us",
        "Latency without the top 5 %",
        "latency_us.trimmed_mean",
        outputs=_CSV,
    ),
    TAIL := _time(
        "latency_p99_us", "p99 latency", "latency_us.p99", threshold=latency_threshold("p99")
    ),
    JITTER := _time("jitter_mean_us", "Jitter"),
    STRESS := _count("link_stress", "Link stress"),
    STRETCH := _count("delay_stretch", "Delay stretch"),
    _count("outage_s", "Outages together", unit="s", rare=_LOST_TIME),
    LONGEST_OUTAGE := _count(
        "longest_outage_s",
        "Longest outage",
        unit="s",
        outputs=_CSV,
        rare=_LOST_TIME,
        threshold=Threshold(
            "max_outage",
            "the longest outage",
            "any receiver's longest, such as 300ms",
            stored_as="outage_s",
            read=readings.longest_outages,
        ),
    ),
    _count("repair_s", "Repair", unit="s"),
    _time("latency_min_us", "Least latency", "latency_us.min", outputs=_CSV),
    _time("latency_mean_us", "Mean latency", "latency_us.mean"),
    _time("latency_p90_us", "p90 latency", "latency_us.p90", outputs=_CSV),
    _time("latency_p999_us", "p99.9 latency", "latency_us.p999", outputs=_CSV),
    _time("latency_max_us", "Largest latency", "latency_us.max"),
    _time("pdv_p99_us", "p99 delay variation", "pdv_us.p99", outputs=MEANS),
    _time("ipdv_mean_absolute_us", "Mean absolute IPDV", "ipdv_us.mean_absolute", outputs=MEANS),
    _time("skew_p50_us", "Median skew", "skew_us.p50"),
    _time("skew_p99_us", "p99 skew", "skew_us.p99", outputs=_CSV),
    _time("rtp_jitter_mean_us", "RTP jitter", "rtp.jitter_mean_us", outputs=MEANS | PAGE),
    _time("ts_delay_factor_ms", "Delay factor", "ts.delay_factor_ms", unit="ms"),
    _count("late", "Late packets"),
    _count("duplicates", "Duplicates", rare=RareEvents("occurrences", ["duplicate"])),
    _count(
        "reordered", "Reordered packets", rare=RareEvents("occurrences", ["reorder", "jitter_s"])
    ),
    _count("corrupt", "Corrupt packets", rare=_DAMAGE),
    _count("foreign", "Foreign packets", outputs=SUMMARY | PAGE),
    _count("checksum_errors", "Checksum errors", rare=_DAMAGE),
    _count("receiver_drops", "Drops at the receiver's socket"),
    _count("loss_periods", "Runs of lost packets", outputs=_CSV, rare=_LOSSES),
    _count("longest_loss_period", "Longest run of lost packets", outputs=MEANS, rare=_LOST_PACKETS),
    _count("join_lost", "Packets missed while joining", outputs=_CSV, rare=_LOST_PACKETS),
    _count("lost_on_all", "Packets lost on all feeds", rare=_LOST_PACKETS),
    UNWANTED := _count(
        "unwanted",
        "Unwanted packets",
        threshold=Threshold(
            "max_unwanted",
            "the number of unwanted packets",
            "packets at any host that is no member",
            unit=PACKETS,
            read=readings.unwanted_packets,
        ),
    ),
    _count("rtp_lost", "RTP packets lost", "rtp.lost", rare=_LOST_PACKETS),
    _count("rtp_repaired", "RTP packets repaired", "rtp.repaired", outputs=SUMMARY | PAGE),
    _count("rtp_restarts", "RTP restarts", "rtp.restarts", outputs=SUMMARY | PAGE),
    _count("ts_sync_errors", "Sync errors", "ts.sync_errors", outputs=SUMMARY | PAGE),
    _count("ts_continuity_errors", "Continuity errors", "ts.continuity_errors", rare=_LOSSES),
    _count("ts_media_loss_rate", "Media loss per second", "ts.media_loss_rate"),
    CPU := _trial_time("cpu_per_packet_us", "CPU time per packet", "cpu.per_packet_us"),
    CONTROL := _trial_count("control_bps", "Control traffic", "overlay.control_bps", unit="bit/s"),
    PACKING := _trial_count(
        "packets_per_datagram", "Packets a datagram", "overlay.packets_per_datagram"
    ),
    SPREAD := _trial_time(
        "delivery_spread_p50_us", "Median delivery spread", "delivery_spread_us.p50"
    ),
    SPREAD_TAIL := _trial_time(
        "delivery_spread_p99_us", "p99 delivery spread", "delivery_spread_us.p99"
    ),
    CHANNEL_CHANGE := _trial_time(
        "channel_change_p50_ms",
        "Median channel change",
        "channel_changes.time_ms.p50",
        unit="ms",
        outputs=MEANS,
    ),
    TOTAL_COPIES := _total("link_copies_total", "Copies on all links", _over(sum, _COPIES)),
    MEAN_STRESS := _total("link_stress_mean", "Mean link stress", _over(fmean, _COPIES)),
    MOST_STRESS := _total("link_stress_max", "Largest link stress", _over(max, _COPIES)),
    MEAN_STRETCH := _total("delay_stretch_mean", "Mean delay stretch", _over(fmean, _STRETCHES)),
    MOST_STRETCH := _total("delay_stretch_max", "Largest delay stretch", _over(max, _STRETCHES)),
    WORST_OUTAGE := _total(
        "longest_outage_max_s",
        "Longest outage at any receiver",
        _over(max, "receivers.longest_outage_s"),
        unit="s",
        rare=_LOST_TIME,
    ),
    _total(
        "unwanted_total",
        "Unwanted packets at all hosts",
        lambda trial: _combined(sum, trial.unwanted().values()),
    ),
    _trial_count("offered_pps", "Offered rate", unit="packets/s"),
    _trial_time("convergence_s", "First probe everywhere after", unit="s", outputs=MEANS | PAGE),
    *(
        _trial_count(name, label, f"overlay.recovery.{name}", outputs=_CSV, rare=_LOST_PACKETS)
        for name, label in (
            ("resent", "Datagrams resent"),
            ("recovered", "Datagrams recovered"),
            ("unrecovered", "Datagrams given up"),
        )
    ),
    # These three exist only to be bounded. Other tables have their figures.
    SLOWEST_CHANGE := _time(
        "channel_change_ms",
        "Slowest channel change",
        unit="ms",
        outputs=NOWHERE,
        threshold=Threshold(
            "max_channel_change",
            "the slowest channel change",
            "the slowest, such as 100ms",
            read=readings.slowest_changes,
        ),
    ),
    _count(
        "pps",
        "Lossless rate",
        unit="packets/s",
        outputs=NOWHERE,
        threshold=Threshold(
            "min_pps",
            "the lossless rate",
            "the least lossless rate",
            found_in=None,
            benchmark=InBenchmark("throughput", "rate"),
        ),
    ),
    _time(
        "join_delay_ms",
        "Join delay",
        unit="ms",
        outputs=NOWHERE,
        threshold=Threshold(
            "max_join_delay",
            help="at any receiver, such as 50ms",
            found_in=None,
            benchmark=InBenchmark("join_delay", "join delay"),
        ),
    ),
)
BY_NAME = {metric.name: metric for metric in METRICS}
# Every multicast trial has these, so means.csv always has their rows.
USUAL = (LOSS, GOODPUT, MEDIAN, TRIMMED, TAIL, JITTER)
# In the unit that a reader takes in best.
CONTROL_KBPS = replace(CONTROL, unit="kbit/s", source=divided_reader("overlay.control_bps", 1e3))
