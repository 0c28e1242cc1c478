"""The processes of `mcastperf observe` that see a network's packets."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from mcastlab.backends.impairers import detour
from mcastlab.backends.network import Network
from mcastlab.backends.node import NodeHandle
from mcastlab.backends.pipes import Conversation
from mcastlab.measure.mcastperf import parse
from mcastlab.measure.observe.sightings import Abilities, Outcome
from mcastlab.plan.model import Node
from mcastlab.spec.topology import END_HOSTS
from mcastlab.system import programs

_COMMAND = ["mcastperf", "observe"]
_SAVED = "observed.gz"
_ENDING_S = 5.0


def _describe(node: Node, numbers: Mapping[str, int], namespace: object) -> dict[str, object]:
    owned = (node.addresses, *(port.addresses for port in node.interfaces))
    return {
        "name": node.name,
        "namespace": namespace,
        "is_end_host": node.role in END_HOSTS,
        "addresses": [address for pair in owned if pair for address in pair.each()],
        "ports": [
            {
                "device": port.name,
                "peer": numbers[port.peer],
                "wire": detour.wire_tap(port.name),
                "detour": detour.netem_pair(port.name),
            }
            for port in node.interfaces
        ],
    }


def _let_end(talk: Conversation) -> None:
    """Ends its input. It then closes its packet sockets all at once, which a kill does one by one."""
    with suppress(OSError, subprocess.TimeoutExpired):
        if talk.process.stdin:
            talk.process.stdin.close()
        talk.process.wait(_ENDING_S)


class FlowObserver:
    """Observes one session at a time. Each method raises `LabError` if a process has ended.

    One process sees all nodes of this machine. On physical hosts each node has its own, which only
    saves what it sees, and one more on this machine goes through all of that.
    """

    def __init__(self, network: Network) -> None:
        self._network, self.names = network, list(network.plan.nodes)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self._scope = ExitStack()
        self._analyst: Conversation | None = None
        self._on_hosts: list[Conversation] = []
        self._abilities: Abilities | None = None
        self._saved: dict[str, Outcome] = {}

    def _start(self, node: NodeHandle, namespaces: Mapping[str, object]) -> Conversation:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        if namespaces:
            talk = Conversation(node, node.start(_COMMAND, **pipes))
        else:
            process = subprocess.Popen(
                _COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=node.log,
                bufsize=0,
                env=programs.environment(),
                start_new_session=True,
            )
            talk = Conversation(node, process)
        self._scope.enter_context(closing(talk))
        nodes = self._network.plan.nodes.values()
        layout = [_describe(node, self.numbers, namespaces.get(node.name)) for node in nodes]
        talk.say(json.dumps({"nodes": layout}))
        return talk

    def start(self) -> None:
        """Starts the processes, unless they run. It does not wait for them to be ready."""
        if self._analyst:
            return
        nodes = [node.outside for node in self._network.nodes.values()]
        inodes = {node.name: node.network_inode() for node in nodes}
        here = {name: {"inode": inode} for name, inode in inodes.items() if inode}
        self._on_hosts = [self._start(node, {node.name: "own"}) for node in nodes if not here]
        self._analyst = self._start(nodes[0], here)

    def replace_if_ended(self) -> None:
        talks = [self._analyst, *self._on_hosts] if self._analyst else []
        if any(talk.process.poll() is not None for talk in talks):
            self.close()

    def close(self) -> None:
        if self._analyst and self._abilities and self._abilities.obstacle:
            _let_end(self._analyst)
        self._analyst, self._abilities = None, None
        self._scope.close()

    @property
    def _running(self) -> Conversation:
        self.start()
        assert self._analyst
        return self._analyst

    def abilities(self) -> Abilities:
        """Waits until the processes are ready, and returns what the least able of them can see."""
        if self._abilities is None:
            answers = [talk.wait_for_line() for talk in (self._running, *self._on_hosts)]
            found = [parse(Abilities, answer) for answer in answers if answer != "null"]
            self._abilities = min(
                found, key=lambda own: (own.sees_ahead_of_queues, own.tells_of_drops)
            )
        return self._abilities

    def ask(self, order: object) -> str:
        self.abilities()
        self._running.say(json.dumps(order))
        return self._running.wait_for_line()

    def outlet(self, path: Path) -> str:
        """Returns the path by which the process that writes the records reaches one of our files."""
        return str(path if self._on_hosts else self._running.node.outlet(path))

    def begin(self, session: Mapping[str, object]) -> None:
        self.ask({"begin": session})
        for talk in self._on_hosts:
            saved = talk.node.outlet(talk.node.scratch_file(_SAVED))
            talk.say(json.dumps({"begin": {**session, "guides": [], "save_to": str(saved)}}))
        for talk in self._on_hosts:
            talk.wait_for_line()

    def stop(self) -> Sequence[Outcome]:
        """Stops capturing, and returns how that has gone in each process."""
        for talk in self._on_hosts:
            talk.say(json.dumps("stop"))
        self._saved = {
            talk.node.name: parse(Outcome, talk.wait_for_line()) for talk in self._on_hosts
        }
        return [parse(Outcome, self.ask("stop")), *self._saved.values()]

    def load(self, offsets_ns: Mapping[str, int]) -> None:
        """Fetches what physical hosts have saved. `offsets_ns` is how far each one's clock is ahead."""
        with ExitStack() as scope:
            files = []
            for node in (talk.node for talk in self._on_hosts):
                scope.callback((path := node.scratch_file(_SAVED)).unlink, missing_ok=True)
                node.collect(path)
                reasons, offset_ns = self._saved[node.name].reasons, offsets_ns.get(node.name, 0)
                files.append({"path": str(path), "offset_ns": offset_ns, "reasons": reasons})
            self.ask({"load": files})
