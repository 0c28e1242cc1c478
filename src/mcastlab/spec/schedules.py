"""Declares timed events: one by one, or by seeded models of many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mcastlab.errors import InputError, choose
from mcastlab.spec import limits, units
from mcastlab.spec.event import EventSettings
from mcastlab.spec.random_schedules import STEP_S, UNDOING, ChurnSchedule, ZappingSchedule


def _positive_s(what: str, time: object) -> float:
    if (value_s := units.seconds(time)) < STEP_S:
        raise InputError(f"{what} must be at least 1ms, not {time}.")
    return value_s


def _check_count(count: float) -> None:
    if count > limits.MAX_EVENTS:
        raise InputError(f"about {count:,.0f} events is past the limit of {limits.MAX_EVENTS:,}.")


@dataclass(frozen=True)
class Churn:
    """The unchecked arguments of `churn`."""

    nodes: tuple[str, ...]
    present: object
    absent: object
    until: object
    by: str
    seed: object

    def __str__(self) -> str:
        return "churn"

    def checked(self, receivers: Sequence[str]) -> ChurnSchedule:
        going = choose("by", self.by, UNDOING)
        present_s = _positive_s("present", self.present)
        absent_s, until_s = _positive_s("absent", self.absent), _positive_s("until", self.until)
        nodes = self.nodes or receivers
        _check_count(2 * len(nodes) * until_s / (present_s + absent_s))
        return ChurnSchedule(
            nodes=list(nodes),
            seed=str(self.seed),
            by=going,
            present_s=present_s,
            absent_s=absent_s,
            until_s=until_s,
        )


@dataclass(frozen=True)
class Zapping:
    """The unchecked arguments of `change_channels`."""

    nodes: tuple[str, ...]
    groups: tuple[str, ...]
    every: object
    changes: object
    seed: object

    def __str__(self) -> str:
        return "change_channels"

    def checked(self, receivers: Sequence[str]) -> ZappingSchedule:
        every_s, changes = _positive_s("every", self.every), units.plain(self.changes)
        if len(set(self.groups)) < max(2, len(self.groups)):
            raise InputError("it takes two or more groups, each once.")
        if not (type(changes) is int and changes >= 1):
            raise InputError(f"changes must be a whole number from 1 up, not {self.changes!r}.")
        nodes = self.nodes or receivers
        _check_count(2 * len(nodes) * changes)
        return ZappingSchedule(
            nodes=list(nodes),
            seed=str(self.seed),
            groups=list(self.groups),
            every_s=every_s,
            changes=changes,
        )


Declared = EventSettings | Churn | Zapping


class Scheduling:
    """The calls by which a topology or a study gets its events."""

    events: list[Declared]

    def at(self, time: str, action: str, *nodes: object, **settings: object) -> None:
        """Applies an action at `time` into each trial, and undoes the action after the trial.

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
        """Makes the named receivers, or all, come and go `by` "leave" or by "crash".

        Each begins present. Its stays are exponential, with the means `present` and `absent`.
        Each repeat draws other times from `seed`, and all its variants get the same.
        """
        self.events.append(Churn(tuple(map(str, nodes)), present, absent, until, by, seed))

    def change_channels(
        self, *nodes: object, groups: Iterable[str], every: str, changes: int, seed: int = 0
    ) -> None:
        """Makes the named receivers, or all, step through the groups, starting in the first."""
        listed = tuple(map(str, units.as_list(groups)))
        self.events.append(Zapping(tuple(map(str, nodes)), listed, every, changes, seed))
