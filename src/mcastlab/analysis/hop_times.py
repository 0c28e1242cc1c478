"""Chooses the receiver and the trials that show where latency arises, from runs with --per-hop."""

from dataclasses import dataclass

from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Scenario, StreamSection, TrialEntry
from mcastlab.results import HopLatency, Receiver, Trial


@dataclass(frozen=True)
class TimedPath:
    """The way to a receiver in one trial."""

    entry: TrialEntry[Trial]
    hops: list[HopLatency]
    median_us: float


@dataclass(frozen=True)
class SlowestReceiver:
    name: str
    traffic: str
    # For each variant, the trial in which the receiver's latency was the middle one.
    paths: list[TimedPath]


def _has_hop_times(receiver: Receiver) -> bool:
    return any(hop.in_node_us or hop.on_link_us for hop in receiver.hop_latency_us or ())


def has_hop_times(scenario: Scenario) -> bool:
    """Whether any trial has them, valid or not."""
    return any(any(map(_has_hop_times, trial.receivers)) for trial in scenario.trials)


def _timed_paths(section: StreamSection) -> dict[str, list[TimedPath]]:
    """Returns each receiver's paths in the trials whose timings are valid."""
    return collect(
        (receiver.name, TimedPath(entry, receiver.hop_latency_us or [], receiver.latency_us.p50))
        for entry in section.entries
        if entry.trial.is_sound
        for receiver in entry.trial.receivers
        if _has_hop_times(receiver) and receiver.latency_us.p50 is not None
    )


def _middle_of_each_variant(paths: list[TimedPath]) -> list[TimedPath]:
    return [
        sorted(repeats, key=lambda path: path.median_us)[len(repeats) // 2]
        for repeats in collect((path.entry.variant, path) for path in paths).values()
    ]


def slowest_receiver(scenario: Scenario) -> SlowestReceiver | None:
    """Finds it at the traffic that most variants have valid times of, and among those the fastest."""
    candidates = [
        (section.pps, SlowestReceiver(name, section.title, _middle_of_each_variant(paths)))
        for section in scenario.sections
        for name, paths in _timed_paths(section).items()
    ]

    def merit(candidate: tuple[float, SlowestReceiver]) -> tuple[float, ...]:
        pps, receiver = candidate
        return len(receiver.paths), pps, max(path.median_us for path in receiver.paths)

    return max(candidates, key=merit)[1] if candidates else None
