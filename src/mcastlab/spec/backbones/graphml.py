"""Reads GraphML.

NetworkX's reader drops the defaults of keys for all elements, refuses keys without a name, and
lets one parallel link overwrite another with the same id.
"""

from typing import Any
from xml.etree.ElementTree import Element

from mcastlab.spec.backbones.building import Attributes, GraphLink, build


class _DeclaredKeys:
    def __init__(self, root: Element) -> None:
        keys = root.findall("{*}key")
        self._names = {key.get("id"): key.get("attr.name") or key.get("id", "") for key in keys}
        self._defaults: dict[str, Attributes] = {"graph": {}, "node": {}, "edge": {}}
        for key in keys:
            default = key.findtext("{*}default", "").strip()
            for kind, defaults in self._defaults.items():
                if default and key.get("for", "all") in (kind, "all"):
                    defaults[self._names[key.get("id")]] = default

    def attributes(self, element: Element, kind: str) -> Attributes:
        """Returns an element's values as text, with the defaults of the keys that it lacks."""
        found = dict(self._defaults[kind])
        for data in element.findall("{*}data"):
            if (key := data.get("key")) is None:
                raise ValueError("a <data> element has no key")
            # yEd keeps a node's label among the details of its drawing.
            if label := data.findtext(".//{*}NodeLabel", "").strip():
                found.setdefault("label", label)
            elif text := (data.text or "").strip():
                found[self._names.get(key, key)] = text
        return found


def from_graphml(root: Element) -> Any:
    """Returns the file's graph. The nodes of a nested graph are nodes like any other."""
    graphs, keys = root.findall("{*}graph"), _DeclaredKeys(root)
    if len(graphs) != 1:
        raise ValueError(f"it must hold one graph, and holds {len(graphs)}")
    if root.find(".//{*}hyperedge") is not None:
        raise ValueError("it has a hyperedge, and a link has only two ends")
    nodes = [(node.get("id"), keys.attributes(node, "node")) for node in root.findall(".//{*}node")]
    links = []
    for graph in root.findall(".//{*}graph"):
        usual = "true" if graph.get("edgedefault") == "directed" else "false"
        links += [
            GraphLink(
                edge.get("source"),
                edge.get("target"),
                keys.attributes(edge, "edge"),
                is_directed=edge.get("directed", usual) in ("true", "1"),
            )
            for edge in graph.findall("{*}edge")
        ]
    return build(nodes, links, keys.attributes(graphs[0], "graph"))
