"""What the controller may ask of the agent. A request names a method of `Calls`."""

from __future__ import annotations

import shutil
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ansible.module_utils import mcastlab_clock as clock
from ansible.module_utils import mcastlab_host as host
from ansible.module_utils import mcastlab_netlink as netlink
from ansible.module_utils.mcastlab_buffers import grow_buffers
from ansible.module_utils.mcastlab_cpu import CpuWatch
from ansible.module_utils.mcastlab_host import NODES, HostError, inside, on_node
from ansible.module_utils.mcastlab_port_counter import PortCounter
from ansible.module_utils.mcastlab_processes import check_daemons, stop_daemons
from ansible.module_utils.mcastlab_programs import Programs, encoded
from ansible.module_utils.mcastlab_relay import ask_status
from ansible.module_utils.mcastlab_remote.channel import Channel, Connection
from ansible.module_utils.mcastlab_vty import ask_vty

# These talk on, so their first argument is their connection.
_LASTING = ("spawn", "start_daemon", "count_arrivals", "watch")
_CHUNK_BYTES = 1 << 20


def _outlet(node: str) -> Path:
    return Path(NODES, node, "run", "outlet")


def _read_if_there(path: Path) -> str:
    with suppress(FileNotFoundError, ProcessLookupError):
        return path.read_text()
    return ""


class Calls:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._resources = ExitStack()
        self._configs: dict[str, Any] = {}
        # By node: a process through which its /proc/net and /sys are read.
        self._insiders: dict[str, int] = {}
        self._beacons: dict[str, clock.Beacon] = {}

    def answer(self, connection: Connection) -> None:
        """Carries out the call that a connection brings."""
        name, arguments = connection.receive()
        if name in _LASTING:
            arguments.insert(0, connection)
        try:
            connection.send("done", getattr(self, name)(*arguments))
        except Exception as error:
            connection.send("failed", str(error) or repr(error))

    def _start_insider(self, node: str) -> int:
        pipe = subprocess.PIPE
        insider = subprocess.Popen(
            on_node(node, ["sh", "-c", "echo; read line"]), stdin=pipe, stdout=pipe
        )
        self._resources.enter_context(insider)
        if not (insider.stdout and insider.stdout.readline()):
            raise HostError(f"cannot run a program on {node}. Tear down, and provision again.")
        return insider.pid

    def attach(self, configs: dict[str, Any]) -> dict[str, str]:
        for node, config in configs.items():
            if host.load(NODES / node / "digest") != config["digest"]:
                raise HostError(
                    f"{node} is not provisioned for this topology, mode and options. Run provision.yml with them."
                )
            check_daemons(node)
        self._configs = configs
        for node, config in configs.items():
            _outlet(node).mkdir(exist_ok=True)
            self._resources.callback(shutil.rmtree, _outlet(node), ignore_errors=True)
            self._insiders[node] = self._start_insider(node)
            self._beacons[node] = self._resources.enter_context(
                closing(clock.Beacon(node, config["ports"]))
            )
        programs = self._resources.enter_context(closing(Programs(list(configs), self._channel)))
        self.spawn, self.start_daemon = programs.spawn, programs.start_daemon
        kernel = clock.kernel_identity()
        return {"python": sys.executable, "kernel": kernel, "clock": f"{kernel}{clock.SHIFT_NS:+}"}

    def close(self) -> None:
        self._resources.close()

    def mark_as_provisioned(self, is_so: bool) -> None:
        for node, config in self._configs.items():
            host.store(NODES / node / "digest", config["digest"] if is_so else None)

    def stop_daemons(self) -> None:
        for node in self._configs:
            stop_daemons(node)

    def run(self, node: str, argv: list[str], text: str | None, timeout_s: float | None) -> Any:
        """Returns a command's status, output and errors, or `None` if it takes too long."""
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(
                on_node(node, argv),
                input=text or "",
                capture_output=True,
                errors="replace",
                timeout=timeout_s,
            )
            return done.returncode, done.stdout, done.stderr
        return None

    def write(self, node: str, path: str, text: str) -> None:
        host.write_on(node, path, text)

    def read(self, node: str, below_proc: str) -> str:
        return _read_if_there(Path(f"/proc/{self._insiders[node]}", below_proc))

    def set_sysctls(self, node: str, settings: dict[str, str]) -> None:
        host.set_sysctls(node, settings)

    def qdiscs(self, node: str) -> Any:
        with inside(node):
            messages, interfaces = netlink.qdiscs()
        return [message.hex() for message in messages], interfaces

    def relay_status(self, node: str, tap: str) -> Any:
        with inside(node):
            return ask_status(tap)

    def grow_buffers(self, pid: int, size: int) -> Any:
        return grow_buffers(pid, size)

    def ask_vty(self, node: str, path: str, commands: list[str]) -> Any:
        return ask_vty(str(host.own_path(node, path)), commands)

    def count_arrivals(self, connection: Connection, node: str, *settings: Any) -> int:
        """Answers once it counts, and with the count after the controller's next message."""
        with inside(node):
            counter = PortCounter(*settings)
        connection.send("done")
        connection.receive()
        return int(counter.finish())

    def process_stat(self, pid: int) -> str:
        return _read_if_there(Path(f"/proc/{pid}/stat"))

    def list_outlet(self, node: str, prefix: str) -> list[str]:
        return [path.name for path in _outlet(node).iterdir() if path.name.startswith(prefix)]

    def read_outlet(self, node: str, name: str, offset: int) -> str:
        with (_outlet(node) / name).open("rb") as file:
            file.seek(offset)
            return str(encoded(file.read(_CHUNK_BYTES)))

    def remove_from_outlet(self, node: str, name: str) -> None:
        (_outlet(node) / name).unlink()

    def watch(self, connection: Connection, daemons: list[tuple[str, int]]) -> None:
        """Samples the CPUs or reports on them, as the controller says, until it hangs up."""
        networks = {Path(f"/proc/{pid}/ns/net").stat().st_ino for pid in self._insiders.values()}
        watch = CpuWatch([(name, partial(list, [pid])) for name, pid in daemons], networks)
        connection.send("done")
        while True:
            if connection.receive()[0] == "sample":
                watch.sample()
            else:
                connection.send("done", watch.read())

    def now_ns(self) -> int:
        return int(clock.now_ns())

    def disciplines(self) -> Any:
        return clock.disciplines()

    def send_beacons(self) -> None:
        for node, beacon in self._beacons.items():
            with inside(node):
                beacon.send()

    def read_beacons(self) -> dict[str, dict[str, int]]:
        return {node: beacon.most_ahead_ns() for node, beacon in self._beacons.items()}
