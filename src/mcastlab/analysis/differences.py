"""Holds each run against the first, and flags what differs by more than its noise."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import stdev
from typing import Literal, NamedTuple

from mcastlab.analysis.cases import is_enough
from mcastlab.analysis.clumping import Clumping
from mcastlab.analysis.counting import independent_packets
from mcastlab.analysis.estimates import Estimate, estimate_of, student_t
from mcastlab.analysis.scenarios import Scenario, StreamSection, TrialEntry
from mcastlab.results import Results, Trial
from mcastlab.results.metrics import (
    CONTROL,
    CPU,
    LOSS,
    STRESS,
    STRETCH,
    TRIMMED,
    Metric,
    is_above_one,
)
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
        """False where neither run has a second copy or a detour, as follows from the topology."""
        if self.metric is STRESS:
            return any(map(is_above_one, self.means))
        return self.metric is not STRETCH or self.means != (1, 1)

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
    by_trial = (trial.receiver(receiver).bins.mean_latency_us for trial in trials)
    slices = sorted(mean_us for means_us in by_trial for mean_us in means_us if mean_us is not None)
    kept = slices[: math.ceil(0.95 * len(slices))]
    return max(stdev(kept) if len(kept) > 1 else 0, min(_DRIFT_SHARE * mean, _DRIFT_MOST_US) / 2)


def _stress_error(trials: Sequence[Trial], receiver: str, mean: float) -> float:
    """Returns the standard error of a stress that losses or resends have made a fraction."""
    if all(float(stress).is_integer() for stress in STRESS.values(trials, receiver)):
        return 0.0
    # At worst, all copies of a packet go missing together.
    copies = math.ceil(mean)
    missing = max(
        abs(mean - round(mean)) / copies, *(loss / 100 for loss in LOSS.values(trials, receiver)), 0
    )
    share = min(missing, 0.5)
    packets = independent_packets(trials, receiver, Clumping.of(trials, receiver))
    return copies * math.sqrt(share * (1 - share) / max(1, packets))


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
    metric: Metric, sides: Sequence[list[Trial]], estimates: Sequence[Estimate], receiver: str
) -> float:
    """Returns the difference between two means that chance explains, at 99 %."""
    certain = student_t(CONFIDENCE, 1000)
    means = [(side, estimate.mean) for side, estimate in zip(sides, estimates, strict=True)]

    def by_error(error: Callable[[Sequence[Trial], str, float], float]) -> float:
        return certain * math.hypot(*(error(side, receiver, mean) for side, mean in means))

    counted = {LOSS: _loss_error, STRESS: _stress_error, CONTROL: _control_error}.get(metric)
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


class RunComparison(NamedTuple):
    differences: list[Difference]
    left_out: Counter[Omission]


_Entry = TrialEntry[Trial]


def _counterpart(entry: _Entry, firsts: list[_Entry]) -> _Entry | None:
    """Finds the first run's variant of the same name, or settings, or the only one of its mode."""
    trial, settings = entry.trial, traits(entry.trial.forwarder, entry.plan)
    by_name = [first for first in firsts if first.trial.variant == trial.variant]
    by_mode = [first for first in firsts if first.trial.mode == trial.mode]
    alike = [first for first in by_mode if traits(first.trial.forwarder, first.plan) == settings]
    return next((found[0] for found in (by_name, alike, by_mode) if len(found) == 1), None)


def _compare_variants(
    scenario: Scenario, section: StreamSection, base: _Entry, other: _Entry
) -> Iterator[Difference | Omission]:
    bases, others = section.variants[base.variant], section.variants[other.variant]
    figures = [*product(section.receivers, (LOSS, TRIMMED, STRESS, STRETCH)), (WHOLE, CPU)]
    if "overlay" in (base.trial.mode, other.trial.mode):
        figures.append((WHOLE, CONTROL))
    for receiver, metric in figures:
        sides = [list(filter(metric.is_valid_in, trials)) for trials in (bases, others)]
        before, after = (estimate_of(metric, side, receiver) for side in sides)
        if not (before and after):
            lacking = other.run if before else base.run
            yield Omission(metric.title, "unknown" if all(sides) else "not_valid", lacking)
        elif not is_enough(len(sides[0]), len(bases)):
            yield Omission(metric.title, "too_few", base.run)
        elif not is_enough(len(sides[1]), len(others)):
            yield Omission(metric.title, "too_few", other.run)
        else:
            yield Difference(
                scenario.title,
                section.title,
                other.trial.mode,
                receiver,
                metric,
                (base.run, other.run),
                (base.trial.variant, other.trial.variant),
                (before, after),
                _noise(metric, sides, (before, after), receiver),
                (len(bases), len(others)),
            )


def _compare_runs(scenario: Scenario, first_run: str) -> Iterator[Difference | Omission]:
    for section in scenario.sections:
        firsts = [entry for entry in section.first_entries if entry.run == first_run]
        paired = set()
        for entry in section.first_entries:
            if entry.run != first_run and (base := _counterpart(entry, firsts)):
                paired |= {base.variant, entry.variant}
                yield from _compare_variants(scenario, section, base, entry)
        unpaired = (variant for variant in section.variants if variant not in paired)
        yield from (Omission(variant, "no_counterpart") for variant in unpaired)


def compare(scenarios: list[Scenario], runs: Mapping[str, Results]) -> RunComparison:
    """Compares each variant of the later runs with its counterpart in the first."""
    first, *others = runs
    if not others:
        return RunComparison([], Counter())
    found = [item for scenario in scenarios for item in _compare_runs(scenario, first)]
    differences = [item for item in found if isinstance(item, Difference)]
    return RunComparison(differences, Counter(item for item in found if isinstance(item, Omission)))
