"""What is to happen to the network at a set time in each trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from mcastlab.spec.model import Model, unless_set

Action = Literal["link_down", "link_up", "impair", "kill", "restart", "leave", "join", "crash"]
ACTIONS: tuple[Action, ...] = get_args(Action)
ON_LINKS: tuple[Action, ...] = ("link_down", "link_up", "impair")
ON_MEMBERS: tuple[Action, ...] = ("leave", "join")


@dataclass(frozen=True)
class EventSettings:
    """An event as a user wrote it."""

    time: object
    action: str
    nodes: tuple[str, ...]
    settings: Mapping[str, object] = field(default_factory=dict)


class TimedEvent(Model):
    at_s: float
    action: Action
    nodes: list[str]
    # For `impair`: fields of the link's impairment, and whether only its first direction changes.
    fields: dict[str, float | int | None] = {}
    one_way: bool = False
    # For `join` and `leave`. Without one they mean the trial's own.
    group: str | None = unless_set(None)
    # Whether it comes from a random schedule, and so differs from one repeat to the next.
    is_drawn: bool = unless_set(False)

    def directions(self) -> list[tuple[str, str]]:
        near, far = self.nodes
        return [(near, far)] if self.one_way else [(near, far), (far, near)]

    def __str__(self) -> str:
        group = f" {self.group}" if self.group else ""
        return f"{self.action} {'-'.join(self.nodes)}{group} at {self.at_s:g} s"
