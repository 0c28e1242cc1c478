"""Where a graph's nodes are, and how long its links take."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx

from mcastlab.errors import InputError
from mcastlab.spec import units

# Light in glass.
KM_PER_S = 200_000
_EARTH_RADIUS_KM = 6371.0
# Longitude and latitude.
Position = tuple[float, float]


def _folded(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that have a value, by their names in lower case."""
    return {
        str(name).lower(): value
        for name, value in attributes.items()
        if not (value is None or (isinstance(value, str) and not value.strip()))
        and not (isinstance(value, float) and math.isnan(value))
    }


def _position(attributes: Mapping[Any, Any]) -> Position | None:
    known = _folded(attributes)
    pairs = [(known.get(x), known.get(y)) for x, y in (("longitude", "latitude"), ("lon", "lat"))]
    for pair in (*pairs, known.get("pos")):
        try:
            longitude, latitude = map(float, pair)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            continue
        return longitude, latitude
    return None


def positions(graph: Any) -> dict[Hashable, Position]:
    """The nodes' coordinates. None at all if they are those of a drawing, and not of the earth."""
    found = {
        node: position
        for node, attributes in graph.nodes.items()
        if (position := _position(attributes))
    }
    is_on_earth = all(abs(x) <= 180 and abs(y) <= 90 for x, y in found.values())
    # NetworkX's layouts and random graphs lie in this square, which on earth is open sea.
    is_a_layout = all(max(map(abs, position)) <= 1 for position in found.values())
    return found if is_on_earth and not is_a_layout else {}


def with_guesses(graph: Any, known: Mapping[Hashable, Position]) -> dict[Hashable, Position]:
    """Puts each node without coordinates amid those of its neighbours that are nearest to any."""
    placed = dict(known)
    for layer in list(nx.bfs_layers(graph, list(known)))[1:]:
        placed |= {
            node: _middle([placed[other] for other in graph[node] if other in placed])
            for node in layer
        }
    return placed


def _vector(position: Position) -> tuple[float, float, float]:
    longitude, latitude = map(math.radians, position)
    across = math.cos(latitude)
    return across * math.cos(longitude), across * math.sin(longitude), math.sin(latitude)


def _middle(around: list[Position]) -> Position:
    x, y, z = map(sum, zip(*map(_vector, around), strict=True))
    return math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, math.hypot(x, y)))


def great_circle_km(one: Position, other: Position) -> float:
    return 2 * _EARTH_RADIUS_KM * math.asin(min(1, math.dist(_vector(one), _vector(other)) / 2))


def _amount(name: str, value: Any) -> float:
    try:
        if 0 <= (number := float(value)) < math.inf:
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"its {name} {value!r} is not a number from 0 up.")


def stated_delay_s(attributes: Mapping[Any, Any], unit: object) -> float | None:
    """A link's delay by its own attributes. A bare number is in the graph's `unit`."""
    known = _folded(attributes)
    if (delay := known.get("delay")) is not None:
        if isinstance(delay, str) and delay.strip()[-1].isalpha():
            return units.seconds(delay)
        return _amount("delay", delay) * units.seconds(f"1{unit}")
    return _amount("dist", known["dist"]) / KM_PER_S if "dist" in known else None
