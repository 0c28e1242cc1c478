"""The way from each sender to each receiver, as planned and as things turn out."""

from collections.abc import Iterable, Mapping

from mcastlab.plan import addressing
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Path, Plan
from mcastlab.plan.multicast import add_multicast_routes
from mcastlab.plan.overlay import is_one_tree, overlay_path
from mcastlab.spec.modes import Mode


def stream_path(
    graph: Graph,
    mode: Mode,
    parents: Mapping[str, str | None] | None,
    entries: Mapping[str, str],
    sender: str,
    receiver: str,
) -> Path | None:
    if mode == "overlay":
        return overlay_path(graph, parents, entries, sender, receiver)
    way = graph.tree(sender).path(receiver) if mode == "native" else graph.routed(sender, receiver)
    return Path(sender=sender, receiver=receiver, nodes=way, hops=graph.hops(way)) if way else None


def over_routes(plan: Plan, graph: Graph) -> Plan:
    """Returns the plan with the graph's paths. A path that is cut off stays as it was."""
    parents = None if plan.is_mesh else plan.parents()
    paths = [
        stream_path(graph, plan.mode, parents, plan.entries, path.sender, path.receiver) or path
        for path in plan.paths
    ]
    return plan.model_copy(update={"paths": paths})


def along_tree(
    plan: Plan, parents: Mapping[str, str | None], graph: Graph | None = None
) -> Plan | None:
    """Returns the plan with other parents and their paths, or `None` unless they form one tree."""
    if parents.keys() != plan.parents().keys() or not is_one_tree(parents):
        return None
    nodes = {
        name: node.model_copy(
            update={"relay": node.relay.model_copy(update={"parent": parents[name]})}
        )
        for name, node in plan.nodes.items()
        if node.relay
    }
    return over_routes(
        plan.model_copy(update={"nodes": plan.nodes | nodes}), graph or Graph.of(plan)
    )


def rerouted(plan: Plan, down: Iterable[tuple[str, str]]) -> tuple[Plan, Graph]:
    """Returns the plan with static routes that avoid the directions in `down`, and their graph."""
    intact, senders = Graph.of(plan), plan.named("sender")
    graph = intact.without(down)
    nodes = {
        name: node.model_copy(update={"routes": [], "multicast_routes": []})
        for name, node in plan.nodes.items()
    }
    if plan.mode == "native":
        add_multicast_routes(graph, nodes, senders)
    addressing.add_routes(graph, addressing.number_subnets(intact, senders), nodes)
    return over_routes(plan.model_copy(update={"nodes": nodes}), graph), graph


def for_receivers(plan: Plan, names: Iterable[str]) -> Plan:
    """Returns the plan with only the paths to the named receivers."""
    kept = set(names)
    return plan.model_copy(update={"paths": [path for path in plan.paths if path.receiver in kept]})
