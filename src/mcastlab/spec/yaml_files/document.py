"""Reads a YAML file into text, lists and mappings, each with its line.

It goes by the parser's events, so nothing is constructed and no type is guessed: whether `no` is a
name or a switch is for the key that it stands under to say.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from mcastlab.errors import InputError, Problems
from mcastlab.spec import files, limits
from mcastlab.spec.origin import Place

_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map")
}
# Text that was copied from a web page often has these.
_NO_BREAK_SPACE = "\u00a0".encode()
# Text counts as one value for each so many characters, or aliases could repeat a long one.
_CHARACTERS_PER_VALUE = 32


def _on_line(place: Place, line: int) -> Place:
    return Place(place.file, line, place.content, place.is_bare)


class _Composer:
    """Builds each document's tree of places from the parser's events."""

    def __init__(self, file: str, events: Iterator[Any], faults: Problems) -> None:
        self._file, self._events, self._faults = file, events, faults
        # By name: the anchored value, and the number of values in it.
        self._anchors: dict[str, tuple[Place, int]] = {}
        self._values = 0

    def documents(self) -> Iterator[Place]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                document = self._compose(next(self._events), 0)
                if document.content != "":
                    yield document

    def _count(self, values: int, place: Place) -> None:
        self._values += values
        if self._values > limits.MAX_YAML_VALUES:
            raise place.error(
                f"with its aliases written out, the file is past the limit of {limits.MAX_YAML_VALUES:,} values."
            )

    def _compose(self, event: Any, depth: int) -> Place:
        place, values_before = Place(self._file, event.start_mark.line + 1), self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise place.error(
                    f"*{event.anchor} needs an anchor &{event.anchor} that ends before it."
                )
            anchored, values = self._anchors[event.anchor]
            self._count(values, place)
            return _on_line(anchored, place.line)
        if event.tag and event.tag not in _PLAIN_TAGS:
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise place.error(
                f"the tag {tag!r} is not allowed: this file is data, and runs no code."
            )
        if depth > limits.MAX_YAML_DEPTH:
            raise place.error(f"this is nested past the limit of {limits.MAX_YAML_DEPTH} levels.")
        self._count(1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE, place)
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value:
                raise place.error("text cannot hold a NUL character.")
            is_bare = not event.style and event.tag != "tag:yaml.org,2002:str"
            place = Place(place.file, place.line, event.value, is_bare)
        else:
            items = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                items.append(self._compose(inner, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            place = place.holding(items if is_list else self._mapping(items))
        if event.anchor:
            self._anchors[event.anchor] = place, self._values - values_before
        return place

    def _mapping(self, items: list[Place]) -> dict[str, Place]:
        mapping: dict[str, Place] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.content, str):
                raise key.error("a key is text, not a list or a mapping. Does this need quotes?")
            if (first := mapping.get(key.content)) is None:
                mapping[key.content] = _on_line(value, key.line)
                continue
            self._faults.add(
                key.locate(f"{key.content!r} is given twice, first on line {first.line}.")
            )
            if len(self._faults.found) > limits.MAX_YAML_FAULTS:
                self._faults.raise_if_any()
            # Or each node of the second list would be reported as missing.
            if isinstance(first.content, list) and isinstance(value.content, list):
                mapping[key.content] = first.holding(first.content + value.content)
        if merged := mapping.pop("<<", None):
            for source in merged.content if isinstance(merged.content, list) else [merged]:
                if not isinstance(source.content, dict):
                    raise merged.error("<< takes a mapping, such as *name, or a list of them.")
                mapping |= {key: part for key, part in source.parts.items() if key not in mapping}
        return mapping


def _syntax_error(file: str, content: bytes, error: yaml.MarkedYAMLError) -> InputError:
    lines = content.splitlines() or [b""]
    line = min(error.problem_mark.line + 1, len(lines))
    text = lines[line - 1]
    if b"\t" in text[: len(text) - len(text.lstrip(b" \t-"))]:
        return Place(file, line).error("a tab indents this line. YAML takes only spaces for that.")
    begun = error.context_mark.line + 1 if error.context_mark else line
    for number in range(max(1, min(begun, line - 1)), line + 1):
        if _NO_BREAK_SPACE in lines[number - 1]:
            return Place(file, number).error("a no-break space stands here. Type a plain one.")
    context = f", {error.context} from line {begun}" if begun < line else ""
    shown = text.decode(errors="replace").strip()[:40]
    return Place(file, line).error(
        f"this is not YAML: {error.problem}{context}. "
        f"Check the indentation, brackets and quotes at {shown!r}."
    )


def read_document(path: Path, faults: Problems) -> Place | None:
    """Returns the file's one document, or `None` if it is empty. Raises if it is not YAML."""
    content = files.read_bytes(path, limits.MAX_YAML_BYTES)
    # libyaml's parser, since PyYAML's own refuses tabs where YAML allows them.
    events = yaml.parse(content, Loader=yaml.CBaseLoader)
    try:
        documents = list(_Composer(str(path), events, faults).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(str(path), content, error) from None
    except yaml.reader.ReaderError as error:
        place = Place(str(path), content.count(b"\n", 0, error.position) + 1)
        raise place.error(f"{error.reason}. Save the file as UTF-8 text.") from None
    if len(documents) > 1:
        raise documents[1].error("a second document begins here, after ---. A file holds one.")
    return documents[0] if documents else None
