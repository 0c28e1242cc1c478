"""What a receiver missed, and who may be to blame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mcastlab.plan.model import Path


@dataclass(frozen=True)
class Gap:
    """Packets lost in a row. Times are in seconds from the stream's first packet."""

    numbers: range
    # When the first of them was sent, and when the last would have arrived at the latest.
    start_s: float
    end_s: float
    # Whether it begins with the first packet that a join made the receiver's due.
    is_at_join: bool = False

    @property
    def lost(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True)
class Shortfall:
    """What one receiver missed."""

    # The paths that it was seen to have, or else the one that it was expected to have.
    paths: Sequence[Path]
    sent: int
    lost: int
    receiver_drops: int = 0
    late: int = 0
    corrupt: int = 0
    # Known only where its records have been gone through, as they are with events.
    gaps: Sequence[Gap] | None = None

    @property
    def receiver(self) -> str:
        return self.paths[0].receiver


@dataclass(frozen=True)
class Suspect:
    """One cause at one place."""

    cause: str
    node: str
    towards: str | None
    words: str
    # A counter shows at most this many drops, of all traffic together.
    most: float = math.inf
    # For an event: its words without its time.
    kind: str = ""
