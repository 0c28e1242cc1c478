"""Requests to a lab that stays up. It imports little, so that commands answer at once."""

import os
import select
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcastlab.control import address
from mcastlab.errors import InputError, LabError
from mcastlab.remote import values
from mcastlab.remote.channel import Channel, Connection, Disconnected

_ANSWER_S = 10.0


def working_folder() -> Path:
    with suppress(FileNotFoundError):
        return Path.cwd()
    return Path("/")


class LabClient:
    """The way to one lab. It does not reach another lab that takes the name later."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._socket = address.find(name)
        self.pid = self._socket.pid

    @contextmanager
    def asking(
        self, request: str, timeout_s: float | None = None, /, **keywords: object
    ) -> Iterator[Connection]:
        """Opens a request to a method of the lab's `Server`. Its failure is raised as the lab's own error."""
        try:
            with (
                values.raising_their_errors(),
                Channel.over(self._socket.connect(timeout_s)) as channel,
            ):
                yield channel.request(request, values.plain(keywords))
        except (Disconnected, ConnectionRefusedError):
            raise LabError(f"the lab {self.name} has ended.") from None

    def ask(self, request: str, /, **keywords: object) -> Any:
        with self.asking(request, **keywords) as connection:
            return connection.outcome()

    def get(self, what: str, kind: Any) -> Any:
        """Returns a copy of the lab's plan, apps, results or environment, as the type `kind`."""
        return values.parse(kind, self.ask("get", what=what))

    def call(
        self,
        method: str,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
        **listeners: Callable[[Any], object],
    ) -> Any:
        """Calls a method of the `Lab` in its process."""
        call = {"method": method, "arguments": arguments, "keywords": keywords}
        with self.asking("call", folder=working_folder(), **call) as connection:
            return connection.outcome(None, **listeners)

    def describe(self) -> dict[str, Any]:
        """Returns the lab's entry in `ls --json`."""
        try:
            with self.asking("describe", _ANSWER_S) as connection:
                facts = connection.outcome(_ANSWER_S)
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
    """Describes each of the caller's labs."""

    def describe(name: str) -> dict[str, Any] | None:
        with suppress(InputError, LabError):
            return LabClient(name).describe()
        return None

    with ThreadPoolExecutor(16) as pool:
        return list(filter(None, pool.map(describe, address.names())))
