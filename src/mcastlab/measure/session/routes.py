"""The routes that a live network has: read from its nodes, and waited for after a change."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

from mcastlab.backends.node import NodeHandle
from mcastlab.errors import LabError
from mcastlab.forwarders.base import ProtocolState, RouteState
from mcastlab.measure.observe import proc_net
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.chosen import ChosenGraph, TableEntry, traced
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Path, Plan, Timers, is_ipv6
from mcastlab.plan.paths import over_routes

_PAUSE_S = 0.1
# With its own timers, OSPF holds news back for 5 s, and sends it again after 5 s more.
_QUIET_S, _STANDARD_QUIET_S = 0.6, 11.0


def _ipv4(printed: str) -> int:
    return int.from_bytes(int(printed, 16).to_bytes(4, sys.byteorder))


def _table(node: NodeHandle, like: str) -> list[TableEntry]:
    """Returns a node's unicast routes, in the order in which the kernel prefers them."""
    if is_ipv6(like):
        rows = map(str.split, node.read_net("ipv6_route").splitlines())
        ranked = [
            (128 - int(row[1], 16), int(row[5], 16), int(row[0], 16), int(row[4], 16))
            for row in rows
        ]
    else:
        ranked = [
            (32 - int(row[7], 16).bit_count(), int(row[6]), _ipv4(row[1]), _ipv4(row[2]))
            for row in proc_net.rows(node, "route")
        ]
    return [TableEntry(to, bits, gateway) for bits, _, to, gateway in sorted(ranked)]


def _chosen_graph(context: LabContext, like: str) -> ChosenGraph:
    tables: dict[str, list[TableEntry]] = {}
    context.network.on_each_node(
        lambda name: tables.update({name: _table(context.network.nodes[name], like)})
    )
    return ChosenGraph(context.network.plan, tables, like)


def unicast_graph(context: LabContext, like: str) -> Graph:
    """Returns the routes in force for addresses of the same family as `like`."""
    if context.network.plan.routing == "ospf":
        return _chosen_graph(context, like)
    return context.links.rerouter.graph


def stream_graph(context: LabContext, flow: Flow) -> Graph:
    """Returns the routes that a stream follows. Tunnels are IPv4, whatever they carry."""
    return unicast_graph(context, like="" if context.network.plan.mode == "overlay" else flow.group)


def read_routes(
    context: LabContext, flow: Flow, routers: Iterable[str] | None = None
) -> dict[str, RouteState]:
    plan, read = context.network.plan, context.forwarder.read_route
    source = plan.address(flow.sender, like=flow.group)
    routers = plan.named("router") if routers is None else routers
    return {name: read(context.network.nodes[name], source, flow.group) for name in routers if read}


def read_protocols(context: LabContext, flow: Flow) -> dict[str, ProtocolState]:
    plan, states = context.network.plan, dict[str, ProtocolState]()
    source = plan.address(flow.sender, like=flow.group)

    def ask(name: str) -> None:
        node = context.network.nodes[name]
        if (read := context.forwarder.read_protocols) and node.planned.role == "router":
            if suspended := node.suspended_daemons():
                states[name] = ProtocolState(silent=tuple(suspended))
            else:
                states[name] = read(node, plan, node.planned, source, flow.group)

    if context.forwarder.read_protocols:
        context.network.on_each_node(ask)
    return states


def traces(
    plan: Plan, graph: Graph, flow: Flow, routes: Mapping[str, RouteState]
) -> dict[str, Path | None]:
    """Returns each receiver's path through the multicast routes, where they have all of it."""
    ways = {name: (route.incoming, route.outgoing) for name, route in routes.items()}
    return {path.receiver: traced(plan, graph, path, ways) for path in plan.paths_from(flow.sender)}


def as_routed(
    context: LabContext, plan: Plan, graph: Graph, flow: Flow, routes: Mapping[str, RouteState]
) -> Plan:
    """Returns the plan with a flow's present paths. A path that is cut off stays as it was."""
    if not context.forwarder.chooses_routes:
        return over_routes(plan, graph) if plan.routes_can_change else plan
    found = traces(plan, graph, flow, routes)
    paths = [
        found[path.receiver] or path if path.sender == flow.sender else path for path in plan.paths
    ]
    return plan.model_copy(update={"paths": paths})


def _awaited(context: LabContext, flow: Flow) -> Iterator[str]:
    """Yields the neighbours that routers have yet to meet, over links that pass anything."""
    plan, closed = context.network.plan, context.links.closed()
    graph = context.links.rerouter.graph
    for name, state in read_protocols(context, flow).items():
        yield from (f"{name}'s {daemon} does not answer" for daemon in state.silent)
        for port in plan.nodes[name].interfaces:
            for protocol, other in state.absent.get(port.name, ()):
                way = graph.across(other, name, port.peer)
                if closed.isdisjoint([*pairwise(way), *pairwise(reversed(way))]):
                    yield f"{name} lacks its {protocol} neighbour {other}"


def _wait_for_ospf(context: LabContext, flow: Flow, timers: Timers, timeout_scale: int) -> None:
    plan, start = context.network.plan, time.monotonic()
    quiet_s = _STANDARD_QUIET_S if timers.are_standard else _QUIET_S * timeout_scale
    # On a LAN, routers wait for as long as for a dead neighbour before they elect one of them.
    timeout_s = 20 * timeout_scale + 3 * timers.ospf_dead_s + quiet_s
    families = ["", "::"] if plan.has_ipv6 else [""]
    earlier, quiet_since = None, start
    while True:
        context.network.check_daemons()
        awaited, now = list(_awaited(context, flow)), time.monotonic()
        tables = None if awaited else [_chosen_graph(context, like).tables for like in families]
        if awaited or tables != earlier:
            earlier, quiet_since = tables, time.monotonic()
        elif now - quiet_since > quiet_s:
            return
        what = "; ".join(awaited[:4]) or "routes are still changing"
        if now - start > timeout_s:
            break
        context.progress(f"waiting for FRR, {now - start:.0f} s: {what}")
        time.sleep(_PAUSE_S * timeout_scale)
    message = f"FRR has not converged in {timeout_s:.0f} s: {what}."
    if not (awaited and any(node.frr_lines for node in plan.nodes.values())):
        raise LabError(
            f"{message} On lossy links or a busy machine, use slower timers, such as 10s."
        )
    context.announce(f"{message} Your own lines may mean it so, and the lab goes on.")


def settle_routes(context: LabContext, flow: Flow, timeout_scale: int) -> None:
    """Waits until the unicast routes fit the links as they are."""
    context.links.rerouter.wait()
    if timers := context.network.plan.timers:
        _wait_for_ospf(context, flow, timers, timeout_scale)
