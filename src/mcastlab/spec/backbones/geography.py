"""Where a graph's nodes are, and whether that is on the earth or in a drawing."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import networkx as nx

from mcastlab.spec.backbones.attributes import plain_name, with_values

_EARTH_RADIUS_KM = 6371.0
# Longitude and latitude.
Position = tuple[float, float]
_OF_THE_EARTH = (("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"), ("long", "lat"))
# Hardly any network reaches nearer to a pole, but a drawing of 100 by 100 does.
_POLAR_LATITUDE = 72
_FAR_KM = 1500


def _pair(values: Any) -> Position:
    """Parses two numbers. Both are NaN if the value is anything else."""
    try:
        x, y = map(float, () if isinstance(values, str) else values)
    except (TypeError, ValueError, OverflowError):
        return math.nan, math.nan
    return x, y


def _is_on_globe(position: Position) -> bool:
    return abs(position[0]) <= 180 and abs(position[1]) <= 90


def are_whole(positions: Mapping[Hashable, Position]) -> bool:
    return all(value.is_integer() for position in positions.values() for value in position)


def _is_a_drawing(given: Mapping[Hashable, Position], *, says_earth: bool) -> bool:
    """Tells pixels from a map with a few mistakes. `says_earth`: the file calls them longitudes."""
    numbers = {node: position for node, position in given.items() if not math.isnan(sum(position))}
    sound = {node: position for node, position in numbers.items() if _is_on_globe(position)}
    off_globe = len(numbers) - len(sound)
    # NetworkX's layouts and random graphs lie in this square, which on earth is open sea.
    if off_globe >= len(sound) or all(max(map(abs, place)) <= 1 for place in sound.values()):
        return bool(numbers)
    if says_earth or not off_globe:
        return False
    latitudes = [latitude for _, latitude in sound.values()]
    return (
        off_globe > max(1, len(numbers) // 10)
        or max(map(abs, latitudes)) > _POLAR_LATITUDE
        or (are_whole(numbers) and max(latitudes) - min(latitudes) > 20)
    )


@dataclass(frozen=True)
class Coordinates:
    # As the graph gives them, on the earth or not.
    given: dict[Hashable, Position]
    # Those that are places on the earth.
    on_earth: dict[Hashable, Position]
    is_a_drawing: bool

    @classmethod
    def of(cls, graph: Any) -> Self:
        named: dict[Hashable, Position] = {}
        open_to_doubt: dict[Hashable, Position] = {}
        drawn: dict[Hashable, Position] = {}
        for node, attributes in graph.nodes.items():
            own = with_values(attributes, graph.graph.get("node_default"))
            known = {plain_name(name): value for name, value in own.items()}
            pairs = [pair for pair in _OF_THE_EARTH if known.keys() & pair]
            if pairs:
                names = max(pairs, key=lambda pair: len(known.keys() & pair))
                named[node] = _pair([known.get(name) for name in names])
            elif "pos" in known:
                open_to_doubt[node] = _pair(known["pos"])
            elif known.keys() >= {"x", "y"}:
                drawn[node] = _pair((known["x"], known["y"]))
        if not (given := open_to_doubt | named):
            return cls(drawn, {}, is_a_drawing=bool(drawn))
        if _is_a_drawing(given, says_earth=not open_to_doubt):
            return cls(given, {}, is_a_drawing=True)
        # Zero for both is what a program writes for a place that it does not know. A network that
        # was laid out along the equator or the meridian means it.
        means_zero = any(place.count(0) == 1 for place in given.values())
        sound = {
            node: place
            for node, place in given.items()
            if _is_on_globe(place) and (any(place) or means_zero)
        }
        return cls(given, sound, is_a_drawing=False)


def perhaps_swapped(graph: Any, known: Mapping[Hashable, Position]) -> Iterator[Hashable]:
    """Yields the nodes that are far from all neighbours, and would be near one if swapped."""
    for node, (longitude, latitude) in known.items():
        around = [known[other] for other in graph[node] if other in known and other != node]
        if around and abs(longitude) <= 90:
            as_given, swapped = (
                min(great_circle_km(place, other) for other in around)
                for place in ((longitude, latitude), (latitude, longitude))
            )
            if as_given > max(_FAR_KM, 5 * swapped):
                yield node


def with_guesses(graph: Any, known: Mapping[Hashable, Position]) -> dict[Hashable, Position]:
    """Adds a position for each node that has none, amid its neighbours that are placed already."""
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
