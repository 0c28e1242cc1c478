"""Each quantity of a trial, its mean over repeats with a 95 % interval, and how that is shown.

The trial is the unit of replication, and only valid trials enter an estimate:

    LOSS.estimate(trials, "rx1").show("%")    # at one receiver: "under 1.5 %"
    MEDIAN.show(MEDIAN.estimate(trials))      # over all receivers: "127 ± 15 µs"
    CPU.values(trials, valid=False)           # the figures of the trials set aside
    show_value(12.3456, "µs")                 # one trial's figure: "12.3 µs"

A plot draws an interval from `low` to `high`, which need not lie evenly around `mean`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import Any

from mcastlab.analysis.clumping import chosen_receivers
from mcastlab.analysis.counting import (
    Range,
    Tally,
    chances_of_loss,
    is_left_to_chance,
    loss_range,
    no_loss_bound,
)
from mcastlab.results import Receiver, Trial

BOUND_ASSUMES = (
    "Where no packet was lost, “under” gives the exact one-sided 95 % bound. It allows for the "
    "links' bursts and for churn, and otherwise assumes that packets are lost independently."
)
_ROUNDING = 1e-9
_MOST_FURTHER_DIGITS = 6
# Student's t for 1 to 4 degrees of freedom, where the series below is too rough.
_SMALL_T = {0.95: (12.706, 4.303, 3.182, 2.776), 0.99: (63.657, 9.925, 5.841, 4.604)}


def student_t(confidence: float, freedom: float) -> float:
    """The two-sided critical value, by the Cornish-Fisher series (Abramowitz and Stegun, 26.7.5)."""
    if freedom < 5:
        return _SMALL_T[confidence][max(1, int(freedom)) - 1]
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


@dataclass(frozen=True)
class Estimate:
    """A mean over trials, with its 95 % confidence interval."""

    mean: float
    # Of trials.
    count: int
    # Of the mean. `None` without repeats.
    error: float | None
    # The interval. `None` for a single trial, unless it has a bound.
    low: float | None = None
    high: float | None = None
    # No packet was lost, so `high` is all that is known. See `BOUND_ASSUMES`.
    is_bound: bool = False
    # For a comparison: the value that means no change, 0 for a difference and 1 for a factor.
    neutral: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        """By Student's t. Each value is of one trial."""
        if not values:
            return None
        if len(values) == 1:
            return cls(values[0], 1, None)
        mean, count = fmean(values), len(values)
        variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
        return cls.around(mean, count, math.sqrt(variance / count), count - 1)

    @classmethod
    def around(cls, mean: float, count: int, error: float, freedom: float) -> "Estimate":
        margin = error * student_t(0.95, freedom)
        return cls(mean, count, error, mean - margin, mean + margin)

    @classmethod
    def of_no_loss(cls, chances: float, count: int = 1) -> "Estimate":
        high = no_loss_bound(chances)
        return cls(0.0, count, 0.0 if count > 1 else None, 0.0, high, is_bound=True)

    @property
    def margin(self) -> float | None:
        """From the mean to the farther end of the interval."""
        if self.low is None or self.high is None:
            return None
        return max(self.mean - self.low, self.high - self.mean)

    @property
    def direction(self) -> int:
        """A comparison's verdict: 1 for higher, -1 for lower, and 0 for no clear change.

        Without an interval there is only the mean to go by.
        """
        if self.low is None or self.high is None:
            return self._side_of(self.mean, self.mean)
        return self._side_of(self.low, self.high)

    def _side_of(self, low: float, high: float) -> int:
        return 0 if self.neutral is None else (low > self.neutral) - (high < self.neutral)

    def at_least(self, low: float, high: float) -> "Estimate":
        """Widens the interval, if there is one, to take in that range."""
        if self.low is None or self.high is None:
            return self
        return replace(self, low=min(self.low, low), high=max(self.high, high))

    def within(self, least: float, most: float = math.inf) -> "Estimate":
        """Cuts off the part of the interval that the quantity cannot reach."""
        if self.low is None or self.high is None:
            return self
        return replace(self, low=max(self.low, least), high=min(self.high, most))

    def show(self, unit: str = "", *, signed: bool = False) -> str:
        """Such as "127 ± 15 µs", "0.2 (0.0 to 0.9) %", "under 1.5 %", or "12.3 µs" for one trial."""
        sign, unit = "+" if signed else "", f" {unit}" if unit else ""
        margin = self.margin or 0
        if self.is_bound:
            decimals = _decimals(margin, 2)
            rounded_up = math.ceil(round(margin * 10**decimals, 6)) / 10**decimals
            return f"under {_fixed(rounded_up, _decimals(rounded_up, 2))}{unit}"
        if self.low is None or self.high is None or margin <= _ROUNDING * abs(self.mean):
            return (sign if self.mean > 0 else "") + show_value(self.mean) + unit
        # The margin keeps one digit, or two where the first is 1 or 2.
        decimals = _decimals(margin / 3, 1)
        if self.mean:
            # Some loss is never rounded to none. A difference may be, if it is tiny beside its margin.
            least = _decimals(self.mean, 1)
            decimals = max(decimals, min(least, decimals + 1) if signed else least)
        is_even = math.isclose(self.mean - self.low, self.high - self.mean, rel_tol=1e-6)
        # Rounding must not make the interval tell another verdict.
        fewest = decimals
        for decimals in range(fewest, fewest + _MOST_FURTHER_DIGITS + 1):
            middle, half = round(self.mean, decimals), round(margin, decimals)
            ends = (middle - half, middle + half) if is_even else (self.low, self.high)
            if self._side_of(*(round(end, decimals) for end in ends)) == self.direction:
                break
        mean = _fixed(self.mean, decimals, sign)
        if is_even:
            return f"{mean} ± {_fixed(margin, decimals)}{unit}"
        low, high = (_fixed(end, decimals, sign) for end in (self.low, self.high))
        return f"{mean} ({low} to {high}){unit}"


def _decimals(value: float, digits: int) -> int:
    """The decimal places that leave a value so many significant digits."""
    return digits - 1 - math.floor(math.log10(abs(value)))


def _fixed(value: float, decimals: int, sign: str = "") -> str:
    return f"{round(value, decimals):{sign}z,.{max(0, decimals)}f}"


def show_value(value: float | None, unit: str = "") -> str:
    """A figure without an interval: three significant digits, and all before the point."""
    if value is None:
        return "n/a"
    is_whole = abs(value - round(value)) <= _ROUNDING * abs(value)
    text = _fixed(value, 0 if is_whole else max(0, _decimals(value, 3)))
    return f"{text} {unit}" if unit else text


@dataclass(frozen=True)
class Quantity:
    """A figure that a trial has at each receiver, or once for the whole network.

    Wherever `receiver` is `None`, a figure of each receiver is their mean within the trial.
    """

    # As in CSV files.
    name: str
    label: str
    unit: str
    is_timing: bool
    read: Callable[[Receiver], float | None] = lambda _: None
    # Set in place of `read`, for a figure of the whole network.
    of_trial: Callable[[Trial], float | None] | None = None
    # What its interval takes in however well the repeats agree, by their mean, trials and receiver.
    least_range: Callable[[float, Sequence[Trial], str | None], Range] | None = None

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def holds_in(self, trial: Trial) -> bool:
        # Latency at a load that was not offered says nothing either.
        return trial.valid and (trial.timing_valid or not self.is_timing)

    def value(self, trial: Trial, receiver: str | None = None) -> float | None:
        """In one trial, valid or not."""
        if self.of_trial:
            return self.of_trial(trial)
        found = map(self.read, chosen_receivers(trial, receiver))
        known = [value for value in found if value is not None]
        return fmean(known) if known else None

    def values(
        self, trials: Iterable[Trial], receiver: str | None = None, *, valid: bool = True
    ) -> list[float]:
        """One for each trial that has it. With `valid=False`, those of the trials set aside."""
        found = (self.value(trial, receiver) for trial in trials if self.holds_in(trial) == valid)
        return [value for value in found if value is not None]

    def estimate(self, trials: Iterable[Trial], receiver: str | None = None) -> Estimate | None:
        """Over trials that repeat each other. Of several samples of a network, each counts once."""
        samples: dict[str, list[float]] = {}
        counted = []
        for trial in trials:
            values = samples.setdefault(trial.topology, [])
            if self.holds_in(trial) and (value := self.value(trial, receiver)) is not None:
                values.append(value)
                counted.append(trial)
        units = [value for values in samples.values() for value in values]
        if len(samples) > 1:
            units = [fmean(values) for values in samples.values() if values]
        if not (estimate := Estimate.of(units)):
            return None
        estimate = self._widened(replace(estimate, count=len(counted)), counted, receiver)
        return estimate.within(0) if min(units) >= 0 else estimate

    def _widened(self, estimate: Estimate, trials: list[Trial], receiver: str | None) -> Estimate:
        if self.least_range is None or estimate.margin is None:
            return estimate
        return estimate.at_least(*self.least_range(estimate.mean, trials, receiver))

    def show(self, estimate: Estimate | None) -> str:
        """With its unit. Under a heading that has the unit, use `estimate.show()`."""
        return estimate.show(self.unit) if estimate else "n/a"


class _Loss(Quantity):
    def value(self, trial: Trial, receiver: str | None = None) -> float | None:
        """Of all packets owed, so a receiver that was a member for a moment weighs little."""
        chosen = chosen_receivers(trial, receiver)
        sent = sum(each.sent for each in chosen)
        return 100 * sum(each.lost for each in chosen) / sent if sent else None

    def _widened(self, estimate: Estimate, trials: list[Trial], receiver: str | None) -> Estimate:
        if estimate.mean:
            return super()._widened(estimate, trials, receiver).within(0, 100)
        return Estimate.of_no_loss(chances_of_loss(trials, receiver), estimate.count)


def _goodput_range(mbps: float, trials: Sequence[Trial], receiver: str | None) -> Range:
    """What is delivered is as uncertain as what is lost at random."""
    loss = LOSS.estimate(trials, receiver) if is_left_to_chance(trials, receiver) else None
    if not loss or loss.low is None or loss.high is None or loss.mean >= 100:
        return mbps, mbps
    per_percent = mbps / (100 - loss.mean)
    return per_percent * (100 - loss.high), per_percent * (100 - loss.low)


def _field(path: str) -> Callable[[object], float | None]:
    """Reads a dotted path, any part of which may be missing."""
    names = path.split(".")

    def read(holder: Any) -> Any:
        for name in names:
            holder = getattr(holder, name, None)
        return holder

    return read


def _at_receiver(name: str, label: str, unit: str, path: str = "", *, timing: bool) -> Quantity:
    return Quantity(name, label, unit, timing, _field(path or name))


def _timing(name: str, label: str, path: str = "") -> Quantity:
    return _at_receiver(name, label, "µs", path, timing=True)


def _count(name: str, label: str, path: str = "", tally: Tally | None = None) -> Quantity:
    return replace(_at_receiver(name, label, "", path, timing=False), least_range=tally)


def _in_trial(name: str, label: str, unit: str, path: str = "", *, timing: bool) -> Quantity:
    return Quantity(name, label, unit, timing, of_trial=_field(path or name))


def _over(
    name: str,
    label: str,
    unit: str,
    combine: Callable[[list[float]], float],
    read: Callable[[Trial], Iterable[float | None]],
    tally: Tally | None = None,
) -> Quantity:
    """A count of the whole trial, made of those of its links, receivers or hosts."""

    def of_trial(trial: Trial) -> float | None:
        known = [value for value in read(trial) if value is not None]
        return combine(known) if known else None

    return Quantity(name, label, unit, False, of_trial=of_trial, least_range=tally)


def _of_recovery(name: str, label: str) -> Quantity:
    read = _field(f"overlay.recovery.{name}")
    return Quantity(name, label, "", False, of_trial=read, least_range=_LOST_PACKETS)


def _copies(trial: Trial) -> list[int]:
    return [link.copies for link in trial.link_stress]


def _stretches(trial: Trial) -> list[float | None]:
    return [receiver.delay_stretch for receiver in trial.receivers]


_LOSSES, _LOST_PACKETS, _LOST_TIME = Tally("occurrences"), Tally("packets"), Tally("seconds")
_DAMAGE = Tally("occurrences", ["corrupt"])

LOSS = _Loss(
    "loss_percent",
    "Loss",
    "%",
    False,
    lambda each: each.loss and 100 * each.loss,
    least_range=loss_range,
)
GOODPUT = Quantity(
    "goodput_mbps",
    "Delivered",
    "Mbit/s",
    False,
    lambda receiver: receiver.goodput_bps and receiver.goodput_bps / 1e6,
    least_range=_goodput_range,
)
MEDIAN = _timing("latency_p50_us", "Median latency", "latency_us.p50")
TRIMMED = _timing(
    "latency_trimmed_mean_us", "Latency without the top 5 %", "latency_us.trimmed_mean"
)
TAIL = _timing("latency_p99_us", "p99 latency", "latency_us.p99")
JITTER = _timing("jitter_mean_us", "Jitter")
STRESS = _count("link_stress", "Link stress")
STRETCH = _count("delay_stretch", "Delay stretch")
LONGEST_OUTAGE = Quantity(
    "longest_outage_s",
    "Longest outage",
    "s",
    False,
    _field("longest_outage_s"),
    least_range=_LOST_TIME,
)
# These two are known only in a trial with events.
OUTAGE = Quantity(
    "outage_s", "Outages together", "s", False, _field("outage_s"), least_range=_LOST_TIME
)
REPAIR = _at_receiver("repair_s", "Repair", "s", timing=False)

CPU = _in_trial("cpu_per_packet_us", "CPU time per packet", "µs", "cpu.per_packet_us", timing=True)
CONTROL = _in_trial("control_bps", "Control traffic", "bit/s", "overlay.control_bps", timing=False)
# The same for a reader.
CONTROL_KBPS = replace(
    CONTROL, unit="kbit/s", of_trial=lambda trial: (bps := CONTROL.value(trial)) and bps / 1e3
)
PACKING = _in_trial(
    "packets_per_datagram", "Packets a datagram", "", "overlay.packets_per_datagram", timing=False
)
SPREAD = _in_trial(
    "delivery_spread_p50_us", "Median delivery spread", "µs", "delivery_spread_us.p50", timing=True
)
SPREAD_TAIL = _in_trial(
    "delivery_spread_p99_us", "p99 delivery spread", "µs", "delivery_spread_us.p99", timing=True
)
CHANNEL_CHANGE = _in_trial(
    "channel_change_p50_ms",
    "Median channel change",
    "ms",
    "channel_changes.time_ms.p50",
    timing=True,
)
TOTAL_COPIES = _over("link_copies_total", "Copies on all links", "", sum, _copies)
MEAN_STRESS = _over("link_stress_mean", "Mean link stress", "", fmean, _copies)
MOST_STRESS = _over("link_stress_max", "Largest link stress", "", max, _copies)
MEAN_STRETCH = _over("delay_stretch_mean", "Mean delay stretch", "", fmean, _stretches)
MOST_STRETCH = _over("delay_stretch_max", "Largest delay stretch", "", max, _stretches)
WORST_OUTAGE = _over(
    "longest_outage_max_s",
    "Longest outage at any receiver",
    "s",
    max,
    lambda trial: (receiver.longest_outage_s for receiver in trial.receivers),
    _LOST_TIME,
)
UNWANTED = _over(
    "unwanted_total",
    "Unwanted packets at all hosts",
    "",
    sum,
    lambda trial: trial.unwanted().values(),
)

# The few that a table on the page has room for.
QUANTITIES = (LOSS, GOODPUT, MEDIAN, TRIMMED, TAIL, JITTER)
# All that there are. An estimate is `None` where the trials do not have the quantity.
OF_RECEIVERS = (
    *QUANTITIES,
    *(STRESS, STRETCH, OUTAGE, LONGEST_OUTAGE, REPAIR),
    _timing("latency_min_us", "Least latency", "latency_us.min"),
    _timing("latency_mean_us", "Mean latency", "latency_us.mean"),
    _timing("latency_p90_us", "p90 latency", "latency_us.p90"),
    _timing("latency_p999_us", "p99.9 latency", "latency_us.p999"),
    _timing("latency_max_us", "Largest latency", "latency_us.max"),
    _timing("pdv_p99_us", "p99 delay variation", "pdv_us.p99"),
    _timing("ipdv_mean_absolute_us", "Mean absolute IPDV", "ipdv_us.mean_absolute"),
    _timing("skew_p50_us", "Median skew", "skew_us.p50"),
    _timing("skew_p99_us", "p99 skew", "skew_us.p99"),
    _timing("rtp_jitter_mean_us", "RTP jitter", "rtp.jitter_mean_us"),
    _at_receiver("ts_delay_factor_ms", "Delay factor", "ms", "ts.delay_factor_ms", timing=True),
    _count("late", "Late packets"),
    _count("duplicates", "Duplicates", tally=Tally("occurrences", ["duplicate"])),
    _count("reordered", "Reordered packets", tally=Tally("occurrences", ["reorder", "jitter_s"])),
    _count("corrupt", "Corrupt packets", tally=_DAMAGE),
    _count("checksum_errors", "Checksum errors", tally=_DAMAGE),
    _count("receiver_drops", "Drops at the receiver's socket"),
    _count("loss_periods", "Runs of lost packets", tally=_LOSSES),
    _count("longest_loss_period", "Longest run of lost packets", tally=_LOST_PACKETS),
    _count("join_lost", "Packets missed while joining", tally=_LOST_PACKETS),
    _count("lost_on_all", "Packets lost on all feeds", tally=_LOST_PACKETS),
    _count("unwanted", "Unwanted packets"),
    _count("rtp_lost", "RTP packets lost", "rtp.lost", _LOST_PACKETS),
    _count("ts_continuity_errors", "Continuity errors", "ts.continuity_errors", _LOSSES),
    _count("ts_media_loss_rate", "Media loss per second", "ts.media_loss_rate"),
)
OF_TRIALS = (
    *(CPU, CONTROL, PACKING, SPREAD, SPREAD_TAIL, CHANNEL_CHANGE, TOTAL_COPIES, MEAN_STRESS),
    *(MOST_STRESS, MEAN_STRETCH, MOST_STRETCH, WORST_OUTAGE, UNWANTED),
    _in_trial("offered_pps", "Offered rate", "packets/s", timing=False),
    _in_trial("convergence_s", "First probe everywhere after", "s", timing=True),
    _of_recovery("resent", "Datagrams resent"),
    _of_recovery("recovered", "Datagrams recovered"),
    _of_recovery("unrecovered", "Datagrams given up"),
)
