"""The connection to one host's agent, over which the lab's calls go and its programs' output comes.

Each message is a line of JSON. roles/mcastlab_base/module_utils/mcastlab_agent.py is the other end.
"""

import base64
import json
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import Any, Protocol

from mcastlab.backends.hosts.ansible import HostLost
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.errors import LabError
from mcastlab.spec.model import Model

_CLOSING_S = 30


class Handover(Model):
    """How to reach an agent that the role mcastlab_tester has started."""

    command: list[str]
    # Good for one connection.
    token: str


class ProcessListener(Protocol):
    def on_output(self, stream: str, data: bytes) -> None: ...

    def on_end(self, status: int | None) -> None:
        """`None` if the host is lost."""


class Agent:
    """Safe to call from several threads."""

    def __init__(self, host: str, handover: Handover) -> None:
        self.host = host
        self.lost: HostLost | None = None
        # By number, and by node.
        self.processes: dict[int, ProcessListener] = {}
        self.logs: dict[str, Callable[[bytes], object]] = {}
        self.numbers = count()
        self._answers: dict[int, Future[Any]] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        # In its own session, so that it outlasts a Ctrl-C. It ends when its input does.
        self._ssh = subprocess.Popen(
            handover.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,
        )
        self._outbox.put(f"{handover.token}\n".encode())
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._write, self._read)
        ]
        for thread in self._threads:
            thread.start()

    def _write(self) -> None:
        if self._ssh.stdin:
            with suppress(BrokenPipeError), self._ssh.stdin as stream:
                for line in iter(self._outbox.get, None):
                    stream.write(line)
                    stream.flush()

    def _read(self) -> None:
        try:
            for line in self._ssh.stdout or ():
                # A login script may print other things first, and a last line may be cut off.
                if line.startswith(b'{"mcastlab"') and line.endswith(b"\n"):
                    self._take(*json.loads(line)["mcastlab"])
            self._complaints.seek(0)
            said = self._complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
            self.lost = HostLost(
                f"{self.host} does not answer: {said or 'its connection has ended.'}"
            )
        except Exception as error:
            self.lost = HostLost(f"cannot keep what {self.host} sends: {error}")
        for number in list(self._answers):
            self._take("error", number, "")
        for process in list(self.processes.values()):
            process.on_end(None)

    def _take(self, kind: str, subject: Any, *content: Any) -> None:
        if kind == "result" and (answer := self._answers.pop(subject, None)):
            answer.set_result(content[0])
        elif kind == "error" and (answer := self._answers.pop(subject, None)):
            answer.set_exception(self.lost or LabError(f"{self.host}: {content[0]}"))
        elif kind == "log" and (write := self.logs.get(subject)):
            write(base64.b64decode(content[0]))
        elif kind == "output" and (process := self.processes.get(subject)):
            process.on_output(content[0], base64.b64decode(content[1]))
        elif kind == "end" and (process := self.processes.pop(subject, None)):
            process.on_end(content[0])

    def _send(self, number: int | None, name: str, arguments: Sequence[object]) -> None:
        self._outbox.put(json.dumps([number, name, arguments]).encode() + b"\n")

    def tell(self, name: str, *arguments: object) -> None:
        """Makes a call that has no answer. Such calls are carried out in order."""
        self._send(None, name, arguments)

    def begin(self, name: str, *arguments: object) -> Future[Any]:
        number = next(self.numbers)
        answer = self._answers[number] = Future[Any]()
        self.check()
        self._send(number, name, arguments)
        return answer

    def finish(self, answer: Future[Any], takes_s: float = 0) -> Any:
        try:
            return answer.result(takes_s + COMMAND_TIMEOUT_S)
        except TimeoutError:
            raise HostLost(f"{self.host} does not answer: its agent is silent.") from None

    def call(self, name: str, *arguments: object, takes_s: float = 0) -> Any:
        return self.finish(self.begin(name, *arguments), takes_s)

    def check(self) -> None:
        if self.lost:
            raise self.lost

    def close(self) -> None:
        """The agent then ends, and so do its programs, but for the forwarder's daemons."""
        self._outbox.put(None)
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_CLOSING_S)
        self._ssh.kill()
        self._ssh.wait()
        for thread in self._threads:
            thread.join(_CLOSING_S)
        # A shared ssh connection may hold the pipe open for longer.
        if self._ssh.stdout and not self._threads[1].is_alive():
            self._ssh.stdout.close()
        self._complaints.close()


def ask_all(agents: Sequence[Agent], name: str, *arguments: object) -> dict[str, Any]:
    """Makes the same call on all at once, and returns the answers by host."""
    answers = [(agent, agent.begin(name, *arguments)) for agent in agents]
    return {agent.host: agent.finish(answer) for agent, answer in answers}
