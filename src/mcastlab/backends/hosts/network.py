"""The nodes of provisioned hosts, as one live network."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcastlab.backends.hosts import clocks
from mcastlab.backends.hosts.agent import Agent, ask_all
from mcastlab.backends.hosts.assignment import Assignment
from mcastlab.backends.hosts.host_config import node_config
from mcastlab.backends.hosts.load import HostsWatch, shared_hosts
from mcastlab.backends.hosts.node import HostNode
from mcastlab.backends.impairers import detour
from mcastlab.backends.network import BuildContext, LoadWatch, Network
from mcastlab.errors import LabError
from mcastlab.results import Clock
from mcastlab.spec import limits

# Of the frames that bound the clocks' offsets, before a stream and again after it.
_BEACON_ROUNDS = 8


class HostsNetwork(Network):
    most_records = limits.MAX_RECORDS_ON_HOSTS

    def __init__(self, assignment: Assignment, agents: Sequence[Agent]) -> None:
        super().__init__(assignment.plan, assignment.forwarder)
        self._assignment = assignment
        playing = {place.host for place in assignment.places.values()}
        self._agents = {agent.host: agent for agent in agents if agent.host in playing}
        self._nodes: dict[str, HostNode] = {}
        # By host: what tells its kernel and its clock from another's, and its Python.
        self._identities: dict[str, Any] = {}

    @property
    def nodes(self) -> dict[str, HostNode]:
        return self._nodes

    def _ask_all(self, name: str, *arguments: object) -> dict[str, Any]:
        return ask_all(list(self._agents.values()), name, *arguments)

    def attach(self, context: BuildContext, scratch: Path) -> None:
        """Raises unless the hosts have been provisioned for this very plan."""
        logs = {
            name: context.resources.enter_context(context.open_log(name))
            for name in self.plan.nodes
        }
        context.resources.callback(self._detach)
        for host, agent in self._agents.items():
            played = self._assignment.played_by(host)
            configs = {
                name: node_config(self._assignment, self.plan.nodes[name]) for name in played
            }
            agent.logs = {name: logs[name].write for name in played}
            self._identities[host] = agent.call("attach", configs)
        for name, place in self._assignment.places.items():
            agent, python = self._agents[place.host], self._identities[place.host]["python"]
            self._nodes[name] = HostNode(self.plan.nodes[name], logs[name], agent, python, scratch)

    def _detach(self) -> None:
        for agent in self._agents.values():
            with suppress(LabError):
                agent.call("close")
            agent.logs = {}

    def mark_as_provisioned(self, is_so: bool) -> None:
        """Marks or unmarks the nodes. provision.yml builds unmarked nodes anew."""
        self._ask_all("mark_as_provisioned", is_so)

    def start_forwarder(self) -> None:
        """Restarts the daemons, so that they converge as they do in the emulator."""

        def start(name: str) -> None:
            planned = self.plan.nodes[name]
            devices = [*(port.name for port in planned.interfaces), *detour.watched_taps(planned)]
            # A kernel without that qdisc still runs the labs that need no filter.
            with suppress(LabError):
                self.nodes[name].must(["tc", "-batch", "-"], [*map(detour.hook, devices)])
            if service := self.forwarder.service(self.plan, planned):
                self.nodes[name].start_forwarding(service.daemons)

        self._ask_all("stop_daemons")
        self.on_each_node(start)

    def watch(self) -> LoadWatch:
        kernels = {host: identity["kernel"] for host, identity in self._identities.items()}
        return HostsWatch(list(self.nodes.values()), shared_hosts(self._assignment, kernels))

    def _exchange_frames(self) -> dict[str, Mapping[str, int]]:
        """Returns, by node and neighbour, the most that the node's clock can be ahead now."""
        self._ask_all("read_beacons")
        for _ in range(_BEACON_ROUNDS):
            self._ask_all("send_beacons")
        readings = self._ask_all("read_beacons").values()
        return {name: gaps for of_host in readings for name, gaps in of_host.items()}

    def clock_of(self, name: str) -> Any:
        return self._identities[self._assignment.places[name].host]["clock"]

    def compare_clocks(self, reference: str) -> Callable[[], Mapping[str, Clock]]:
        clock_of = {name: self.clock_of(name) for name in self.nodes}
        if all(clock_of[name] == clock_of[reference] for name in self.plan.named("receiver")):
            return dict
        before = self._exchange_frames()

        def finish() -> dict[str, Clock]:
            after, disciplines = self._exchange_frames(), self._ask_all("disciplines")
            reports = {}
            for name, node in self.nodes.items():
                claims = disciplines[node.agent.host]
                node.note(
                    *(
                        f"# clock: within {claim['error_ns']} ns, by {claim['source']}"
                        for claim in claims
                    )
                )
                both = before[name].keys() & after[name].keys()
                ahead_ns = {peer: max(before[name][peer], after[name][peer]) for peer in both}
                reports[name] = clocks.ClockReport(clock_of[name], ahead_ns, claims)
            offsets = clocks.offsets_from(reference, reports)
            return {name: offset.as_clock() for name, offset in offsets.items() if offset.source}

        return finish
