"""The built-in rules for the overlay's tree. Each is a pure function of the peers."""

import heapq
import math
from itertools import combinations

from mcastlab.spec.trees import Peers, TreeRule


def _delay_ns(peers: Peers, source: str, target: str) -> float:
    """Returns the delay in whole nanoseconds, which add up exactly, so that equal delays tie."""
    delay_s = peers.delay_s(source, target)
    return round(delay_s * 1e9) if delay_s < math.inf else delay_s


def star(peers: Peers) -> dict[str, str]:
    return dict.fromkeys(peers.names[1:], peers.root)


def minimum_spanning_tree(peers: Peers) -> dict[str, str]:
    """The tree whose tunnels have the least round trip in sum, and then cross the fewest links."""
    # NetworkX takes longer to import than a small lab takes to start.
    import networkx as nx

    def length(ends: tuple[str, str]) -> tuple[float, int]:
        return _delay_ns(peers, *ends) + _delay_ns(peers, *ends[::-1]), peers.links(*ends)

    # Only the order of the weights decides which tree is minimal.
    ranked = sorted(combinations(peers.names, 2), key=length)
    mesh = nx.Graph()
    mesh.add_nodes_from(peers.names)
    mesh.add_weighted_edges_from((*ends, rank) for rank, ends in enumerate(ranked))
    return dict(nx.bfs_predecessors(nx.minimum_spanning_tree(mesh), peers.root))


def shortest_path_tree(peers: Peers) -> dict[str, str]:
    """Dijkstra's algorithm, in which a peer takes no more children once it has `fanout`.

    Ties go to the path with the fewest links, and then to the shortest last tunnel.
    """
    parents: dict[str, str] = {}
    room = dict.fromkeys(peers.names, peers.fanout)
    outside = {name: index for index, name in enumerate(peers.names[1:])}
    offers: list[tuple[float, int, int, int, int, str, str]] = []
    latest, delay_ns, links = peers.root, 0.0, 0
    while outside:
        for name, index in outside.items():
            last = peers.links(latest, name)
            way = delay_ns + _delay_ns(peers, latest, name), links + last, last
            heapq.heappush(offers, (*way, index, len(parents), name, latest))
        while True:
            delay_ns, links, *_, latest, parent = heapq.heappop(offers)
            if latest in outside and room[parent]:
                break
        parents[latest] = parent
        room[parent] -= 1
        del outside[latest]
    return parents


def delaunay_tree(peers: Peers) -> dict[str, str]:
    """HyperCast's tree: compass routing towards the root, on the peers' Delaunay triangulation."""
    # NumPy and Matplotlib are as slow to import.
    from mcastlab.plan import geometry

    parents = geometry.compass_tree(geometry.place(peers))
    return {peers.names[child]: peers.names[parent] for child, parent in parents.items()}


RULES: dict[str, TreeRule] = {
    "star": star,
    "mst": minimum_spanning_tree,
    "spt": shortest_path_tree,
    "delaunay": delaunay_tree,
}
