"""How long to wait for a packet, so that none that the impairments hold back counts as lost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mcastlab.spec.impairment import Impairment

# A packet may be this much slower than its path's impairments allow before it is late.
WAIT_S = 1.0
LINGER_S = 0.05


@dataclass(frozen=True)
class Waiting:
    """How long one receiver waits for packets."""

    # A packet this much slower than the fastest is late.
    wait_s: float
    # How long to go on listening after the last packet: if some are missing, and if none is.
    listen_s: float
    linger_s: float

    def arguments(self) -> list[str]:
        """Returns the flags for a receiver that gets no later order, and so has one waiting time."""
        return ["--wait", f"{self.listen_s:.6f}s", "--linger", f"{self.linger_s:.6f}s"]

    def order(self) -> str:
        return f"timing {self.wait_s:.6f}s {self.listen_s:.6f}s {self.linger_s:.6f}s"


def longest_hold_s(
    path: Iterable[tuple[str, str]],
    impairments: Mapping[tuple[str, str], Impairment],
    frame_bytes: int,
) -> float:
    """Returns the time that a packet takes if any traffic has filled every queue with full frames."""
    crossed = (impairments[ends] for ends in path if ends in impairments)
    return sum(
        impairment.time_to_pass_s((impairment.queue_packets + 1) * frame_bytes)
        for impairment in crossed
    )
