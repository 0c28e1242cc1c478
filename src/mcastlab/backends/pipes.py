"""Line-by-line talk with a program on a node, with a deadline on every wait."""

import os
import select
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from mcastlab.backends.node import COMMAND_TIMEOUT_S, NodeHandle, Process, describe_exit
from mcastlab.errors import LabError


class Conversation:
    def __init__(self, node: NodeHandle, process: Process, output: IO[bytes] | None = None) -> None:
        self._output = output or process.stdout
        self.node = node
        self.process = process
        self.lines: deque[str] = deque()
        self.has_ended = False
        self._partial = b""

    def fileno(self) -> int:
        return self._output.fileno() if self._output else -1

    def say(self, line: str) -> None:
        # If the program has ended, the next read says how.
        with suppress(BrokenPipeError):
            if self.process.stdin:
                self.process.stdin.write(f"{line}\n".encode())

    def read(self) -> None:
        data = os.read(self.fileno(), 1 << 16)
        *lines, self._partial = (self._partial + data).split(b"\n")
        self.lines.extend(line.decode() for line in lines)
        self.has_ended = not data

    @property
    def program(self) -> str:
        return str(self.process.args[0]) if isinstance(self.process.args, list) else "a program"

    def failure(self) -> LabError:
        what = describe_exit(self.process.wait()) if self.has_ended else "does not answer"
        return self.node.failure(f"{self.program} {what}")

    def wait_for_line(self) -> str:
        deadline = time.monotonic() + COMMAND_TIMEOUT_S
        while not self.lines:
            if self.has_ended or time.monotonic() > deadline:
                raise self.failure()
            listen([self], 1.0)
        return self.lines.popleft()

    def close(self) -> None:
        with self.process:
            self.process.kill()


def listen(conversations: Iterable[Conversation], timeout_s: float) -> None:
    """Waits until one of the programs has said something, and reads all that have."""
    talking = {
        conversation.fileno(): conversation
        for conversation in conversations
        if not conversation.has_ended
    }
    poller = select.poll()
    for descriptor in talking:
        poller.register(descriptor, select.POLLIN)
    for descriptor, _ in poller.poll(timeout_s * 1000):
        talking[descriptor].read()
