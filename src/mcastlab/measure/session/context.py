"""What all measurements on a live network share, and what the lab observes during each."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from mcastlab.backends.impairers.base import Drops
from mcastlab.backends.impairers.links import Direction, Links
from mcastlab.backends.network import Network
from mcastlab.errors import InputError
from mcastlab.forwarders.base import Forwarder
from mcastlab.measure.evaluate.validity import ValidityEvidence
from mcastlab.measure.observe.cpu import trial_load
from mcastlab.measure.observe.flow_observer import FlowObserver
from mcastlab.measure.session.draws import Draws
from mcastlab.results import AnyTrial, CpuLoad, Event, Reroute, Substitute
from mcastlab.results.recorder import Recorder, timestamp

T = TypeVar("T")
TrialType = TypeVar("TrialType", bound=AnyTrial)


class Abandoned(Exception):
    """Nobody waits for the measurement any more. It stores nothing, and the network goes on."""


@dataclass
class LabContext:
    """A live network, and where its trials go."""

    network: Network
    links: Links
    flow_observer: FlowObserver
    variant: str
    recorder: Recorder
    plan_name: str
    progress: Callable[[str], None]
    announce: Callable[[str], None]
    is_capturing: bool
    # How often a trial that the machine has spoiled is tried again.
    retries: int
    # Whether each packet is timed at each port. It may change between trials.
    per_hop: bool = False
    draws: Draws = field(default_factory=Draws)
    # What runs beside the trials at the moment.
    background: list[str] = field(default_factory=list)
    # The groups that are being watched.
    watched: list[str] = field(default_factory=list)
    # Those of the sockets of an overlay's peers.
    tunnel_ports: set[int] = field(default_factory=set)
    # Another thread sets it to give up the measurement under way.
    abandoned: threading.Event = field(default_factory=threading.Event)
    # When each capture that came and went beside the trials has ended, on the monotonic clock.
    captures_ended_s: dict[object, float] = field(default_factory=dict)

    @property
    def forwarder(self) -> Forwarder:
        return self.network.forwarder

    def announce_once(self, substitute: Substitute | None) -> None:
        known = self.recorder.results.environment.substitutes
        if substitute and substitute not in known:
            known.append(substitute)
            self.announce(substitute.message)

    def show_waiting(self, message: str) -> None:
        """Shows progress, at a point where the measurement can be given up cleanly."""
        self.progress(message)
        if self.abandoned.is_set():
            self.abandoned.clear()
            raise Abandoned

    @contextmanager
    def capturing_beside(self) -> Iterator[None]:
        """Has the trials that overlap the block say that packets were captured."""
        self.captures_ended_s[capture := object()] = math.inf
        try:
            yield
        finally:
            self.captures_ended_s[capture] = time.monotonic()

    @contextmanager
    def timing_each_hop(self) -> Iterator[None]:
        """Sets `per_hop` for the trials of the block."""
        before, self.per_hop = self.per_hop, True
        try:
            yield
        finally:
            self.per_hop = before

    def has_captured_since(self, start_s: float) -> bool:
        return self.is_capturing or max(self.captures_ended_s.values(), default=0) > start_s

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt`, which records trials, again while the machine spoils one of them."""
        self.check_not_watching()
        trials, number = self.recorder.results.trials, 1
        while True:
            earlier = len(trials)
            with self.recorder.labelling(attempt=number):
                outcome = attempt()
            spoiled = next((trial for trial in trials[earlier:] if trial.spoiled_by), None)
            # What a user changed meanwhile would not happen again.
            if spoiled is None or spoiled.interventions or number > self.retries:
                return outcome
            self.announce(
                f"Trial {spoiled.id} is tried again ({number} of {self.retries}): {spoiled.spoiled_by}."
            )
            self.recorder.supersede(len(trials) - earlier)
            number += 1

    def draw_events(self) -> None:
        """Draws the next measurement's events, which all attempts at it then share."""
        self.check_not_watching()
        self.draws.draw(self.network.plan)

    def check_not_watching(self) -> None:
        if self.watched:
            raise InputError(
                "a watch is under way, and nothing else can be measured until it ends."
            )

    def set_forwarder(self, name: str, *, running: bool) -> None:
        """Kills a node's forwarder or starts it again, as an event. Does nothing if it is so."""
        if running and self.network.is_killed(name):
            with self.links.making("restart", f"the forwarder on {name} was started again", name):
                self.network.restart_forwarder(name)
        elif not (running or self.network.is_killed(name)):
            with self.links.making("kill", f"the forwarder on {name} was killed", name):
                self.network.kill_forwarder(name)

    def rest(self) -> None:
        """Waits until nothing of earlier trials is left on the links. Background traffic stays."""
        if not (self.background or self.watched):
            self.links.rest()


def events_from(start_s: float, events: Iterable[Event]) -> list[Event]:
    """Returns copies of events, whose times count from `start_s`."""
    return [event.model_copy(update={"at_s": round(event.at_s - start_s, 6)}) for event in events]


@dataclass(frozen=True)
class Observed:
    """What the lab itself saw during a measurement. Times count from its start."""

    cpu: CpuLoad
    events: list[Event]
    interventions: list[str]
    # Each time that static routes were replaced.
    reroutes: list[Reroute]
    evidence: ValidityEvidence
    # The other fields that trials of all kinds have: where and when it ran.
    setting: dict[str, object]

    def make_trial(self, model: type[TrialType], /, **fields: object) -> TrialType:
        """Makes a trial of these fields and of what was observed."""
        own = {"events": self.events, "interventions": self.interventions}
        return model.model_validate(fields | self.setting | own | {"cpu": self.cpu.model_copy()})


class Observation:
    """Watches the machine and the links, from when it is made."""

    def __init__(self, context: LabContext) -> None:
        self._context = context
        self._started = timestamp()
        self._links, self._killed = context.links.states(), context.network.killed
        self._drops = context.links.drops()
        self.watch = context.network.watch()
        self._duration_s = 0.0
        self.start = time.monotonic()

    def load(self, sent: int = 0, send_cpu_us: float | None = None) -> CpuLoad:
        """Returns how busy the machine has been. Call it when the traffic has ended."""
        machine = self.watch.read()
        self._duration_s = machine.duration_s
        return trial_load(machine, sent, send_cpu_us)

    def events(self) -> list[Event]:
        return self._context.links.events_since(self.start)

    def drops(self) -> dict[Direction, Drops]:
        now = self._context.links.drops()
        return {ends: drops.since(self._drops.get(ends)) for ends, drops in now.items()}

    def start_ns(self, name: str) -> int:
        """Returns the observation's start on a node's wall clock, by which packets are timed."""
        now_ns = self._context.network.nodes[name].wall_clock_ns()
        return now_ns - round((time.monotonic() - self.start) * 1e9)

    def _reroutes(self) -> list[Reroute]:
        return [
            reroute.model_copy(update={"at_s": reroute.at_s - self.start})
            for reroute in self._context.links.rerouter.history
            if reroute.at_s >= self.start
        ]

    def finish(self, cpu: CpuLoad) -> Observed:
        context, plan = self._context, self._context.network.plan
        meeting = plan.rendezvous if context.forwarder.uses_rendezvous else None
        changes = (event for event in context.links.interventions if event.at_s >= self.start)
        return Observed(
            cpu=cpu,
            events=self.events(),
            interventions=[event.message for event in changes],
            reroutes=self._reroutes(),
            evidence=self._evidence(),
            setting={
                "topology": plan.topology,
                "mode": plan.mode,
                "variant": context.variant,
                "forwarder": context.forwarder.name,
                "rendezvous": meeting.router if meeting else None,
                "plan": context.plan_name,
                "machine": context.recorder.results.environment.machine,
                "started": self._started,
                "impairments": list(self._links.values()),
                "background": list(context.background),
                "killed": self._killed,
            },
        )

    def _evidence(self) -> ValidityEvidence:
        drops, machine = self.drops().values(), self.watch.read()
        environment = self._context.recorder.results.environment
        limits = map(environment.kernel_limits.get, ("net.core.rmem_max", "net.core.wmem_max"))
        least = min(map(int, filter(None, limits)), default=None)
        return ValidityEvidence(
            emulated_cpu=environment.emulated_cpu,
            most_buffer_bytes=least if environment.root is False else None,
            short_buffers={
                name: node.short_buffer_bytes
                for name, node in self._context.network.nodes.items()
                if node.short_buffer_bytes
            },
            duration_s=self._duration_s,
            backlog_drops=machine.backlog_drops,
            clock_step_s=machine.clock_step_s,
            impairer_overruns=sum(drop.overrun for drop in drops),
            impairer_tardy_share=max(
                (drop.tardy / max(drop.departed, 100) for drop in drops), default=0
            ),
            capturing=self._context.has_captured_since(self.start),
        )
