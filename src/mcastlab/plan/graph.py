"""Shortest paths that are unique, so that every mode and both directions use the same one."""

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from mcastlab.plan.metrics import link_metrics
from mcastlab.plan.model import Plan
from mcastlab.spec.topology import END_HOSTS, Role

# Room for the half hops of any path, and for any path's metric.
_HOP_BITS, _METRIC_BITS = 12, 64


@dataclass(frozen=True)
class PathTree:
    """Shortest paths from a root. Both maps list a node after its parent."""

    parents: dict[str, str]
    costs: dict[str, int]

    def path(self, target: str) -> list[str]:
        """Returns the nodes from the root to `target`, or none if the tree does not reach it."""
        nodes = [target] if target in self.costs else []
        while nodes and nodes[-1] in self.parents:
            nodes.append(self.parents[nodes[-1]])
        return nodes[::-1]


class Graph:
    """A network's routes. An end host forwards nothing, and sends by its first link."""

    def __init__(
        self,
        roles: Mapping[str, Role],
        links: Iterable[tuple[str, str]],
        metrics: Sequence[int] = (),
        down: Collection[tuple[str, str]] = (),
    ) -> None:
        """`metrics` has a number for each link. `down` has both directions of links to avoid."""
        self.roles, self._links, self._metrics = roles, list(links), metrics
        self.weights: dict[str, dict[str, int]] = {name: {} for name in roles}
        for index, (one, other) in enumerate(self._links):
            # Crossing a LAN is one hop in two halves. A bit per link settles ties for earlier ones.
            halves = 2 - (roles[one], roles[other]).count("lan")
            metric = metrics[index] if metrics else 0
            weight = (((metric << _HOP_BITS) + halves) << len(self._links)) + (1 << index)
            # No router can tell that a subnet is made of several LANs.
            self.weights[one][other] = self.weights[other][one] = weight if halves else 0
        self.down, self._intact = down, self
        self._transit = {
            name: [
                (peer, weight)
                for peer, weight in peers.items()
                if roles[peer] not in END_HOSTS and (name, peer) not in down
            ]
            for name, peers in self.weights.items()
        }
        self._trees: dict[str, PathTree] = {}
        self._transit_trees: dict[str, PathTree] = {}
        self._domains: dict[str, PathTree] = {}

    @classmethod
    def of(cls, plan: Plan) -> Self:
        roles = {name: node.role for name, node in plan.nodes.items()}
        ends = ((link.a, link.b) for link in plan.links)
        return cls(roles, ends, link_metrics(plan.links, plan.routing))

    def can_avoid(self, one: str, other: str) -> bool:
        """Whether routes can go around a link: not if it is an end host's, or a trunk."""
        return {self.roles[one], self.roles[other]} in ({"router"}, {"router", "lan"})

    def without(self, down: Iterable[tuple[str, str]]) -> "Graph":
        """Returns the graph whose routes avoid `down`. Receivers stay on their links."""
        avoided = {ends for ends in down if self.can_avoid(*ends)}
        reduced = Graph(self.roles, self._links, self._metrics, avoided)
        reduced._intact = self
        return reduced

    def named(self, role: Role) -> list[str]:
        return [name for name, own in self.roles.items() if own == role]

    def neighbours(self, name: str) -> list[str]:
        return list(self.weights[name])

    def _search(self, root: str, exits: Iterable[tuple[str, int]]) -> PathTree:
        tree = PathTree({}, {root: 0})
        frontier = sorted((weight, peer, root) for peer, weight in exits)
        while frontier:
            cost, name, parent = heapq.heappop(frontier)
            if name in tree.costs:
                continue
            tree.costs[name], tree.parents[name] = cost, parent
            for peer, weight in self._transit[name]:
                if peer not in tree.costs:
                    heapq.heappush(frontier, (cost + weight, peer, name))
        return tree

    def transit_tree(self, root: str) -> PathTree:
        """Returns the routes over routers and LANs. A host's second link is its last resort."""
        if root not in self._transit_trees:
            exits = self._transit[root]
            if self.roles[root] in END_HOSTS:
                last_resort = 1 << (_METRIC_BITS + _HOP_BITS + len(self._links))
                first = self.neighbours(root)[:1]
                exits = [
                    (peer, cost if peer in first else cost + last_resort) for peer, cost in exits
                ]
            self._transit_trees[root] = self._search(root, exits)
        return self._transit_trees[root]

    def tree(self, root: str) -> PathTree:
        """Returns the tree of a sender's multicast, which reaches each end host by its nearer link."""
        if root not in self._trees:
            exits = self.neighbours(root)[: 1 if self.roles[root] in END_HOSTS else None]
            tree = self._search(root, (way for way in self._transit[root] if way[0] in exits))
            transit = dict(tree.costs)
            for name in transit:
                for host in exits if name == root else self.weights[name]:
                    if self.roles[host] in END_HOSTS and host not in tree.costs:
                        self._attach(tree, transit, root, host)
            self._trees[root] = tree
        return self._trees[root]

    def _attach(self, tree: PathTree, transit: Mapping[str, int], root: str, host: str) -> None:
        ways = {
            peer: transit[peer] + weight
            for peer, weight in self.weights[host].items()
            if peer in transit
        }
        parent = min(ways, key=ways.__getitem__)
        if self._intact is not self:
            parent = self._intact.tree(root).parents[host]
        if parent in ways:
            tree.costs[host], tree.parents[host] = ways[parent], parent

    def domain(self, lan: str) -> PathTree:
        """Returns the tree of the LANs that trunks join to `lan` in one subnet."""
        if lan not in self._domains:
            tree = self._domains[lan] = PathTree({}, {lan: 0})
            for name in (reached := [lan]):
                for peer in self.weights[name]:
                    if self.roles[peer] == "lan" and peer not in tree.costs:
                        tree.costs[peer], tree.parents[peer] = 0, name
                        reached.append(peer)
        return self._domains[lan]

    def across(self, source: str, target: str, by: str | None = None) -> list[str]:
        """Returns the path within one subnet, if any. `by` is the target's neighbour on the path."""
        for last in [by] if by else self.weights[target]:
            if last == source:
                return [source, target]
            for first in self.weights[source] if self.roles[last] == "lan" else ():
                is_open = self.roles[first] == "lan" and (source, first) not in self.down
                if is_open and (lans := self.domain(first).path(last)):
                    return [source, *lans, target]
        return []

    def path(self, source: str, target: str, by: str | None = None) -> list[str]:
        """Returns the unicast path to a node's own address, or an empty list if there is none.

        With `by`, the path leads to the node's address on its link to that neighbour.
        """
        if source == target or self.roles[target] not in END_HOSTS:
            return self.transit_tree(source).path(target)
        last = by or self.neighbours(target)[0]
        if direct := self.across(source, target, last):
            return direct
        way = self.transit_tree(source).path(last)
        # A router delivers to its own subnets directly, even where a detour would be quicker.
        for index, name in enumerate(way):
            if self.roles[name] == "router" and (rest := self.across(name, target, last)):
                return way[:index] + rest
        return []

    def routed(self, sender: str, receiver: str) -> list[str]:
        """Returns the unicast path to the link on which a receiver takes the sender's stream."""
        return self.path(sender, receiver, self._intact.tree(sender).parents.get(receiver))

    def hops(self, path: list[str]) -> int:
        return sum(self.roles[name] == "router" for name in path)

    def members(self, lan: str) -> list[str]:
        """Returns the routers and hosts of a LAN's subnet, once for each of their links to it."""
        ports = (peer for joined in self.domain(lan).costs for peer in self.weights[joined])
        return [name for name in ports if self.roles[name] != "lan"]

    def routers_beside(self, host: str, links: int | None = None) -> list[str]:
        """Returns the routers on the subnets of an end host's links, or of its first `links`."""
        near = (
            name
            for peer in self.neighbours(host)[:links]
            for name in (self.members(peer) if self.roles[peer] == "lan" else [peer])
        )
        return [name for name in near if self.roles[name] == "router"]
