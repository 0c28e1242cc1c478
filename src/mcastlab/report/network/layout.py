"""Where a plan's nodes go in a picture, in pixels.

A tree is layered from left to right, a long chain is folded into rows, and a mesh follows its
routers' coordinates, or else the distances between them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from mcastlab.analysis.grouping import collect
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Plan
from mcastlab.report.figures.charts import Point
from mcastlab.spec.backbones.geography import with_guesses
from mcastlab.spec.topology import END_HOSTS

Points = NDArray[np.float64]
_ROW, _LEAST_ROW = 64, 52
_MOST_COLUMNS, _FOLDED_COLUMNS = 10, 8
# A larger mesh saves room by keeping its hosts close to their routers.
_MOST_SPREAD_NODES = 20
# Each step costs the square of the nodes, so a large mesh gets fewer.
_MOST_STEPS, _STEPS_TIMES_NODES = 200, 20_000
_DIRECTIONS = 16


@dataclass(frozen=True)
class Layout:
    centres: dict[str, Point]
    # Whether the room to the right of each leaf is free.
    is_layered: bool


def _spanning_tree(plan: Plan, root: str) -> dict[str, str]:
    """Returns each node's parent, listed after that parent's own."""
    graph = Graph.of(plan)
    parents = dict(graph.tree(root).parents)
    # A network that only a host's second link leads to hangs from that host.
    for name in (placed := [root, *parents]):
        for peer in graph.neighbours(name):
            if peer != root and peer not in parents:
                parents[peer] = name
                placed.append(peer)
    return parents


def _rows(root: str, parents: dict[str, str]) -> dict[str, float]:
    """Gives each leaf a row, and puts every other node midway between its children."""
    children = collect((parent, name) for name, parent in parents.items())
    rows: dict[str, float] = {}
    pending = [root]
    while pending:
        name = pending.pop()
        pending += reversed(children.get(name, []))
        if name not in children:
            rows[name] = len(rows)
    for name in (*reversed(parents), root):
        if below := children.get(name):
            rows[name] = (rows[below[0]] + rows[below[-1]]) / 2
    return rows


def _folded(graph: Any, spine: list[str], pitch: float) -> dict[str, Point] | None:
    """Folds the spine into rows that turn at their ends, if no node of it has two leaves."""
    on_spine = set(spine)
    leaves = {name: [peer for peer in graph[name] if peer not in on_spine] for name in spine}
    if len(spine) + sum(map(bool, leaves.values())) < len(graph):
        return None
    columns = max(_FOLDED_COLUMNS, math.isqrt(len(spine)))
    band = _ROW * (3 if any(leaves.values()) else 1.5)
    centres = {}
    for place, name in enumerate(spine):
        row, step = divmod(place, columns)
        forward = -1 if row % 2 else 1
        x, y = centres[name] = (columns - 1 - step if row % 2 else step) * pitch, row * band
        for leaf in leaves[name]:
            # Below the last of a row is the link to the next.
            centres[leaf] = (x + forward * pitch, y) if step == columns - 1 else (x, y + band / 2)
    return centres


def _by_coordinates(graph: Any, positions: Mapping[Any, Point]) -> Points:
    """Places nodes with north up, mostly by rank, so that crowded regions get more room."""
    known = with_guesses(graph, dict(positions))
    longitudes, latitudes = np.array([known[name] for name in graph]).T
    # The map is cut open where the widest gap between longitudes is.
    around = np.sort(longitudes)
    east = (longitudes - around[np.diff(around, prepend=around[-1] - 360).argmax()]) % 360
    true = np.column_stack([east * math.cos(math.radians(latitudes.mean())), -latitudes])
    ranks = true.argsort(axis=0, kind="stable").argsort(axis=0) / len(true)
    shares = (true - true.min(axis=0)) / np.maximum(np.ptp(true, axis=0), 1e-9)
    width, height = np.maximum(np.subtract(*np.percentile(true, [85, 15], axis=0)), 1e-9)
    aspect = math.sqrt(np.clip(width / height, 0.8, 1.6))
    return np.array((0.75 * ranks + 0.25 * shares) * [aspect, 1 / aspect] * math.sqrt(len(true)))


def _steps(points: Points) -> range:
    return range(min(_MOST_STEPS, _STEPS_TIMES_NODES // len(points)))


def _by_distances(graph: Any) -> Points:
    """Places nodes by stress majorization of hop counts. NetworkX's Kamada-Kawai needs SciPy."""
    lengths = dict(nx.all_pairs_shortest_path_length(graph))
    hops = np.array([[lengths[one][other] for other in graph] for one in graph], float)
    squares = hops**2
    values, vectors = np.linalg.eigh(
        squares.mean(axis=0) + squares.mean(axis=1)[:, None] - squares.mean() - squares
    )
    points = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]) / 2)
    # Nodes with the same neighbours would stay in one place.
    points += np.random.default_rng(0).normal(0, 0.05, points.shape)
    weights = np.divide(1, squares, out=np.zeros_like(hops), where=hops > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in _steps(points):
        x, y = points.T
        pull = weights * hops / np.maximum(np.hypot(x[:, None] - x, y[:, None] - y), 1e-9)
        points = inverse @ (pull.sum(axis=1)[:, None] * points - pull @ points)
    return np.array(points * np.where(points[0] > 0, -1, 1))


def _parted(points: Points) -> Points:
    """Moves points apart until none is nearer to another than 1."""
    points = points + np.random.default_rng(0).normal(0, 1e-3, points.shape)
    for _ in _steps(points):
        x, y = points.T
        apart = np.hypot(x[:, None] - x, y[:, None] - y) + np.eye(len(points))
        if apart.min() > 0.98:
            break
        push = np.maximum(1 - apart, 0) / apart / 2
        points = points + push.sum(axis=1)[:, None] * points - push @ points
    return points


def _freest(centre: Points, reach: Points, taken: Points, links: Points, size: Points) -> Points:
    """Finds the spot around a centre that is farthest from `taken` spots and points on links."""
    angles = np.pi / 2 + np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    ways = np.column_stack([np.cos(angles), np.sin(angles)])
    spots = centre + reach * ways / np.abs(ways).max(axis=1)[:, None]

    def clearance(others: Points) -> Points:
        return np.array((np.abs(spots[:, None] - others) / size).max(axis=2).min(axis=1))

    # A box may lie on a link if it must, and never on another box.
    score = 10 * np.minimum(clearance(taken), 1.05) + np.minimum(2 * clearance(links), 2)
    return np.array(spots[score.argmax()])


def lone_hosts(plan: Plan) -> dict[str, list[str]]:
    """Returns the end hosts that have one link, by the node that it leads to."""
    hosts = (node for node in plan.nodes.values() if node.role in END_HOSTS)
    lone = (host for host in hosts if len(host.interfaces) == 1)
    return collect((host.interfaces[0].peer, host.name) for host in lone)


def _positions(plan: Plan) -> dict[str, Point]:
    routers = (plan.nodes[name] for name in plan.named("router"))
    return {router.name: router.position for router in routers if router.position}


def _is_mesh(plan: Plan) -> bool:
    return len(_positions(plan)) > 2 or len(plan.links) >= len(plan.nodes)


def is_large_mesh(plan: Plan) -> bool:
    return _is_mesh(plan) and len(plan.nodes) > _MOST_SPREAD_NODES


def mesh_points(plan: Plan, graph: Any) -> tuple[Points, bool]:
    """Returns a point for each node, at least 1 from the next, and whether they follow a map."""
    positions = _positions(plan)
    is_mapped = len(positions) > len(graph) / 2
    points = _by_coordinates(graph, positions) if is_mapped else _by_distances(graph)
    return _parted(points), is_mapped


def _mesh(plan: Plan, graph: Any, widths: Mapping[str, float], gap: float) -> dict[str, Point]:
    """Places routers and LANs first, and then each one's only host beside it."""
    hosts_at = lone_hosts(plan)
    beside = {host: at for at, hosts in hosts_at.items() if len(hosts) <= 2 for host in hosts}
    if len(graph) <= _MOST_SPREAD_NODES and not _positions(plan):
        beside = {}
    core = graph.copy()
    core.remove_nodes_from(beside)
    points, _ = mesh_points(plan, core)
    size = np.array([max(widths.values()) + 8, 0.75 * _ROW])
    usual_width = float(np.percentile(list(widths.values()), 80))
    cell = np.array(
        [max(usual_width + (1.2 * _ROW if beside else 1.2 * gap), 1.3 * size[0]), 1.8 * _ROW]
    )
    if len(beside) > len(core) / 3:
        cell[1] *= 1.4
    centres = dict(zip(core, points * cell, strict=True))
    along = np.linspace(0, 1, 40)[:, None]
    links = np.concatenate([centres[a] + along * (centres[b] - centres[a]) for a, b in core.edges])
    for host, at in beside.items():
        reach = np.array([(widths[host] + widths[at]) / 2 + gap / 3, 0.9 * _ROW])
        centres[host] = _freest(centres[at], reach, np.array(list(centres.values())), links, size)
    return {name: (float(x), float(y)) for name, (x, y) in centres.items()}


def lay_out(plan: Plan, widths: Mapping[str, float], gap: float) -> Layout:
    """Places nodes whose boxes have `widths`, with a `gap` for the link between two."""
    root, graph = plan.named("sender")[0], nx.Graph((link.a, link.b) for link in plan.links)
    parents, depths = _spanning_tree(plan, root), {root: 0}
    for name, parent in parents.items():
        depths[name] = depths[parent] + 1
    pitch, deepest = max(widths.values()) + gap, max(depths, key=depths.__getitem__)
    is_long = depths[deepest] >= _MOST_COLUMNS
    if _is_mesh(plan):
        return Layout(_mesh(plan, graph, widths, gap), is_layered=False)
    if is_long and (centres := _folded(graph, nx.shortest_path(graph, root, deepest), pitch)):
        return Layout(centres, is_layered=False)
    rows, row = _rows(root, parents), max(_LEAST_ROW, 0.9 * gap)
    return Layout(
        {name: (depths[name] * pitch, rows[name] * row) for name in plan.nodes}, is_layered=True
    )
