"""The types of the values in a YAML file. Each starts as text, so YAML guesses none.

Choices, ranges and units are in the JSON Schemas for editors. When a file is loaded they are left
to the checks that Python shares, so that both give the same message.
"""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, WithJsonSchema, WrapValidator

from mcastlab.spec import units
from mcastlab.spec.origin import Place
from mcastlab.spec.topology import NODE_NAME
from mcastlab.spec.yaml_files.validation import ByForm, Items, Takes, Validator, YamlValue

T = TypeVar("T")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?([0-9][0-9_]{0,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")


def or_just(key: str) -> ByForm:
    """Annotates `Model | Type`: the value of that one key may stand for the whole mapping."""
    return ByForm(dict, lengthen=lambda short: {key: short})


def text(wanted: str) -> Takes:
    """Annotates `str`. The text stays as it was typed, also if it is `no`, `010` or `1:30`."""
    return Takes(wanted, type=["string", "number", "boolean"])


def one_of(choices: Iterable[str]) -> Takes:
    return Takes(f"one of {', '.join(choices)}", enum=list(choices))


def _decimal(given: object) -> int | float | None:
    """Parses a number in base ten: `010` is ten, and `1e3` a thousand."""
    if not (isinstance(given, str) and _NUMBER.fullmatch(given)):
        return None
    number = Decimal(given.replace("_", ""))
    return int(number) if number == int(number) else float(number)


def _count_unless_quoted(value: YamlValue, validate: Validator) -> Place | None:
    number = _decimal(value.place.content) if value.place.is_bare else None
    return validate(value) if number is None else value.place.holding(number)


def _none_if_null(value: YamlValue, validate: Validator) -> Place | None:
    """Only null is `None`: a forgotten value is an error."""
    return value.place.holding(None) if value.place.is_null else validate(value)


OrNull = Annotated[T | None, WrapValidator(_none_if_null)]
ListOf = Annotated[list[T], Items()]
OneOrMore = Annotated[list[T], Items(takes_one=True)]

AnyText = Annotated[str, text("text")]
Time = Annotated[str, Takes("a time, such as 10ms", type="string", pattern=units.TIME_PATTERN)]
Share = Annotated[
    str, Takes("a percentage, such as 0.5%", type="string", pattern=units.SHARE_PATTERN)
]
Rate = Annotated[str, Takes("a rate, such as 100mbit", type="string", pattern=units.RATE_PATTERN)]
Group = Annotated[str, Takes("a group's address", type="string")]
Name = Annotated[
    str, Takes("a node's name", type=["string", "boolean"], pattern=f"^{NODE_NAME.pattern}$")
]
_Decimal = Annotated[int | float, BeforeValidator(_decimal)]
Number = Annotated[_Decimal, Takes("a decimal number", type="number")]
Integer = Annotated[_Decimal, Takes("a decimal number", type="integer")]
CountOrText = Annotated[
    AnyText, WrapValidator(_count_unless_quoted), WithJsonSchema({"type": ["integer", "string"]})
]
Switch = Annotated[
    bool,
    BeforeValidator(lambda word: _SWITCHES.get(str(word).lower())),
    # Editors read YAML 1.2, where the four words are text.
    Takes("true or false", enum=[True, False, "yes", "no", "on", "off"]),
]
