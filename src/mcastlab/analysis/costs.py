"""What one variant cost against another. Every part of the page takes its figures from here."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from mcastlab.analysis.cases import Case, Coverage, Repeat
from mcastlab.analysis.estimates import Estimate
from mcastlab.analysis.pooling import mean_over_cases, with_counted_loss
from mcastlab.results.metrics import LOSS, MEDIAN, Metric


@dataclass(frozen=True)
class Cost:
    """One metric over pairs of trials, of which the first is the baseline's."""

    cases: Sequence[Case]
    metric: Metric = MEDIAN

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.cases, self.metric)

    def figures(self, pairs: Iterable[Repeat]) -> list[tuple[float, float]]:
        """Returns both sides' figures, for each pair that has the metric on both."""
        return [both for pair in pairs if (both := self._both(pair))]

    def _both(self, pair: Repeat) -> tuple[float, float] | None:
        metric = self.metric
        if metric.of_trial or not metric.is_timing:
            base, other = map(metric.value, pair)
            return None if base is None or other is None else (base, other)
        # A receiver that got nothing has no timing, and would move the mean of one side alone.
        others = {receiver.name: metric.read(receiver) for receiver in pair[1].receivers}
        both = ((metric.read(base), others.get(base.name)) for base in pair[0].receivers)
        shared = [(base, other) for base, other in both if base is not None and other is not None]
        if not shared:
            return None
        return fmean(base for base, _ in shared), fmean(other for _, other in shared)

    @cached_property
    def _by_case(self) -> list[list[tuple[float, float]]]:
        return [self.figures(case.kept(self.metric)) for case in self.cases]

    @cached_property
    def _logs(self) -> list[list[float]]:
        # An error between two hosts' clocks can make a latency negative, which has no factor.
        if any(min(both) <= 0 for case in self._by_case for both in case):
            return []
        return [[math.log(other / base) for base, other in case] for case in self._by_case]

    @cached_property
    def difference(self) -> Estimate | None:
        """The mean difference from the baseline, or `None` where too few pairs are valid.

        A timing's verdict follows from the factor. A difference whose interval would tell another
        verdict has none.
        """
        changes = ([other - base for base, other in case] for case in self._by_case)
        if not (self.coverage.is_enough and (mean := mean_over_cases(changes, self.cases))):
            return None
        difference = replace(mean, neutral=0)
        if self.metric is LOSS:
            return with_counted_loss(difference, self.cases, (-1, 1)).within(-100, 100)
        if self.factor and self.factor.direction != difference.direction:
            return replace(difference, error=None, low=None, high=None)
        return difference

    @cached_property
    def factor(self) -> Estimate | None:
        """The geometric mean. `None` where too few pairs are valid."""
        logs = mean_over_cases(self._logs, self.cases) if self.coverage.is_enough else None
        return logs and replace(logs.mapped(math.exp), neutral=1)

    @property
    def needs_factor(self) -> bool:
        """Whether only the factor has an interval, so that a verdict has to show the factor."""
        factor, difference = self.factor, self.difference
        return bool(factor and factor.margin and difference and difference.margin is None)

    @property
    def factors_by_case(self) -> list[float]:
        return [math.exp(fmean(logs)) for logs in self._logs if logs]

    @property
    def factors_set_aside(self) -> list[float]:
        figures = self.figures(self.coverage.set_aside)
        return [other / base for base, other in figures if min(base, other) > 0]
