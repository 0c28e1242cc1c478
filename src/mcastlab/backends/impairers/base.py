"""What both impairers offer."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Protocol

from mcastlab.backends.node import NodeHandle
from mcastlab.spec.impairment import Impairment


@dataclass(frozen=True)
class Drops:
    """What an impairer has done to one direction of a link so far."""

    lost: int = 0
    overflowed: int = 0
    # Either of the two, where the impairer cannot tell which.
    lost_or_overflowed: int = 0
    # Dropped, or sent late, because the impairer itself could not keep up.
    overrun: int = 0
    tardy: int = 0
    departed: int = 0

    @property
    def as_set(self) -> int:
        """The drops that the settings called for."""
        return self.lost + self.overflowed + self.lost_or_overflowed

    def __add__(self, other: "Drops") -> "Drops":
        return Drops(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def since(self, earlier: "Drops | None") -> "Drops":
        pairs = zip(astuple(self), astuple(earlier or Drops()), strict=True)
        return Drops(*(max(0, now - then) for now, then in pairs))


class Impairer(Protocol):
    """Impairs what leaves a node by an interface."""

    def begin(self, node: NodeHandle, impairments: Mapping[str, Impairment]) -> None:
        """Impairs several untouched interfaces at once, before any stream runs."""

    def prepare(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        """Gets ready for `apply` to change the present `impairment` quickly."""

    def apply(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        """Sets the impairment and reads it back. That loses no packet, not even one under way."""

    def retire(self, node: NodeHandle, interface: str, timeout_s: float) -> None:
        """Leaves a link that has been cleared, if the link runs empty within the timeout."""

    def tidy(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        """Removes what only earlier impairments needed, as far as that loses no packet."""

    def trim(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        """Like `tidy`, but at once: packets that are held in the removed parts are lost."""

    def defers(self, impairment: Impairment) -> bool:
        """Whether frames go on outside the system call that sent them."""

    def reseed(self, seed: str) -> None:
        """Begins the random choices on all links anew, if they can be seeded."""

    def backlog_bytes(self, node: NodeHandle, interface: str) -> int:
        """Returns the bytes that are under way or waiting."""

    def drops(self, node: NodeHandle, interface: str) -> Drops: ...
