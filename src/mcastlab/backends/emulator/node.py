"""A node that is a set of namespaces on this machine."""

import os
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from mcastlab.backends.emulator.holder import Holder
from mcastlab.backends.node import NodeHandle, Process
from mcastlab.backends.qdiscs import Qdisc, parse_qdiscs
from mcastlab.forwarders.base import check_private, is_in_own_run
from mcastlab.plan.model import Node
from mcastlab.system import netlink
from mcastlab.system.namespace_setup import mount_empty, write_for_root, write_sysctls
from mcastlab.system.port_counter import PortCounter
from mcastlab.system.relay_status import ask_status
from mcastlab.system.socket_buffers import grow_buffers
from mcastlab.system.vty import ask_vty

T = TypeVar("T")


def _read_if_there(path: Path) -> str:
    with suppress(FileNotFoundError, ProcessLookupError):
        return path.read_text()
    return ""


class RunsByPopen(ABC):
    @abstractmethod
    def popen(self, argv: Sequence[str] | str, **options: Any) -> subprocess.Popen[Any]: ...

    def run(
        self,
        argv: Sequence[str] | str,
        *,
        input: Any = None,
        timeout: float | None = None,
        check: bool = False,
        capture_output: bool = True,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """`subprocess.run` on this node, with its output captured as text."""
        defaults: dict[str, Any] = {
            "stdin": subprocess.DEVNULL if input is None else subprocess.PIPE
        }
        if capture_output:
            defaults |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if options.get("text", True):
            defaults |= {"text": True, "errors": "replace"}
        with self.popen(argv, **defaults | options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            except BaseException:
                process.kill()
                raise
        done = subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
        if check:
            done.check_returncode()
        return done


class LiveNode(RunsByPopen, NodeHandle):
    def __init__(self, planned: Node, holder: Holder, pid: int, log: IO[bytes]) -> None:
        super().__init__(planned, log)
        # The pid of a process in the node's namespaces, as nsenter on the host takes it.
        self.pid = pid
        self._holder = holder
        self._private_folders: list[str] = []

    def popen(self, argv: Sequence[str] | str, **options: Any) -> subprocess.Popen[Any]:
        """`subprocess.Popen` on this node. The process ends with the lab at the latest."""
        # Its own session keeps the terminal's Ctrl-C for the caller to act on.
        options.setdefault("start_new_session", "process_group" not in options)
        return self._holder.spawn(argv, self.pid, **options)

    def _spawn(self, argv: Sequence[str], **streams: Any) -> subprocess.Popen[bytes]:
        return self.popen(argv, bufsize=0, **streams)

    def start_app(self, argv: Sequence[str], log: IO[bytes]) -> Process:
        return self.popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def signal_app(self, process: Process, which: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, which)

    def python_command(self, script: Path) -> list[str]:
        return [sys.executable, "-I", "-S", str(script)]

    def outlet(self, path: Path) -> Path:
        root = self.path("")
        return Path("/", path.relative_to(root)) if path.is_relative_to(root) else path

    def collect(self, prefix: Path, *, are_finished: bool = True) -> None:
        """Does nothing, since the node's programs write straight to the caller's files."""

    def scratch_file(self, name: str) -> Path:
        # It goes with the node, even after SIGKILL.
        return self.path(f"/run/{name}")

    def qdiscs(self) -> list[Qdisc]:
        return parse_qdiscs(*self.in_network(netlink.qdiscs))

    def _socket(self, family: int) -> socket.socket:
        return self.in_network(partial(socket.socket, family))

    def relay_status(self) -> Any:
        relay, table = self.planned.relay, Path(f"/proc/{self.pid}/net/unix")
        return ask_status(relay.tap, self._socket, table.read_bytes) if relay else None

    def grow_buffers(self, pid: int, size: int) -> tuple[int, int] | None:
        return grow_buffers(pid, size)

    def ask_vty(self, path: str, commands: Sequence[str]) -> list[str] | None:
        return ask_vty(str(self.path(path)), list(commands))

    def count_arrivals(self, devices: Sequence[str], port: int, is_ipv6: bool) -> Callable[[], int]:
        return self.in_network(partial(PortCounter, list(devices), port, is_ipv6)).finish

    def wall_clock_ns(self) -> int:
        return time.time_ns()

    def network_inode(self) -> int:
        return Path(f"/proc/{self.pid}/ns/net").stat().st_ino

    def path(self, inside: str) -> Path:
        """Returns the path by which the caller reaches a file as the node sees it."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def read_net(self, name: str) -> str:
        return _read_if_there(Path(f"/proc/{self.pid}/net/{name}"))

    def read_device(self, interface: str, name: str) -> str:
        return _read_if_there(self.path(f"/sys/class/net/{interface}/{name}"))

    def process_stat(self, pid: int) -> str:
        return _read_if_there(Path(f"/proc/{pid}/stat"))

    def _in_mounts(self, work: Callable[[], T]) -> T:
        """Calls `work` in the node's mounts. From `path`, a link such as /var/run leads to the host."""
        return self._holder.call_within(self.pid, ["mnt"], work)

    def make_private(self, folder: str) -> None:
        """Gives the node an empty folder of its own at that path."""
        real = self._in_mounts(Path(folder).resolve)
        if is_in_own_run(str(real)):
            self._in_mounts(partial(real.mkdir, parents=True, exist_ok=True))
        elif self._in_mounts(real.is_dir):
            self._in_mounts(partial(mount_empty, str(real)))
        else:
            raise self.failure(f"a private {folder} needs a folder of that name to cover")
        self._private_folders.append(folder)

    def write(self, inside: str, text: str) -> None:
        check_private(inside, self._private_folders)
        self._in_mounts(partial(write_for_root, inside, text))

    def in_network(self, work: Callable[[], T]) -> T:
        """Calls `work` in the node's network namespace. Without root, it must be picklable."""
        return self._holder.call_within(self.pid, ["net"], work)

    def set_sysctls(self, settings: Mapping[str, str]) -> None:
        # By the lab's own /proc, because a container's has its settings read-only.
        self._holder.call_within(self.pid, ["net", "mnt"], partial(write_sysctls, dict(settings)))
