"""The least width that a 95 % interval can have, from how few things were counted.

A few repeats may agree by chance, as when none of them meets a burst. Student's interval is then
too narrow, and these take its place.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist

from mcastlab.analysis.clumping import Clumping, links_with
from mcastlab.results import OUTAGE_PACKETS, Trial
from mcastlab.results.metrics import LOSING, RareEvents, chosen_receivers

Range = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)
# With this many occurrences in all, the repeats show their own spread.
_MANY = 30


def _owed(trials: Iterable[Trial], receiver: str | None) -> list[int]:
    """Counts the packets of each trial that owed any: each once, since receivers share losses."""
    counts = ([member.sent for member in chosen_receivers(trial, receiver)] for trial in trials)
    return [max(sent) for sent in counts if any(sent)]


def packets_owed(trials: Iterable[Trial], receiver: str | None = None) -> int:
    return sum(_owed(trials, receiver))


def no_loss_bound(chances: float) -> float:
    """Returns the exact one-sided bound in percent after that many chances of a loss: 1.5 for 200."""
    return -100 * math.expm1(math.log(0.05) / chances)


def chances_of_loss(trials: Sequence[Trial], receiver: str | None) -> float:
    """Counts the chances of a burst: one at the start, and fewer later the longer bursts are."""
    burst = Clumping.of(trials, receiver).burst
    return sum(1 + (packets - 1) / burst for packets in _owed(trials, receiver))


def independent_packets(trials: Sequence[Trial], receiver: str | None, clumping: Clumping) -> float:
    """Returns how many independent packets would tell as much of the loss: at least one a trial."""
    owed = _owed(trials, receiver)
    return sum(max(1, packets / clumping.dispersion) for packets in owed) / clumping.reach


def _wilson(percent: float, packets: float) -> Range:
    share, weight = percent / 100, _Z**2 / packets
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    middle, scale = share + weight / 2, 100 / (1 + weight)
    return (middle - half) * scale, (middle + half) * scale


def loss_range(percent: float, trials: Sequence[Trial], receiver: str | None) -> Range:
    """Returns Wilson's interval of the independent packets around a mean loss, or the bound of 0."""
    if not percent:
        return 0.0, no_loss_bound(chances_of_loss(trials, receiver))
    clumping = Clumping.of(trials, receiver)
    low, high = _wilson(percent, packets_owed(trials, receiver) / clumping.reach)
    planned = percent * (1 - clumping.by_chance)
    least, most = _wilson(percent - planned, independent_packets(trials, receiver, clumping))
    return min(low, planned + least), min(100, max(high, planned + most))


def is_left_to_chance(
    trials: Sequence[Trial], receiver: str | None, settings: Sequence[str] = LOSING
) -> bool:
    """Whether links had one of those settings. For loss, a random schedule counts too."""
    return any(
        (trial.draw and settings is LOSING) or links_with(settings, trial, receiver)
        for trial in trials
    )


def _one_occurrence(rare: RareEvents, trials: Sequence[Trial], receiver: str | None) -> float:
    """Returns what one rare event adds to the metric."""
    if rare.unit == "occurrences":
        return 1
    packets = min(Clumping.of(trials, receiver).dispersion, max(trial.sent for trial in trials))
    if rare.unit == "packets":
        return packets
    return max(OUTAGE_PACKETS, packets) / trials[0].intended_pps


def rare_event_range(
    rare: RareEvents, mean: float, trials: Sequence[Trial], receiver: str | None
) -> Range:
    """Returns the score interval of a Poisson count, around the mean of a trial."""
    if not is_left_to_chance(trials, receiver, rare.causes):
        return mean, mean
    step = _one_occurrence(rare, trials, receiver) / len(trials)
    if (count := mean / step) >= _MANY:
        return mean, mean
    middle, half = count + _Z**2 / 2, _Z * math.sqrt(count + _Z**2 / 4)
    return min(mean, step * (middle - half)), step * (middle + half)
