"""The thresholds that the table of metrics declares: their keys, limits, schemas and readings."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcastlab.errors import InputError, Problems, choose
from mcastlab.results import AnyTrial, BenchmarkTrial, Trial
from mcastlab.results.labels import lower_first, upper_first
from mcastlab.results.metrics import METRICS, Metric, Threshold
from mcastlab.results.readings import Readout, owed_receivers
from mcastlab.spec.thresholds import LIMIT_UNITS, NUMBER, LimitUnit, Thresholds


@dataclass(frozen=True)
class Criterion:
    """A metric with its threshold. It supplies what the threshold leaves to the metric."""

    metric: Metric
    threshold: Threshold

    @property
    def title(self) -> str:
        return self.threshold.title or lower_first(self.metric.label)

    @property
    def is_least(self) -> bool:
        return self.threshold.key.startswith("min_")

    @property
    def help(self) -> str:
        where = "in any trial" if self.metric.of_trial else "at any receiver"
        end = "least" if self.is_least else "most"
        return self.threshold.help or f"{self.title} {where}, at {end}"

    @property
    def unit(self) -> LimitUnit:
        return self.threshold.unit or LIMIT_UNITS.get(self.metric.unit, NUMBER)

    def read(self, trial: AnyTrial) -> list[Readout] | None:
        """Returns the trial's figures, or `None` for a kind of trial that has no such figure."""
        threshold, metric = self.threshold, self.metric
        if isinstance(trial, BenchmarkTrial):
            source = threshold.benchmark
            return source.read(trial) if source and source.kind == trial.kind else None
        # A benchmark's steps go on until they fail.
        is_step = isinstance(trial, Trial) and trial.step_of
        if is_step or not (threshold.found_in and isinstance(trial, threshold.found_in)):
            return None
        if threshold.read:
            return threshold.read(trial)
        reason = "the trial has no such figure"
        if metric.of_trial or not isinstance(trial, Trial):
            return [Readout("the trial", metric.read(trial), reason)]
        return [Readout(owed.name, metric.read(owed), reason) for owed in owed_receivers(trial)]


CRITERIA = {
    metric.threshold.key: Criterion(metric, metric.threshold)
    for metric in METRICS
    if metric.threshold
}
# Those that `run`, `measure`, studies and assertions have. Only `bench` has the rest.
TRIAL_CRITERIA = {key: found for key, found in CRITERIA.items() if found.threshold.found_in}


def parse_thresholds(given: object) -> Thresholds:
    """Returns the limits that a study declares. A key with `None` sets none."""
    if not isinstance(given, Mapping):
        raise InputError('thresholds is a dictionary, such as {"max_loss": "0.1%"}.')
    problems, limits = Problems(), Thresholds()
    for key, value in given.items():
        with problems.catching(str(key)):
            unit = TRIAL_CRITERIA[choose("a threshold", key, TRIAL_CRITERIA)].unit
            if value is not None:
                limits[key] = unit.parse(value)
    problems.raise_if_any()
    return limits


def threshold_schemas() -> dict[str, dict[str, object]]:
    """Returns the JSON Schema of each key of a study's `thresholds`."""
    return {
        key: {
            "description": upper_first(criterion.help.partition(", such as")[0]),
            "anyOf": [dict(criterion.unit.schema), {"type": "null"}],
        }
        for key, criterion in TRIAL_CRITERIA.items()
    }
