"""Holds each run against the first, and flags what differs by more than its noise."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import stdev
from typing import Literal, NamedTuple

from mcastlab.analysis.cases import is_enough
from mcastlab.analysis.clumping import Clumping
from mcastlab.analysis.counting import independent_packets
from mcastlab.analysis.estimates import Estimate, estimate_of, student_t
from mcastlab.analysis.scenarios import Scenario, StreamSection
from mcastlab.results import Results, Trial
from mcastlab.results.metrics import CONTROL, CPU, LOSS, STRESS, STRETCH, TRIMMED, Metric
from mcastlab.results.variants import traits

CONFIDENCE = 0.99
# What two single runs of the same thing differ by in latency, beyond what either shows by itself.
_DRIFT_SHARE, _DRIFT_MOST_US = 0.25, 100.0
_ROUNDING = 1e-9
# In place of a receiver, for a figure of the whole network.
WHOLE = "all"


@dataclass(frozen=True)
class Difference:
    scenario: str
    traffic: str
    mode: str
    receiver: str
    metric: Metric
    runs: tuple[str, str]
    variants: tuple[str, str]
    estimates: tuple[Estimate, Estimate]
    noise: float
    # Of each run's trials: how many there are, valid or not.
    trials: tuple[int, int]

    @property
    def means(self) -> tuple[float, float]:
        return self.estimates[0].mean, self.estimates[1].mean

    @property
    def can_differ(self) -> bool:
        """False for a stress or stretch of 1 in both runs, which follows from the topology."""
        return self.metric not in (STRESS, STRETCH) or self.means != (1, 1)

    @property
    def is_flagged(self) -> bool:
        return abs(self.means[1] - self.means[0]) > self.noise + _ROUNDING


def _loss_error(trials: Sequence[Trial], receiver: str, mean: float) -> float:
    """Returns the standard error of a loss, in percent."""
    clumping = Clumping.of(trials, receiver)
    packets = independent_packets(trials, receiver, clumping)
    # Seeing no loss, or nothing but loss, does not make that certain.
    least = min(0.5, 1 / packets)
    share = min(max(least, clumping.by_chance * mean / 100), 1 - least)
    return 100 * math.sqrt(share * (1 - share) / packets)


def _latency_error(trials: Sequence[Trial], receiver: str, mean: float) -> float:
    """Returns how much the stream's slices differ. They are not independent, so more do not help."""
    slices = sorted(
        mean
        for trial in trials
        for mean in trial.receiver(receiver).bins.mean_latency_us
        if mean is not None
    )
    kept = slices[: math.ceil(0.95 * len(slices))]
    return max(stdev(kept) if len(kept) > 1 else 0, min(_DRIFT_SHARE * mean, _DRIFT_MOST_US) / 2)


def _control_error(trials: Sequence[Trial], receiver: str, mean: float) -> float:
    """Returns the standard error of a control rate, from the number of its datagrams."""
    count = sum(trial.overlay.control_datagrams or 0 for trial in trials if trial.overlay)
    return mean / math.sqrt(max(1, count))


def _welch(estimates: Sequence[Estimate]) -> float:
    variances = [(estimate.error or 0) ** 2 for estimate in estimates]
    spread = sum(
        variance**2 / (estimate.count - 1)
        for variance, estimate in zip(variances, estimates, strict=True)
    )
    freedom = sum(variances) ** 2 / spread if spread else 1000
    return student_t(CONFIDENCE, freedom) * math.sqrt(sum(variances))


def _noise(
    metric: Metric,
    sides: Sequence[list[Trial]],
    estimates: Sequence[Estimate],
    receiver: str,
) -> float:
    """Returns the difference between two means that chance explains, at 99 %."""
    certain = student_t(CONFIDENCE, 1000)
    means = [(side, estimate.mean) for side, estimate in zip(sides, estimates, strict=True)]

    def by_error(error: Callable[[Sequence[Trial], str, float], float]) -> float:
        return certain * math.hypot(*(error(side, receiver, mean) for side, mean in means))

    counted = {LOSS: _loss_error, CONTROL: _control_error}.get(metric)
    counting = by_error(counted) if counted else 0.0
    if all(estimate.error is not None for estimate in estimates):
        return max(counting, _welch(estimates))
    if metric is TRIMMED:
        return by_error(_latency_error)
    if metric is CPU:
        # One trial shows nothing of its own spread, so only a factor of two counts.
        return max(estimate.mean for estimate in estimates) / 2
    return counting


class Omission(NamedTuple):
    """Why a variant or a metric could not be compared."""

    subject: str
    reason: Literal["no_counterpart", "too_few", "unknown", "not_valid"]
    # The run that lacks the metric.
    run: str | None = None


@dataclass
class RunComparison:
    differences: list[Difference] = field(default_factory=list)
    left_out: Counter[Omission] = field(default_factory=Counter)


_Side = tuple[str, list[Trial]]


def _counterpart(
    trials: list[Trial], run: Results, firsts: list[list[Trial]], first_run: Results
) -> list[Trial] | None:
    """Finds the first run's variant of the same name, or settings, or the only one of its mode."""

    def settings(side: list[Trial], results: Results) -> dict[str, str]:
        return traits(side[0].forwarder, results.plans[side[0].plan])

    of_mode = [side for side in firsts if side[0].mode == trials[0].mode]
    by_name = [side for side in firsts if side[0].variant == trials[0].variant]
    by_settings = [side for side in of_mode if settings(side, first_run) == settings(trials, run)]
    return next((found[0] for found in (by_name, by_settings, of_mode) if len(found) == 1), None)


def _counterparts(
    section: StreamSection, runs: Mapping[str, Results], left_out: Counter[Omission]
) -> Iterator[tuple[_Side, _Side]]:
    first = next(iter(runs))
    run_of = {entry.variant: entry.run for entry in section.entries}
    firsts = [trials for name, trials in section.variants.items() if run_of[name] == first]
    paired = []
    for name, trials in section.variants.items():
        run = run_of[name]
        if run != first and (base := _counterpart(trials, runs[run], firsts, runs[first])):
            paired += [base, trials]
            yield (first, base), (run, trials)
    for name, trials in section.variants.items():
        if not any(trials is side for side in paired):
            left_out[Omission(name, "no_counterpart")] += 1


def _differences(
    scenario: Scenario,
    section: StreamSection,
    pair: tuple[_Side, _Side],
    left_out: Counter[Omission],
) -> Iterator[Difference]:
    (first, bases), (run, others) = pair
    figures = [*product(section.receivers, (LOSS, TRIMMED, STRESS, STRETCH)), (WHOLE, CPU)]
    if "overlay" in (bases[0].mode, others[0].mode):
        figures.append((WHOLE, CONTROL))
    for receiver, metric in figures:
        sides = [list(filter(metric.is_valid_in, trials)) for trials in (bases, others)]
        one, other = (estimate_of(metric, side, receiver) for side in sides)
        totals = len(bases), len(others)
        has_enough = list(map(is_enough, map(len, sides), totals))
        if one and other and not all(has_enough):
            short = run if has_enough[0] else first
            left_out[Omission(metric.title, "too_few", short)] += 1
        elif one and other:
            yield Difference(
                scenario.title,
                section.title,
                others[0].mode,
                receiver,
                metric,
                (first, run),
                (bases[0].variant, others[0].variant),
                (one, other),
                _noise(metric, sides, (one, other), receiver),
                totals,
            )
        else:
            lacking = run if one else first
            left_out[Omission(metric.title, "unknown" if all(sides) else "not_valid", lacking)] += 1


def compare(scenarios: list[Scenario], runs: Mapping[str, Results]) -> RunComparison:
    comparison = RunComparison()
    if len(runs) == 1:
        return comparison
    for scenario in scenarios:
        for section in scenario.sections:
            for pair in _counterparts(section, runs, comparison.left_out):
                comparison.differences += _differences(scenario, section, pair, comparison.left_out)
    return comparison
