"""What a claim covers. A case is one network, under one set of conditions, with one traffic."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from mcastlab.analysis.counting import loss_range
from mcastlab.analysis.estimates import LOSS, Estimate, Quantity, show_value
from mcastlab.analysis.placements import placements
from mcastlab.analysis.scenarios import Scenario, StreamSection, twins
from mcastlab.analysis.words import listing, traffic_of
from mcastlab.results import Trial, WatchedTrial

# The trials that one observation needs: one, or one of each variant that it compares.
Repeat = tuple[Trial, ...]
_ENOUGH = 3
TOO_FEW = "not measurable here"
# From here on, a time is easier to read in ms.
MANY_US = 10_000


def is_enough(kept: int, total: int) -> bool:
    """Whether what was kept can carry a verdict: three, or else most of what there is."""
    return kept >= _ENOUGH or 2 * kept > total


@dataclass(frozen=True, eq=False)
class Case:
    topology: str
    # The topology with its conditions.
    place: str
    traffic: str
    payload_bytes: int
    # `None` for a program's flow, which has no set rate.
    pps: float | None
    # Empty if it was never run.
    repeats: Sequence[Repeat]
    # Where its topology is a sample: the number of that draw.
    placement: int | None = None

    @classmethod
    def of(cls, place: str, repeats: Sequence[Repeat], placement: int | None) -> "Case":
        trial = repeats[0][0]
        pps = None if isinstance(trial, WatchedTrial) else trial.intended_pps
        return cls(
            trial.topology, place, traffic_of(trial), trial.payload_bytes, pps, repeats, placement
        )

    @property
    def key(self) -> tuple[str, str]:
        """The same in each variant."""
        return self.place, self.traffic

    @property
    def trials(self) -> list[Trial]:
        return [trial for repeat in self.repeats for trial in repeat]

    @property
    def company(self) -> str:
        """The same for the feeds or channels that ran together, and so share their noise."""
        first = self.repeats[0][0]
        return min([first.id, *first.together])

    def kept(self, quantity: Quantity) -> list[Repeat]:
        return [repeat for repeat in self.repeats if all(map(quantity.holds_in, repeat))]


def _cases(
    found: Sequence[Scenario], repeats_in: Callable[[StreamSection], Iterable[Repeat]]
) -> list[Case]:
    drawn = placements(found)
    return [
        Case.of(scenario.title, repeats, drawn.get(scenario.topology))
        for scenario in found
        for section in scenario.sections
        if (repeats := list(repeats_in(section)))
    ]


def cases_of(found: Sequence[Scenario], variant: str) -> list[Case]:
    return _cases(found, lambda section: zip(section.variants.get(variant, [])))


def paired_cases(found: Sequence[Scenario], base: str, other: str) -> list[Case]:
    return _cases(found, lambda section: twins(section, base, other))


@dataclass(frozen=True)
class Coverage:
    """How much of some cases has trials that are valid for a quantity."""

    cases: Sequence[Case]
    quantity: Quantity

    @cached_property
    def kept(self) -> list[Repeat]:
        return [repeat for case in self.cases for repeat in case.kept(self.quantity)]

    @cached_property
    def set_aside(self) -> list[Repeat]:
        repeats = (repeat for case in self.cases for repeat in case.repeats)
        return [repeat for repeat in repeats if not all(map(self.quantity.holds_in, repeat))]

    @cached_property
    def measured(self) -> list[Case]:
        return [
            case
            for case in self.cases
            if is_enough(len(case.kept(self.quantity)), len(case.repeats))
        ]

    @property
    def is_complete(self) -> bool:
        return len(self.measured) == len(self.cases)

    @property
    def is_enough(self) -> bool:
        return is_enough(len(self.measured), len(self.cases))

    def lowest_rates(self) -> list[Case]:
        """The cases below the lowest rate at which one was not measured."""
        missing = [case.pps or 0 for case in self.cases if case not in self.measured]
        gap = min(missing, default=math.inf)
        return [case for case in self.cases if case.pps and case.pps < gap]

    def whole_topologies(self) -> list[Case]:
        """The cases of those topologies on which all were measured."""
        gaps = {case.topology for case in self.cases if case not in self.measured}
        return [case for case in self.cases if case.topology not in gaps]

    def share(self, noun: str = "trials") -> str:
        """Such as "39 of 75 cases", or "4 of 6 trials" where no whole case is missing."""
        total = len(self.kept) + len(self.set_aside)
        if self.cases[1:] and not self.is_complete:
            cases = f"{len(self.measured):,} of {len(self.cases):,} cases"
            if any(case.repeats[1:] for case in self.cases):
                return f"{len(self.kept):,} of {total:,} {noun}, enough for {cases}"
            return cases
        if self.set_aside:
            return f"{len(self.kept):,} of {total:,} {noun}"
        return f"{total:,} {noun}" if total > 1 else f"one {noun.removesuffix('s')}"

    def words(self, noun: str = "trials") -> str:
        """The share, and the rates that it reaches."""
        share = self.share(noun)
        if self.is_complete or not self.is_enough or len({case.pps for case in self.cases}) == 1:
            return share
        lowest = self.lowest_rates()
        if not lowest:
            return f"{share}{rate_words(self.measured, ', up to ')}"
        above = [case for case in self.measured if case not in lowest]
        reach = rate_words(above, " up to ").removesuffix(" packets/s")
        more = f", and {len(above):,} more{reach}" if above else ""
        return f"{share} (all{rate_words(lowest, ' up to ')}{more})"


def rate_words(cases: Iterable[Case], lead: str = "") -> str:
    """The highest rate of the cases. Empty if they are programs' flows."""
    top = max((case.pps or 0 for case in cases), default=0)
    return f"{lead}{show_value(top)} packets/s" if top else ""


def topology_words(topologies: Iterable[str]) -> str:
    names = list(dict.fromkeys(topologies))
    return and_list(sorted(names)) if len(names) <= 4 else f"{len(names)} topologies"


def and_list(words: Sequence[str]) -> str:
    return f"{listing(words[:-1])} and {words[-1]}" if words[1:] else words[0]


def span(values: Iterable[float], unit: str = "") -> str:
    """From the least to the most."""
    ordered = sorted(values)
    ends = dict.fromkeys(map(show_value, (ordered[0], ordered[-1])))
    return f"{' to '.join(ends)} {unit}".rstrip()


def span_us(values: Iterable[float]) -> str:
    """From the least time to the most, in ms where that is easier to read."""
    ordered = sorted(values)
    if ordered[-1] < MANY_US:
        return span(ordered, "µs")
    if ordered[0] < 1e3:
        return f"{show_value(ordered[0], 'µs')} to {show_value(ordered[-1] / 1e3, 'ms')}"
    return span((value / 1e3 for value in ordered), "ms")


def range_words(trials: Sequence[Trial]) -> str:
    """The topologies and the traffic of some trials."""
    own = [trial for trial in trials if not isinstance(trial, WatchedTrial)]
    flows = {traffic_of(trial) for trial in trials if isinstance(trial, WatchedTrial)}
    traffic = sorted(flows) if len(flows) <= 2 else [f"{len(flows)} flows"]
    if own:
        payloads = span((trial.payload_bytes for trial in own), "B")
        traffic.append(f"{payloads} at {span((trial.intended_pps for trial in own), 'packets/s')}")
    return f"{topology_words(trial.topology for trial in trials)}, with {and_list(traffic)}"


def placements_of(cases: Iterable[Case]) -> set[int]:
    return {case.placement for case in cases if case.placement is not None}


class _Variance(NamedTuple):
    """Of the sum of some cases' means."""

    value: float
    freedom: float


def _between(groups: Iterable[Sequence[Estimate]]) -> _Variance | None:
    """By the jackknife over groups of cases. For groups of one size that is Student's over them."""
    totals = [(math.fsum(each.mean for each in group), len(group)) for group in groups]
    if (count := len(totals)) < 2:
        return None
    cases = sum(size for _, size in totals)
    mean = math.fsum(total for total, _ in totals) / cases
    squares = sum(((total - size * mean) / (1 - size / cases)) ** 2 for total, size in totals)
    return _Variance(squares * (count - 1) / count, count - 1)


def _within(companies: Sequence[Sequence[Estimate]]) -> list[_Variance]:
    """From the repeats, for each company. Empty unless most cases have some."""
    estimates = [each for company in companies for each in company]
    repeated = [
        (each.error**2 * each.count, each.count) for each in estimates if each.error is not None
    ]
    if 2 * len(repeated) <= len(estimates):
        return []
    # A case with one trial is taken to vary as much as the most varying one.
    widest, its_count = max(repeated)
    return [
        _Variance(
            sum(math.sqrt(widest) if each.error is None else each.error for each in company) ** 2,
            min(its_count if each.error is None else each.count for each in company) - 1,
        )
        for company in companies
    ]


def across(by_case: Iterable[Sequence[float]], cases: Sequence[Case] = ()) -> Estimate | None:
    """The mean of the cases' means, so that each case weighs the same however many trials it kept.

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
            fixed.setdefault(cases[number].company if cases else number, []).append(estimate)
    groups = [*placed.values(), *fixed.values()]
    if not (estimates := [each for group in groups for each in group]):
        return None
    mean, count = fmean(each.mean for each in estimates), sum(each.count for each in estimates)
    parts = _within(list(fixed.values())) if len(placed) != 1 else []
    spread = _between(placed.values() if parts else groups)
    if not (parts := [*parts, spread] if spread else parts):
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
        kept = [each for each in case.kept(LOSS) if len(LOSS.values(each)) == len(each)]
        count += bool(kept)
        for sign, trials in zip(signs, zip(*kept, strict=True), strict=False):
            percent = fmean(LOSS.values(trials))
            down, up = sorted(sign * (end - percent) for end in loss_range(percent, trials, None))
            below, above = math.hypot(below, down), math.hypot(above, up)
    return estimate.at_least(estimate.mean - below / count, estimate.mean + above / count)


def worst_loss(trials: Iterable[Trial]) -> float:
    """At any one receiver, as a share."""
    return max((receiver.loss or 0 for trial in trials for receiver in trial.receivers), default=0)


def flattened(repeats: Iterable[Repeat]) -> list[Trial]:
    return [trial for repeat in repeats for trial in repeat]
