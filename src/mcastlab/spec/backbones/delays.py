"""Gives each link of a graph its delay, and says what was assumed or ignored on the way."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from mcastlab.errors import InputError, Problems
from mcastlab.spec.backbones import attributes, geography
from mcastlab.spec.backbones.attributes import StatedAmount
from mcastlab.spec.backbones.geography import Coordinates, great_circle_km
from mcastlab.spec.backbones.naming import Names
from mcastlab.spec.units import first_few

Ends = tuple[Hashable, Hashable]
# Light in glass.
KM_PER_S = 200_000
_LONGEST_DELAY_S = 86_400
_MOST_PROBLEMS = 100
# Lengths in km over great circles. No cable is shorter than one, and metres would give 1,000.
_LIKELY_DETOUR = (0.8, 300)
# Fewer nodes than this may well have been placed by hand, on whole degrees.
_LEAST_FOR_A_GRID = 10


@dataclass
class _Edge:
    ends: Ends
    attributes: dict[str, Any]
    stated: StatedAmount | None = None


def _is_near(length: float, other: float) -> bool:
    """Whether two lengths agree, allowing for rounding and for another radius of the earth."""
    return math.isclose(length, other, rel_tol=0.005, abs_tol=0.01)


class LinkDelays:
    """Works out `seconds`, the delay of each direction that the graph lists."""

    def __init__(self, graph: Any, reached: Any, names: Names, coordinates: Coordinates) -> None:
        """`reached` is the part of the graph that the sender reaches, without parallel links."""
        self._graph, self._reached, self._names = graph, reached, names
        self._coordinates = coordinates
        self._positions = {
            node: place for node, place in coordinates.on_earth.items() if node in reached
        }
        self._links = [
            _Edge((one, other), attributes.with_values(own, graph.graph.get("edge_default")))
            for one, other, own in graph.edges(data=True)
            if one != other and one in reached
        ]
        # Why lengths were not believed, by the attribute's name.
        self._rejected: dict[str, str] = {}
        self._read_stated()
        self._reject_false_lengths()
        # The links that take their delay from the coordinates, if there are any.
        self._unstated = [link for link in self._links if not link.stated]
        self.seconds = self._choose_delays()

    def _title(self, ends: Ends) -> str:
        return "-".join(self._names.of[end] for end in ends)

    def _read_stated(self) -> None:
        problems, of_graph = Problems(), attributes.with_values(self._graph.graph)
        for link in self._links:
            meanings = {
                name: meant for name in link.attributes if (meant := attributes.meaning(name))
            }
            if meanings and len(problems.found) < _MOST_PROBLEMS:
                name = min(meanings, key=lambda name: meanings[name].rank)
                with problems.catching(f"link {self._title(link.ends)}"):
                    stated = attributes.read_stated(name, meanings[name], link.attributes, of_graph)
                    if _delay_s(stated) > _LONGEST_DELAY_S:
                        raise InputError(f"its {name} makes a delay of more than a day.")
                    link.stated = stated
        problems.raise_if_any()

    def _derives_from_false_positions(self, link: _Edge, length: StatedAmount) -> bool:
        """Whether a length was worked out from coordinates that are not on earth, as topohub's are."""
        places = [self._coordinates.given.get(end, (math.nan, math.nan)) for end in link.ends]
        are_finite = all(math.isfinite(value) for place in places for value in place)
        if not are_finite or all(end in self._positions for end in link.ends):
            return False
        # topohub's Gabriel graphs lie in a plane of kilometres, and their `dist` says so.
        may_be_pixels = length.lacks_unit and length.name != "dist"
        return _is_near(length.amount, great_circle_km(*places)) or (
            may_be_pixels and _is_near(length.amount, math.dist(*places))
        )

    def _are_in_another_unit(self, lengths: list[tuple[_Edge, StatedAmount]]) -> bool:
        """Whether lengths without a unit are not km, to judge by the map. `dist` always is."""
        detours = [
            length.amount / km
            for link, length in lengths
            if length.lacks_unit and length.name != "dist"
            if all(end in self._positions for end in link.ends)
            if (km := great_circle_km(*(self._positions[end] for end in link.ends))) > 1
        ]
        least, most = _LIKELY_DETOUR
        return bool(detours) and not least <= median(detours) <= most

    def _reject_false_lengths(self) -> None:
        by_name: dict[str, list[tuple[_Edge, StatedAmount]]] = {}
        for link in self._links:
            if link.stated and link.stated.kind == "length":
                by_name.setdefault(link.stated.name, []).append((link, link.stated))
        for name, lengths in by_name.items():
            links = [link for link, _ in lengths]
            rejected = [
                link for link, length in lengths if self._derives_from_false_positions(link, length)
            ]
            if self._coordinates.is_a_drawing:
                rejected = links if 2 * len(rejected) > len(links) else []
                reason = "as it was worked out from the drawing"
            elif self._are_in_another_unit(lengths):
                rejected, reason = links, "as it is not in km, to judge by the coordinates"
            else:
                reason = "where it was worked out from coordinates that are no place on earth"
            for link in rejected:
                link.stated, self._rejected[name] = None, reason

    def _choose_delays(self) -> dict[Ends, float]:
        placed = geography.with_guesses(self._reached, self._positions)
        if not placed and 0 < len(self._unstated) < len(self._links):
            lacking = first_few(self._title(link.ends) for link in self._unstated)
            raise InputError(
                f"other links have a delay or a length, but not {lacking}, "
                "and there are no coordinates to work one out from."
            )
        seconds: dict[Ends, float] = {}
        for link in self._links:
            if link.stated:
                delay_s = _delay_s(link.stated)
            elif placed:
                delay_s = great_circle_km(*(placed[end] for end in link.ends)) / KM_PER_S
            else:
                delay_s = 0
            seconds[link.ends] = min(delay_s, seconds.get(link.ends, math.inf))
        return seconds

    def _ignored(self) -> list[str]:
        """Returns the attributes that resemble a delay or a length, and had no effect on some link."""
        names = {
            name
            for link in self._links
            for name in link.attributes
            if not (link.stated and link.stated.name == name)
            # A weight is often a delay or a length, but in no known unit.
            if attributes.resembles_delay_or_length(name) or (name == "weight" and not link.stated)
        }
        # A GraphML key for all elements gives its default to the nodes and the graph too.
        used = {link.stated.name for link in self._links if link.stated}
        of_nodes = self._graph.graph.get("node_default")
        others = [
            attributes.with_values(self._graph.nodes[node], of_nodes) for node in self._reached
        ]
        for holder in (attributes.with_values(self._graph.graph), *others):
            names |= set(filter(attributes.resembles_delay, holder)) - used
        return sorted(names - self._rejected.keys())

    def _notes_on_attributes(self) -> Iterator[str]:
        for name, reason in self._rejected.items():
            yield f"The links' {name!r} is ignored, {reason}."
        if ignored := self._ignored():
            yield f"Ignored for the delays of some or all links: {', '.join(map(repr, ignored))}."
        used = {
            (one.name, one.kind, one.lacks_unit) for link in self._links if (one := link.stated)
        }
        for name, kind, lacks_unit in sorted(used):
            is_defined = name == "delay" or (name == "dist" and not self._coordinates.is_a_drawing)
            if lacks_unit and not is_defined:
                unit = "km" if kind == "length" else "ms"
                yield f"The links' {name!r} has no unit, and is taken as {unit}."
        for name in sorted({name for name, kind, _ in used if kind == "round trip"}):
            yield f"A link's delay is half of its {name!r}."

    def _notes_on_places(self) -> Iterator[str]:
        named, given = self._names.of, self._coordinates.given
        if self._coordinates.is_a_drawing:
            if self._unstated:
                yield (
                    "The coordinates are a drawing's, or lie off the globe, and the graph has "
                    "no delays or true lengths, so links have no delay."
                )
            return
        if bad := [node for node in given if node in self._reached and node not in self._positions]:
            shown = first_few(
                f"{named[node]} ({given[node][0]:g}, {given[node][1]:g})" for node in bad
            )
            yield f"Ignored, as no longitude and latitude of a place: {shown}."
        if not self._unstated:
            return
        if not self._positions:
            yield "The graph has no delays, lengths or coordinates, so links have none."
            return
        if len(self._unstated) < len(self._links):
            lacking = first_few(self._title(link.ends) for link in self._unstated)
            yield f"Given the great circle's delay, as unlike other links they state none: {lacking}."
        ends = dict.fromkeys(end for link in self._unstated for end in link.ends)
        if guessed := [named[end] for end in ends if end not in self._positions]:
            yield (
                f"Put amid their neighbours, for want of coordinates: {first_few(guessed)}. "
                "The delays of their links are guesses."
            )
        if swapped := list(geography.perhaps_swapped(self._reached, self._positions)):
            yield (
                "Taken as given, although longitude and latitude may be swapped: "
                f"{first_few(named[node] for node in swapped)}."
            )
        if len(self._positions) >= _LEAST_FOR_A_GRID and geography.are_whole(self._positions):
            yield "All coordinates are whole numbers. They are taken as degrees, but may be a drawing's."

    def notes(self) -> list[str]:
        notes = [*self._notes_on_places(), *self._notes_on_attributes()]
        listed = Counter(link.ends for link in self._links)
        if parallel := [self._title(ends) for ends, number in listed.items() if number > 1]:
            notes.append(
                f"Of parallel links only the quickest is kept, and {listed.total() - len(listed):,} "
                f"are not: {first_few(parallel)}."
            )
        return notes


def _delay_s(stated: StatedAmount) -> float:
    return stated.amount / {"delay": 1, "round trip": 2, "length": KM_PER_S}[stated.kind]
