"""Pools the estimates of several cases into one, with an interval that covers all that was drawn."""

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from mcastlab.analysis.cases import Case, placements_of
from mcastlab.analysis.counting import loss_range
from mcastlab.analysis.estimates import Estimate
from mcastlab.results.metrics import LOSS


class _Variance(NamedTuple):
    """The variance of the sum of some cases' means, with its degrees of freedom."""

    value: float
    freedom: float


def _variance_between(groups: Iterable[Sequence[Estimate]]) -> _Variance | None:
    """Estimates by the jackknife over groups of cases, which for equal groups is Student's."""
    totals = [(math.fsum(estimate.mean for estimate in group), len(group)) for group in groups]
    if (count := len(totals)) < 2:
        return None
    cases = sum(size for _, size in totals)
    mean = math.fsum(total for total, _ in totals) / cases
    squares = sum(((total - size * mean) / (1 - size / cases)) ** 2 for total, size in totals)
    return _Variance(squares * (count - 1) / count, count - 1)


def _variance_within(measurements: Sequence[Sequence[Estimate]]) -> list[_Variance]:
    """Estimates each measurement's variance from its repeats. Empty unless most cases have some."""
    estimates = [estimate for measurement in measurements for estimate in measurement]
    repeated = [
        (estimate.error**2 * estimate.count, estimate.count)
        for estimate in estimates
        if estimate.error is not None
    ]
    if 2 * len(repeated) <= len(estimates):
        return []
    widest, widest_count = max(repeated)
    # A case with one trial is taken to vary as much as the most varying one.
    stand_in = math.sqrt(widest), widest_count
    variances = []
    for measurement in measurements:
        known = (stand_in if one.error is None else (one.error, one.count) for one in measurement)
        errors, counts = zip(*known, strict=True)
        variances.append(_Variance(sum(errors) ** 2, min(counts) - 1))
    return variances


def mean_over_cases(
    by_case: Iterable[Sequence[float]], cases: Sequence[Case] = ()
) -> Estimate | None:
    """Returns the mean of the cases' means, so that each case weighs the same.

    Sampled placements add the spread between them, which their repeats do not shrink. The other
    cases add that of their repeats (Welch and Satterthwaite). Where most have none, the interval
    comes from the spread of the cases, which holds their real differences too, and so errs wide.
    Without `cases`, each list of values is of an independent case.
    """
    placed: dict[Hashable, list[Estimate]] = {}
    fixed: dict[Hashable, list[Estimate]] = {}
    # A lone placement has only its repeats to go by.
    are_several = len(placements_of(cases)) > 1
    for number, values in enumerate(by_case):
        if not (estimate := Estimate.of(values)):
            continue
        if are_several and cases[number].placement is not None:
            placed.setdefault(cases[number].placement, []).append(estimate)
        else:
            fixed.setdefault(cases[number].measurement if cases else number, []).append(estimate)
    groups = [*placed.values(), *fixed.values()]
    if not (estimates := [estimate for group in groups for estimate in group]):
        return None
    mean = fmean(estimate.mean for estimate in estimates)
    count = sum(estimate.count for estimate in estimates)
    parts = _variance_within(list(fixed.values())) if len(placed) != 1 else []
    spread = _variance_between(placed.values() if parts else groups)
    if spread:
        parts.append(spread)
    if not parts:
        return Estimate(mean, count, None)
    total = sum(part.value for part in parts)
    weights = sum(part.value**2 / part.freedom for part in parts)
    freedom = round(total**2 / weights, 6) if weights else 1
    return Estimate.around(mean, count, math.sqrt(total) / len(estimates), freedom)


def with_counted_loss(estimate: Estimate, cases: Sequence[Case], signs: Sequence[int]) -> Estimate:
    """Widens a mean over cases of loss, or of a difference in it, to what their packets allow.

    `signs` has 1 or -1 for each trial of a repeat. The distances to the ends of the cases' own
    ranges add in squares, as in Newcombe's interval of a difference.
    """
    below, above, count = 0.0, 0.0, 0
    for case in cases:
        kept = [repeat for repeat in case.kept(LOSS) if len(LOSS.values(repeat)) == len(repeat)]
        count += bool(kept)
        for sign, trials in zip(signs, zip(*kept, strict=True), strict=False):
            percent = fmean(LOSS.values(trials))
            down, up = sorted(sign * (end - percent) for end in loss_range(percent, trials, None))
            below, above = math.hypot(below, down), math.hypot(above, up)
    return estimate.at_least(estimate.mean - below / count, estimate.mean + above / count)
