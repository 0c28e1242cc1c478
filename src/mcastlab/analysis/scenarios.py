"""Sets like beside like: trials by network and conditions, then by traffic, then by variant."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Generic, TypeVar, cast

from mcastlab.analysis.grouping import collect
from mcastlab.plan.model import Plan
from mcastlab.results import AnyTrial, PairTrial, Results, Trial, WatchedTrial
from mcastlab.results.conditions import UNIMPAIRED, Conditions, conditions_of, name_conditions
from mcastlab.results.labels import traffic_of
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


@dataclass
class Section(Generic[T]):
    """Trials that differ only in their variant, or repeat each other."""

    title: str
    entries: list[TrialEntry[T]]

    @cached_property
    def variants(self) -> dict[str, list[T]]:
        grouped: dict[str, list[T]] = {}
        for entry in self.entries:
            grouped.setdefault(entry.variant, []).append(entry.trial)
        return grouped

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
    def receivers(self) -> dict[str, int]:
        """Each receiver's hops, by its name."""
        return {
            receiver.name: receiver.hops
            for entry in reversed(self.entries)
            for receiver in entry.trial.receivers
        }

    @property
    def is_watched(self) -> bool:
        return isinstance(self.entries[0].trial, WatchedTrial)

    @property
    def is_impaired(self) -> bool:
        return any(entry.trial.impairments for entry in self.entries)

    @property
    def has_events(self) -> bool:
        return any(entry.trial.has_outage_lists for entry in self.entries)

    @property
    def shows_outages(self) -> bool:
        """Whether tables need a column of outages: with events, or if there was one."""
        receivers = (receiver for entry in self.entries for receiver in entry.trial.receivers)
        return self.has_events or any(receiver.longest_outage_s for receiver in receivers)

    @property
    def has_feeds(self) -> bool:
        return any(entry.trial.feeds for entry in self.entries)

    @property
    def has_detours(self) -> bool:
        """Whether any link carries a packet twice, or any path is not the direct one."""
        receivers = (receiver for entry in self.entries for receiver in entry.trial.receivers)
        return any(
            (receiver.link_stress, receiver.delay_stretch) != (1, 1) for receiver in receivers
        )


@dataclass
class Scenario:
    """One network under one set of conditions, with a section for each traffic."""

    topology: str
    # Set where the topology has several.
    sender: str | None
    conditions: str
    plans: list[Plan]
    sections: list[StreamSection] = field(default_factory=list)

    @property
    def title(self) -> str:
        return (
            self.topology
            + (f" from {self.sender}" if self.sender else "")
            + (f": {self.conditions}" if self.conditions else "")
        )

    @property
    def entries(self) -> list[TrialEntry[Trial]]:
        return [entry for section in self.sections for entry in section.entries]

    @property
    def variants(self) -> list[str]:
        ranked = sorted(self.entries, key=attrgetter("rank"))
        return list(dict.fromkeys(entry.variant for entry in ranked))

    @property
    def receivers(self) -> dict[str, int]:
        return {name: hops for section in self.sections for name, hops in section.receivers.items()}

    @property
    def farthest(self) -> str:
        return max(self.receivers.items(), key=lambda item: item[1])[0]

    @property
    def has_repeats(self) -> bool:
        return any(section.has_repeats for section in self.sections)

    def trials(self, variant: str) -> list[Trial]:
        return [trial for section in self.sections for trial in section.variants.get(variant, [])]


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


def entries_of(runs: Mapping[str, Results]) -> list[TrialEntry[AnyTrial]]:
    """Returns every trial that a report shows for its own sake, in the order in which they ran."""
    entries = [
        (run, variant, trial, runs[run].plans[trial.plan])
        for run, variant, trial in variants_of(runs)
        if not (isinstance(trial, Trial) and (trial.step_of or trial.is_channel))
    ]
    conditions = [conditions_of(trial, plan) for _, _, trial, plan in entries]
    names, ranks = name_conditions(conditions), variant_ranks(runs)
    return [
        TrialEntry(
            run,
            variant,
            variant,
            trial,
            ranks[variant],
            plan,
            own_conditions,
            names[own_conditions],
        )
        for (run, variant, trial, plan), own_conditions in zip(entries, conditions, strict=True)
    ]


def entries_of_kind(runs: Mapping[str, Results], kind: type[T]) -> list[TrialEntry[T]]:
    if not any(isinstance(trial, kind) for run in runs.values() for trial in run.trials):
        return []
    return [
        cast(TrialEntry[T], entry) for entry in entries_of(runs) if isinstance(entry.trial, kind)
    ]


def side_by_side(entries: list[TrialEntry[T]]) -> list[TrialEntry[T]]:
    """Orders trials by variant, and labels repeats with their ids."""
    uses = Counter(entry.variant for entry in entries)
    return [
        replace(entry, label=f"{entry.variant} {entry.trial.id}")
        if uses[entry.variant] > 1
        else entry
        for entry in sorted(entries, key=attrgetter("rank"))
    ]


def _varied_topologies(
    entries: list[TrialEntry[T]], within: Callable[[TrialEntry[T]], str]
) -> set[str]:
    """Returns the topologies on which one run, or one variant, had several conditions."""
    names = collect(
        ((within(entry), entry.trial.topology), entry.conditions_name) for entry in entries
    )
    return {topology for (_, topology), found in names.items() if len(set(found)) > 1}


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
    for _, grouped in groupby(
        sorted(entries, key=lambda entry: _traffic_key(entry.trial)),
        key=lambda entry: _traffic_key(entry.trial),
    ):
        alike = list(grouped)
        title, counts = (
            traffic_of(alike[0].trial),
            {(entry.variant, entry.trial.count) for entry in alike},
        )
        if isinstance(alike[0].trial, WatchedTrial) or len(counts) == len(dict(counts)):
            yield StreamSection(title, side_by_side(alike))
            continue
        # A longer stream is no repeat of a shorter one: an outage is another share of it.
        for count in sorted({count for _, count in counts}):
            own = side_by_side([entry for entry in alike if entry.trial.count == count])
            yield StreamSection(f"{title}, {count:,} packets", own, count)


def _place_in_study(trial: Trial) -> list[int]:
    """Returns where a study lists a trial's cell, which is not the shuffled order that it ran in."""
    return [int(word) for word in (trial.cell or "").split("/")[:2] if word.isdecimal()]


def scenarios(runs: Mapping[str, Results]) -> list[Scenario]:
    """Groups multicast trials. Runs that each had one set of conditions share a scenario."""
    entries = entries_of_kind(runs, Trial)
    varied = _varied_topologies(entries, attrgetter("run"))
    senders = Counter(
        topology
        for topology, _ in {(entry.trial.topology, entry.trial.sender) for entry in entries}
    )
    grouped: dict[tuple[str, str, str], list[TrialEntry[Trial]]] = {}
    for entry in entries:
        trial = entry.trial
        name = entry.conditions_name if trial.topology in varied else ""
        grouped.setdefault((trial.topology, trial.sender, name), []).append(entry)
    placed = [
        (
            _place_in_study(members[0].trial),
            Scenario(
                topology,
                sender if senders[topology] > 1 else None,
                _conditions_name(members),
                list({(entry.run, entry.trial.plan): entry.plan for entry in members}.values()),
                list(_sections(members)),
            ),
        )
        for (topology, sender, _), members in grouped.items()
    ]
    return [scenario for _, scenario in sorted(placed, key=lambda item: item[0])]


def compared_sections(
    runs: Mapping[str, Results], kind: type[T], title_of: Callable[[T], str]
) -> list[Section[T]]:
    """Groups trials by title. Variants that each had one set of conditions share a section."""
    entries = entries_of_kind(runs, kind)
    varied = _varied_topologies(entries, attrgetter("variant"))
    grouped: dict[tuple[str, str], list[TrialEntry[T]]] = {}
    for entry in entries:
        name = entry.conditions_name if entry.trial.topology in varied else ""
        grouped.setdefault((title_of(entry.trial), name), []).append(entry)
    return [
        Section(
            f"{title} ({name})" if (name := _conditions_name(group)) else title, side_by_side(group)
        )
        for (title, _), group in grouped.items()
    ]


def pair_sections(runs: Mapping[str, Results]) -> list[Section[PairTrial]]:
    topologies = {trial.topology for run in runs.values() for trial in run.pair_trials}
    return compared_sections(
        runs,
        PairTrial,
        lambda trial: f"{trial.topology}: {trial.title}" if len(topologies) > 1 else trial.title,
    )


def _by_occasion(trials: list[Trial]) -> dict[object, Trial]:
    """Keys each trial so that its counterpart in another variant gets the same key."""
    keyed: dict[object, Trial] = {}
    counts = Counter[object]()
    for trial in trials:
        # Outside a study, an older release went on counting repeats from one router to the next.
        count = None if isinstance(trial, WatchedTrial) else trial.count
        occasion = trial.repeat if trial.cell else None, count, trial.machine
        keyed[occasion, counts[occasion]] = trial
        counts[occasion] += 1
    return keyed


def paired_trials(section: StreamSection, base: str, other: str) -> Iterator[tuple[Trial, Trial]]:
    """Yields the trials of two variants that ran on the same machine, as the same repeat."""
    bases, others = (_by_occasion(section.variants.get(name, [])) for name in (base, other))
    return ((bases[key], trial) for key, trial in others.items() if key in bases)
