"""The programs that the agent runs for the controller, and their output's way there."""

from __future__ import annotations

import base64
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from ansible.module_utils.mcastlab_host import NODES, on_node
from ansible.module_utils.mcastlab_processes import is_alive, start_daemon

# The controller's word for the status of a process that is not a child.
_UNKNOWN_STATUS = 256
_TICK_S, _LAST_OUTPUT_S = 0.05, 10


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _in_background(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class Programs:
    """The programs that the agent has started, by the numbers that the controller gave them."""

    def __init__(self, nodes: list[str], send: Callable[..., None]) -> None:
        self._send = send
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        # Those of them that lead a process group, which shares their signals and their end.
        self._leaders: set[int] = set()
        # A forwarder's daemons, each with its identity.
        self._daemons: dict[int, list[int] | None] = {}
        self._logs = {node: (NODES / node / "log").open("ab", buffering=0) for node in nodes}
        self._unsent = {node: (NODES / node / "log").open("rb", buffering=0) for node in nodes}
        for log in self._unsent.values():
            log.seek(0, os.SEEK_END)
        self._log_lock, self._is_closing = threading.Lock(), threading.Event()
        self._follower = _in_background(self._follow)

    def _send_logs(self) -> None:
        with self._log_lock:
            for node, log in self._unsent.items():
                news = log.read()
                if news:
                    self._send("log", node, encoded(news))

    def _follow(self) -> None:
        while not self._is_closing.wait(_TICK_S):
            ended = [
                number for number, identity in list(self._daemons.items()) if not is_alive(identity)
            ]
            self._send_logs()
            for number in ended:
                del self._daemons[number]
                self._send("end", number, _UNKNOWN_STATUS)

    def _pass_on(self, number: int, name: str, stream: IO[bytes]) -> None:
        with stream:
            for chunk in iter(lambda: stream.read(1 << 16), b""):
                self._send("output", number, name, encoded(chunk))

    def _attend(self, number: int, child: subprocess.Popen[bytes]) -> None:
        outputs = {"stdout": child.stdout, "stderr": child.stderr}
        passing = [
            _in_background(self._pass_on, number, name, stream)
            for name, stream in outputs.items()
            if stream
        ]
        status = child.wait()
        self.signal(number, signal.SIGKILL)
        self._leaders.discard(number)
        for thread in passing:
            thread.join(_LAST_OUTPUT_S)
        # An error shows the end of the log, so that goes first.
        self._send_logs()
        del self._children[number]
        self._send("end", number, status)

    def spawn(
        self, node: str, number: int, argv: list[str], ways: dict[str, str], leads: bool = False
    ) -> int:
        targets: dict[str, Any] = {
            "null": subprocess.DEVNULL,
            "sent": subprocess.PIPE,
            "log": self._logs[node],
        }
        streams = {name: targets[way] for name, way in ways.items()}
        child = self._children[number] = subprocess.Popen(
            on_node(node, argv), bufsize=0, start_new_session=leads, **streams
        )
        if leads:
            self._leaders.add(number)
        _in_background(self._attend, number, child)
        return int(child.pid)

    def start_daemon(self, node: str, number: int, argv: list[str], place: int) -> int:
        identity = self._daemons[number] = start_daemon(node, place, argv)
        return identity[0] if identity else 0

    def feed(self, number: int, data: str) -> None:
        child = self._children.get(number)
        if child and child.stdin:
            child.stdin.write(base64.b64decode(data))

    def signal(self, number: int, which: int) -> None:
        child, identity = self._children.get(number), self._daemons.get(number)
        if child and number in self._leaders:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, which)
        elif child:
            child.send_signal(which)
        elif identity and is_alive(identity):
            with suppress(ProcessLookupError):
                os.kill(identity[0], which)

    def close(self) -> None:
        """Ends all but the forwarder's daemons."""
        self._is_closing.set()
        for number, child in list(self._children.items()):
            self.signal(number, signal.SIGKILL)
            child.wait()
        self._follower.join()
        self._send_logs()
        with self._log_lock:
            for log in (*self._logs.values(), *self._unsent.values()):
                log.close()
            self._unsent = {}
