"""Makes a NetworkX graph of what one of our readers has found."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx

Attributes = dict[str, object]


class GraphLink(NamedTuple):
    source: str | None
    target: str | None
    attributes: Attributes
    is_directed: bool = False


def build(
    nodes: Iterable[tuple[str | None, Attributes]],
    links: Sequence[GraphLink],
    attributes: Mapping[str, object] = {},
) -> Any:
    """Returns a graph that keeps parallel links. Raises `ValueError` for a link without its nodes."""
    graph = nx.MultiDiGraph() if any(link.is_directed for link in links) else nx.MultiGraph()
    graph.graph.update(attributes)
    for node, node_attributes in nodes:
        if not node:
            raise ValueError("a node has no id")
        if node in graph:
            raise ValueError(f"two nodes have the id {node!r}")
        graph.add_nodes_from([(node, node_attributes)])
    for link in links:
        ends = link.source, link.target
        if not all(ends):
            raise ValueError("a link lacks its source or its target")
        if unknown := [end for end in ends if end not in graph]:
            raise ValueError(f"a link names {unknown[0]!r}, which is no node's id")
        graph.add_edges_from([(*ends, None, link.attributes)])
        if graph.is_directed() and not link.is_directed:
            graph.add_edges_from([(*reversed(ends), None, link.attributes)])
    return graph
