"""A large network as dots on a page, in points, with names where they have room."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from mcastlab.plan.model import Plan
from mcastlab.report.figures.charts import LETTER_WIDTH, PAGE_WIDTH, Bezier, Label, Point
from mcastlab.report.network.drawing import control_point
from mcastlab.report.network.layout import Points, is_large_mesh, lay_out, lone_hosts, mesh_points

FONT_SIZE, MOST_HEIGHT = 8, 8 * 72
# The most room between two neighbours of a mesh, and the points for each pixel of a tree.
_PITCH, _TREE_SCALE = (74, 54), (0.9, 0.3)
_MARGIN, _DOT, _CLEARANCE = (30, 16), 4.5, 6.0
# Where a name may stand from its dot, the best first.
_SIDES = np.array([(0, -1), (0, 1), (1, 0), (-1, 0), (1, -1), (-1, -1), (1, 1), (-1, 1)])


@dataclass(frozen=True)
class MapLayout:
    size: Point
    spots: dict[str, Point]
    # For every node, the one whose dot stands for it.
    homes: dict[str, str]
    is_geographic: bool

    def curve(self, one: str, other: str, bends: Sequence[float]) -> Bezier:
        """Joins two nodes by the first bend that keeps off other dots, where it would seem to end."""
        ends = self.homes[one], self.homes[other]
        start, end = self.spots[ends[0]], self.spots[ends[1]]
        others = np.array([spot for name, spot in self.spots.items() if name not in ends])
        curves = [(start, control_point(start, end, bend), end) for bend in bends]

        def clearance(curve: Bezier) -> float:
            points = points_on([curve], 100)
            if (points < 0).any() or (points > self.size).any():
                return -1
            gaps = np.hypot(*(points[:, None] - others.reshape(-1, 2)).T)
            return float(gaps.min(initial=_CLEARANCE))

        clear = (curve for curve in curves if clearance(curve) == _CLEARANCE)
        return next(clear, None) or max(curves, key=clearance)


def points_on(curves: Sequence[Bezier], count: int) -> Points:
    """Returns `count` points on each curve, from the curve's start to its end."""
    share = np.linspace(0, 1, count)[:, None, None]
    start, control, end = np.array(curves).reshape(-1, 3, 2).transpose(1, 0, 2)
    points = (1 - share) ** 2 * start + 2 * share * (1 - share) * control + share**2 * end
    return np.array(points.reshape(-1, 2))


def lay_out_map(plan: Plan) -> MapLayout:
    homes, is_geographic = {name: name for name in plan.nodes}, False
    if is_large_mesh(plan):
        homes |= {hosts[0]: at for at, hosts in lone_hosts(plan).items() if len(hosts) == 1}
        graph = nx.Graph((link.a, link.b) for link in plan.links)
        graph.remove_nodes_from([name for name, home in homes.items() if home != name])
        points, is_geographic = mesh_points(plan, graph)
        names, points = list(graph), points * _PITCH
    else:
        centres = lay_out(plan, dict.fromkeys(plan.nodes, 44), 46).centres
        names, points = list(centres), np.array(list(centres.values())) * _TREE_SCALE
    room = np.array([PAGE_WIDTH, MOST_HEIGHT]) - 2 * np.array(_MARGIN)
    points = (points - points.min(axis=0)) * (room / np.maximum(np.ptp(points, axis=0), room))
    points += _MARGIN
    width, height = points.max(axis=0) + _MARGIN
    spots = {name: (float(x), float(y)) for name, (x, y) in zip(names, points, strict=True)}
    return MapLayout((float(width), float(height)), spots, homes, is_geographic)


def place_labels(
    layout: MapLayout,
    names: Sequence[str],
    curves: Sequence[Bezier],
    numbers: Sequence[Point],
) -> list[Label]:
    """Puts each name where it covers the least of the curves, and never on a dot, number or name."""
    ink = points_on(curves, 30)
    centres = np.array([*layout.spots.values(), *numbers])
    halves = np.array([(_DOT - 1, _DOT - 1)] * len(layout.spots) + [(7, 3.5)] * len(numbers))
    labels = []
    for name in names:
        half = np.array([LETTER_WIDTH * FONT_SIZE * len(name) / 2, FONT_SIZE / 2 + 0.5])
        gaps = _DOT / np.hypot(*_SIDES.T)[:, None] + 0.5
        spots = layout.spots[name] + _SIDES * (half + gaps)
        is_taken = (np.abs(spots[:, None] - centres) < half + halves).all(axis=2).any(axis=1)
        is_taken |= ((spots < half) | (spots + half > layout.size)).any(axis=1)
        covered = (np.abs(spots[:, None] - ink) < half + 1).all(axis=2).sum(axis=1)
        if not is_taken.all():
            x, y = spots[np.where(is_taken, math.inf, covered).argmin()]
            centres, halves = np.vstack([centres, (x, y)]), np.vstack([halves, half])
            labels.append(Label(name, (float(x), float(y)), is_backed=True, name=f"node-{name}"))
    return labels
