"""Builds a plan's nodes and links on this machine, and takes them down again."""

import os
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from mcastlab.backends.emulator.docker.fleet import Fleet
from mcastlab.backends.emulator.docker.node import ContainerNode
from mcastlab.backends.emulator.docker.recipes import Recipe
from mcastlab.backends.emulator.holder import Holder
from mcastlab.backends.emulator.host_names import HOSTS_FILE, hosts_file
from mcastlab.backends.emulator.mininet_parts import (
    DockerNode,
    HeldMininet,
    HeldNode,
    LinkEnd,
    PlannedIntf,
    PlannedLink,
    make_veths,
)
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.backends.impairers import detour
from mcastlab.backends.network import LoadWatch, MachineLoad, Network, Pin
from mcastlab.backends.node import NodeHandle, Process
from mcastlab.errors import LabError
from mcastlab.forwarders.base import KEY_FILE, Forwarder, ServiceDaemon
from mcastlab.plan import linux
from mcastlab.plan.model import Interface, Plan
from mcastlab.system import netlink
from mcastlab.system.cpu_clocks import CpuWatch
from mcastlab.system.namespace_setup import cover_file


class _LocalWatch:
    def __init__(self, nodes: Collection[LiveNode]) -> None:
        networks = {node.network_inode() for node in nodes}
        daemons = [
            (f"{node.name}/{daemon.name}", partial(node.pids, daemon.process))
            for node in nodes
            for daemon in node.daemons
        ]
        self._watch = CpuWatch(daemons, networks)

    def sample(self) -> None:
        self._watch.sample()

    def read(self) -> MachineLoad:
        return MachineLoad.model_validate(self._watch.read())


def _allow_filters(node: LiveNode, devices: list[str]) -> None:
    """Adds the clsact qdisc. A kernel without it still runs the labs that need no filter."""
    if devices:
        with suppress(OSError):
            node.in_network(partial(netlink.add_clsact, devices))


class EmulatedNetwork(Network):
    def __init__(
        self, plan: Plan, forwarder: Forwarder, open_log: Callable[[str], IO[bytes]]
    ) -> None:
        super().__init__(plan, forwarder)
        self.has_second_cpu = len(os.sched_getaffinity(0)) > 1
        self._nodes: dict[str, LiveNode] = {}
        self._open_log = open_log
        self._key = secrets.token_hex(32)
        self._holder = Holder()
        self._resources = ExitStack()
        self.mininet = HeldMininet(self._holder)

    @property
    def nodes(self) -> dict[str, LiveNode]:
        return self._nodes

    def build(self, recipes: Mapping[str, Recipe], progress: Callable[[str], None]) -> None:
        """Makes the nodes and links, with working unicast. Nodes with a recipe are containers."""
        self._holder.start()
        self._name_the_nodes()
        fleet = self._resources.enter_context(closing(Fleet(self._holder)))
        containers = fleet.start(self.plan, recipes, progress)
        for name, planned in self.plan.nodes.items():
            add = self.mininet.addSwitch if planned.role == "lan" else self.mininet.addHost
            log = self._resources.enter_context(self._open_log(name))
            if running := containers.get(name):
                kind = partial(DockerNode, holder=self._holder, container_pid=running.pid)
                pid = add(name, cls=kind, inNamespace=True, ip=None).pid
                self.nodes[name] = ContainerNode(planned, self._holder, pid, log, running)
            else:
                pid = add(name, inNamespace=True, ip=None).pid
                self.nodes[name] = LiveNode(planned, self._holder, pid, log)
            self.nodes[name].set_sysctls(linux.sysctls(self.plan, planned))
        self._add_links()
        self.on_each_node(self._configure)

    def _name_the_nodes(self) -> None:
        """Covers /etc/hosts in the holder, whose mounts each node starts with."""
        # Only a file that is there can be covered.
        with suppress(FileNotFoundError):
            names = hosts_file(self.plan, Path(HOSTS_FILE).read_bytes())
            cover = partial(cover_file, HOSTS_FILE, names)
            self._holder.call_within(self._holder.pid, ["mnt"], cover)

    def _add_links(self) -> None:
        nodes = self.plan.nodes
        ports = [
            (nodes[link.a].towards(link.b), nodes[link.b].towards(link.a))
            for link in self.plan.links
        ]

        def end(port: Interface) -> LinkEnd:
            return LinkEnd(self.mininet[self.plan.owner(port).name], port.name, port.mac)

        make_veths(((end(near), end(far)) for near, far in ports), self._holder)
        for near, far in ports:
            made = self.mininet.addLink(
                far.peer,
                near.peer,
                cls=PlannedLink,
                intfName1=near.name,
                intfName2=far.name,
                addr1=near.mac,
                addr2=far.mac,
                intf=PlannedIntf,
            )
            for intf, port in ((made.intf1, near), (made.intf2, far)):
                if port.addresses:
                    intf.ip, intf.prefixLen = port.addresses.ipv4, 24

    def _configure(self, name: str) -> None:
        node = self.nodes[name]
        # Linux is slow to add a qdisc to a device that is up.
        _allow_filters(node, [port.name for port in node.planned.interfaces])
        node.must(["ip", "-batch", "-"], linux.ip_script(self.plan, node.planned))
        _allow_filters(node, detour.watched_taps(node.planned))
        if script := linux.bridge_script(self.plan, node.planned):
            node.must(["bridge", "-batch", "-"], script)

    def _start_service(self, name: str) -> None:
        node = self.nodes[name]
        if (service := self.forwarder.service(self.plan, node.planned)) is None:
            return
        for folder in service.folders:
            node.make_private(folder)
        for path, text in service.files.items():
            node.note(f"# {path}", *(f"    {line}" for line in text.splitlines()))
            node.write(path, text)
        if service.needs_key:
            node.write(KEY_FILE, self._key)
        for command in service.commands:
            node.must(command)
        node.start_forwarding(service.daemons)

    def start_forwarder(self) -> None:
        self.on_each_node(self._start_service)
        for node in self.nodes.values():
            if isinstance(node, ContainerNode):
                node.start_command()

    def restart_forwarder(self, name: str, daemons: Sequence[ServiceDaemon] | None = None) -> None:
        super().restart_forwarder(name, daemons)
        if isinstance(node := self.nodes[name], ContainerNode):
            node.restart_command()

    def watch(self) -> LoadWatch:
        return _LocalWatch(self.nodes.values())

    @contextmanager
    def share_forwarding(self, links: Iterable[tuple[str, str]]) -> Iterator[Pin | None]:
        """Steers the links' packets to a second CPU, which ends the sender's system call there."""
        own, other = sorted(os.sched_getaffinity(0))[:2]

        def pin(node: NodeHandle, process: Process) -> None:
            with suppress(ProcessLookupError, IndexError):
                os.sched_setaffinity(node.pids(process)[0], [own])

        steered = []
        try:
            for near, far in links:
                node = self.nodes[far]
                steering = node.path(f"/sys/class/net/{node.interface(near)}/queues/rx-0/rps_cpus")
                with suppress(OSError):
                    steering.write_text(f"{1 << other % 32:x}" + ",00000000" * (other // 32))
                    steered.append(steering)
            yield pin if steered else None
        finally:
            for steering in steered:
                with suppress(OSError):
                    steering.write_text("0")

    def check_daemons(self) -> None:
        for name, node in self.nodes.items():
            shell = self.mininet[name].shell
            if shell is None or shell.poll() is not None:
                raise LabError(f"{name}: the node has been stopped or killed.")
            node.check()

    def close(self) -> None:
        """Kills everything at once. The kernel then removes the links with their namespaces."""
        with self._resources:
            self._holder.close()
            for live in self.nodes.values():
                for daemon in live.daemons:
                    live.stop_daemon(daemon)
            for node in self.mininet.values():
                if isinstance(node, HeldNode):
                    node.release()
