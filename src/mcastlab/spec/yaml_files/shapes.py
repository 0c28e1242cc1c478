"""The forms that a value may have. Each reads a part of a document, and gives its own JSON Schema.

They settle only form and type. Whether a value makes sense is for the checks that Python shares.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, Protocol

from mcastlab.errors import InputError, Problems
from mcastlab.spec.limits import MAX_YAML_FAULTS
from mcastlab.spec.origin import Place

Schema = dict[str, Any]
_NULLS = ("null", "Null", "NULL", "~")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?([0-9][0-9_]{0,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")
# Keys that are left alone, as a home for anchors.
_OWN_PREFIX = "x-"
_MOST_SHOWN = 60


class Shape(Protocol):
    def read(self, given: Place, key: str, faults: Problems) -> Place:
        """Returns it typed and in its long form, less the parts that it adds to `faults`.

        Raises if nothing of it can be used. Messages call it `key`.
        """

    def schema(self) -> Schema: ...


def _mismatch(given: Place, key: str, wanted: str) -> InputError:
    if isinstance(given.content, str):
        if given.is_bare and not given.content:
            return given.error(f"{key} has no value. It takes {wanted}.")
        found = repr(given.content[:_MOST_SHOWN])
    else:
        found = "a list" if isinstance(given.content, list) else "a mapping"
    return given.error(f"{key} takes {wanted}, not {found}.")


def _is_null(given: Place) -> bool:
    return given.is_bare and given.content in _NULLS


def _is_empty(given: Place) -> bool:
    return _is_null(given) or (given.is_bare and not given.content)


def _read_parts(
    parts: Iterable[tuple[Any, str, Shape, Place]], faults: Problems
) -> dict[Any, Place]:
    """Reads each part by its shape, and returns those that can be used."""
    usable = {}
    for index, key, shape, part in parts:
        if len(faults.found) > MAX_YAML_FAULTS:
            break
        with faults.catching():
            usable[index] = shape.read(part, key, faults)
    return usable


def _unusable() -> InputError:
    """For a value whose parts are already among the faults."""
    return InputError()


@dataclass(frozen=True)
class Text:
    """Is taken as it is written, so `no`, `010` and `1:30` stay what they are."""

    wanted: str = "text"
    # What editors hold it to.
    rules: Schema = field(default_factory=lambda: {"type": ["string", "number", "boolean"]})

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        if not isinstance(given.content, str) or (given.is_bare and not given.content):
            raise _mismatch(given, key, self.wanted)
        return given

    def schema(self) -> Schema:
        return self.rules


def word(choices: Iterable[str]) -> Text:
    listed = list(choices)
    return Text(f"one of {', '.join(listed)}", {"enum": listed})


def _number(given: Place) -> int | float | None:
    if not (isinstance(given.content, str) and _NUMBER.fullmatch(given.content)):
        return None
    number = Decimal(given.content.replace("_", ""))
    return int(number) if number == int(number) else float(number)


@dataclass(frozen=True)
class Number:
    """Is decimal: `010` is ten, and `1e3` a thousand."""

    least: float | None = None
    most: float | None = None
    is_whole: bool = True

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        if (number := _number(given)) is None:
            raise _mismatch(given, key, "a decimal number")
        return given.holding(number)

    def schema(self) -> Schema:
        bounds = {"minimum": self.least, "maximum": self.most}
        return {
            "type": "integer" if self.is_whole else "number",
            **{name: bound for name, bound in bounds.items() if bound is not None},
        }


class CountOrText:
    """In quotes, digits are text."""

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        number = _number(given) if given.is_bare else None
        return Text().read(given, key, faults) if number is None else given.holding(number)

    def schema(self) -> Schema:
        return {"type": ["integer", "string"]}


class Switch:
    def read(self, given: Place, key: str, faults: Problems) -> Place:
        if not (isinstance(given.content, str) and given.content.lower() in _SWITCHES):
            raise _mismatch(given, key, "true or false")
        return given.holding(_SWITCHES[given.content.lower()])

    def schema(self) -> Schema:
        # Editors read YAML 1.2, where these are text.
        return {"enum": [True, False, "yes", "no", "on", "off"]}


@dataclass(frozen=True)
class OrNull:
    """Stands where Python takes `None`. A forgotten value is not taken for it."""

    shape: Shape

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        return given.holding(None) if _is_null(given) else self.shape.read(given, key, faults)

    def schema(self) -> Schema:
        return {"anyOf": [self.shape.schema(), {"type": "null"}]}


@dataclass(frozen=True)
class ListOf:
    item: Shape
    # Whether a single item will do for a list of one.
    takes_one: bool = False

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        if _is_empty(given):
            return given.holding([])
        if not isinstance(given.content, list):
            if not self.takes_one:
                raise _mismatch(given, key, "a list, with - before each item")
            return given.holding([self.item.read(given, key, faults)])
        parts = ((index, f"each of {key}", self.item, part) for index, part in given.parts.items())
        if not (usable := _read_parts(parts, faults)) and given.parts:
            raise _unusable()
        return given.holding(list(usable.values()))

    def schema(self) -> Schema:
        listed = {"type": ["array", "null"], "items": self.item.schema()}
        return {"anyOf": [listed, self.item.schema()]} if self.takes_one else listed


@dataclass(frozen=True)
class Row:
    """A list of single values, which means nothing unless all of them can be read."""

    item: Shape
    wanted: str
    least: int
    most: int | None = None

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        if not isinstance(given.content, list):
            raise _mismatch(given, key, self.wanted)
        for part in given.content:
            if isinstance(part.content, dict):
                raise part.error(
                    f"{key} takes {self.wanted}, with no key: value in it. "
                    "Settings go in the long form, and text with a colon in quotes."
                )
        if not self.least <= (count := len(given.content)) <= (self.most or count):
            raise given.error(f"{key} takes {self.wanted}, not a list of {count}.")
        return given.holding([self.item.read(part, key, faults) for part in given.content])

    def schema(self) -> Schema:
        listed = {"type": "array", "items": self.item.schema(), "minItems": self.least}
        return listed | ({"maxItems": self.most} if self.most else {})


@dataclass(frozen=True)
class Table:
    """A mapping whose keys are the user's own."""

    item: Shape
    wanted: str

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        if not (isinstance(given.content, dict) or _is_empty(given)):
            raise _mismatch(given, key, self.wanted)
        parts = ((name, name, self.item, part) for name, part in given.parts.items())
        if not (usable := _read_parts(parts, faults)) and given.parts:
            raise _unusable()
        return given.holding(usable)

    def schema(self) -> Schema:
        return {"type": ["object", "null"], "additionalProperties": self.item.schema()}


@dataclass(frozen=True)
class Key:
    shape: Shape
    description: str
    is_required: bool = False
    # Whether the other keys would make no sense if this one were given and could not be read.
    is_basis: bool = False


@dataclass(frozen=True)
class Record:
    """A mapping with set keys."""

    keys: Mapping[str, Key]
    # Words that users may try, each with the key that they mean.
    synonyms: Mapping[str, str] = field(default_factory=dict)
    takes_own_keys: bool = False
    # Words that have no key here, each with what to do instead.
    advice: Mapping[str, str] = field(default_factory=dict)

    def _meant(self, name: str, part: Place) -> tuple[str | None, str]:
        """The key that an unknown one surely stands for, if any, and a sentence of advice."""
        if name in self.advice:
            return None, f" {self.advice[name]}"
        if _is_empty(part) and re.search("[:=]", name):
            return None, " Write key: value, with a space after the colon."
        if _is_empty(part) and name[:1].isdecimal():
            return None, " Within { }, a comma ends a value, so a number has none."
        wanted = self.synonyms.get(name, name.lower())
        if close := get_close_matches(wanted, self.keys, n=1, cutoff=0.75):
            return close[0], f" Did you mean {close[0]}?"
        return None, f" There are: {', '.join(self.keys)}."

    def _with_meant_keys(self, given: Place, faults: Problems) -> dict[str, Place]:
        """A misspelt key is reported and then read as meant, so that it causes no further errors."""
        parts = {}
        for name, part in given.parts.items():
            if len(faults.found) > MAX_YAML_FAULTS:
                break
            if name in self.keys:
                parts[name] = part
            elif not (self.takes_own_keys and name.startswith(_OWN_PREFIX)):
                shown = name[:_MOST_SHOWN]
                meant, advice = self._meant(shown, part)
                faults.add(part.locate(f"there is no key {shown!r} here.{advice}"))
                if meant and meant not in given.parts:
                    parts[meant] = part
        return parts

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        required = [name for name, known in self.keys.items() if known.is_required]
        if not isinstance(given.content, dict):
            raise _mismatch(given, key, f"keys such as {(required or list(self.keys))[0]}")
        parts = self._with_meant_keys(given, faults)
        usable = _read_parts(
            ((name, name, self.keys[name].shape, part) for name, part in parts.items()), faults
        )
        if missing := [name for name in required if name not in parts]:
            raise given.error(f"{key} needs {' and '.join(missing)}.")
        if any(name in required or self.keys[name].is_basis for name in parts.keys() - usable):
            raise _unusable()
        return given.holding(usable)

    def schema(self) -> Schema:
        return {
            "type": "object",
            "properties": {
                name: {"description": known.description, **known.shape.schema()}
                for name, known in self.keys.items()
            },
            "required": [name for name, known in self.keys.items() if known.is_required],
            "additionalProperties": False,
            **({"patternProperties": {f"^{_OWN_PREFIX}": {}}} if self.takes_own_keys else {}),
        }


@dataclass(frozen=True)
class Either:
    """One shape for a value of that Python type, and another for all others."""

    kind: type[list[Any]] | type[dict[str, Any]]
    shape: Shape
    otherwise: Shape
    # Turns what `otherwise` has read into the content that `shape` would give.
    lengthen: Callable[[Place], object] | None = None

    def read(self, given: Place, key: str, faults: Problems) -> Place:
        if isinstance(given.content, self.kind):
            return self.shape.read(given, key, faults)
        short = self.otherwise.read(given, key, faults)
        return short.holding(self.lengthen(short)) if self.lengthen else short

    def schema(self) -> Schema:
        return {"anyOf": [self.otherwise.schema(), self.shape.schema()]}


def or_just(name: str, record: Record) -> Either:
    """The record, or the value of that one key alone."""
    return Either(dict, record, record.keys[name].shape, lambda short: {name: short})
