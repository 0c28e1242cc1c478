"""Finds what the packet rate did to loss and latency, in cases that differ only in their rate."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcastlab.analysis.cases import Case, Coverage
from mcastlab.analysis.estimates import Estimate, estimate_of
from mcastlab.analysis.grouping import group_by
from mcastlab.results import Trial, WatchedTrial
from mcastlab.results.metrics import CPU, MEDIAN, PACKING, Metric

# A smaller fall may be the drift between two trials, which reaches a quarter.
_FALLEN = 2 / 3
# With more packets in a datagram than this, a packet is less work than it was.
_UNPACKED = 1.2


@dataclass(frozen=True)
class RateStep:
    """Two cases of one variant that differ only in their rate."""

    slow: Case
    fast: Case

    def ends(self, metric: Metric) -> tuple[Estimate | None, Estimate | None]:
        return estimate_of(metric, self.slow.trials), estimate_of(metric, self.fast.trials)

    def has_fallen(self, metric: Metric) -> bool:
        before, after = self.ends(metric)
        if not (before and after and 0 < after.mean <= _FALLEN * before.mean):
            return False
        return before.low is None or after.high is None or after.high < before.low

    @property
    def latency_factor(self) -> float:
        return _latency_us(self.fast) / _latency_us(self.slow)

    @property
    def is_cheaper_unpacked(self) -> bool:
        """Whether a packet took less CPU time at the higher rate, though it was no less work."""
        packing = self.ends(PACKING)[1]
        return self.has_fallen(CPU) and not (packing and packing.mean > _UNPACKED)


def _latency_us(case: Case) -> float:
    estimate = estimate_of(MEDIAN, case.trials)
    return estimate.mean if estimate else 0


def _is_steady(trial: Trial) -> bool:
    return not (trial.events or trial.draw or trial.background or isinstance(trial, WatchedTrial))


def _should_lose_nothing(trial: Trial) -> bool:
    # What recovery leaves of a link's loss may be unknown, and is still not the load's doing.
    is_recovering = bool(trial.overlay and trial.overlay.recover_s)
    if is_recovering and any(link.impairment.loss for link in trial.impairments):
        return False
    return all(receiver.expected and not receiver.expected.loss for receiver in trial.receivers)


def _rate_series(cases: Sequence[Case]) -> list[list[Case]]:
    """Returns the lists of cases that differ only in their rate, from the lowest rate up."""
    steady = (case for case in cases if all(map(_is_steady, case.trials)))
    by_rate = sorted(steady, key=lambda case: case.pps or 0)
    groups = group_by(by_rate, lambda case: (case.place, case.payload_bytes))
    return [series for series in groups if len(series) > 1]


def loss_onsets(cases: Sequence[Case]) -> list[RateStep]:
    """Returns, for each payload, the lowest step from no loss to loss that no setting explains."""
    onsets: list[RateStep] = []
    for series in _rate_series(cases):
        clean = None
        for case in series:
            valid = [trial for trial in case.trials if trial.valid and _should_lose_nothing(trial)]
            if any(receiver.lost for trial in valid for receiver in trial.receivers):
                onsets += [RateStep(clean, case)] if clean else []
                break
            clean = case if valid else clean
    onsets.sort(key=lambda step: (step.fast.payload_bytes, step.fast.pps or 0))
    return [steps[0] for steps in group_by(onsets, lambda step: step.fast.payload_bytes)]


def steps_to_least_latency(cases: Sequence[Case]) -> list[RateStep]:
    """Returns, for each series, the step from its lowest rate to the rate with the least latency."""
    timed = [case for case in Coverage(cases, MEDIAN).measured if _latency_us(case) > 0]
    return [RateStep(slow, min(rest, key=_latency_us)) for slow, *rest in _rate_series(timed)]
