"""Peers as points in a plane, and compass routing between them."""

import math
from itertools import pairwise

import numpy as np
from matplotlib.tri import Triangulation
from numpy.typing import NDArray

from mcastlab.spec.trees import Peers

# One row for each point. The first is the root.
Points = NDArray[np.float64]
# Points this close, as a share of the whole picture, are one. So are angles, in radians.
_SAME = 1e-6


def _on_a_map(positions: Points) -> Points:
    """Projects onto an equirectangular map, cut open where the widest gap between longitudes is."""
    longitudes, latitudes = positions.T
    around = np.sort(longitudes)
    gaps = np.diff(around, prepend=around[-1] - 360)
    east = (longitudes - around[gaps.argmax()]) % 360
    return np.column_stack([east * math.cos(math.radians(latitudes.mean())), latitudes])


def embed(distances: Points) -> Points:
    """Returns the points that best fit the distances, by classical multidimensional scaling."""
    squares = distances**2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    points = np.zeros((len(distances), 2))
    for axis, (value, vector) in enumerate(zip(values[:-3:-1], vectors.T[:-3:-1], strict=True)):
        # Rounding errors must not lift points off their line.
        if value > _SAME**2 * values[-1]:
            sign = np.sign(vector[np.abs(vector) > _SAME][0])
            points[:, axis] = sign * vector * math.sqrt(value)
    return points


def place(peers: Peers) -> Points:
    """Places the peers by their coordinates if all have some, else by delays, else by hops."""
    names = peers.names
    if all(name in peers.positions for name in names):
        return _on_a_map(np.array([peers.positions[name] for name in names]))
    delays = np.array([[peers.delay_s(one, other) for other in names] for one in names])
    has_route = np.isfinite(delays)
    lengths = delays
    if not delays[has_route].any():
        lengths = np.array([[peers.links(one, other) for other in names] for one in names], float)
    lengths = np.where(has_route, lengths, 2 * lengths[has_route].max())
    return embed((lengths + lengths.T) / 2)


def _edges(points: Points) -> list[tuple[int, int]]:
    """Returns the Delaunay triangulation's edges. Points on a line are joined in a row."""
    _, extents, directions = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    if len(points) < 3 or extents[1] <= _SAME * extents[0]:
        return list(pairwise(np.argsort(points @ directions[0]).tolist()))
    return [(one, other) for one, other in Triangulation(*points.T).edges.tolist()]


def _next_hop(points: Points, here: int, neighbours: list[int]) -> int:
    """Returns the neighbour whose direction is nearest to that of the root, which is at the origin."""
    reach = np.hypot(*points.T)
    # Compass routing always gets nearer on such a triangulation. Asking for that rules out a
    # loop where rounding has spoiled it.
    nearer = [other for other in neighbours if reach[other] < reach[here]] or [0]
    steps, (x, y) = points[nearer] - points[here], -points[here]
    angles = np.abs(np.arctan2(steps @ [-y, x], steps @ [x, y]))
    return min(np.array(nearer)[angles <= angles.min() + _SAME].tolist())  # type: ignore[no-any-return]


def compass_tree(points: Points) -> dict[int, int]:
    """Returns each point's parent, by index. Of coinciding points, the first is the others' parent."""
    points = points - points[0]
    points /= np.abs(points).max() or 1
    parents, distinct = {}, [0]
    for index in range(1, len(points)):
        apart = np.hypot(*(points[distinct] - points[index]).T)
        if apart.min() <= _SAME:
            parents[index] = distinct[apart.argmin()]
        else:
            distinct.append(index)
    neighbours: list[list[int]] = [[] for _ in distinct]
    for one, other in _edges(corners := points[distinct]):
        neighbours[one].append(other)
        neighbours[other].append(one)
    for here in range(1, len(distinct)):
        parents[distinct[here]] = distinct[_next_hop(corners, here, neighbours[here])]
    return parents
