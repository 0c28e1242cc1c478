"""A node that a physical host plays, reached through that host's agent."""

import base64
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from mcastlab.backends.hosts.agent import Agent
from mcastlab.backends.node import COMMAND_TIMEOUT_S, Daemon, NodeHandle, Process
from mcastlab.backends.qdiscs import Qdisc, parse_qdiscs
from mcastlab.forwarders.base import CONFIG_FOLDER, check_private
from mcastlab.plan.model import Node
from mcastlab.remote.process import RemoteProcess
from mcastlab.spec.limits import MAX_TRIAL_S

_OUTLET = Path("/run/outlet")
_CLOCK_READINGS = 5


class HostNode(NodeHandle):
    def __init__(
        self, planned: Node, log: IO[bytes], agent: Agent, python: str, scratch: Path
    ) -> None:
        super().__init__(planned, log)
        self.agent = agent
        self._python, self._scratch = python, scratch

    def _call(self, name: str, *arguments: object, takes_s: float = 0) -> Any:
        return self.agent.call(name, self.name, *arguments, takes_s=takes_s)

    def run(
        self, argv: Sequence[str], *, input: Any = None, timeout: float | None = None
    ) -> subprocess.CompletedProcess[Any]:
        done = self._call("run", list(argv), input, timeout, takes_s=timeout or MAX_TRIAL_S)
        if done is None:
            raise subprocess.TimeoutExpired(argv, timeout or 0)
        return subprocess.CompletedProcess(argv, *done)

    def _start(
        self, call: str, argv: Sequence[str], streams: Sequence[int | None], *arguments: object
    ) -> RemoteProcess:
        connection = self.agent.begin(call, self.name, list(argv), *arguments)
        process = RemoteProcess(connection, argv, streams, self.agent.explain)
        try:
            process.wait_for_start(COMMAND_TIMEOUT_S)
        except BaseException:
            connection.close()
            with process:
                raise
        return process

    def _route(self, target: Any) -> tuple[str, int | None]:
        """Returns where the agent is to lead a stream of `Popen`, and the stream's end here."""
        if target is self.log:
            return "log", None
        if target == subprocess.DEVNULL:
            return "null", None
        return "sent", target if target == subprocess.PIPE else target.fileno()

    def _spawn(self, argv: Sequence[str], leads: bool = False, **streams: Any) -> RemoteProcess:
        routes = (self._route(streams[name]) for name in ("stdin", "stdout", "stderr"))
        ways, ends = zip(*routes, strict=True)
        return self._start("spawn", argv, ends, ways, leads)

    def start_app(self, argv: Sequence[str], log: IO[bytes]) -> Process:
        return self._spawn(argv, leads=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def signal_app(self, process: Process, which: int) -> None:
        process.send_signal(which)

    def _start_service_daemon(self, argv: Sequence[str], name: str | None, place: int) -> Daemon:
        """Starts a daemon that outlasts the connection, as those of provision.yml do."""
        self.note_start(argv)
        process = self._start("start_daemon", argv, (None, None, None), place)
        self.daemons.append(Daemon(self, name or Path(argv[0]).name, process))
        return self.daemons[-1]

    def python_command(self, script: Path) -> list[str]:
        self.write(copy := f"{CONFIG_FOLDER}/{script.name}", script.read_text())
        return [self._python, "-I", "-S", copy]

    def write(self, inside: str, text: str) -> None:
        check_private(inside)
        self._call("write", inside, text)

    def read_net(self, name: str) -> str:
        return str(self._call("read", f"net/{name}"))

    def read_device(self, interface: str, name: str) -> str:
        return str(self._call("read", f"root/sys/class/net/{interface}/{name}"))

    def set_sysctls(self, settings: Mapping[str, str]) -> None:
        self._call("set_sysctls", dict(settings))

    def qdiscs(self) -> list[Qdisc]:
        messages, interfaces = self._call("qdiscs")
        return parse_qdiscs(map(bytes.fromhex, messages), interfaces)

    def relay_status(self) -> Any:
        return self._call("relay_status", self.planned.relay.tap) if self.planned.relay else None

    def grow_buffers(self, pid: int, size: int) -> tuple[int, int] | None:
        sizes = self.agent.call("grow_buffers", pid, size)
        return (sizes[0], sizes[1]) if sizes else None

    def ask_vty(self, path: str, commands: Sequence[str]) -> list[str] | None:
        answers: list[str] | None = self._call("ask_vty", path, list(commands))
        return answers

    def count_arrivals(self, devices: Sequence[str], port: int, is_ipv6: bool) -> Callable[[], int]:
        counting = self.agent.begin("count_arrivals", self.name, list(devices), port, is_ipv6)
        self.agent.answer(counting)

        def finish() -> int:
            counting.offer("finish")
            return int(self.agent.answer(counting))

        return finish

    def process_stat(self, pid: int) -> str:
        return str(self.agent.call("process_stat", pid))

    def wall_clock_ns(self) -> int:
        """Reads the host's clock, to within half of the quickest of a few round trips."""
        readings = []
        for _ in range(_CLOCK_READINGS):
            before, theirs, after = (
                time.monotonic_ns(),
                self.agent.call("now_ns"),
                time.monotonic_ns(),
            )
            readings.append((after - before, theirs - (before + after) // 2))
        return time.monotonic_ns() + int(min(readings)[1])

    def outlet(self, path: Path) -> Path:
        return _OUTLET / path.name

    def collect(self, prefix: Path, *, are_finished: bool = True) -> None:
        for name in self._call("list_outlet", prefix.name):
            with prefix.with_name(Path(name).name).open("wb") as file:
                while chunk := self._call("read_outlet", name, file.tell()):
                    file.write(base64.b64decode(chunk))
            if are_finished:
                self._call("remove_from_outlet", name)

    def scratch_file(self, name: str) -> Path:
        return self._scratch / f"{self.name}-{name}"

    def check(self) -> None:
        self.agent.check()
        super().check()
