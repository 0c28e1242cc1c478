"""A packet's way over impaired links, and the chance that it is lost on them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from mcastlab.spec.impairment import Impairment

# The peers at its two ends.
Tunnel = tuple[str, str]


class Unpredictable(Exception):
    """Says why a figure cannot be worked out."""


@dataclass(frozen=True)
class Crossing:
    """One packet of the stream on one impaired link."""

    impairment: Impairment
    frames: int
    bits: int
    # How many times the link carries each packet, for all receivers together.
    copies: int
    tunnel: Tunnel | None


@dataclass(frozen=True)
class Journey:
    """The impaired links between a sender and one receiver."""

    crossings: list[Crossing]
    # By tunnel: the links that a request for a resend crosses.
    ways_back: Mapping[Tunnel | None, list[Crossing]]
    packets_per_s: float


def overtaking_s(impairment: Impairment) -> float:
    """By how much a later packet can get ahead of an earlier one."""
    return 2 * impairment.jitter_s + (impairment.delay_s if impairment.reorder else 0)


def loss_with_single_copies(
    crossings: list[Crossing], residues: Mapping[Tunnel, float] = {}
) -> float:
    """The chance that a packet is lost, if a tunnel passes on one copy however many reach it.

    `residues` take the place of the links' loss in tunnels that resend.
    """
    lost = 0.0
    for tunnel, stretch in groupby(reversed(crossings), key=lambda crossing: crossing.tunnel):
        if tunnel:
            here = residues.get(tunnel, loss_over(stretch))
            lost = here + (1 - here) * lost
        else:
            lost = loss_over(stretch, lost)
    return lost


def loss_over(backwards: Iterable[Crossing], lost: float = 0) -> float:
    """The expected loss over these links, beyond which each copy still runs that risk."""
    for crossing in backwards:
        loss, twice = crossing.impairment.loss, crossing.impairment.duplicate
        copy_lost = 1 - (1 - crossing.impairment.corrupt) ** crossing.frames * (1 - lost)
        # netem's rule: a loss cancels a duplication, and the copy runs the risk of loss again.
        none, two = 1 - (1 - (1 - twice) * loss) ** crossing.frames, twice * (1 - loss) ** 2
        lost = none + (1 - none - two) * copy_lost + two * copy_lost**2
    return lost
