"""Schedules whose times are drawn at random, as a plan stores them.

A draw has a name. The same schedule and name always give the same events.
"""

import random
from collections.abc import Iterator
from typing import Literal

from mcastlab.spec.event import Action, TimedEvent
from mcastlab.spec.model import Model

# Times of churn are drawn to this step, and no stay is shorter.
STEP_S = 0.001
UNDOING: dict[Action, Action] = {"leave": "join", "crash": "restart"}
# The draw whose events a plan lists.
FIRST_DRAW = "0"
# At even times, every channel change would fall on the same spot between two packets.
_CHANGE_SHIFT = 0.25


def draw_name(repeat: int, *case: int) -> str:
    """Names the draw for one repeat of a case, which is given by its index in each list."""
    return "/".join(map(str, (repeat, *case))) if any(case) else str(repeat)


class _Seeded(Model):
    nodes: list[str]
    seed: str

    def _generator(self, node: str, draw: str) -> random.Random:
        """Returns a node's own generator, so that adding a node changes no other's times."""
        return random.Random(f"{self.seed} {node}" + ("" if draw == FIRST_DRAW else f" {draw}"))


class ChurnSchedule(_Seeded):
    kind: Literal["churn"] = "churn"
    by: Action
    present_s: float
    absent_s: float
    # No draw has a later event.
    until_s: float

    def __str__(self) -> str:
        return f"churn by {self.by}"

    def events(self, draw: str) -> Iterator[TimedEvent]:
        for name in self.nodes:
            generator, at_s, is_present = self._generator(name, draw), 0.0, True
            while True:
                mean_s = self.present_s if is_present else self.absent_s
                at_s += max(STEP_S, generator.expovariate(1 / mean_s))
                if at_s >= self.until_s:
                    break
                action = self.by if is_present else UNDOING[self.by]
                yield TimedEvent(at_s=round(at_s, 3), action=action, nodes=[name], is_drawn=True)
                is_present = not is_present


class ZappingSchedule(_Seeded):
    kind: Literal["zapping"] = "zapping"
    groups: list[str]
    every_s: float
    changes: int

    def __str__(self) -> str:
        return "channel changes"

    @property
    def until_s(self) -> float:
        return round(self.every_s * (self.changes + _CHANGE_SHIFT), 6)

    def events(self, draw: str) -> Iterator[TimedEvent]:
        steps: tuple[Action, ...] = ("leave", "join")
        for name in self.nodes:
            generator = self._generator(name, draw)
            for number in range(self.changes):
                shift = generator.uniform(-_CHANGE_SHIFT, _CHANGE_SHIFT)
                at_s = round(self.every_s * (number + 1 + shift), 6)
                for step, action in enumerate(steps):
                    group = self.groups[(number + step) % len(self.groups)]
                    yield TimedEvent(
                        at_s=at_s, action=action, nodes=[name], group=group, is_drawn=True
                    )


RandomSchedule = ChurnSchedule | ZappingSchedule
