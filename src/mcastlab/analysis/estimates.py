"""A metric's mean over repeats, with its 95 % confidence interval.

The trial is the unit of replication, and only valid trials enter an estimate.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from mcastlab.analysis.counting import (
    Range,
    chances_of_loss,
    is_left_to_chance,
    loss_range,
    no_loss_bound,
    rare_event_range,
)
from mcastlab.results import Trial
from mcastlab.results.metrics import GOODPUT, LOSS, Metric

# Student's t for 1 to 4 degrees of freedom, where the series below is too rough.
_SMALL_T = {0.95: (12.706, 4.303, 3.182, 2.776), 0.99: (63.657, 9.925, 5.841, 4.604)}


def student_t(confidence: float, freedom: float) -> float:
    """Returns the two-sided critical value, by the series of Abramowitz and Stegun, 26.7.5."""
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
    # The number of trials.
    count: int
    # The standard error of the mean. `None` without repeats.
    error: float | None
    # The interval, which need not lie evenly around the mean. `None` for most single trials.
    low: float | None = None
    high: float | None = None
    # No packet was lost, so the one-sided bound in `high` is all that is known.
    is_bound: bool = False
    # For a comparison: the value that means no change, 0 for a difference and 1 for a factor.
    neutral: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        """Estimates the mean by Student's t, from one value for each trial."""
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
        """The distance from the mean to the farther end of the interval."""
        if self.low is None or self.high is None:
            return None
        return max(self.mean - self.low, self.high - self.mean)

    @property
    def direction(self) -> int:
        """A comparison's verdict: 1 for higher, -1 for lower, and 0 for no clear change.

        Without an interval there is only the mean to go by.
        """
        if self.low is None or self.high is None:
            return self.side_of(self.mean, self.mean)
        return self.side_of(self.low, self.high)

    def side_of(self, low: float, high: float) -> int:
        """Returns 1 if the range lies above `neutral`, -1 if it lies below, and else 0."""
        return 0 if self.neutral is None else (low > self.neutral) - (high < self.neutral)

    def at_least(self, low: float, high: float) -> "Estimate":
        """Widens the interval, if there is one, to take in a range."""
        if self.low is None or self.high is None:
            return self
        return replace(self, low=min(self.low, low), high=max(self.high, high))

    def within(self, least: float, most: float = math.inf) -> "Estimate":
        """Cuts off the part of the interval that the metric cannot reach."""
        if self.low is None or self.high is None:
            return self
        return replace(self, low=max(self.low, least), high=min(self.high, most))

    def mapped(self, convert: Callable[[float], float]) -> "Estimate":
        """Converts the mean and the interval by a function that only rises or only falls."""
        low, high = self.low, self.high
        if low is not None and high is not None:
            low, high = sorted((convert(low), convert(high)))
        return replace(self, mean=convert(self.mean), error=None, low=low, high=high)


def estimate_of(
    metric: Metric, trials: Iterable[Trial], receiver: str | None = None
) -> Estimate | None:
    """Estimates a metric over trials that repeat each other, at one receiver or over all.

    Where the trials are of several samples of a network, each sample counts once.
    """
    samples: dict[str, list[float]] = {}
    counted = []
    for trial in trials:
        values = samples.setdefault(trial.topology, [])
        if metric.is_valid_in(trial) and (value := metric.value(trial, receiver)) is not None:
            values.append(value)
            counted.append(trial)
    units = [value for values in samples.values() for value in values]
    if len(samples) > 1:
        units = [fmean(values) for values in samples.values() if values]
    if not (estimate := Estimate.of(units)):
        return None
    if metric is LOSS and not estimate.mean:
        return Estimate.of_no_loss(chances_of_loss(counted, receiver), len(counted))
    estimate = replace(estimate, count=len(counted))
    if estimate.margin is not None:
        estimate = estimate.at_least(*_least_range(metric, estimate.mean, counted, receiver))
    return estimate.within(0, 100 if metric is LOSS else math.inf) if min(units) >= 0 else estimate


def _least_range(metric: Metric, mean: float, trials: list[Trial], receiver: str | None) -> Range:
    """Returns what an interval must take in, however well the repeats happen to agree."""
    if metric is LOSS:
        return loss_range(mean, trials, receiver)
    if metric.rare:
        return rare_event_range(metric.rare, mean, trials, receiver)
    if metric is GOODPUT and is_left_to_chance(trials, receiver):
        # What is delivered is as uncertain as what is lost at random.
        loss = estimate_of(LOSS, trials, receiver)
        if loss and loss.low is not None and loss.high is not None and loss.mean < 100:
            per_percent = mean / (100 - loss.mean)
            return per_percent * (100 - loss.high), per_percent * (100 - loss.low)
    return mean, mean
