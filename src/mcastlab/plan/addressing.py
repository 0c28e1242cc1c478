"""Subnets, addresses and unicast routes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv6Address
from itertools import groupby

from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Addresses, Interface, Node, Route

# The nodes that give access to a subnet: a link's two ends, trunked LANs, or a router for its loopback.
Subnet = tuple[str, ...]


def _subnet_between(graph: Graph, one: str, other: str) -> Subnet:
    lan = next((name for name in (one, other) if graph.roles[name] == "lan"), None)
    return tuple(sorted(graph.domain(lan).costs if lan else (one, other)))


def number_subnets(graph: Graph, senders: Sequence[str]) -> dict[Subnet, int]:
    """Numbers subnets depth first. A branch is then a range, which a few routes cover."""
    numbers: dict[Subnet, int] = {}
    for root in senders:
        parents, pending = graph.tree(root).parents, [root]
        while pending:
            name = pending.pop()
            below = [peer for peer in graph.neighbours(name) if parents.get(peer) == name]
            own = [
                _subnet_between(graph, name, peer)
                for peer in graph.neighbours(name)
                if peer not in below
            ]
            for subnet in own + ([(name,)] if graph.roles[name] == "router" else []):
                numbers.setdefault(subnet, len(numbers))
            pending += reversed(below)
    return numbers


def _addresses(subnet: int, host: int, ipv6: bool) -> Addresses:
    return Addresses(
        ipv4=f"10.{subnet >> 8}.{subnet & 255}.{host}",
        # In the short form, which is how tools print it.
        ipv6=str(IPv6Address(f"fd00:0:1:{subnet:x}::{host:x}")) if ipv6 else None,
    )


def make_nodes(
    graph: Graph, subnets: dict[Subnet, int], mtus: Mapping[frozenset[str], int], ipv6: bool
) -> dict[str, Node]:
    nodes = {}
    hosts_on = dict.fromkeys(subnets.values(), 0)
    for index, (name, role) in enumerate(graph.roles.items()):
        node = nodes[name] = Node(name=name, role=role)
        for port, peer in enumerate(graph.neighbours(name)):
            subnet = subnets[_subnet_between(graph, name, peer)]
            interface = Interface(
                # Mininet's form, cut to the kernel's 15 characters; unique within the node.
                name=f"{name[:8]}-eth{port}",
                peer=peer,
                mac=f"02:6d:63:{index >> 8:02x}:{index & 255:02x}:{port:02x}",
                subnet=subnet,
                mtu=mtus[frozenset((name, peer))],
            )
            if role == "lan":
                interface.bridge = "br0"
            else:
                hosts_on[subnet] += 1
                interface.addresses = _addresses(subnet, hosts_on[subnet], ipv6)
            node.interfaces.append(interface)
        is_router = role == "router"
        node.addresses = (
            _addresses(subnets[name,], 1, ipv6) if is_router else node.interfaces[0].addresses
        )
    return nodes


def _blocks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yields the fewest aligned blocks that cover a range, as (start, bits)."""
    while start < stop:
        bits = (stop - start).bit_length() - 1
        if start:
            bits = min(bits, (start & -start).bit_length() - 1)
        yield start, bits
        start += 1 << bits


@dataclass(frozen=True)
class _Hop:
    # The node at the end of the cable to use, the next router, and the node just before that one.
    cable_end: str
    router: str
    before: str


def _next_hops(graph: Graph, subnets: dict[Subnet, int], name: str) -> list[_Hop | None]:
    """Returns the next hop to each subnet: `None` if the node is on it, or cannot reach it."""
    tree = graph.transit_tree(name)
    first: dict[str, _Hop | None] = {name: None}
    for node, parent in tree.parents.items():
        first[node] = first[parent]
        if first[node] is None and graph.roles[node] != "lan":
            first[node] = _Hop(tree.path(node)[1], node, parent)
    own = {
        _subnet_between(graph, name, peer)
        for peer in graph.neighbours(name)
        if (name, peer) not in graph.down
    }
    hops = []
    for subnet in subnets:
        near, far = subnet[0], subnet[-1]
        if near not in first or (far in first and tree.costs[far] < tree.costs[near]):
            near = far
        hops.append(None if subnet in own else first.get(near))
    return hops


def add_routes(
    graph: Graph, subnets: dict[Subnet, int], nodes: dict[str, Node], *, of_routers: bool = True
) -> None:
    for name, node in nodes.items():
        is_router = node.role == "router"
        if node.role == "lan" or (is_router and not of_routers):
            continue
        gateways = [] if is_router else graph.routers_beside(name)
        if gateways:
            way = graph.across(name, gateways[0])
            _add_route(nodes, node, _Hop(way[1], gateways[0], way[-2]), "0.0.0.0/0", "::/0")
        if is_router or len(gateways) > 1:
            start = 0
            for hop, run in groupby(_next_hops(graph, subnets, name)):
                stop = start + len(list(run))
                if hop:
                    for block, bits in _blocks(start, stop):
                        ipv4, ipv6 = _prefixes(block)
                        _add_route(nodes, node, hop, f"{ipv4}/{24 - bits}", f"{ipv6}/{64 - bits}")
                start = stop


@cache
def _prefixes(subnet: int) -> list[str]:
    return _addresses(subnet, 0, ipv6=True).each()


def _add_route(nodes: dict[str, Node], node: Node, hop: _Hop, *prefixes: str) -> None:
    gateway = nodes[hop.router].towards(hop.before).addresses
    device = node.towards(hop.cable_end).device
    for to, via in zip(prefixes, gateway.each() if gateway else [], strict=False):
        node.routes.append(Route(to=to, via=via, device=device))
