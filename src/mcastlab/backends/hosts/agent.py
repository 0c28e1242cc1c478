"""The channel to one host's agent, over which the lab's calls go and its programs' output comes.

roles/mcastlab_base/module_utils/mcastlab_agent.py is the other end.
"""

import base64
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from mcastlab.backends.hosts.ansible import HostLost
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.errors import LabError
from mcastlab.remote.channel import Channel, Connection, Disconnected, RequestFailed, in_background
from mcastlab.spec.model import Model

_CLOSING_S = 30


class Handover(Model):
    """How to reach an agent that the role mcastlab_tester has started."""

    command: list[str]
    # Good for one connection.
    token: str


class Agent:
    """Makes calls on one host, from any thread."""

    def __init__(self, host: str, handover: Handover) -> None:
        self.host = host
        # By node: what takes the output of its programs.
        self.logs: dict[str, Callable[[bytes], object]] = {}
        self._log_error: OSError | None = None
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        # In its own session, so that it outlasts a Ctrl-C. It ends when its input does.
        self._ssh = subprocess.Popen(
            handover.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,
        )
        self._channel = Channel.over_pipes(self._ssh, handover.token.encode())
        in_background(self._channel.serve, self._keep_log)

    def _keep_log(self, connection: Connection) -> None:
        node, text = connection.receive()[1]
        try:
            if write := self.logs.get(node):
                write(base64.b64decode(text))
        except OSError as error:
            self._log_error = error
            self._channel.close()
        connection.send("done")

    def explain(self, error: Exception) -> LabError:
        """Turns a connection's failure into an error that names the host."""
        error = self._log_error or error
        if isinstance(error, RequestFailed):
            return LabError(f"{self.host}: {error}")
        if isinstance(error, TimeoutError):
            return HostLost(f"{self.host} does not answer: its agent is silent.")
        if not isinstance(error, Disconnected):
            return HostLost(f"cannot keep what {self.host} sends: {error}")
        said = ""
        if not self._complaints.closed:
            self._complaints.seek(0)
            said = self._complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
        return HostLost(f"{self.host} does not answer: {said or 'its connection has ended.'}")

    def begin(self, name: str, *arguments: object) -> Connection:
        """Starts a call of the agent's `Calls`. The agent closes the connection after it."""
        return self._channel.request(name, arguments)

    def answer(self, connection: Connection, takes_s: float = 0) -> Any:
        """Waits for a call's next answer."""
        try:
            return connection.outcome(takes_s + COMMAND_TIMEOUT_S)
        except (RequestFailed, Disconnected, TimeoutError) as error:
            raise self.explain(error) from None

    def call(self, name: str, *arguments: object, takes_s: float = 0) -> Any:
        return self.answer(self.begin(name, *arguments), takes_s)

    def check(self) -> None:
        """Raises if the host is lost."""
        if self._channel.is_closed:
            raise self.explain(Disconnected())

    def close(self) -> None:
        """Ends the agent and its programs, but for the forwarder's daemons."""
        self._channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_CLOSING_S)
        self._ssh.kill()
        self._ssh.wait()
        self._complaints.close()


def ask_all(agents: Sequence[Agent], name: str, *arguments: object) -> dict[str, Any]:
    """Makes the same call on all agents at once, and returns the answers by host."""
    calls = {agent: agent.begin(name, *arguments) for agent in agents}
    return {agent.host: agent.answer(connection) for agent, connection in calls.items()}
