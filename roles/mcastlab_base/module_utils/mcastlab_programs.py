"""The programs that the agent runs for the controller, and their output's way there."""

from __future__ import annotations

import base64
import os
import signal
import subprocess
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from ansible.module_utils.mcastlab_host import NODES, on_node
from ansible.module_utils.mcastlab_processes import is_alive, start_daemon
from ansible.module_utils.mcastlab_remote.channel import Channel, Connection, in_background
from ansible.module_utils.mcastlab_remote.process import serve_process

# The controller's word for the status of a process that is not a child.
_UNKNOWN_STATUS = 256
_TICK_S, _LOG_CHUNK_BYTES = 0.05, 1 << 20


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _signal(child: subprocess.Popen[bytes], leads: bool, number: int) -> None:
    if leads:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, number)
    else:
        child.send_signal(number)


class Programs:
    """Runs programs on this host's nodes, and sends the controller what they add to the nodes' logs."""

    def __init__(self, nodes: list[str], channel: Channel) -> None:
        self._channel = channel
        # Each with whether it leads a process group, which shares its signals and its end.
        self._children: dict[subprocess.Popen[bytes], bool] = {}
        self._logs = {node: (NODES / node / "log").open("ab", buffering=0) for node in nodes}
        self._unsent = {node: (NODES / node / "log").open("rb", buffering=0) for node in nodes}
        for log in self._unsent.values():
            log.seek(0, os.SEEK_END)
        self._log_lock, self._is_closing = threading.Lock(), threading.Event()
        self._follower = in_background(self._follow_logs)

    def _send_logs(self) -> None:
        """Returns once the controller has stored them. An error there shows the end of a log."""
        with self._log_lock, suppress(ConnectionError):
            for node, log in self._unsent.items():
                for news in iter(partial(log.read, _LOG_CHUNK_BYTES), b""):
                    self._channel.request("log", [node, encoded(news)]).outcome()

    def _follow_logs(self) -> None:
        while not self._is_closing.wait(_TICK_S):
            self._send_logs()

    def spawn(
        self, connection: Connection, node: str, argv: list[str], ways: list[str], leads: bool
    ) -> int:
        """Runs a program, and returns its status. `ways` say where its three streams lead."""
        targets: dict[str, Any] = {
            "null": subprocess.DEVNULL,
            "sent": subprocess.PIPE,
            "log": self._logs[node],
        }
        stdin, stdout, stderr = (targets[way] for way in ways)
        child = subprocess.Popen(
            on_node(node, argv), stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=leads
        )
        self._children[child] = leads
        status = serve_process(connection, child, partial(_signal, child, leads))
        _signal(child, self._children.pop(child), signal.SIGKILL)
        self._send_logs()
        return int(status)

    def start_daemon(self, connection: Connection, node: str, argv: list[str], place: int) -> int:
        """Starts a daemon that outlasts the connection, and follows it until either ends."""
        identity = start_daemon(node, place, argv)
        if identity:
            connection.send("started", identity[0])
        while is_alive(identity):
            with suppress(TimeoutError, ProcessLookupError):
                number = connection.receive(_TICK_S)[1]
                if is_alive(identity):
                    os.kill(identity[0], number)
        self._send_logs()
        return _UNKNOWN_STATUS

    def close(self) -> None:
        """Ends all but the forwarder's daemons."""
        self._is_closing.set()
        for child, leads in list(self._children.items()):
            _signal(child, leads, signal.SIGKILL)
            child.wait()
        self._follower.join()
        self._send_logs()
        with self._log_lock:
            for log in (*self._logs.values(), *self._unsent.values()):
                log.close()
            self._unsent = {}
