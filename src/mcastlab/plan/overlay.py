"""The overlay: which peer serves which host, the tree between peers, and the paths that result."""

from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import Any

from mcastlab.errors import InputError, Problems, choose
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Node, Overlay, Path, Relay
from mcastlab.plan.trees import below_root, function_name
from mcastlab.spec import units
from mcastlab.spec.limits import MAX_NODES, RECOVER_S
from mcastlab.spec.modes import DATAPATHS, TREES, TREES_WITH_FANOUT, TUNNELS
from mcastlab.spec.origin import Place
from mcastlab.spec.topology import END_HOSTS
from mcastlab.spec.trees import PlannedTree

TAP = "tap0"
BRIDGE = "br0"
RELAY_PORT = 7702


def _recover_s(given: object) -> float | None:
    if given == "never":
        return None
    least, most = RECOVER_S
    if not least <= (recover_s := units.seconds(given)) <= most:
        raise InputError(f"{given} is not from {least * 1e3:g}ms to {most:g}s.")
    return recover_s


def _check_together(overlay: Overlay, problems: Problems) -> None:
    if overlay.recover_s and overlay.tunnel == "tcp":
        problems.add("recover is for tunnels over UDP. TCP resends by itself.")
    for is_asked, lack, option in (
        (overlay.auth is True, "encrypt", "auth"),
        (overlay.packing is True, "pack", "packing"),
        (overlay.recover_s, "resend", "recover"),
        (overlay.tunnel == "tcp", "run over TCP", "tunnel tcp"),
    ):
        if is_asked and overlay.datapath == "kernel":
            problems.add(
                f"datapath kernel cannot {lack}. Leave out {option}, or use datapath user."
            )


def check_settings(settings: Mapping[str, Any], problems: Problems) -> Overlay:
    """What is left out, or `None`, has its default."""
    given = {name: units.plain(value) for name, value in settings.items() if value is not None}
    if isinstance(tree := given.get("tree", "fixed"), PlannedTree):
        given |= {"tree": tree.tree, "tree_function": tree.function}
    elif callable(tree):
        given |= {"tree": "custom", "tree_function": function_name(tree)}
    else:
        with problems.catching():
            choose("tree", tree, TREES)
    with problems.catching("recover"):
        given["recover_s"] = _recover_s(given.pop("recover", "never"))
    if given.get("datapath") == "kernel":
        given = {"packing": False, "auth": False} | given
    overlay = Overlay().model_copy(update=given)
    with problems.catching():
        choose("tunnel", overlay.tunnel, TUNNELS)
    with problems.catching():
        choose("datapath", overlay.datapath, DATAPATHS)
    _check_together(overlay, problems)
    if not (type(overlay.fanout) is int and 1 <= overlay.fanout <= MAX_NODES):
        problems.add(
            f"fanout must be a whole number from 1 to {MAX_NODES:,}, not {overlay.fanout!r}."
        )
    elif "fanout" in given and tree in TREES and tree not in TREES_WITH_FANOUT:
        problems.add(
            f"fanout bounds a measured or a shortest-path tree, and this one is {tree}. "
            "Ask for tree measured or spt too."
        )
    for what, switch in (("packing", overlay.packing), ("auth", overlay.auth)):
        if not isinstance(switch, bool):
            problems.add(f"{what} must be True or False, not {switch!r}.")
    return overlay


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
        elif role != "host" and name in costs:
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
    parents: Mapping[str, str | None],
    entries: Mapping[str, str],
    sender: str,
    receiver: str,
) -> Path | None:
    """The way along the tree of `parents`, if each of its tunnels has a route."""
    up, down = [entries[sender]], [entries[receiver]]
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
