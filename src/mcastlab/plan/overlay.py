"""The overlay: which peer serves which host, the tree between peers, and the paths that result."""

from collections.abc import Callable, Collection, Mapping
from itertools import pairwise

from mcastlab.errors import Problems, choose
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Node, Overlay, Path, Relay
from mcastlab.plan.trees import below_root, function_name
from mcastlab.spec.limits import MAX_NODES
from mcastlab.spec.modes import TREES, TREES_WITH_FANOUT
from mcastlab.spec.options import Option
from mcastlab.spec.origin import Place
from mcastlab.spec.topology import END_HOSTS

TAP = "tap0"
BRIDGE = "br0"
RELAY_PORT = 7702
_FANOUT = Option("fanout", int, limits=(1, MAX_NODES))


def check_tree(tree: object, fanout: object, problems: Problems) -> Overlay:
    """Checks the choice of a tree, which is a word or a rule, and of its fan-out."""
    settings: dict[str, object] = {"tree": tree}
    if callable(tree):
        settings = {"tree": "custom", "tree_function": function_name(tree)}
    else:
        with problems.catching():
            choose("tree", str(tree), TREES)
    if fanout is not None:
        with problems.catching():
            settings["fanout"] = _FANOUT.parse(fanout)
            if tree in TREES and tree not in TREES_WITH_FANOUT:
                problems.add(
                    f"fanout bounds a measured or a shortest-path tree, and this one is {tree}. "
                    "Ask for tree measured or spt too."
                )
    return Overlay().model_copy(update=settings)


def find_entries(
    graph: Graph,
    peers: Collection[str],
    root: str,
    place_of: Callable[[str], Place],
    problems: Problems,
) -> dict[str, str]:
    """The peer through which each end host reaches the overlay: itself, or a router beside it."""
    costs = graph.tree(root).costs
    entries = {}
    if apart := [name for name in peers if not graph.path(root, name)]:
        problem = f"overlay mode: no route leads from {root} to the peer {apart[0]}."
        problems.add(place_of(apart[0]).locate(problem))
    for name, role in graph.roles.items():
        if role not in END_HOSTS:
            continue
        routers = graph.routers_beside(name, 1 if role == "sender" else None)
        beside = [router for router in routers if router in peers]
        if name in peers or beside:
            entries[name] = (
                name if name in peers else min(beside, key=lambda peer: costs.get(peer, 0))
            )
        elif role == "sender" or (role == "receiver" and name in costs):
            problem = f"overlay mode: neither {name} nor a router next to it is a peer. Give one peer=True."
            problems.add(place_of(name).locate(problem))
    return entries


def fixed_tree(
    graph: Graph, peers: Collection[str], sender: str, root: str
) -> dict[str, str | None]:
    """A peer's parent is the next peer on its way to the sender, whose own peer is the root."""
    above: dict[str, str] = {sender: root}
    for name, parent in graph.tree(sender).parents.items():
        above[name] = parent if parent in peers else above[parent]
    return {name: None if name == root else above[name] for name in peers}


def add_relays(
    graph: Graph,
    nodes: dict[str, Node],
    parents: Mapping[str, str | None],
    entries: Mapping[str, str],
) -> None:
    for name, parent in parents.items():
        node = nodes[name]
        listen = f"{node.addresses.ipv4 if node.addresses else ''}:{RELAY_PORT}"
        node.relay = Relay(tap=TAP, listen=listen, parent=parent)
        node.multicast_device = TAP
    for host, entry in entries.items():
        router = nodes[entry]
        if entry != host and router.relay:
            way = graph.across(entry, host)
            router.towards(way[1]).bridge = router.relay.bridge = router.multicast_device = BRIDGE
            nodes[host].multicast_device = nodes[host].towards(way[-2]).device


def overlay_path(
    graph: Graph,
    parents: Mapping[str, str | None] | None,
    entries: Mapping[str, str],
    sender: str,
    receiver: str,
) -> Path | None:
    """The way to a host or a peer, if each of its tunnels has a route. A mesh has no `parents`."""
    up, down = [entries[sender]], [entries.get(receiver, receiver)]
    if parents is None:
        parents = {down[0]: up[0], up[0]: None}
    for line in (up, down):
        while above := parents[line[-1]]:
            line.append(above)
    while len(up) > 1 and len(down) > 1 and up[-2] == down[-2]:
        up.pop()
        down.pop()
    relays = up + down[-2::-1]
    legs = [graph.path(one, other) for one, other in pairwise(relays)]
    if relays[0] != sender:
        legs.insert(0, graph.across(relays[0], sender)[::-1])
    if relays[-1] != receiver:
        legs.append(graph.across(relays[-1], receiver))
    if not all(legs):
        return None
    if len(relays) == 1:
        # Both hang on one bridge or LAN, and no relay comes between them.
        relays, direct = [], graph.across(sender, receiver, legs[-1][-2])
        legs = [direct] if direct[1:2] == legs[0][1:2] else legs
    nodes = [sender, *(name for leg in legs for name in leg[1:])]
    return Path(
        sender=sender, receiver=receiver, nodes=nodes, hops=graph.hops(nodes), relays=relays
    )


def is_one_tree(parents: Mapping[str, str | None]) -> bool:
    return len(below_root(parents)) == len(parents)
