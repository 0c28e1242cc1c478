"""Reads the nodes and links of SNDlib's networks, as XML and in its native text."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

from mcastlab.spec.backbones.building import Attributes, GraphLink, build

_WORD = r"([^\s(),]+)"
_PAIR = rf"\(\s*{_WORD}[\s,]+{_WORD}\s*\)"
# What follows the brackets, such as a link's capacities and costs, plays no part.
_NODE = re.compile(rf"{_WORD}(?:\s*{_PAIR}.*|\s*\(\s*\))?")
_LINK = re.compile(rf"{_WORD}\s*{_PAIR}.*")


def from_sndlib_xml(root: Element) -> Any:
    listed = root.find("{*}networkStructure/{*}nodes")
    if listed is None:
        raise ValueError("it has no <networkStructure> with <nodes>")
    are_pixels = listed.get("coordinatesType", "").lower() == "pixel"
    names = ("x", "y") if are_pixels else ("longitude", "latitude")
    nodes: list[tuple[str | None, Attributes]] = []
    for node in listed.findall("{*}node"):
        values = (node.findtext(f"{{*}}coordinates/{{*}}{axis}", "") for axis in "xy")
        nodes.append((node.get("id"), dict(zip(names, values, strict=True))))
    links = [
        GraphLink(
            link.findtext("{*}source", "").strip(), link.findtext("{*}target", "").strip(), {}
        )
        for link in root.findall("{*}networkStructure/{*}links/{*}link")
    ]
    return build(nodes, links)


def _section(text: str, name: str, entry: re.Pattern[str], form: str) -> Iterator[re.Match[str]]:
    """Yields the entries between `NAME (` and `)`, one a line."""
    lines = enumerate((line.partition("#")[0].strip() for line in text.splitlines()), start=1)
    if not any("".join(line.split()) == f"{name}(" for _, line in lines):
        raise ValueError(f"it has no section {name}")
    for number, line in lines:
        if line == ")":
            return
        if found := entry.fullmatch(line):
            yield found
        elif line:
            raise ValueError(f"line {number} is not of the form {form}")
    raise ValueError(f"it ends within the section {name}")


def from_sndlib_text(text: str) -> Any:
    if (kind := re.search(r"type: *(\w+)", text[:100])) and kind[1].lower() != "network":
        raise ValueError(f"it holds a {kind[1]}, and not a network")
    nodes = []
    for found in _section(text, "NODES", _NODE, "NAME ( LONGITUDE LATITUDE )"):
        # The format calls pixels longitude and latitude too, so `pos` leaves that open.
        place: Attributes = {"pos": (found[2], found[3])} if found[2] else {}
        nodes.append((found[1], place))
    links = _section(text, "LINKS", _LINK, "NAME ( SOURCE TARGET )")
    return build(nodes, [GraphLink(found[2], found[3], {}) for found in links])
