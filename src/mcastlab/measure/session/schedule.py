"""Makes a plan's timed events happen in one trial, and undoes them after it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.testers import Testers
from mcastlab.results import Event
from mcastlab.spec.event import ON_MEMBERS, TimedEvent

# Two last-member queries a second apart, and the prune's way up the tree.
PRUNING_S = 3.5


class Member(Protocol):
    def say(self, line: str, /) -> None:
        """Tells the member to "join" or to "leave"."""


@dataclass
class Audience:
    """The receivers of one stream."""

    group: str
    # Whether an event that names no group means this stream.
    is_main: bool
    # Both hold memberships: for this trial, and between trials.
    measuring: Mapping[str, Member]
    lasting: Testers | None
    absent_at_start: frozenset[str] = frozenset()
    absent: set[str] = field(default_factory=set)
    # By receiver: for each leave and join that it was told to make, the planned event, if any.
    orders: dict[str, list[TimedEvent | None]] = field(default_factory=dict)

    def is_meant_by(self, event: TimedEvent | Event) -> bool:
        return event.group == self.group if event.group else self.is_main

    def order(self, name: str, word: str, event: TimedEvent | None = None) -> None:
        self.measuring[name].say(word)
        self.orders.setdefault(name, []).append(event)


class Schedule:
    def __init__(self, context: LabContext, audiences: Sequence[Audience]) -> None:
        self._context, self._audiences = context, audiences
        self._began_s, self._links_before = time.monotonic(), context.links.states()
        self.killed: set[str] = set()
        self.crashed: set[str] = set()

    def prepare(self) -> None:
        """Readies the links that will change. A receiver whose first event is a join leaves."""
        events = self._context.draws.events
        for ends in {ends for event in events if event.fields for ends in event.directions()}:
            self._context.links.prepare(ends)
        for audience in self._audiences:
            own = [
                event
                for event in events
                if event.action in ON_MEMBERS and audience.is_meant_by(event)
            ]
            first = {event.nodes[0]: event.action for event in reversed(own)}
            audience.absent_at_start = frozenset(name for name in first if first[name] == "join")
            audience.absent = set(audience.absent_at_start)
            for name in audience.absent:
                audience.order(name, "leave")
        self._tell_lasting("leave")
        if (
            any(audience.absent for audience in self._audiences)
            and self._context.network.follows_joins
        ):
            time.sleep(PRUNING_S)

    def _tell_lasting(self, word: str) -> None:
        """Has lasting members leave or join where events change the trial's own memberships."""
        changing = self._context.draws.changing_members()
        for lasting in filter(None, (audience.lasting for audience in self._audiences)):
            for name in changing & lasting.receivers.keys():
                lasting.receivers[name].say(word)

    def _memberships(self, name: str) -> list[Audience]:
        audiences = (audience for audience in self._audiences if name in audience.measuring)
        return [audience for audience in audiences if name not in audience.absent]

    def _crash(self, name: str) -> None:
        with self._context.links.making("crash", f"{name} crashed", name):
            self.crashed.add(name)
            # First, so that it can say no goodbye.
            self._context.links.plug(name, up=False)
            self._context.network.kill_forwarder(name)
        for audience in self._memberships(name):
            audience.order(name, "leave")

    def _recover(self, name: str) -> None:
        links = self._context.links
        with links.making("restart", f"{name} was started again", name):
            self.crashed.remove(name)
            links.plug(name, up=True)
            self._context.network.restart_forwarder(name)
        for group in dict.fromkeys(audience.group for audience in self._memberships(name)):
            links.note("join", f"{name} joined again", name, group=group)
        for audience in self._memberships(name):
            audience.order(name, "join")

    def _set_member(self, event: TimedEvent) -> None:
        name, is_join = event.nodes[0], event.action == "join"
        words = [name, "joined" if is_join else "left", *filter(None, [event.group])]
        self._context.links.note(event.action, " ".join(words), name, group=event.group)
        for audience in self._audiences:
            if audience.is_meant_by(event) and (name in audience.absent) == is_join:
                audience.order(name, event.action, event)
                (audience.absent.discard if is_join else audience.absent.add)(name)

    def apply(self, event: TimedEvent) -> None:
        links, name = self._context.links, event.nodes[0]
        match event.action:
            case "link_down" | "link_up":
                links.set_up(name, event.nodes[1], up=event.action == "link_up")
            case "impair":
                now = links.impairments
                links.set({ends: now[ends].changed(event.fields) for ends in event.directions()})
            case "kill":
                self.killed.add(name)
                self._context.set_forwarder(name, running=False)
            case "crash":
                self.killed.discard(name)
                self._crash(name)
            case "restart" if name in self.crashed:
                self._recover(name)
            case "restart":
                self.killed.remove(name)
                self._context.set_forwarder(name, running=True)
            case "leave" | "join":
                self._set_member(event)

    def undo(self) -> None:
        """Undoes all events. Call it once the trial's own receivers have ended."""
        self._context.links.restore(self._links_before, self._began_s)
        for name in filter(self._context.network.is_killed, self.killed | self.crashed):
            self._context.set_forwarder(name, running=True)
        self._tell_lasting("join")
