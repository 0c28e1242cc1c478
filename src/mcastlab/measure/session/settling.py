"""What can pass a network that has been changed, and the wait for its tunnels to come back."""

import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mcastlab.backends.node import NodeHandle
from mcastlab.errors import LabError
from mcastlab.forwarders.base import RelayState
from mcastlab.measure.diagnosis.counters import read_relays
from mcastlab.measure.diagnosis.events import forwarders
from mcastlab.measure.observe import proc_net
from mcastlab.measure.polling import polling
from mcastlab.measure.session import routes
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.model import Node, Path, Plan
from mcastlab.plan.paths import over_routes
from mcastlab.results import Event

_PAUSE_S = 0.02
# A link that spoils this share of its packets may keep a protocol from ever converging.
_HOPELESS = 0.5


def may_mend(change: Event) -> bool:
    """Whether forwarding can be expected to come back after a change."""
    if change.impairment is not None:
        return change.impairment.loss + change.impairment.corrupt < _HOPELESS
    return change.kind in ("link_up", "restart")


class Connectivity:
    """The links and forwarders that work, as they are when it is made."""

    def __init__(self, context: LabContext, flow: Flow) -> None:
        network, self._flow = context.network, flow
        self._graph = routes.stream_graph(context, flow)
        self._closed = context.links.closed()
        suspended = (name for name, node in network.nodes.items() if node.suspended_daemons())
        self.dead = {*network.killed, *suspended}

    def _is_open(self, nodes: Sequence[str]) -> bool:
        """Whether a path passes packets both ways, as joins and a tunnel's answers need."""
        return bool(nodes) and self._closed.isdisjoint([*pairwise(nodes), *pairwise(nodes[::-1])])

    def joins(self, peer: str, other: str) -> bool:
        """Whether two peers can keep up a tunnel."""
        return self.dead.isdisjoint((peer, other)) and self._is_open(self._graph.path(peer, other))

    def _paths(self, plan: Plan) -> list[Path]:
        """Returns the paths that the stream has, or is about to have, with the routes in force."""
        sender = self._flow.sender
        if plan.mode == "native" and plan.routing == "ospf":
            # PIM follows the routers' own tables.
            return [
                path.model_copy(update={"nodes": self._graph.routed(sender, path.receiver)})
                for path in plan.paths_from(sender)
            ]
        routed = over_routes(plan, self._graph) if plan.routes_can_change else plan
        return routed.paths_from(sender)

    def receivers(self, plan: Plan) -> list[str]:
        """Returns the receivers whose path nothing cuts."""
        return [
            path.receiver
            for path in self._paths(plan)
            if self._is_open(path.nodes) and self.dead.isdisjoint(forwarders(plan, path))
        ]


class RelayReader:
    """Reads the relays again and again, to learn which tunnels have outlasted the last change.

    A tunnel that a change has cut is still listed until its timeout, and only then closed. So one
    is sound once something has come through it since.
    """

    def __init__(self, context: LabContext) -> None:
        self._context = context
        self._changed_at_s = max(
            (change.at_s for change in context.links.made_since(0)), default=None
        )
        self.relays: dict[str, RelayState] = {}
        self._read_at_s = self._earlier_read_at_s = 0.0

    def read(self) -> None:
        network = self._context.network
        network.check_daemons()
        self._earlier_read_at_s, self._read_at_s = self._read_at_s, time.monotonic()
        self.relays = read_relays(network.nodes, network.forwarder)

    def hears(self, peer: str, other: str) -> bool:
        if (relay := self.relays.get(peer)) is None or other not in relay.neighbours:
            return False
        # A relay counts silence up to when it last woke, which the earlier reading made it do.
        heard_at_s = self._earlier_read_at_s - relay.silences_s.get(other, 0)
        return self._changed_at_s is None or heard_at_s > self._changed_at_s


def _is_retransmitting(node: NodeHandle, towards: Node) -> bool:
    """Whether TCP still backs off, so that the connection may yet time out."""
    owned = (towards.addresses, *(port.addresses for port in towards.interfaces))
    remote = {addresses.ipv4 for addresses in owned if addresses}
    # Established connections only, with their remote address and their unanswered tries.
    return any(
        row[3] == "01" and int(row[6], 16) and str(proc_net.endpoint(row[2])[0]) in remote
        for row in proc_net.rows(node, "tcp")
    )


def wait_for_tunnels(
    context: LabContext, flow: Flow, timeout_s: float, *, until_stable: bool
) -> None:
    """Waits for each tunnel of a fixed tree that nothing cuts.

    A peer that is stable has also had time to ask which groups its hosts want.
    """
    network, reader = context.network, RelayReader(context)
    connectivity, nodes = Connectivity(context, flow), network.nodes
    tunnels = [
        (child, parent)
        for child, parent in network.plan.parents().items()
        if parent and connectivity.joins(child, parent)
    ]

    def is_sound(peer: str, other: str) -> bool:
        if network.forwarder.read_relay:
            return reader.hears(peer, other)
        return not _is_retransmitting(nodes[peer], nodes[other].planned)

    def awaited() -> Iterator[str]:
        reader.read()
        for child, parent in tunnels:
            relay = reader.relays.get(child)
            is_restless = until_stable and relay and not relay.is_stable
            if is_restless or not (is_sound(child, parent) and is_sound(parent, child)):
                yield f"{parent}-{child}"

    for waited_s in polling(timeout_s, _PAUSE_S):
        if not (tunnels and (missing := ", ".join(awaited()))):
            return
        context.progress(f"waiting for tunnels, {waited_s:.0f} s: {missing}")
    raise LabError(f"these tunnels did not come back in {timeout_s:.0f} s: {missing}.")
