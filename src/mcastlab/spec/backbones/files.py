"""Reads a graph's file: GraphML, GML, node-link JSON, or SNDlib's XML or text."""

import json
import re
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx

from mcastlab.errors import InputError
from mcastlab.spec import files
from mcastlab.spec.backbones.graphml import from_graphml
from mcastlab.spec.backbones.sndlib import from_sndlib_text, from_sndlib_xml
from mcastlab.spec.limits import MAX_GRAPH_BYTES

_GML_STRING_OR_POWER = re.compile(r'"[^"]*"|(?<=\s)([-+]?\d+)([eE][-+]?\d+)\b')


def _from_node_link(data: Any) -> Any:
    if not (isinstance(data, Mapping) and "nodes" in data and data.keys() & {"edges", "links"}):
        raise ValueError('it needs a list of "nodes", and one of "edges" or "links"')
    # Always a multigraph, or the later of two parallel links would hide the other.
    whole = {**data, "multigraph": True}
    if not isinstance(data.get("graph"), Mapping):
        # Older NetworkX wrote a list of pairs.
        whole["graph"] = dict(data.get("graph") or ())
    links = "edges" if "edges" in data else "links"
    graph = nx.node_link_graph(whole, edges=links)
    # NetworkX makes a new node of a misspelt one.
    listed = nx.node_link_graph({**whole, links: []}, edges=links)
    if unknown := [node for node in graph if node not in listed]:
        raise ValueError(f"a link names {unknown[0]!r}, which is no node's id")
    return graph


def _from_gml(text: str) -> Any:
    # GML is ASCII with entities, but editors save UTF-8.
    text = text.encode("ascii", "xmlcharrefreplace").decode()
    # NetworkX would read 1e-05 as 1, and then an attribute e of -5.
    text = _GML_STRING_OR_POWER.sub(
        lambda found: f"{found[1]}.0{found[2]}" if found[1] else found[0], text
    )
    # Topology Zoo has parallel links in files that do not say so, and labels that recur.
    text = re.sub(r"(?m)^[ \t]*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return nx.parse_gml(text, label=None)


def _from_xml(content: bytes) -> Any:
    # XML declares its own encoding.
    root = ElementTree.fromstring(content)
    readers = {"graphml": from_graphml, "network": from_sndlib_xml}
    if (tag := root.tag.rpartition("}")[2]) not in readers:
        raise ValueError(f"it begins with <{tag}>, and not with <graphml> or <network>")
    return readers[tag](root)


_READERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    ".graphml": ("GraphML", _from_xml),
    ".xml": ("GraphML or SNDlib's XML", _from_xml),
    ".gml": ("GML", _from_gml),
    ".json": ("node-link JSON", lambda text: _from_node_link(json.loads(text))),
    ".txt": ("SNDlib's native text", from_sndlib_text),
}


def _read_file(path: Path) -> Any:
    if path.suffix.lower() not in _READERS:
        raise InputError(f"{path}: a graph's file ends in {', '.join(_READERS)}.")
    title, read = _READERS[path.suffix.lower()]
    try:
        content = files.read_bytes(path, MAX_GRAPH_BYTES)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    source = content if read is _from_xml else files.as_text(path, content)
    try:
        return read(source)
    # NetworkX lets through whatever a damaged file makes its parsers raise.
    except Exception as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} cannot be read as {title}: {reason}.") from error


def read_graph(source: Any) -> tuple[Any, str]:
    """Returns a NetworkX graph and its name."""
    if isinstance(source, str | PathLike):
        return _read_file(Path(source)), Path(source).stem
    if isinstance(source, Mapping):
        try:
            source = _from_node_link(source)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"this is no node-link data: {error}.") from error
    if not isinstance(source, nx.Graph):
        kind = type(source).__name__
        raise InputError(f"give a NetworkX graph, node-link data or a file's path, not a {kind}.")
    return source, str(source.graph.get("name") or source.graph.get("label") or "graph")
