"""What a claim covers. A case is one network, under one set of conditions, with one traffic."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mcastlab.analysis.placements import placements
from mcastlab.analysis.scenarios import Scenario, StreamSection, paired_trials
from mcastlab.results import Trial, WatchedTrial
from mcastlab.results.labels import traffic_of
from mcastlab.results.metrics import Metric

# The trials that one observation needs: one, or one of each variant that it compares.
Repeat = tuple[Trial, ...]
_ENOUGH = 3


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
        """What tells it from the other cases of a variant, and is the same in each variant."""
        return self.place, self.traffic

    @property
    def trials(self) -> list[Trial]:
        return flattened(self.repeats)

    @property
    def measurement(self) -> str:
        """An id that feeds or channels share if they ran together, and so share their noise."""
        first = self.repeats[0][0]
        return min([first.id, *first.together])

    def kept(self, metric: Metric) -> list[Repeat]:
        return [repeat for repeat in self.repeats if all(map(metric.is_valid_in, repeat))]


def _cases(
    scenarios: Sequence[Scenario], repeats_in: Callable[[StreamSection], Iterable[Repeat]]
) -> list[Case]:
    drawn = placements(scenarios)
    return [
        Case.of(scenario.title, repeats, drawn.get(scenario.topology))
        for scenario in scenarios
        for section in scenario.sections
        if (repeats := list(repeats_in(section)))
    ]


def cases_of(scenarios: Sequence[Scenario], variant: str) -> list[Case]:
    """Returns the cases that a variant ran."""
    return _cases(scenarios, lambda section: zip(section.variants.get(variant, [])))


def paired_cases(scenarios: Sequence[Scenario], base: str, other: str) -> list[Case]:
    """Returns the cases that both variants ran, with a pair of trials for each repeat."""
    return _cases(scenarios, lambda section: paired_trials(section, base, other))


@dataclass(frozen=True)
class Coverage:
    """The part of some cases whose trials are valid for a metric."""

    cases: Sequence[Case]
    metric: Metric

    @cached_property
    def kept(self) -> list[Repeat]:
        return [repeat for case in self.cases for repeat in case.kept(self.metric)]

    @cached_property
    def kept_trials(self) -> list[Trial]:
        return flattened(self.kept)

    @cached_property
    def set_aside(self) -> list[Repeat]:
        repeats = (repeat for case in self.cases for repeat in case.repeats)
        return [repeat for repeat in repeats if not all(map(self.metric.is_valid_in, repeat))]

    @cached_property
    def measured(self) -> list[Case]:
        return [
            case for case in self.cases if is_enough(len(case.kept(self.metric)), len(case.repeats))
        ]

    @property
    def is_complete(self) -> bool:
        return len(self.measured) == len(self.cases)

    @property
    def is_enough(self) -> bool:
        return is_enough(len(self.measured), len(self.cases))

    def lowest_rates(self) -> list[Case]:
        """Returns the cases below the lowest rate at which one was not measured."""
        missing = [case.pps or 0 for case in self.cases if case not in self.measured]
        gap = min(missing, default=math.inf)
        return [case for case in self.cases if case.pps and case.pps < gap]

    def whole_topologies(self) -> list[Case]:
        """Returns the cases of the topologies on which every case was measured."""
        gaps = {case.topology for case in self.cases if case not in self.measured}
        return [case for case in self.cases if case.topology not in gaps]


def placements_of(cases: Iterable[Case]) -> set[int]:
    return {case.placement for case in cases if case.placement is not None}


def worst_loss(trials: Iterable[Trial]) -> float:
    """Returns the largest share that any one receiver lost."""
    return max((receiver.loss or 0 for trial in trials for receiver in trial.receivers), default=0)


def flattened(repeats: Iterable[Repeat]) -> list[Trial]:
    return [trial for repeat in repeats for trial in repeat]
