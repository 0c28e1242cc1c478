"""Node names for the real names of a graph, and finding the node that a user means."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping
from itertools import count
from typing import Any

from mcastlab.errors import InputError, suggestion

SENDER, RECEIVER_PREFIX = "tx", "rx_"
# A receiver's name must have room for the prefix.
_LONGEST = 29


def _label(node: Hashable, attributes: Mapping[str, Any]) -> str:
    texts = (attributes.get("label"), attributes.get("name"), node)
    words = next(
        (str(text).split() for text in texts if text is not None and str(text).strip()), []
    )
    return "".join(filter(str.isprintable, " ".join(words)))


def _valid_name(label: str) -> str:
    letters = unicodedata.normalize("NFKD", label).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", letters)
    name = name if name == label else name.strip("_")
    is_taken = name == SENDER or name.startswith(RECEIVER_PREFIX)
    return (f"n{name}" if is_taken or not name[:1].isalpha() else name)[:_LONGEST]


class Names:
    """Each graph node's label, and in `of` its name in the topology."""

    def __init__(self, graph: Any) -> None:
        self.labels: dict[Hashable, str] = {
            node: _label(node, attributes) for node, attributes in graph.nodes.items()
        }
        wanted = {node: _valid_name(label) for node, label in self.labels.items()}
        given: dict[str, Hashable] = {}
        # Names that are valid as they stand go first, so that they are kept.
        for node in sorted(wanted, key=lambda node: wanted[node] != self.labels[node]):
            if wanted[node] not in given:
                given[wanted.pop(node)] = node
        for node, name in wanted.items():
            numbered = (f"{name[: _LONGEST - 5]}_{number}" for number in count(2))
            given[next(free for free in numbered if free not in given)] = node
        by_node = {node: name for name, node in given.items()}
        self.of = {node: by_node[node] for node in self.labels}

    def find(self, asked: object) -> Hashable:
        """Finds a node by its label, its name here or its id; or else by its label's first word."""
        text = " ".join(str(asked).split())
        folded = _valid_name(text).casefold()
        ways: tuple[Callable[[Hashable], bool], ...] = (
            # The graph's own key. If that is text, a label with the same text takes precedence.
            lambda node: not isinstance(asked, str) and node == asked,
            lambda node: self.labels[node] == text,
            lambda node: self.of[node] == text,
            lambda node: str(node) == text,
            lambda node: _valid_name(self.labels[node]).casefold() == folded,
            lambda node: re.split(r"[ .,]", self.labels[node])[0].casefold() == text.casefold(),
        )
        for fits in ways:
            found = [node for node in self.labels if fits(node)]
            if len(found) == 1:
                return found[0]
            if found:
                choices = ", ".join(f"{self.of[node]} (id {node})" for node in found)
                raise InputError(f"{text!r} could be any of {choices}. Name one, or give its id.")
        raise InputError(f"it has no node {text!r}.{suggestion(text, self.labels.values())}")
