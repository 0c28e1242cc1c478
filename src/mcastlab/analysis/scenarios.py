"""Sets like beside like: trials by network and conditions, then by traffic, then by variant."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Generic, TypeVar

from mcastlab.analysis.grouping import collect, group_by
from mcastlab.plan.model import Plan
from mcastlab.results import AnyTrial, PairTrial, Receiver, Results, Trial, WatchedTrial
from mcastlab.results.conditions import UNIMPAIRED, Conditions, conditions_of, name_conditions
from mcastlab.results.labels import traffic_of
from mcastlab.results.metrics import MOST_STRESS, is_above_one
from mcastlab.results.variants import variant_names
from mcastlab.spec.modes import MODES

T = TypeVar("T", bound=AnyTrial)


@dataclass(frozen=True)
class TrialEntry(Generic[T]):
    """A trial with what a report needs to place it among the others."""

    run: str
    # The variant's name, after the run's where there are several.
    variant: str
    label: str
    trial: T
    # Its variant's place among all. The baseline comes first.
    rank: int
    plan: Plan
    conditions: Conditions
    # Empty for a plain network.
    conditions_name: str


def by_rank(entries: Iterable[TrialEntry[T]]) -> list[TrialEntry[T]]:
    return sorted(entries, key=attrgetter("rank"))


def _last_known(pairs: Iterable[tuple[str, int | None]]) -> dict[str, int | None]:
    found: dict[str, int | None] = {}
    for name, hops in pairs:
        found[name] = found.get(name) if hops is None else hops
    return found


def seen_hops(trials: Iterable[Trial]) -> dict[str, int | None]:
    """Returns each receiver's hops in the last of the trials that saw its path."""
    return _last_known((found.name, found.hops) for trial in trials for found in trial.receivers)


def _has_detour(receiver: Receiver) -> bool:
    if receiver.delay_stretch is None:
        # A known path lacks a stretch only if it is not the direct one.
        return receiver.link_stress is not None
    return receiver.delay_stretch != 1 or is_above_one(receiver.link_stress)


@dataclass
class Section(Generic[T]):
    """Trials that differ only in their variant, or repeat each other."""

    title: str
    entries: list[TrialEntry[T]]

    @cached_property
    def variants(self) -> dict[str, list[T]]:
        return collect((entry.variant, entry.trial) for entry in self.entries)

    @property
    def first_entries(self) -> list[TrialEntry[T]]:
        """The first entry of each variant."""
        return [first for first, *_ in group_by(self.entries, attrgetter("variant"))]

    @property
    def has_repeats(self) -> bool:
        return len(self.entries) > len(self.variants)


@dataclass
class StreamSection(Section[Trial]):
    """The trials of one scenario and one traffic."""

    # Set where another section differs only in its number of packets.
    count: int | None = None

    @property
    def payload_bytes(self) -> int:
        return self.entries[0].trial.payload_bytes

    @property
    def pps(self) -> float:
        return self.entries[0].trial.intended_pps

    @property
    def load_mbps(self) -> float:
        return self.pps * self.payload_bytes * 8e-6

    @cached_property
    def receivers(self) -> dict[str, int | None]:
        """Each receiver's hops, by its name, from the first trial that saw its path."""
        return seen_hops(entry.trial for entry in reversed(self.entries))

    @property
    def is_watched(self) -> bool:
        return isinstance(self.entries[0].trial, WatchedTrial)

    @property
    def has_events(self) -> bool:
        return any(entry.trial.has_outage_lists for entry in self.entries)

    @property
    def receptions(self) -> Iterator[Receiver]:
        """Each receiver in each trial."""
        return (receiver for entry in self.entries for receiver in entry.trial.receivers)

    @property
    def shows_outages(self) -> bool:
        """Whether tables need a column of outages: with events, or if there was one."""
        return self.has_events or any(receiver.longest_outage_s for receiver in self.receptions)

    @property
    def has_detours(self) -> bool:
        """Whether any link is known to carry a packet twice, or any path to be indirect."""
        stresses = (MOST_STRESS.value(entry.trial) for entry in self.entries)
        return any(map(_has_detour, self.receptions)) or any(map(is_above_one, stresses))


@dataclass(eq=False)
class Scenario:
    """One network under one set of conditions, with a section for each traffic."""

    topology: str
    # Set where the topology has several.
    sender: str | None
    conditions: str
    plans: list[Plan]
    sections: list[StreamSection]

    @classmethod
    def without_streams(cls, plan: Plan) -> "Scenario":
        return cls(plan.topology, None, "", [plan], [])

    @property
    def title(self) -> str:
        network = f"{self.topology} from {self.sender}" if self.sender else self.topology
        return f"{network}: {self.conditions}" if self.conditions else network

    @property
    def entries(self) -> list[TrialEntry[Trial]]:
        return [entry for section in self.sections for entry in section.entries]

    @property
    def trials(self) -> list[Trial]:
        return [entry.trial for entry in self.entries]

    @cached_property
    def variants(self) -> dict[str, list[Trial]]:
        return collect((entry.variant, entry.trial) for entry in by_rank(self.entries))

    @property
    def receivers(self) -> dict[str, int | None]:
        return _last_known(pair for section in self.sections for pair in section.receivers.items())

    @property
    def has_repeats(self) -> bool:
        return any(section.has_repeats for section in self.sections)


def sections_of(scenarios: Iterable[Scenario]) -> list[StreamSection]:
    return [section for scenario in scenarios for section in scenario.sections]


def variants_of(runs: Mapping[str, Results]) -> Iterator[tuple[str, str, AnyTrial]]:
    """Yields each trial with its run's name and its variant."""
    for name, run in runs.items():
        prefix = f"{name}: " if len(runs) > 1 else ""
        variants = variant_names(run.trials, run.plans, run.named_variants)
        for variant, trial in zip(variants, run.trials, strict=True):
            yield name, prefix + variant, trial


def variant_ranks(runs: Mapping[str, Results]) -> dict[str, int]:
    """Returns each variant's place: as the user listed them, or else by mode and forwarder."""
    places = {}
    for run, variant, trial in variants_of(runs):
        named = runs[run].named_variants
        listed = named.index(trial.variant) if trial.variant in named else 0
        by_mode = 0 if trial.variant in named else MODES.index(trial.mode)
        places[variant] = listed + by_mode, trial.forwarder, list(runs).index(run)
    return {variant: rank for rank, variant in enumerate(sorted(places, key=places.__getitem__))}


def entries_of(runs: Mapping[str, Results], kind: type[T]) -> list[TrialEntry[T]]:
    """Returns the trials of a kind that a report shows for their own sake, in the order they ran."""
    if not any(isinstance(trial, kind) for run in runs.values() for trial in run.trials):
        return []
    shown = [
        (run, variant, trial, plan := runs[run].plans[trial.plan], conditions_of(trial, plan))
        for run, variant, trial in variants_of(runs)
        if not (isinstance(trial, Trial) and (trial.step_of or trial.is_channel))
    ]
    # Among the trials of all kinds, so that a name means the same throughout the report.
    names, ranks = name_conditions(conditions for *_, conditions in shown), variant_ranks(runs)
    return [
        TrialEntry(run, name, name, trial, ranks[name], plan, conditions, names[conditions])
        for run, name, trial, plan, conditions in shown
        if isinstance(trial, kind)
    ]


def _side_by_side(entries: list[TrialEntry[T]]) -> list[TrialEntry[T]]:
    """Orders trials by variant, and labels repeats with their ids."""
    uses = Counter(entry.variant for entry in entries)
    return [
        replace(entry, label=f"{entry.variant} {entry.trial.id}")
        if uses[entry.variant] > 1
        else entry
        for entry in by_rank(entries)
    ]


def _by_conditions(
    entries: list[TrialEntry[T]], key: Callable[[T], Hashable], side: str
) -> list[list[TrialEntry[T]]]:
    """Groups by a key, and by conditions too where one `side` had several on a topology.

    A side is a "run" or a "variant". Sides that each had one set of conditions stay together.
    """
    by_side = group_by(entries, attrgetter(side, "trial.topology"))
    mixed = (group for group in by_side if len({entry.conditions_name for entry in group}) > 1)
    varied = {group[0].trial.topology for group in mixed}

    def full_key(entry: TrialEntry[T]) -> Hashable:
        return key(entry.trial), entry.conditions_name if entry.trial.topology in varied else ""

    return group_by(entries, full_key)


def _conditions_name(entries: list[TrialEntry[T]]) -> str:
    names = list(dict.fromkeys(entry.conditions_name for entry in entries))
    if len(names) > 2:
        return f"{len(names)} conditions"
    return " against ".join(name or UNIMPAIRED for name in names) if len(names) > 1 else names[0]


def _traffic_key(trial: Trial) -> tuple[str, int, float]:
    """Returns a key that repeats share. A program's count and rate are no part of it."""
    if isinstance(trial, WatchedTrial):
        return trial.group, trial.port, 0
    return "", trial.payload_bytes, trial.intended_pps


def _sections(entries: list[TrialEntry[Trial]]) -> Iterator[StreamSection]:
    by_traffic = collect((_traffic_key(entry.trial), entry) for entry in entries)
    for _, alike in sorted(by_traffic.items()):
        title = traffic_of(alike[0].trial)
        counts = {(entry.variant, entry.trial.count) for entry in alike}
        if isinstance(alike[0].trial, WatchedTrial) or len(counts) == len(dict(counts)):
            yield StreamSection(title, _side_by_side(alike))
            continue
        # A longer stream is no repeat of a shorter one: an outage is another share of it.
        for count in sorted({count for _, count in counts}):
            own = _side_by_side([entry for entry in alike if entry.trial.count == count])
            yield StreamSection(f"{title}, {count:,} packets", own, count)


def _place_in_study(trial: Trial) -> list[int]:
    """Returns where a study lists a trial's cell, which is not the shuffled order that it ran in."""
    return [int(word) for word in (trial.cell or "").split("/")[:2] if word.isdecimal()]


def scenarios(runs: Mapping[str, Results]) -> list[Scenario]:
    """Groups multicast trials. Runs that each had one set of conditions share a scenario."""
    groups = _by_conditions(entries_of(runs, Trial), attrgetter("topology", "sender"), "run")
    senders = collect((first.trial.topology, first.trial.sender) for first, *_ in groups)
    return [
        Scenario(
            topology := entries[0].trial.topology,
            entries[0].trial.sender if len(set(senders[topology])) > 1 else None,
            _conditions_name(entries),
            list({(entry.run, entry.trial.plan): entry.plan for entry in entries}.values()),
            list(_sections(entries)),
        )
        for entries in sorted(groups, key=lambda entries: _place_in_study(entries[0].trial))
    ]


def compared_sections(
    runs: Mapping[str, Results], kind: type[T], title_of: Callable[[T], str]
) -> Iterator[Section[T]]:
    """Groups trials by title. Variants that each had one set of conditions share a section."""
    for group in _by_conditions(entries_of(runs, kind), title_of, "variant"):
        title, name = title_of(group[0].trial), _conditions_name(group)
        yield Section(f"{title} ({name})" if name else title, _side_by_side(group))


def pair_sections(runs: Mapping[str, Results]) -> list[Section[PairTrial]]:
    are_several = len({trial.topology for run in runs.values() for trial in run.pair_trials}) > 1

    def title_of(trial: PairTrial) -> str:
        return f"{trial.topology}: {trial.title}" if are_several else trial.title

    return list(compared_sections(runs, PairTrial, title_of))


def _occasion(trial: Trial) -> Hashable:
    """Returns what a trial shares with its counterpart in another variant."""
    # Outside a study, an older release went on counting repeats from one router to the next.
    count = None if isinstance(trial, WatchedTrial) else trial.count
    return trial.repeat if trial.cell else None, count, trial.machine


def paired_trials(section: StreamSection, base: str, other: str) -> Iterator[tuple[Trial, Trial]]:
    """Yields the trials of two variants that ran on the same machine, as the same repeat."""
    waiting = collect((_occasion(trial), trial) for trial in section.variants.get(base, []))
    for trial in section.variants.get(other, []):
        if counterparts := waiting.get(_occasion(trial)):
            yield counterparts.pop(0), trial
