"""Reads GraphML, GML and node-link JSON, through NetworkX."""

import json
import re
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import networkx as nx

from mcastlab.errors import InputError
from mcastlab.spec.limits import MAX_GRAPH_BYTES


def _from_node_link(data: Any) -> Any:
    if not (isinstance(data, Mapping) and "nodes" in data and data.keys() & {"edges", "links"}):
        raise ValueError('it needs a list of "nodes", and one of "edges" or "links"')
    # Whatever it says of itself, or of two parallel links the later would hide the other.
    whole = {**data, "multigraph": True}
    links = "edges" if "edges" in data else "links"
    graph = nx.node_link_graph(whole, edges=links)
    # NetworkX makes a new node of a misspelt one.
    listed = nx.node_link_graph({**whole, links: []}, edges=links)
    if unknown := [node for node in graph if node not in listed]:
        raise ValueError(f"a link names {unknown[0]!r}, which is no node's id")
    return graph


def _from_gml(content: bytes) -> Any:
    # GML is ASCII with entities, but editors save UTF-8.
    text = content.decode("utf-8-sig").encode("ascii", "xmlcharrefreplace").decode()
    # Topology Zoo has parallel links in files that do not say so, and labels that recur.
    text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return nx.parse_gml(text, label=None)


def _from_graphml(content: bytes) -> Any:
    with warnings.catch_warnings():
        # It warns of drawing details that it skips.
        warnings.simplefilter("ignore")
        return nx.parse_graphml(content, force_multigraph=True)


_READERS = {
    ".graphml": ("GraphML", _from_graphml),
    ".xml": ("GraphML", _from_graphml),
    ".gml": ("GML", _from_gml),
    ".json": ("node-link JSON", lambda content: _from_node_link(json.loads(content))),
}


def _read_file(path: Path) -> Any:
    if path.suffix.lower() not in _READERS:
        raise InputError(f"{path}: a graph's file ends in {', '.join(_READERS)}.")
    title, read = _READERS[path.suffix.lower()]
    try:
        if path.stat().st_size > MAX_GRAPH_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_GRAPH_BYTES >> 20} MiB.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    try:
        return read(content)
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
