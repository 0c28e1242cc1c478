"""A forwarder's option: how it is declared, how its value is read, and how results describe it."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

from mcastlab.errors import InputError, choose
from mcastlab.spec import units
from mcastlab.spec.model import Model

OptionValue = bool | int | float | str | None
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


class Time:
    """The kind of an option that is written as 250ms or never. Its value is seconds, or `None`."""


_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", Time: "string"}


class OptionLabel(Model):
    """What a report needs to show an option's value when the forwarder is not at hand."""

    title: str
    kind: Literal["number", "time", "word"] = "word"
    # For the name of a variant, such as "over TCP". `None` if another option implies the value.
    words: str | None = None
    is_default: bool = False

    def stored_name(self, option: str) -> str:
        """The option's name with its unit, as results.json and summary.csv spell it."""
        return f"{option}_s" if self.kind == "time" else option


@dataclass(frozen=True)
class Option:
    name: str
    # One of bool, int, float, str and Time, or the words to choose from.
    kind: type | tuple[str, ...]
    _: KW_ONLY
    # As a user would write it.
    default: OptionValue = None
    help: str = ""
    # For a table's heading and a figure's axis, if not the name.
    title: str = ""
    # The least and the greatest number, or time in seconds.
    limits: tuple[float, float] | None = None
    # Puts a value into words for a variant's name, if not as "with NAME=VALUE".
    words: Callable[[Any], str] | None = None

    def __post_init__(self) -> None:
        check_identifier("an option", self.name)
        if not (isinstance(self.kind, tuple) or self.kind in _JSON_TYPES):
            raise InputError(
                f"the kind of {self.name} must be bool, int, float, str, Time or a tuple of words."
            )
        self.parse(self.default)

    def parse(self, given: object) -> OptionValue:
        """Checks a value from Python, or reads it from the text of a flag or a YAML file."""
        if given is None:
            return None
        if isinstance(self.kind, tuple):
            return choose(self.name, str(given), self.kind)
        if self.kind is bool:
            return self._switch(given)
        if self.kind is Time:
            return self._seconds(given)
        return str(given) if self.kind is str else self._number(given)

    def _switch(self, given: object) -> bool:
        if not (isinstance(given, bool | str) and str(given).lower() in _SWITCHES):
            raise InputError(f"{self.name} takes true or false, not {given!r}.")
        return _SWITCHES[str(given).lower()]

    def _seconds(self, given: object) -> float | None:
        if given == "never":
            return None
        try:
            seconds = units.seconds(given)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        if self.limits and not self.limits[0] <= seconds <= self.limits[1]:
            least, most = (units.show_time(limit).replace(" ", "") for limit in self.limits)
            raise InputError(f"{self.name}: {given} is not from {least} to {most}.")
        return seconds

    def _number(self, given: object) -> float:
        least, most = self.limits or (-math.inf, math.inf)
        if isinstance(given, str | Real) and not isinstance(given, bool):
            with suppress(ValueError, OverflowError):
                number = units.whole_number(str(given)) if self.kind is int else float(given)
                if math.isfinite(number) and least <= number <= most:
                    return number
        wanted = "a whole number" if self.kind is int else "a number"
        limits = f" from {least:,} to {most:,}" if self.limits else ""
        raise InputError(f"{self.name} must be {wanted}{limits}, not {given!r}.")

    def label(self, value: OptionValue, *, is_implied: bool) -> OptionLabel:
        shown = units.show_time(value) if self.kind is Time and isinstance(value, float) else value
        words = f"without {self.name}" if value is None else f"with {self.name}={shown}"
        return OptionLabel(
            title=self.title or self.name,
            kind="time" if self.kind is Time else "number" if self.kind in (int, float) else "word",
            words=None if is_implied else self.words(value) if self.words else words,
            is_default=value == self.parse(self.default),
        )

    def json_schema(self) -> dict[str, Any]:
        if isinstance(self.kind, tuple):
            return {"enum": [*self.kind, None], "description": self.help}
        if self.kind is bool:
            # Editors read YAML 1.2, where the four words are text.
            return {"enum": [True, False, "yes", "no", "on", "off", None], "description": self.help}
        schema = {"type": [_JSON_TYPES[self.kind], "null"], "description": self.help}
        if self.limits and self.kind is not Time:
            return schema | {"minimum": self.limits[0], "maximum": self.limits[1]}
        return schema


def check_identifier(what: str, name: object) -> None:
    """Refuses a name that could not be a keyword, a flag and a column alike."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name)):
        raise InputError(
            f"{name!r} cannot name {what}. Use up to 40 letters, digits and _, with a letter first."
        )
