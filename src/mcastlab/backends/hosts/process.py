"""A program on a host, which looks to a trial like one on this machine."""

import base64
import io
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Self, cast

from mcastlab.backends.hosts.agent import Agent
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.errors import LabError


class _Input(io.RawIOBase):
    def __init__(self, agent: Agent, number: int) -> None:
        self._agent, self._number = agent, number

    def write(self, data: Any) -> int:
        self._agent.tell("feed", self._number, base64.b64encode(data).decode())
        return len(data)


class _Pipe:
    """Filled by a thread of its own, so that a full pipe holds up no other program's output."""

    def __init__(self) -> None:
        reading, self._writing = os.pipe()
        self.reader: IO[bytes] = os.fdopen(reading, "rb", buffering=0)
        self._chunks: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._fill, daemon=True).start()

    def _fill(self) -> None:
        with suppress(BrokenPipeError), os.fdopen(self._writing, "wb") as stream:
            for chunk in iter(self._chunks.get, b""):
                stream.write(chunk)
                stream.flush()

    def write(self, data: bytes) -> None:
        self._chunks.put(data)

    def close(self) -> None:
        self._chunks.put(b"")


class RemoteProcess:
    def __init__(self, agent: Agent, argv: Sequence[str]) -> None:
        self.args: Any = list(argv)
        self.pid = 0
        self.stdin: IO[bytes] | None = None
        self.stdout: IO[bytes] | None = None
        self.stderr: IO[bytes] | None = None
        self.number = next(agent.numbers)
        self._agent = agent
        self._sinks: dict[str, _Pipe | IO[bytes]] = {}
        self._status: int | None = None
        self._has_ended = threading.Event()
        agent.processes[self.number] = self

    def connect(self, log: IO[bytes], **streams: Any) -> dict[str, str]:
        """Takes streams as `Popen` does, and returns where the agent is to lead each."""
        ways = dict.fromkeys(streams, "null")
        if streams.pop("stdin") == subprocess.PIPE:
            self.stdin, ways["stdin"] = cast(IO[bytes], _Input(self._agent, self.number)), "sent"
        for name, target in streams.items():
            if target is log:
                ways[name] = "log"
            elif target == subprocess.PIPE:
                pipe = self._sinks[name] = _Pipe()
                setattr(self, name, pipe.reader)
                ways[name] = "sent"
            elif target != subprocess.DEVNULL:
                self._sinks[name] = os.fdopen(os.dup(target.fileno()), "ab", buffering=0)
                ways[name] = "sent"
        return ways

    def on_output(self, stream: str, data: bytes) -> None:
        self._sinks[stream].write(data)

    def on_end(self, status: int | None) -> None:
        self._status = status
        self._has_ended.set()
        while self._sinks:
            self._sinks.popitem()[1].close()

    def poll(self) -> int | None:
        if self._status is None:
            self._agent.check()
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        self._has_ended.wait(timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return status

    def send_signal(self, sig: int) -> None:
        self._agent.tell("signal", self.number, int(sig))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None:
        for stream in filter(None, (self.stdout, self.stderr)):
            stream.close()
        with suppress(LabError, subprocess.TimeoutExpired):
            self.wait(COMMAND_TIMEOUT_S)
