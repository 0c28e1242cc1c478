"""The tree that an overlay's peers have formed."""

from collections.abc import Mapping
from itertools import combinations, filterfalse

from mcastlab.backends.network import Network
from mcastlab.errors import LabError
from mcastlab.forwarders.base import Forwarder, RelayState, ServiceDaemon
from mcastlab.measure.diagnosis.counters import read_relays
from mcastlab.measure.polling import polling
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.session.settling import Connectivity, RelayReader
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Plan
from mcastlab.plan.paths import along_tree

_PAUSE_S, _ATTACHING_PAUSE_S = 0.25, 0.02


def as_formed(plan: Plan, relays: dict[str, RelayState], graph: Graph) -> Plan:
    """Returns the plan with the relays' own tree, or as it is while they have none."""
    parents = {name: relay.parent for name, relay in relays.items()}
    return plan if parents == plan.parents() else along_tree(plan, parents, graph) or plan


def root_of(parents: Mapping[str, str | None], peer: str) -> str | None:
    """Returns a peer's root, or `None` if the way up loops or meets a peer that did not answer."""
    for _ in parents:
        if peer not in parents:
            return None
        if (parent := parents[peer]) is None:
            return peer
        peer = parent
    return None


def _is_whole(parents: Mapping[str, str | None], connectivity: Connectivity) -> bool:
    """Whether all peers that can reach each other are in one tree."""
    roots = {peer: root_of(parents, peer) for peer in parents}
    if None in roots.values():
        return False
    return len(set(roots.values())) == 1 or not any(
        roots[one] != roots[other] and connectivity.joins(one, other)
        for one, other in combinations(roots, 2)
    )


def wait_until_stable(context: LabContext, flow: Flow, timeout_s: float) -> None:
    """Waits until all live peers are stable, and in one tree as far as their links allow."""
    reader, connectivity = RelayReader(context), Connectivity(context, flow)
    peers = [name for name in context.network.plan.parents() if name not in connectivity.dead]

    def is_at_rest(name: str) -> bool:
        if (relay := reader.relays.get(name)) is None:
            return False
        # A peer that is alone never stops searching.
        is_alone = not any(connectivity.joins(name, other) for other in peers if other != name)
        hears_all = all(reader.hears(name, other) for other in relay.neighbours)
        return hears_all and (relay.is_stable or is_alone)

    for _ in polling(timeout_s, _PAUSE_S):
        reader.read()
        parents = {name: relay.parent for name, relay in reader.relays.items()}
        restless = list(filterfalse(is_at_rest, peers))
        if not restless and _is_whole(parents, connectivity):
            return
        stable = len(peers) - len(restless)
        context.progress(f"forming the tree: {stable} of {len(peers)} peers are stable")
    roots = [name for name, parent in parents.items() if parent is None]
    raise LabError(
        f"the overlay formed no stable tree in {timeout_s:.0f} s. Without a parent: "
        f"{', '.join(roots)}. Not stable: {', '.join(restless) or 'none'}. "
        "Do the links between them lose too much? A fixed tree bears more."
    )


def rebuild(network: Network, forwarder: Forwarder, wanted: Plan, timeout_s: float) -> bool:
    """Starts all peers anew, level by level, each below the parent that it has in `wanted`.

    Peers leave a parent only for one that is clearly better, so by themselves they stay on a detour.
    Returns whether each found a parent in time.
    """
    if forwarder.rejoin is None:
        return False
    parents, is_in_time = wanted.parents(), True
    for name in parents:
        network.kill_forwarder(name)
    level = [name for name, parent in parents.items() if parent is None]
    while level:
        nodes = {name: network.nodes[name] for name in level}
        for name in level:
            daemon = ServiceDaemon(forwarder.rejoin(wanted, wanted.nodes[name]))
            network.restart_forwarder(name, [daemon])
        for _ in polling(timeout_s, _ATTACHING_PAUSE_S):
            network.check_daemons()
            relays = read_relays(nodes, forwarder)
            if all(
                name in relays and bool(relays[name].parent) == bool(parents[name])
                for name in level
            ):
                break
        else:
            is_in_time = False
        level = [name for name, parent in parents.items() if parent in nodes]
    return is_in_time
