"""The state of a lab's links, and changes to it."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from mcastlab.backends.impairers.base import Drops, Impairer
from mcastlab.backends.network import Network
from mcastlab.backends.node import NodeHandle
from mcastlab.backends.rerouting import Rerouter
from mcastlab.errors import InputError, LabError, Problems
from mcastlab.plan import linux
from mcastlab.results import Event, LinkState
from mcastlab.spec.impairment import Impairment, parse_settings

Direction = tuple[str, str]
_CARRIER_WAIT_S = 10.0
_DRAINING_STEP_S, _RETIRING_S = 0.05, 1.0


class Links:
    """Impairs and switches a lab's links. Another thread may do so while a trial runs."""

    def __init__(self, network: Network, impairer: Impairer) -> None:
        self._network = network
        self._impairer = impairer
        self._lock = threading.RLock()
        self.impairments = dict.fromkeys(network.plan.impairments(), Impairment())
        # Where an impairer is at work: the worst of its settings since the last `rest`.
        self._worst: dict[Direction, Impairment] = {}
        # The directions that have been set since the last `rest`.
        self._changed: set[Direction] = set()
        self._down: frozenset[Direction] = frozenset()
        # Each change, with its time on the monotonic clock.
        self._changes: list[Event] = []
        # The changes that a user made, and no topology planned.
        self.interventions: list[Event] = []
        self._made: list[Event] = []
        self._intervening: set[int] = set()
        self.rerouter = Rerouter(network, self._lock, lambda: self._down)
        self._frame_bytes = network.plan.frame_bytes
        # When a link last went down or came up.
        self.changed_at_s = -math.inf
        # Each is called with a node's name, before an impairer is put to work on one of its ports.
        self.before_impairing: list[Callable[[str], None]] = []

    def apply_planned(self) -> None:
        planned = self._network.plan.impairments()
        self._begin({ends: planned[ends] for ends in planned if ends not in self._worst})
        for ends, impairment in planned.items():
            if impairment != self.impairments[ends]:
                self._apply(ends, impairment)

    def apply_planned_delays(self) -> None:
        """Applies only the planned delays. `apply_planned` adds the other impairments."""
        planned = self._network.plan.impairments()
        self._begin({ends: Impairment(delay_s=planned[ends].delay_s) for ends in planned})

    def _begin(self, planned: dict[Direction, Impairment]) -> None:
        def apply(name: str) -> None:
            node = self._network.nodes[name]
            own = {port.name: planned.get((name, port.peer)) for port in node.planned.interfaces}
            if impaired := {port: impairment for port, impairment in own.items() if impairment}:
                self._impairer.begin(node, impaired)

        if any(planned.values()):
            self._network.on_each_node(apply)
        self.impairments |= planned
        self._worst |= {ends: impairment for ends, impairment in planned.items() if impairment}

    def _port(self, direction: Direction) -> tuple[NodeHandle, str]:
        node = self._network.nodes[direction[0]]
        return node, node.interface(direction[1])

    def direction(self, source: object, target: object) -> Direction:
        ends = self._network.plan.node(source).name, self._network.plan.node(target).name
        if ends not in self.impairments:
            peers = ", ".join(port.peer for port in self._network.plan.nodes[ends[0]].interfaces)
            raise InputError(
                f"there is no link from {source} to {target}. {source} is linked to {peers}."
            )
        return ends

    def impair(
        self, source: object, target: object, one_way: bool, settings: Mapping[str, object]
    ) -> None:
        ends = self.direction(source, target)
        with self._lock:
            problems, changed = Problems(), {}
            for direction in [ends] if one_way else [ends, ends[::-1]]:
                with problems.catching(f"link {source}-{target}"):
                    changed[direction] = self.impairments[direction].changed(
                        parse_settings(settings)
                    )
            problems.raise_if_any()
            self.set(changed)
            for direction, impairment in changed.items():
                if not impairment and (worst := self._worst.get(direction)) is not None:
                    # The link is clear by now. The next `rest` removes what this leaves.
                    with suppress(LabError, OSError):
                        self._impairer.retire(*self._port(direction), worst.delay_s + _RETIRING_S)

    def _note_setting(self, direction: Direction, impairment: Impairment) -> None:
        self._worst[direction] = self._worst.get(direction, impairment).at_worst(impairment)
        self._changed.add(direction)

    def _announce_impairer(self, direction: Direction) -> None:
        for listener in self.before_impairing:
            listener(direction[0])

    def prepare(self, direction: Direction) -> None:
        """Gets ready for a change in the middle of a stream."""
        with self._lock:
            self._announce_impairer(direction)
            self._note_setting(direction, self.impairments[direction])
            self._impairer.prepare(*self._port(direction), self.impairments[direction])

    def set(self, wanted: Mapping[Direction, Impairment]) -> None:
        """Sets the impairments of all the given directions, or after a failure of none."""
        with self._lock, ExitStack() as changes:
            for ends, impairment in wanted.items():
                if impairment:
                    self._announce_impairer(ends)
            with ExitStack() as undoing:
                for ends, impairment in wanted.items():
                    message = f"{'→'.join(ends)}: {impairment}"
                    changes.enter_context(
                        self.making("impair", message, link=ends, impairment=impairment)
                    )
                    undoing.callback(self._put_back, ends, self.impairments[ends])
                    self._apply(ends, impairment)
                undoing.pop_all()

    def _apply(self, ends: Direction, impairment: Impairment) -> None:
        if impairment or ends in self._worst:
            self._note_setting(ends, impairment)
            self._impairer.apply(*self._port(ends), impairment)
        self.impairments[ends] = impairment

    def _put_back(self, ends: Direction, impairment: Impairment) -> None:
        """Undoes a failed change. If that fails too, `impairments` still says what the link has."""
        with suppress(LabError, OSError):
            self._apply(ends, impairment)

    def worst(self) -> dict[Direction, Impairment]:
        """Returns each direction's slowest impairment since the last `rest`."""
        with self._lock:
            return dict(self._worst)

    def deferring(self) -> list[Direction]:
        """Returns the directions where packets may have left their sender's system call."""
        return [ends for ends, worst in self.worst().items() if self._impairer.defers(worst)]

    def backlogs(self) -> dict[Direction, int]:
        """Returns the bytes held on each link that may take longer than its present delay."""
        with self._lock:
            return {
                ends: self._impairer.backlog_bytes(*self._port(ends))
                for ends, worst in self._worst.items()
                if worst.rate_bps or ends in self._changed
            }

    def _drain(self) -> None:
        """Waits until earlier traffic has left the queues, unless some program keeps them full."""
        worst, least_bytes, gives_up_at = self.worst(), math.inf, 0.0
        while True:
            # A daemon's own messages are always under way, and delay nothing that follows.
            backlogs = {
                ends: held
                for ends, held in self.backlogs().items()
                if held > self._frame_bytes * bool(self.impairments[ends])
            }
            if not backlogs:
                return
            if (total_bytes := sum(backlogs.values())) < least_bytes:
                pause_s = sum(worst[ends].time_to_pass_s(self._frame_bytes) for ends in backlogs)
                least_bytes = total_bytes
                gives_up_at = time.monotonic() + pause_s + _DRAINING_STEP_S
            elif time.monotonic() > gives_up_at:
                return
            time.sleep(_DRAINING_STEP_S)

    def rest(self) -> None:
        """Lets the links run empty, and removes what only earlier settings needed."""
        with self._lock:
            self._drain()
            for ends in self._changed:
                self._impairer.tidy(*self._port(ends), self.impairments[ends])
            self._worst = {
                ends: impairment for ends, impairment in self.impairments.items() if impairment
            }
            self._changed.clear()

    def reseed(self, seed: str) -> None:
        with self._lock:
            self._impairer.reseed(seed)

    def restore(self, states: Mapping[Direction, LinkState], since_s: float) -> None:
        """Restores what `states` returned at `since_s`, except what a user has changed since."""
        own = [event for event in self.interventions if event.at_s >= since_s]
        impaired = {event.link for event in own if event.kind == "impair"}
        switched = {frozenset(event.link or ()) for event in own if event.kind != "impair"}
        for ends in dict.fromkeys([*states, *self.states()]):
            wanted = states.get(ends)
            impairment = wanted.impairment if wanted else Impairment()
            if self.impairments[ends] != impairment and ends not in impaired:
                self.set({ends: impairment})
            is_down = bool(wanted and wanted.down)
            if (ends in self._down) != is_down and frozenset(ends) not in switched:
                self.set_up(*ends, up=not is_down)

    def set_up(self, one: object, other: object, up: bool) -> None:
        ends = self.direction(one, other)
        with self._lock:
            state, at_s = "up" if up else "down", time.monotonic()
            with self.making(f"link_{state}", f"{one}-{other} went {state}", link=ends):
                self._switch(ends, up)
            self.rerouter.link_has_changed(*ends, at_s)

    def plug(self, host: str, *, up: bool) -> None:
        """Takes all of a host's links down or up, as part of an event that the caller notes."""
        with self._lock:
            for port in self._network.plan.nodes[host].interfaces:
                self._switch((host, port.peer), up)

    def _switch(self, ends: Direction, up: bool) -> None:
        """Takes both ends of a link down or up, or else leaves both as they were."""
        try:
            self._set_ports(ends, up)
        except BaseException:
            with suppress(LabError, OSError):
                self._set_ports(ends, up=ends not in self._down)
            raise
        finally:
            self.changed_at_s = time.monotonic()
        both = {ends, ends[::-1]}
        self._down = self._down - both if up else self._down | both

    def _set_ports(self, ends: Direction, up: bool) -> None:
        sides = [(self._network.nodes[near], far) for near, far in (ends, ends[::-1])]
        plan = self._network.routed
        for node, far in sides:
            interface = node.interface(far)
            script = [f"link set dev {interface} {'up' if up else 'down'}"]
            if up:
                script += linux.routing_script(plan, plan.nodes[node.name], interface)
            node.must(["ip", "-batch", "-"], script)
        if up:
            _wait_for_carrier(sides)

    def note(self, kind: str, message: str, node: str | None = None, **fields: Any) -> Event:
        """Records an event. Call it before the change, or the effect could precede its cause."""
        event = Event(at_s=time.monotonic(), kind=kind, node=node, message=message, **fields)
        self._changes.append(event)
        if threading.get_ident() in self._intervening:
            self.interventions.append(event)
        return event

    @contextmanager
    def making(
        self, kind: str, message: str, node: str | None = None, **fields: Any
    ) -> Iterator[None]:
        """Records the change to a link or a forwarder that the block makes, unless that fails."""
        event = self.note(kind, message, node, **fields)
        try:
            yield
        except BaseException:
            for events in (self._changes, self.interventions):
                with suppress(ValueError):
                    events.remove(event)
            raise
        self._made.append(event.model_copy(update={"at_s": time.monotonic()}))

    def made_since(self, start_s: float) -> list[Event]:
        """Returns the changes to links and forwarders, each timed at its completion."""
        return [event for event in self._made if event.at_s >= start_s]

    @contextmanager
    def intervening(self) -> Iterator[None]:
        """Marks the changes that this thread makes within the block as a user's."""
        self._intervening.add(threading.get_ident())
        try:
            yield
        finally:
            self._intervening.discard(threading.get_ident())

    def events_since(self, start: float) -> list[Event]:
        with self._lock:
            recent = [event for event in self._changes if event.at_s >= start]
        return [event.model_copy(update={"at_s": round(event.at_s - start, 6)}) for event in recent]

    def states(self) -> dict[Direction, LinkState]:
        """Returns the directions that are impaired or down."""
        with self._lock:
            return {
                ends: LinkState(
                    source=ends[0], target=ends[1], impairment=impairment, down=ends in self._down
                )
                for ends, impairment in self.impairments.items()
                if impairment or ends in self._down
            }

    def closed(self) -> frozenset[Direction]:
        """Returns the directions that pass nothing."""
        states = self.states().items()
        return frozenset(ends for ends, link in states if link.down or link.impairment.loss == 1)

    def drops(self) -> dict[Direction, Drops]:
        """Returns each direction's counters. They run on at least until the next `rest`."""
        with self._lock:
            return {ends: self._impairer.drops(*self._port(ends)) for ends in self._worst}

    def drops_unless_busy(self, direction: Direction) -> Drops | None:
        """Returns a direction's counters, or `None` at once while links change or drain."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            return self._impairer.drops(*self._port(direction))
        finally:
            self._lock.release()


def _wait_for_carrier(sides: list[tuple[NodeHandle, str]]) -> None:
    """Waits until both ends pass packets, which may take the kernel a second."""
    deadline = time.monotonic() + _CARRIER_WAIT_S
    for node, far in sides:
        while not node.is_up(node.interface(far)):
            if time.monotonic() > deadline:
                raise node.failure(f"the link to {far} did not come up")
            time.sleep(0.001)
