"""When a host joined and left a group, as its tap has seen."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcastlab.measure.mcastperf import FlowKey, MembershipChange
from mcastlab.results import Event

# A player may join its next channel this long before it leaves the last.
_TOGETHER_S = 0.25


@dataclass(frozen=True)
class Memberships:
    """One host's memberships during a watch: those of its programs, or those that the lab held."""

    name: str
    history: Sequence[MembershipChange]
    # When the watch began, on the host's clock.
    began_ns: int

    def _states(self, key: FlowKey) -> Iterator[tuple[float, bool]]:
        # Whether each source is wanted. `None` stands for all others.
        wanted: dict[str | None, bool] = {None: False}
        own = [part for part in self.history if part.group == key.group]
        for part, after in zip(own, [*own[1:], None], strict=False):
            if part.source is None:
                wanted.clear()
            wanted[part.source] = part.joins
            # One change may have several parts.
            if after is None or after.at_ns != part.at_ns:
                yield (part.at_ns - self.began_ns) / 1e9, wanted.get(key.source, wanted[None])

    def changes(self, key: FlowKey, happened: Iterable[Event] = ()) -> tuple[bool, list[Event]]:
        """Returns whether the host wanted a flow at the start, and its later joins and leaves."""
        steps: list[tuple[float, bool | str]] = [*self._states(key)]
        steps += [(event.at_s, event.kind) for event in happened if event.node == self.name]
        was_member = is_member = wants = has_crashed = False
        events = []
        for at_s, step in sorted(steps, key=lambda step: max(0, step[0])):
            if isinstance(step, bool):
                wants = step
            elif step in ("crash", "restart"):
                has_crashed = step == "crash"
            if at_s < 0:
                was_member = wants
            elif (wants and not has_crashed) != is_member and step != "crash":
                kind, verb = ("join", "joined") if wants else ("leave", "left")
                message = f"{self.name} {verb} {key.group}"
                events.append(
                    Event(
                        at_s=round(at_s, 6),
                        kind=kind,
                        node=self.name,
                        group=key.group,
                        message=message,
                    )
                )
            is_member = wants and not has_crashed
        return was_member, events

    def ever(self, key: FlowKey) -> bool:
        was_member, events = self.changes(key)
        return was_member or bool(events)

    def overlaps(self, key: FlowKey, start_s: float, end_s: float) -> bool:
        """Whether the host was a member between two times, give or take the delay of a report."""
        is_member, events = self.changes(key)
        start_s, end_s = start_s + _TOGETHER_S, end_s - _TOGETHER_S
        for event in events:
            if event.at_s <= start_s:
                is_member = event.kind == "join"
            elif event.at_s < end_s:
                return True
        return is_member and start_s < end_s

    def left_for(self, key: FlowKey, joined_s: float) -> str | None:
        """Returns the group that the host had left last, if its join was a change of channel."""
        groups = dict.fromkeys(part.group for part in self.history)
        events = (event for group in groups for event in self.changes(key._replace(group=group))[1])
        leaves = (
            event
            for event in events
            if event.kind == "leave" and event.at_s < joined_s + _TOGETHER_S
        )
        last = max(leaves, key=lambda leave: leave.at_s, default=None)
        return last.group if last and last.group != key.group else None
