"""Mininet's classes, made to live in a holder. Only the API that Containernet shares is used."""

import logging
import subprocess
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from mcastlab.backends.emulator.holder import Holder
from mcastlab.errors import LabError, choose
from mcastlab.forwarders.base import SHARED_IN_RUN
from mcastlab.system import syscalls
from mcastlab.system.namespace_setup import mount_private_run

# Importing some versions of Mininet changes the class of every logger made afterwards.
_logger_class = logging.getLoggerClass()
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    # Containernet's modules import each other, which works only if this one comes first.
    import mininet.node  # noqa: F401
    from mininet.cli import CLI
    from mininet.link import Intf, Link
    from mininet.log import error, output
    from mininet.net import Mininet
    from mininet.node import Host
logging.setLoggerClass(_logger_class)
MininetPrompt, print_error, print_output = CLI, error, output


class HeldNode(Host):  # type: ignore[misc]
    """A Mininet host inside a holder, with a host name and a /run of its own."""

    # The lab has checked for the programs. Mininet's own check would call exit().
    isSetup = True

    def __init__(self, name: str, holder: Holder, **params: Any) -> None:
        self.holder = holder
        super().__init__(name, **params)
        if self.inNamespace:
            self._make_private_mounts()

    def _make_private_mounts(self) -> None:
        self.holder.call_within(self.pid, ["mnt"], partial(mount_private_run, SHARED_IN_RUN))

    def startShell(self, mnopts: str | None = None) -> None:
        # Without mnexec's -c, which closes descriptors one by one up to their limit.
        super().startShell(mnopts or "-d")

    def _popen(self, cmd: list[str], **params: Any) -> subprocess.Popen[Any]:
        # Mininet reads what ping and ifconfig say, and knows only their English.
        english = self.holder.environment | {"LANGUAGE": "en"}
        params = {**params, "env": params.get("env") or english, "close_fds": True}
        # The first process is the shell, whose namespaces all later ones join.
        return self.holder.spawn(cmd, self.pid, host_name=None if self.pid else self.name, **params)

    def popen(self, *args: Any, **kwargs: Any) -> Any:
        # The holder attaches the process; mnexec would look for our pid in another namespace.
        return super().popen(*args, **{"mncmd": [], "start_new_session": True, **kwargs})

    def read(self, size: int = 1024) -> Any:
        # Mininet keeps the terminal's far end open, and would wait for a dead shell for ever.
        while not self.readbuf and not self.pollOut.poll(200):
            if self.shell.poll() is not None:
                raise LabError(f"{self.name}: its shell ended with status {self.shell.returncode}.")
        return super().read(size)

    @property
    def inner_pid(self) -> int:
        """The shell's pid as processes in the lab know it."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return int(next(line for line in lines if line.startswith("NSpid:")).split()[-1])

    def start(self, controllers: object) -> None:
        """Mininet starts switches. A LAN's bridge is running already."""

    def connected(self) -> bool:
        return True

    def release(self) -> None:
        """Frees what Mininet keeps of a node whose processes have ended."""
        if self.shell:
            for registry in (self.inToNode, self.outToNode):
                registry.pop(self.master, None)
            self.cleanup()


class DockerNode(HeldNode):
    """A Mininet host whose network is a container's. Its shell has the host's files and tools."""

    def __init__(self, name: str, holder: Holder, container_pid: int, **params: Any) -> None:
        self._container_pid = container_pid
        super().__init__(name, holder, **params)

    def _popen(self, cmd: list[str], **params: Any) -> subprocess.Popen[Any]:
        if self.pid:
            return super()._popen(cmd, **params)
        # The shell itself: without mnexec's -n, which would make another network.
        argv = ["unshare", "--mount", "mnexec", "-d", *cmd[2:]]
        params["close_fds"] = True
        return self.holder.spawn(
            argv, None, network_of=self._container_pid, host_name=self.name, **params
        )

    def _make_private_mounts(self) -> None:
        super()._make_private_mounts()
        mount_sys = partial(syscalls.mount, "sysfs", "/sys", "sysfs")
        self.holder.call_within(self.pid, ["net", "mnt"], mount_sys)


class PlannedIntf(Intf):  # type: ignore[misc]
    """An interface that the plan configures, without the four ifconfig runs of Mininet's."""

    ip: str | None

    def config(self, **params: Any) -> dict[str, Any]:
        return {}

    def updateIP(self) -> Any:
        # The address of a bridged port is on its bridge, where ifconfig does not look.
        planned = self.ip
        self.ip = super().updateIP() or planned
        return self.ip


class LinkEnd(NamedTuple):
    node: HeldNode
    interface: str
    mac: str


_indexes = count(10_000)


def make_veths(pairs: Iterable[tuple[LinkEnd, LinkEnd]], holder: Holder) -> None:
    """Makes all pairs in one batch. Mininet runs a process for each, with pids of the host's."""

    def words(end: LinkEnd) -> str:
        # If the two ends had the same index, the kernel would take a second to notice a carrier.
        place = f"index {next(_indexes)} netns {end.node.inner_pid}"
        return f"name {end.interface} address {end.mac} {place}"

    script = "".join(
        f"link add {words(one)} type veth peer {words(other)}\n" for one, other in pairs
    )
    with holder.spawn(
        ["ip", "-batch", "-"], None, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        errors = process.communicate(script)[1]
    if process.returncode:
        raise LabError(f"cannot make a link: {errors.strip()}")


class HeldLink(Link):  # type: ignore[misc]
    @classmethod
    def makeIntfPair(
        cls, name1: str, name2: str, mac1: str, mac2: str, node1: Any, node2: Any, **_: Any
    ) -> None:
        make_veths([(LinkEnd(node1, name1, mac1), LinkEnd(node2, name2, mac2))], node1.holder)


class PlannedLink(Link):  # type: ignore[misc]
    """A link whose veth pair `make_veths` has made already."""

    @classmethod
    def makeIntfPair(cls, *arguments: Any, **options: Any) -> None:
        pass


class HeldMininet(Mininet):  # type: ignore[misc]
    def __init__(self, holder: Holder) -> None:
        node = partial(HeldNode, holder=holder)
        # Unless it is told that this was done, Mininet changes the host's sysctls for good.
        was_inited, Mininet.inited = Mininet.inited, True
        try:
            super().__init__(host=node, switch=node, link=HeldLink, controller=None, build=False)
        finally:
            Mininet.inited = was_inited
        self.built = True
        self.set_link: Callable[[str, str, bool], None] | None = None

    def configLinkStatus(self, src: str, dst: str, status: str) -> None:
        # Mininet's own would lose the link's routes for good, and no trial would know of the change.
        if self.set_link:
            self.set_link(src, dst, choose("a link's state", status, ("up", "down")) == "up")
