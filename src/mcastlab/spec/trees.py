"""What a rule for the overlay's tree is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Peers:
    """The overlay's peers, and the unicast routes that tunnels between them would take."""

    # The root comes first, and the others in the order in which the topology declares them.
    names: tuple[str, ...]
    # The configured delay from one peer to another. Infinite if no route leads there.
    delay_s: Callable[[str, str], float]
    # How many links that route crosses.
    links: Callable[[str, str], int]
    # Longitude and latitude, for the peers of a published graph that have them.
    positions: Mapping[str, tuple[float, float]]
    # The most children that a peer should have.
    fanout: int

    @property
    def root(self) -> str:
        """The peer through which the first sender reaches the overlay."""
        return self.names[0]


# Returns each peer's parent. The root is left out, or has `None`.
TreeRule = Callable[[Peers], Mapping[str, str | None]]
