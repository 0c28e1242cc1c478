"""Requests to a lab that stays up. It imports little, so that commands answer at once."""

import os
import select
import signal
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcastlab.control import address
from mcastlab.control.line import Gone, Line, Request
from mcastlab.errors import InputError, LabError

_ANSWER_S = 10.0


def working_folder() -> Path:
    with suppress(FileNotFoundError):
        return Path.cwd()
    return Path("/")


class Remote:
    """One lab. Another that takes its name later is not the same."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._socket = address.find(name)
        self.pid = self._socket.pid

    def _has_ended(self) -> LabError:
        return LabError(f"the lab {self.name} has ended.")

    def _connect(self, timeout_s: float | None) -> socket.socket:
        try:
            return self._socket.connect(timeout_s)
        except ConnectionError:
            raise self._has_ended() from None

    @contextmanager
    def asking(
        self, request: Request, timeout_s: float | None = None, /, **keywords: object
    ) -> Iterator[Line]:
        with Line(self._connect(timeout_s)) as line:
            try:
                line.send(request, keywords)
                yield line
            except Gone:
                raise self._has_ended() from None

    def ask(self, request: Request, /, **keywords: object) -> Any:
        with self.asking(request, **keywords) as line:
            return line.outcome()

    def call(
        self,
        method: str,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
        **listeners: Callable[[Any], object],
    ) -> Any:
        """Calls a method of the `Lab` in its process."""
        call = {"method": method, "arguments": arguments, "keywords": keywords}
        with self.asking("call", folder=working_folder(), **call) as line:
            return line.outcome(**listeners)

    def describe(self) -> dict[str, Any]:
        """Plain values only, so that a lab can be listed and ended after an upgrade."""
        try:
            with self.asking("describe", _ANSWER_S) as line:
                facts = line.outcome()
        except TimeoutError:
            facts = {"problem": f"It has not answered in {_ANSWER_S:g} s."}
        return {"name": self.name, "pid": self.pid, **facts}

    def end(self) -> None:
        """Returns once the lab's process has drawn its report, and is gone."""
        with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(self.pid)) as process:
            # The pid is known to be the lab's only while it holds the name.
            if not self._socket.is_ours():
                return
            for number in (signal.SIGTERM, signal.SIGCONT):
                signal.pidfd_send_signal(process.fileno(), number)
            ending = select.poll()
            ending.register(process, select.POLLIN)
            ending.poll()


def labs() -> list[dict[str, Any]]:
    """What each of the caller's labs says of itself."""

    def describe(name: str) -> dict[str, Any] | None:
        with suppress(InputError, LabError):
            return Remote(name).describe()
        return None

    with ThreadPoolExecutor(16) as pool:
        return list(filter(None, pool.map(describe, address.names())))
