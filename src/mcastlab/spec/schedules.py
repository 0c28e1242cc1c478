"""Declares timed events: one by one, or by seeded models of many."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcastlab.errors import InputError, choose
from mcastlab.spec import limits, units
from mcastlab.spec.event import EventSettings

# Times are drawn to this step, and no stay is shorter.
_STEP_S = 0.001
_UNDOING = {"leave": "join", "crash": "restart"}


def _positive_s(what: str, time: object) -> float:
    if (value_s := units.seconds(time)) < _STEP_S:
        raise InputError(f"{what} must be at least 1ms, not {time}.")
    return value_s


def _check_count(count: float) -> None:
    if count > limits.MAX_EVENTS:
        raise InputError(f"about {count:,.0f} events is past the limit of {limits.MAX_EVENTS:,}.")


@dataclass(frozen=True)
class Churn:
    nodes: tuple[str, ...]
    present: object
    absent: object
    until: object
    by: str
    seed: object

    def __str__(self) -> str:
        return "churn"

    def events(self, receivers: Sequence[str]) -> Iterator[EventSettings]:
        going = choose("by", self.by, _UNDOING)
        present_s = _positive_s("present", self.present)
        absent_s, until_s = _positive_s("absent", self.absent), _positive_s("until", self.until)
        nodes = self.nodes or receivers
        _check_count(2 * len(nodes) * until_s / (present_s + absent_s))
        for name in nodes:
            # Each has its own stream of chance, so that adding a node changes no other's times.
            chance, at_s, is_present = random.Random(f"{self.seed} {name}"), 0.0, True
            while True:
                at_s += max(
                    _STEP_S, chance.expovariate(1 / (present_s if is_present else absent_s))
                )
                if at_s >= until_s:
                    break
                yield EventSettings(
                    f"{at_s:.3f}s", going if is_present else _UNDOING[going], (name,)
                )
                is_present = not is_present


@dataclass(frozen=True)
class Zapping:
    nodes: tuple[str, ...]
    groups: tuple[str, ...]
    every: object
    changes: object
    seed: object

    def __str__(self) -> str:
        return "change_channels"

    def events(self, receivers: Sequence[str]) -> Iterator[EventSettings]:
        every_s, changes = _positive_s("every", self.every), units.plain(self.changes)
        if len(set(self.groups)) < max(2, len(self.groups)):
            raise InputError("it takes two or more groups, each once.")
        if not (type(changes) is int and changes >= 1):
            raise InputError(f"changes must be a whole number from 1 up, not {self.changes!r}.")
        nodes = self.nodes or receivers
        _check_count(2 * len(nodes) * changes)
        for name in nodes:
            chance = random.Random(f"{self.seed} {name}")
            for number in range(changes):
                # At even times, every change would fall on the same spot between two packets.
                time = f"{every_s * (number + 1 + chance.uniform(-0.25, 0.25)):.6f}s"
                for action, step in (("leave", 0), ("join", 1)):
                    group = self.groups[(number + step) % len(self.groups)]
                    yield EventSettings(time, action, (name,), {"group": group})


Declared = EventSettings | Churn | Zapping


class Scheduling:
    """The calls by which a topology or a study gets its events."""

    events: list[Declared]

    def at(self, time: str, action: str, *nodes: object, **settings: object) -> None:
        """Makes something happen that long into each trial, and undoes it after the trial.

        The actions are link_down, link_up and impair for a link's two ends, kill and restart for a
        node's forwarder, crash and restart for a host, and leave and join for a receiver. The last
        two may name a `group`.
        """
        self.events.append(EventSettings(time, action, tuple(map(str, nodes)), settings))

    def churn(
        self,
        *nodes: object,
        present: str,
        absent: str,
        until: str,
        by: str = "leave",
        seed: int = 0,
    ) -> None:
        """Has those receivers, or all, come and go `by` "leave" or by "crash".

        Each begins present. Its stays are exponential, with the means `present` and `absent`.
        """
        self.events.append(Churn(tuple(map(str, nodes)), present, absent, until, by, seed))

    def change_channels(
        self, *nodes: object, groups: Iterable[str], every: str, changes: int, seed: int = 0
    ) -> None:
        """Has those receivers, or all, begin in the first of the groups and step through them."""
        listed = (groups,) if isinstance(groups, str) else tuple(map(str, groups))
        self.events.append(Zapping(tuple(map(str, nodes)), listed, every, changes, seed))
