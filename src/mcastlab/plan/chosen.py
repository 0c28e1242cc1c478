"""Paths through the routes that protocols have chosen."""

from collections.abc import Mapping, Sequence
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple

from mcastlab.plan.graph import Graph
from mcastlab.plan.metrics import link_metrics
from mcastlab.plan.model import Interface, Path, Plan


class TableEntry(NamedTuple):
    """A unicast route in a node's kernel. Addresses are numbers, and no gateway is 0."""

    destination: int
    host_bits: int
    gateway: int


def _link_local(mac: str) -> int:
    octets = bytes.fromhex(mac.replace(":", ""))
    identifier = bytes([octets[0] ^ 2, *octets[1:3], 0xFF, 0xFE, *octets[3:]])
    return int(IPv6Address("fe80::")) + int.from_bytes(identifier)


class ChosenGraph(Graph):
    """A graph whose unicast paths follow the nodes' own tables, which list longer prefixes first."""

    def __init__(self, plan: Plan, tables: Mapping[str, Sequence[TableEntry]], like: str) -> None:
        """`tables` has each node's routes for the address family of `like`."""
        roles = {name: node.role for name, node in plan.nodes.items()}
        ends = ((link.a, link.b) for link in plan.links)
        super().__init__(roles, ends, link_metrics(plan.links, plan.routing))
        self._plan, self.tables, self._like = plan, tables, like
        self._ports: dict[int, Interface] = {}
        for node in plan.nodes.values():
            for port in node.interfaces:
                if port.addresses:
                    self._ports[int(ip_address(port.addresses.like(like)))] = port
                    self._ports[_link_local(port.mac)] = port

    def _step(self, name: str, address: int) -> list[str]:
        for entry in self.tables[name]:
            if not (entry.destination ^ address) >> entry.host_bits:
                port = self._ports.get(entry.gateway or address)
                return self.across(name, self._plan.owner(port).name, port.peer) if port else []
        return []

    def path(self, source: str, target: str, by: str | None = None) -> list[str]:
        node = self._plan.nodes[target]
        if (addresses := node.towards(by).addresses if by else node.addresses) is None:
            return []
        address, nodes = int(ip_address(addresses.like(self._like))), [source]
        while nodes[-1] != target:
            step = self._step(nodes[-1], address)
            if not step or step[-1] in nodes:
                return []
            nodes += step[1:]
        return nodes


def traced(
    plan: Plan, graph: Graph, path: Path, routes: Mapping[str, tuple[str | None, frozenset[str]]]
) -> Path | None:
    """Follows a stream from its receiver back to its sender, if the routers have all of the way.

    `routes` holds each router's incoming and outgoing interfaces for the stream.
    """
    port, nodes = plan.port(path), [path.receiver]
    first_link = graph.neighbours(path.sender)[:1]
    while True:
        here = plan.owner(port)
        direct = graph.across(path.sender, here.name, port.peer)
        if direct[1:2] == first_link:
            nodes = direct[:-1] + nodes
            return path.model_copy(update={"nodes": nodes, "hops": graph.hops(nodes)})
        feeding = (
            plan.owner(other)
            for other in plan.neighbours(here, port)
            if other.name in routes.get(plan.owner(other).name, (None, ()))[1]
        )
        if (router := next(feeding, None)) is None or router.name in nodes:
            return None
        nodes = graph.across(router.name, here.name, port.peer)[:-1] + nodes
        incoming = [side for side in router.interfaces if side.name == routes[router.name][0]]
        if not incoming:
            return None
        port = incoming[0]
