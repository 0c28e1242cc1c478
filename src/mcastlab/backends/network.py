"""A live network as a trial sees it, and what makes one."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Annotated, Protocol, Self

from pydantic import GetPydanticSchema

from mcastlab.backends.impairers.base import Impairer
from mcastlab.backends.node import NodeHandle, Process
from mcastlab.errors import InputError, LabError
from mcastlab.forwarders.base import Forwarder, ServiceDaemon
from mcastlab.plan.model import Plan
from mcastlab.results import Clock, CpuLoad, Environment, Results, Substitute
from mcastlab.spec import limits
from mcastlab.spec.model import Model


class MachineLoad(Model):
    """What the lab's machines did while they were watched."""

    cpu: CpuLoad
    duration_s: float
    # Time in which the kernel forwarded outside any process. `None` where that is not timed.
    interrupts_s: float | None
    # Packets dropped, in any namespace, because a CPU's input queue was full.
    backlog_drops: int
    clock_step_s: float


class LoadWatch(Protocol):
    def sample(self) -> None:
        """Call it a few times a second."""

    def read(self) -> MachineLoad: ...


# Keeps a process on a node to one CPU.
Pin = Callable[[NodeHandle, Process], None]


def _run_what_works(node: NodeHandle, commands: Iterable[Sequence[str]]) -> None:
    """Takes back a change that has failed, without knowing how far it came."""
    for command in commands:
        with suppress(LabError, OSError):
            node.must(command)


class Network(ABC):
    """Live nodes and links, with working unicast. `start_forwarder` adds multicast."""

    # Whether `share_forwarding` can do anything.
    has_second_cpu = False
    # Of packets times receivers, in one trial.
    most_records = limits.MAX_RECORDS

    def __init__(self, plan: Plan, forwarder: Forwarder) -> None:
        self.plan, self.forwarder = plan, forwarder
        # The plan whose static routes are in force. They may go around a link that is down.
        self.routed = plan
        self._killed: set[str] = set()

    @property
    def follows_joins(self) -> bool:
        """Whether a receiver must join to get a stream."""
        return self.plan.mode != "unicast" and (
            self.forwarder.follows_joins or self.plan.has_snooping
        )

    @property
    @abstractmethod
    def nodes(self) -> Mapping[str, NodeHandle]: ...

    @abstractmethod
    def start_forwarder(self) -> None: ...

    def await_connections(self, timeout_s: float) -> bool:
        """Waits until each service says that it is connected. Returns whether any can say so."""
        can_tell = False
        for name, service in self.forwarder.services(self.plan).items():
            if service.connected:
                complaint = f"{self.forwarder.name} is not connected"
                self.nodes[name].wait_until(service.connected, timeout_s, complaint)
                can_tell = True
        return can_tell

    @abstractmethod
    def watch(self) -> LoadWatch:
        """Begins to watch the CPUs and clocks of the machines that the nodes share."""

    def clock_of(self, name: str) -> object:
        """Returns something that is equal for nodes that read the same clock."""
        return None

    def compare_clocks(self, reference: str) -> Callable[[], Mapping[str, Clock]]:
        """Begins to compare clocks before a stream, and returns the function to call after it.

        That function returns each bounded offset of a clock that is not the `reference` node's.
        """
        return dict

    def share_forwarding(
        self, links: Iterable[tuple[str, str]]
    ) -> AbstractContextManager[Pin | None]:
        """Has a second CPU forward what crosses those links. Yields `None` if it cannot."""
        return nullcontext()

    @property
    def killed(self) -> list[str]:
        return sorted(self._killed)

    def is_killed(self, name: str) -> bool:
        return name in self._killed

    def route_groups(self, groups: list[str]) -> None:
        """Has the forwarders route the given single groups, in place of the plan's so far."""
        earlier = self.routed
        if groups != earlier.groups:
            self.plan = self.plan.model_copy(update={"groups": groups})
            self.routed = earlier.model_copy(update={"groups": groups})
            self.on_each_node(lambda name: self.reconfigure_forwarder(name, earlier))

    def kill_forwarder(self, name: str) -> None:
        """Ends a node's forwarder as a crash would, and without failing the run."""
        node = self.nodes[name]
        if name in self._killed:
            return
        self._killed.add(name)
        if node.forwarding:
            node.kill_forwarding()
        elif service := self.forwarder.service(self.plan, node.planned):
            try:
                for command in service.undo:
                    node.must(command)
            except BaseException:
                self._killed.discard(name)
                _run_what_works(node, service.restart_commands())
                raise

    def restart_forwarder(self, name: str, daemons: Sequence[ServiceDaemon] | None = None) -> None:
        """Starts a forwarder that was killed: as it was, or as those daemons."""
        node = self.nodes[name]
        if service := self.forwarder.service(self.routed, self.routed.nodes[name]):
            try:
                for command in service.restart_commands():
                    node.must(command)
                usual = [daemon for daemon in service.daemons if daemon.forwards]
                node.start_forwarding(daemons or usual)
            except BaseException:
                node.kill_forwarding()
                _run_what_works(node, service.undo)
                raise
        self._killed.discard(name)

    def reconfigure_forwarder(self, name: str, earlier: Plan) -> None:
        """Gives a node's forwarder the files for the routes in force, if they were others before."""
        node = self.nodes[name]
        before = self.forwarder.service(earlier, earlier.nodes[name])
        service = self.forwarder.service(self.routed, self.routed.nodes[name])
        if service is None or service == before:
            return
        for path, text in service.files.items():
            node.write(path, text)
        if name in self._killed:
            return
        if not self.forwarder.reloads:
            self.kill_forwarder(name)
            self.restart_forwarder(name)
        elif node.forwarding:
            for daemon in node.forwarding:
                daemon.process.send_signal(signal.SIGHUP)
        else:
            for command in service.commands:
                node.must(command)

    def on_each_node(self, work: Callable[[str], None]) -> None:
        """Calls `work` with each node's name, for several at once."""
        # More threads than CPUs, because nft and ip mostly wait for the kernel.
        pool = ThreadPoolExecutor(min(16, 4 * len(os.sched_getaffinity(0))))
        try:
            list(pool.map(work, self.nodes))
        finally:
            pool.shutdown(cancel_futures=True)

    def check_daemons(self) -> None:
        for node in self.nodes.values():
            node.check()


@dataclass(frozen=True)
class Blueprint:
    """What a backend is to build."""

    plan: Plan
    # A forwarder, its name, or "auto". Only a name can travel in a job.
    forwarder: Annotated[str | Forwarder, GetPydanticSchema(lambda _, schema_of: schema_of(str))]
    # By node: the programs that captures and tests will run there, beyond the lab's own.
    tools: Mapping[str, frozenset[str]]

    def with_tools(self, more: Mapping[str, Iterable[str]]) -> Self:
        added = {name: self.tools.get(name, frozenset()).union(more[name]) for name in more}
        return replace(self, tools={**self.tools, **added})

    def check_can_travel(self, destination: str) -> None:
        if isinstance(asked := self.forwarder, Forwarder):
            raise InputError(
                f"{asked.name} exists only in this process, and cannot be sent to {destination}."
            )

    def with_captures(self) -> Self:
        return self.with_tools({link.a: ["tcpdump"] for link in self.plan.links})

    @property
    def captures(self) -> bool:
        return any("tcpdump" in tools for tools in self.tools.values())


@dataclass(frozen=True)
class BuildContext:
    """The run that a network is built for."""

    # A backend adds what it learns of the machines.
    results: Results
    folder: Path | None
    open_log: Callable[[str], IO[bytes]]
    progress: Callable[[str], None]
    announce: Callable[[str], None]
    # What will take the network down again.
    resources: ExitStack


@dataclass(frozen=True)
class Built:
    network: Network
    impairer: Impairer
    # What stands in for the forwarder, and for the impairer.
    forwarder_substitute: Substitute | None
    impairer_substitute: Substitute | None


class Backend(Protocol):
    """Where nodes live."""

    def check(self, blueprint: Blueprint, progress: Callable[[str], None]) -> None:
        """Raises if it is already clear that the blueprint cannot be built."""

    def describe(self, seed: int, command: list[str] | None = None) -> Environment:
        """The machine, as far as it is known before anything is built."""

    def build(self, blueprint: Blueprint, context: BuildContext) -> Built: ...
