"""The tree that an overlay's peers have formed."""

import time
from collections.abc import Callable

from mcastlab.backends.network import Network
from mcastlab.errors import LabError
from mcastlab.forwarders.base import Forwarder, RelayState, ServiceDaemon
from mcastlab.measure.diagnosis.counters import read_relays
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Plan
from mcastlab.plan.overlay import is_one_tree
from mcastlab.plan.paths import along_tree

_PAUSE_S, _ATTACHING_PAUSE_S = 0.25, 0.02


def as_formed(plan: Plan, relays: dict[str, RelayState], graph: Graph) -> Plan:
    """The plan with the relays' own tree. While they have none, it keeps the one that it has."""
    parents = {name: relay.parent for name, relay in relays.items()}
    return plan if parents == plan.parents() else along_tree(plan, parents, graph) or plan


def wait_until_stable(
    network: Network, forwarder: Forwarder, timeout_s: float, progress: Callable[[str], None]
) -> None:
    """Waits until all peers are stable, and in one tree."""
    start, peers = time.monotonic(), network.plan.parents()
    while True:
        network.check_daemons()
        relays, waited = read_relays(network.nodes, forwarder), time.monotonic() - start
        restless = [name for name in peers if name not in relays or not relays[name].is_stable]
        if not restless and is_one_tree({name: relay.parent for name, relay in relays.items()}):
            return
        if waited > timeout_s:
            roots = [name for name, relay in relays.items() if relay.parent is None]
            raise LabError(
                f"the overlay formed no stable tree in {waited:.0f} s. Without a parent: "
                f"{', '.join(roots)}. Not stable: {', '.join(restless) or 'none'}. "
                "Do the links between them lose too much? A fixed tree bears more."
            )
        progress(f"forming the tree: {len(peers) - len(restless)} of {len(peers)} peers are stable")
        time.sleep(_PAUSE_S)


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
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            network.check_daemons()
            relays = read_relays(nodes, forwarder)
            if all(
                name in relays and bool(relays[name].parent) == bool(parents[name])
                for name in level
            ):
                break
            time.sleep(_ATTACHING_PAUSE_S)
        else:
            is_in_time = False
        level = [name for name, parent in parents.items() if parent in nodes]
    return is_in_time
