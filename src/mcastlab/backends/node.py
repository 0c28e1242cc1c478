"""The node handle: all that a trial may ask of a node, be it a namespace, a container or a host."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import IO, Any, Protocol, Self

from mcastlab.backends.qdiscs import Qdisc
from mcastlab.errors import LabError
from mcastlab.forwarders.base import ServiceDaemon
from mcastlab.plan.model import Node

COMMAND_TIMEOUT_S = 120
# Of a process that is not our child. No real status is this high.
UNKNOWN_STATUS = 256
_READINESS_PAUSE_S, _SOCKET_PAUSE_S = 0.05, 0.005
_LOG_TAIL_LINES, _LOG_TAIL_BYTES = 12, 4096
_MOST_UNLOGGED_BYTES = 1 << 20


def describe_exit(status: int) -> str:
    with suppress(ValueError):
        if status < 0:
            return f"was killed by {signal.Signals(-status).name}"
    return "has ended" if status == UNKNOWN_STATUS else f"ended with status {status}"


class Process(Protocol):
    """The part of `subprocess.Popen` that a program on another machine has too."""

    args: Any
    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, sig: int) -> None: ...

    def terminate(self) -> None: ...

    def kill(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


@dataclass(frozen=True)
class Daemon:
    node: "NodeHandle"
    name: str
    process: Process
    # What a user can do if it has died.
    remedy: str = ""

    @property
    def pids(self) -> list[int]:
        return self.node.pids(self.process)

    def check(self) -> None:
        if (status := self.process.poll()) is not None:
            what = f"dead daemon: {self.name} {describe_exit(status)}"
            raise self.node.failure(f"{what}. {self.remedy}" if self.remedy else what)


class NodeHandle(ABC):
    def __init__(self, planned: Node, log: IO[bytes]) -> None:
        self.planned = planned
        self.name = planned.name
        self.log = log
        # What a full disk has kept out of the log so far.
        self._unlogged, self._logging = b"", threading.Lock()
        self.daemons: list[Daemon] = []
        # Those of them that forward multicast, in the order of their start.
        self.forwarding: list[Daemon] = []
        # Those of its service that go on when the forwarder is killed.
        self.routing: list[Daemon] = []
        # The size of its forwarder's socket buffers, if a relay would get larger ones here.
        self.short_buffer_bytes: int | None = None

    # What each kind of node does in its own way.

    @abstractmethod
    def run(
        self, argv: Sequence[str], *, input: Any = None, timeout: float | None = None
    ) -> subprocess.CompletedProcess[Any]:
        """Runs a command to its end, with its output captured as text."""

    @abstractmethod
    def _spawn(self, argv: Sequence[str], **streams: Any) -> Process:
        """`streams` are stdin, stdout and stderr, as `subprocess.Popen` takes them. Unbuffered."""

    @abstractmethod
    def python_command(self, script: Path) -> list[str]:
        """The command that runs one of the lab's scripts, which need only Python 3.8 itself."""

    @abstractmethod
    def write(self, inside: str, text: str) -> None:
        """Writes a file that only this node has, and only root may read."""

    @abstractmethod
    def read_net(self, name: str) -> str:
        """One of the node's files in /proc/net. Empty if this kernel has none of that name."""

    @abstractmethod
    def read_device(self, interface: str, name: str) -> str:
        """One of an interface's files in /sys/class/net. Empty if the interface is gone."""

    @abstractmethod
    def set_sysctls(self, settings: Mapping[str, str]) -> None: ...

    @abstractmethod
    def qdiscs(self) -> list[Qdisc]: ...

    @abstractmethod
    def relay_status(self) -> Any:
        """What the node's mcastrelay says of itself. `None` if none answers."""

    @abstractmethod
    def grow_buffers(self, pid: int, size: int) -> tuple[int, int] | None:
        """`system.socket_buffers.grow_buffers` on the node's machine."""

    @abstractmethod
    def ask_vty(self, path: str, commands: Sequence[str]) -> list[str] | None:
        """What the FRR daemon with that socket answers to each. `None` if none does."""

    @abstractmethod
    def count_arrivals(self, devices: Sequence[str], port: int, is_ipv6: bool) -> Callable[[], int]:
        """Begins to count the UDP packets for a port. What it returns ends that, with their number."""

    @abstractmethod
    def process_stat(self, pid: int) -> str:
        """The text of /proc/PID/stat on the node's machine. Empty if that process is gone."""

    @abstractmethod
    def wall_clock_ns(self) -> int: ...

    @abstractmethod
    def outlet(self, path: Path) -> Path:
        """Where one of the lab's programs must write, for `collect` to leave the file at `path`."""

    @abstractmethod
    def collect(self, prefix: Path, *, are_finished: bool = True) -> None:
        """Brings the files whose paths begin so from the outlet. Finished ones leave it."""

    @abstractmethod
    def scratch_file(self, name: str) -> Path:
        """A path for `outlet` and `collect`, in a run that has no folder."""

    @abstractmethod
    def start_app(self, argv: Sequence[str], log: IO[bytes]) -> Process:
        """Starts a user's program, with all of its output in `log`."""

    @abstractmethod
    def signal_app(self, process: Process, which: int) -> None:
        """Signals what `start_app` started, and all that it has started in turn."""

    def network_inode(self) -> int | None:
        """The inode of the node's network namespace, if that is on this machine."""
        return None

    @property
    def outside(self) -> "NodeHandle":
        """The node's network with the machine's own files and programs, even for a container."""
        return self

    # What follows from those.

    @property
    def address(self) -> str | None:
        return self.planned.addresses.ipv4 if self.planned.addresses else None

    def interface(self, towards: object) -> str:
        """The name of the interface whose cable leads to that node."""
        return self.planned.towards(str(towards)).name

    def is_up(self, interface: str) -> bool:
        return self.read_device(interface, "operstate").strip() == "up"

    def mtu(self, interface: str) -> int:
        return int(self.read_device(interface, "mtu") or 0)

    def must(self, argv: Sequence[str], script: Sequence[str] = (), *, logged: bool = True) -> str:
        """Runs a command of the lab's own, with `script` as its input. It must work."""
        if logged:
            self.note(f"$ {shlex.join(argv)}", *(f"    {line}" for line in script))
        try:
            done = self.run(
                argv, input="".join(f"{line}\n" for line in script), timeout=COMMAND_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise self.failure(f"{shlex.join(argv)} took more than {COMMAND_TIMEOUT_S} s") from None
        except (FileNotFoundError, PermissionError) as error:
            raise self._cannot_start(argv, error) from error
        self.note(*done.stderr.splitlines())
        if done.returncode:
            raise self.failure(f"{shlex.join(argv)} {describe_exit(done.returncode)}")
        return str(done.stdout)

    def start(self, argv: Sequence[str], **streams: Any) -> Process:
        """Starts a program of the lab's own, with its output in the log unless redirected."""
        self.note_start(argv)
        usual = {"stdin": subprocess.DEVNULL, "stdout": self.log, "stderr": self.log}
        return self._spawn(argv, **usual | streams)

    def start_daemon(
        self, argv: Sequence[str], name: str | None = None, remedy: str = "", **streams: Any
    ) -> Daemon:
        """Starts a program whose end fails the run."""
        process = self.start(argv, **streams)
        self.daemons.append(Daemon(self, name or Path(argv[0]).name, process, remedy))
        return self.daemons[-1]

    def stop_daemon(self, daemon: Daemon, grace_s: float = 0) -> None:
        self.daemons = [other for other in self.daemons if other is not daemon]
        with daemon.process as process:
            with suppress(subprocess.TimeoutExpired):
                process.terminate()
                process.wait(grace_s)
            process.kill()

    def _start_service_daemon(self, argv: Sequence[str], name: str | None, place: int) -> Daemon:
        return self.start_daemon(argv, name)

    def start_forwarding(self, daemons: Sequence[ServiceDaemon]) -> None:
        """Starts a service's daemons, each once the one before it is ready."""
        for declared in daemons:
            place = len(self.routing) + len(self.forwarding)
            try:
                daemon = self._start_service_daemon(declared.argv, declared.name, place)
            except OSError as error:
                raise self._cannot_start(declared.argv, error) from error
            (self.forwarding if declared.forwards else self.routing).append(daemon)
            if declared.ready:
                complaint = f"{daemon.name} is not ready"
                self.wait_until(declared.ready, declared.ready_within_s, complaint)
            if declared.socket_bytes:
                self._give_buffers(daemon, declared.socket_bytes, declared.ready_within_s)
            for command in declared.then:
                self._run_beside_daemons(command)

    def _cannot_start(self, argv: Sequence[str], error: OSError) -> LabError:
        return LabError(f"{self.name}: cannot start {argv[0]}: {error.strerror}.")

    def _give_buffers(self, daemon: Daemon, size: int, timeout_s: float) -> None:
        """Waits for the daemon's UDP socket, and grows its buffers."""
        deadline = time.monotonic() + timeout_s
        while not (sizes := daemon.pids and self.grow_buffers(daemon.pids[0], size)):
            daemon.check()
            if time.monotonic() > deadline:
                raise self.failure(f"{daemon.name} has no UDP socket after {timeout_s:g} s")
            time.sleep(_SOCKET_PAUSE_S)
        granted, of_a_relay = sizes
        self.note(f"# {daemon.name} has socket buffers of {granted} bytes")
        self.short_buffer_bytes = granted if granted < of_a_relay else None

    def _run_beside_daemons(self, argv: Sequence[str]) -> None:
        """Unlike `must`, it runs in a container if the daemons do."""
        self.note(f"$ {shlex.join(argv)}")
        done = self.run(argv, timeout=COMMAND_TIMEOUT_S)
        self.note(*done.stdout.splitlines(), *done.stderr.splitlines())
        if done.returncode:
            raise self.failure(f"{shlex.join(argv)} {describe_exit(done.returncode)}")

    def wait_until(self, test: list[str], timeout_s: float, complaint: str) -> None:
        """Runs a command until it succeeds. Raises if that takes too long, or a daemon ends."""
        deadline, said = time.monotonic() + timeout_s, ""
        while (left_s := deadline - time.monotonic()) > 0:
            with suppress(subprocess.TimeoutExpired):
                done = self.run(test, timeout=left_s)
                if done.returncode == 0:
                    return
                said = done.stderr
            self.check()
            time.sleep(_READINESS_PAUSE_S)
        self.note(f"$ {shlex.join(test)}", *said.splitlines())
        raise self.failure(f"{complaint} after {timeout_s:g} s")

    def is_member(self, group: str) -> bool:
        """Whether any program here has joined that group."""
        packed = ip_address(group).packed
        if ":" in group:
            return packed.hex() in self.read_net("igmp6").split()
        return f"{int.from_bytes(packed, sys.byteorder):08X}" in self.read_net("igmp").split()

    def kill_forwarding(self) -> None:
        """Ends a service's daemons as a crash would, and without failing the run."""
        killed, self.forwarding = self.forwarding, []
        self.daemons = [daemon for daemon in self.daemons if daemon not in killed]
        for daemon in reversed(killed):
            daemon.process.kill()
        for daemon in killed:
            self.stop_daemon(daemon)

    def pids(self, process: Process) -> list[int]:
        """The pids, on the node's machine, of a program that `start` started."""
        return [process.pid]

    def suspended_daemons(self) -> list[str]:
        def is_suspended(daemon: Daemon) -> bool:
            stat = "".join(map(self.process_stat, daemon.pids[:1]))
            return stat.rpartition(") ")[2].startswith(("t", "T"))

        return [daemon.name for daemon in self.daemons if is_suspended(daemon)]

    def check(self) -> None:
        """Raises if the node, or one of its daemons, has ended."""
        for daemon in self.daemons:
            # Another thread may have stopped it meanwhile.
            if daemon.process.poll() is not None and daemon in self.daemons:
                daemon.check()

    def note(self, *lines: str) -> None:
        """Adds to the log. On a full disk the lines wait, so that no change stops half made."""
        with self._logging:
            text = self._unlogged + "".join(f"{line}\n" for line in lines).encode()
            with suppress(OSError):
                while text:
                    text = text[self.log.write(text) :]
            self._unlogged = text[-_MOST_UNLOGGED_BYTES:]

    def note_start(self, argv: Sequence[str]) -> None:
        self.note(f"$ {shlex.join(argv)} &")

    def log_tail(self, log: IO[bytes] | None = None) -> list[str]:
        descriptor = (log or self.log).fileno()
        start = max(0, os.fstat(descriptor).st_size - _LOG_TAIL_BYTES)
        tail = os.pread(descriptor, _LOG_TAIL_BYTES, start) + (b"" if log else self._unlogged)
        return tail.decode(errors="replace").splitlines()[-_LOG_TAIL_LINES:]

    def failure(self, what: str, log: IO[bytes] | None = None) -> LabError:
        """An error that shows the end of this node's log, or of that one."""
        shown = "".join(f"\n  | {line}" for line in self.log_tail(log))
        return LabError(f"{self.name}: {what}. Its log ends:{shown}")
