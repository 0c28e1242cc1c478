"""What a receiver missed, who may be to blame, and how its loss is shared out among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mcastlab.plan.model import Path


@dataclass(frozen=True)
class Gap:
    """Packets lost in a row, in seconds from the stream's first packet."""

    # When the first of them was sent, and when the last would have arrived at the latest.
    start_s: float
    end_s: float
    lost: int
    # Whether it begins with the first packet that a join made the receiver's due.
    is_at_join: bool = False


@dataclass(frozen=True)
class Shortfall:
    """What one receiver missed."""

    path: Path
    sent: int
    lost: int
    receiver_drops: int = 0
    late: int = 0
    corrupt: int = 0
    # Known only in a trial with events.
    gaps: Sequence[Gap] | None = None
    later_paths: Sequence[Path] = ()


@dataclass(frozen=True)
class Suspect:
    """One cause at one place, with how many of a receiver's packets it can have cost."""

    cause: str
    node: str
    towards: str | None
    words: str
    # Counters also count fragments, tunnel datagrams and other traffic, so this is only a bound.
    most: float = math.inf
    # Its weight against other suspects, where their bounds add up to more than was lost.
    likely: float = 1

    @property
    def stops_everything(self) -> bool:
        return self.most == math.inf


def share_out(lost: int, suspects: Sequence[Suspect]) -> list[int]:
    """Returns whole shares of `lost`, as near to the suspects' weights as their bounds allow."""
    bounds = [int(min(suspect.most, lost)) for suspect in suspects]
    if sum(bounds) <= lost:
        return bounds
    exact, left = [0.0] * len(suspects), float(lost)
    weight = sum(suspect.likely for suspect in suspects)
    # What those with the tightest bounds cannot take goes to the others.
    for index in sorted(
        range(len(suspects)), key=lambda index: bounds[index] / suspects[index].likely
    ):
        exact[index] = min(bounds[index], left * suspects[index].likely / weight)
        left, weight = left - exact[index], weight - suspects[index].likely
    shares = [int(share) for share in exact]
    by_remainder = sorted(range(len(suspects)), key=lambda index: shares[index] - exact[index])
    for index in by_remainder[: lost - sum(shares)]:
        shares[index] += 1
    return shares
