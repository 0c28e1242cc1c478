"""A run's multicast trials by variant and by case, and which variants are held against which."""

from collections.abc import Iterator
from functools import cached_property

from mcastlab.analysis.cases import Case, Coverage, Repeat, cases_of, paired_cases
from mcastlab.analysis.costs import Cost
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import scenarios, variant_ranks
from mcastlab.results import Results, Trial, WatchedTrial
from mcastlab.results.labels import traffic_of
from mcastlab.results.metrics import LOSS

_FEW_PACKETS = 20


def _side_flows(results: Results) -> dict[str, list[WatchedTrial]]:
    """Finds the small flows, such as RTCP, whose few packets would weigh as much as a video."""
    watched = (trial for trial in results.multicast_trials if isinstance(trial, WatchedTrial))
    flows = collect((traffic_of(trial), trial) for trial in watched)
    sent = {traffic: max(trial.sent for trial in trials) for traffic, trials in flows.items()}
    least = min(_FEW_PACKETS, max(sent.values(), default=0) / 10)
    return {traffic: trials for traffic, trials in flows.items() if sent[traffic] < least}


class VariantTrials:
    """The cases that enter a run's conclusions, by variant. Small side flows are kept apart."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.scenarios = scenarios({"": results})
        self.side_flows = _side_flows(results)
        self._channels = {trial.id: trial for trial in results.multicast_trials if trial.is_channel}
        self.cases = {
            name: cases
            for name in variant_ranks({"": results})
            if (cases := self._counted(cases_of(self.scenarios, name)))
        }
        # The part of each variant's cases that has valid counts.
        self.counts = {name: Coverage(cases, LOSS) for name, cases in self.cases.items()}
        self.all_cases = [case for cases in self.cases.values() for case in cases]
        self.case_count = len({case.key for case in self.all_cases})
        self.all_trials = [trial for case in self.all_cases for trial in case.trials]

    def _counted(self, cases: list[Case]) -> list[Case]:
        main = [case for case in cases if case.traffic not in self.side_flows]
        return [counted for case in main for counted in (case, *self._of_channels(case))]

    def _of_channels(self, case: Case) -> Iterator[Case]:
        """Yields a case for each channel that ran beside a case, since no scenario has them."""
        by_group: dict[str, list[Repeat]] = {}
        for repeat in case.repeats:
            sides = [self._channels_beside(trial) for trial in repeat]
            for group in sides[0]:
                if all(group in side for side in sides):
                    by_group.setdefault(group, []).append(tuple(side[group] for side in sides))
        for group, repeats in by_group.items():
            yield Case.of(f"{case.place}, channel {group}", repeats, case.placement)

    def _channels_beside(self, trial: Trial) -> dict[str, Trial]:
        found = (self._channels[other] for other in trial.together if other in self._channels)
        return {channel.group: channel for channel in found if channel.sender == trial.sender}

    @cached_property
    def baselines(self) -> list[str]:
        """The first that the user named. Without names each native variant, or else the first."""
        natives = [
            name for name, cases in self.cases.items() if cases[0].trials[0].mode == "native"
        ]
        return natives if natives and not self.results.named_variants else list(self.cases)[:1]

    @cached_property
    def latency_costs(self) -> dict[tuple[str, str], Cost]:
        """The cost by baseline and other variant. A cost has no cases where the two share none."""
        return {
            (base, other): Cost(self._counted(paired_cases(self.scenarios, base, other)))
            for number, base in enumerate(self.baselines, 1)
            for other in self.cases
            if other not in self.baselines[:number]
        }
