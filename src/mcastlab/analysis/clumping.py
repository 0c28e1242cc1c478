"""How many packets are lost at a time, by what the links were set to and by what was seen.

Losses that come in clumps tell less than as many single ones. A clump's size is given as the mean
length of a burst in Gilbert's model, so 1 stands for independent losses.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from mcastlab.analysis.grouping import group_by
from mcastlab.results import Receiver, Trial
from mcastlab.results.metrics import LOSING, chosen_receivers
from mcastlab.spec.impairment import Impairment

# Outages that begin this close to the same time in every repeat are taken for the same one.
_SAME_TIME_S = 0.1
# Fewer outages than this do not show how long the next may be.
_TELLING_OUTAGES = 5
# Independent losses seldom show a larger dispersion in a trial's 50 slices.
_SLICES_BY_CHANCE = 1.5

Direction = tuple[str, str]


def _directions(trial: Trial, receiver: Receiver) -> set[Direction]:
    """Returns the links on a receiver's way. If that is unknown, any impaired link may be."""
    if receiver.path is None:
        changed = {event.link for event in trial.events if event.link}
        return changed | {(link.source, link.target) for link in trial.impairments}
    return {ends for path in (receiver.path, *receiver.later_paths) for ends in pairwise(path)}


def links_with(
    settings: Sequence[str], trial: Trial, name: str | None
) -> list[tuple[Direction, Impairment]]:
    """Returns the links that ever had one of the settings, on the way to one receiver or to any."""
    if not (trial.impairments or trial.events):
        return []
    crossed = set[Direction]().union(
        *(_directions(trial, receiver) for receiver in chosen_receivers(trial, name))
    )
    found = [
        (ends, link.impairment)
        for link in trial.impairments
        if (ends := (link.source, link.target)) in crossed
    ]
    found += [
        (event.link, event.impairment)
        for event in trial.events
        if event.impairment and event.link and event.link in crossed
    ]
    return [link for link in found if any(getattr(link[1], setting) for setting in settings)]


def _configured_burst(trial: Trial, name: str | None) -> float:
    links = links_with(LOSING, trial, name)
    if not links:
        return 1
    # A tunnel's datagram takes all the packets in it along.
    packing = (trial.overlay and trial.overlay.packets_per_datagram) or 1
    return max(1, packing) * max(1, *((link.burst or 1) * (1 - link.loss) for _, link in links))


def _relay_downtime_packets(trial: Trial, name: str | None) -> float:
    """Returns the packets sent during the mean absence of a relaying peer that crashes at random."""
    if not (trial.draw and (downtimes_s := trial.draw.mean_downtime_s)):
        return 1
    paths = (receiver.path for receiver in chosen_receivers(trial, name))
    # Any peer may be on a path that is not known.
    passed = (node for path in paths for node in (path[1:-1] if path else downtimes_s))
    return trial.intended_pps * max((downtimes_s.get(node, 0) for node in passed), default=0)


class _Run(NamedTuple):
    """Packets lost in a row."""

    lost: int
    start_s: float | None


def _long_runs(trial: Trial, receiver: Receiver) -> list[_Run]:
    """Returns a receiver's outages, or without events its longest run, which the slices locate."""
    if receiver.outages is not None:
        return [_Run(outage.lost, outage.start_s) for outage in receiver.outages]
    if not (longest := min(receiver.longest_loss_period, receiver.lost)):
        return []
    sent_before = 0
    for sent, received in zip(receiver.bins.sent, receiver.bins.received, strict=True):
        if sent and not received:
            return [_Run(longest, sent_before / trial.intended_pps)]
        sent_before += sent
    return [_Run(longest, None)]


def _recurs(run: _Run, starts_by_repeat: Sequence[Sequence[float]]) -> bool:
    """Whether every repeat had an outage then. Each repeat's starts are in order of time."""
    if run.start_s is None or len(starts_by_repeat) < 2:
        return False
    earliest_s, latest_s = run.start_s - _SAME_TIME_S, run.start_s + _SAME_TIME_S
    return all(
        bisect_left(starts_s, earliest_s) < bisect_left(starts_s, latest_s)
        for starts_s in starts_by_repeat
    )


def _dispersion_of_slices(receivers: Iterable[Receiver]) -> float:
    """Returns how many times more than independent losses the slices of a stream vary.

    It goes by neighbouring slices, so that a trend, as of a queue that fills, adds nothing.
    """
    observed = independent = 0.0
    for receiver in (receiver for receiver in receivers if receiver.lost > 1):
        bins = receiver.bins
        slices = [counts for counts in zip(bins.sent, bins.received, strict=True) if counts[0]]
        for (sent, got), (next_sent, next_got) in pairwise(slices):
            kept = (got + next_got) / (sent + next_sent)
            observed += (got / sent - next_got / next_sent) ** 2 / (1 / sent + 1 / next_sent)
            independent += kept * (1 - kept)
    return observed / independent if observed > _SLICES_BY_CHANCE * independent > 0 else 1


class _RandomLosses(NamedTuple):
    """One receiver's losses in all repeats, without the outages that every repeat had."""

    lost: int
    burst: float
    outages: int


def _random_losses(repeats: Sequence[tuple[Trial, Receiver]]) -> _RandomLosses:
    runs = [_long_runs(*repeat) for repeat in repeats]
    starts_s = [[run.start_s for run in of_repeat if run.start_s is not None] for of_repeat in runs]
    every = [run for of_repeat in runs for run in of_repeat]
    by_chance = [run.lost for run in every if not _recurs(run, starts_s)]
    planned = sum(run.lost for run in every) - sum(by_chance)
    sent, lost, periods = (
        sum(getattr(receiver, count) for _, receiver in repeats)
        for count in ("sent", "lost", "loss_periods")
    )
    sent, lost, periods = sent - planned, lost - planned, periods - len(every) + len(by_chance)
    if not 0 < lost < sent:
        return _RandomLosses(lost, 1, len(by_chance))
    kept = 1 - lost / sent
    # One long outage among many single losses barely moves their mean length.
    dispersion = kept * sum(length**2 for length in by_chance) / lost
    if not (planned or any(trial.events for trial, _ in repeats)):
        # A full queue drops packets close together, and not all in a row.
        dispersion = max(dispersion, _dispersion_of_slices(receiver for _, receiver in repeats))
    by_runs = kept * lost / periods if periods > 0 else 1
    return _RandomLosses(lost, max(1, by_runs, (dispersion + 1) / 2), len(by_chance))


def _widest_reach(trial: Trial) -> float:
    """Returns the largest share of the receivers that one loss hits: 1 unless links explain all."""
    if trial.events or trial.draw or trial.background or links_with(["rate_bps"], trial, None):
        return 1
    lossy, behind = dict(links_with(LOSING, trial, None)), Counter[Direction]()
    for receiver in trial.receivers:
        crossed = _directions(trial, receiver) & lossy.keys()
        if receiver.lost and not crossed:
            return 1
        behind.update(crossed)
    return max(behind.values(), default=len(trial.receivers)) / len(trial.receivers)


@dataclass(frozen=True)
class Clumping:
    """How losses clump at one receiver, or at all, in trials that repeat each other."""

    # The mean number of packets lost at a time.
    burst: float
    # The share of the losses that fell at random: all but the outages that every repeat had.
    by_chance: float
    # The share of the receivers that one loss may hit.
    reach: float

    @classmethod
    def of(cls, trials: Sequence[Trial], name: str | None) -> "Clumping":
        chosen = [(trial, found) for trial in trials for found in chosen_receivers(trial, name)]
        lost = sum(receiver.lost for _, receiver in chosen)
        repeats = group_by(chosen, lambda pair: pair[1].name) if lost else []
        by_receiver = list(map(_random_losses, repeats))
        bursts = [_configured_burst(trial, name) for trial in trials]
        if by_chance := sum(losses.lost for losses in by_receiver):
            bursts.append(sum(losses.burst * losses.lost for losses in by_receiver) / by_chance)
        if max((losses.outages for losses in by_receiver), default=0) < _TELLING_OUTAGES:
            bursts += (_relay_downtime_packets(trial, name) for trial in trials)
        if not lost:
            # In another draw, what befell the others may befall this one.
            others = (other for trial in trials if trial.draw for other in trial.receivers)
            bursts += (receiver.longest_loss_period for receiver in others)
        reach = max(map(_widest_reach, trials)) if lost and name is None else 1
        return cls(max(bursts), by_chance / lost if lost else 1, reach)

    @property
    def dispersion(self) -> float:
        """The variance of the loss, over that of independent packets."""
        return 2 * self.burst - 1
