"""The types of the values in a YAML file. Each starts as text, so YAML guesses none.

Choices, ranges and units are in the JSON Schemas for editors. When a file is loaded they are left
to the checks that Python shares, so that both give the same message.
"""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, WithJsonSchema, WrapValidator

from mcastlab.spec import units
from mcastlab.spec.origin import Place
from mcastlab.spec.topology import NODE_NAME
from mcastlab.spec.yaml_files.validation import ByForm, Items, Nullable, Takes, Validator, YamlValue

T = TypeVar("T")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?([0-9][0-9_]{0,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")


def or_just(key: str) -> ByForm:
    """Annotates `Model | Type`: the value of that one key may stand for the whole mapping."""
    return ByForm(dict, lengthen=lambda short: {key: short})


class Text(Takes):
    """Annotates `str`. The text stays as it was typed, also if it is `no`, `010` or `1:30`."""

    def __init__(self, wanted: str = "text", **schema: Any) -> None:
        super().__init__(wanted)
        self._schema = schema or {"type": ["string", "number", "boolean"]}

    def __get_pydantic_json_schema__(self, *_: object) -> Any:
        return dict(self._schema)


def one_of(choices: Iterable[str]) -> Text:
    return Text(f"one of {', '.join(choices)}", enum=list(choices))


def _decimal(text: object) -> int | float | None:
    """Parses a number in base ten: `010` is ten, and `1e3` a thousand."""
    if not (isinstance(text, str) and _NUMBER.fullmatch(text)):
        return None
    number = Decimal(text.replace("_", ""))
    return int(number) if number == int(number) else float(number)


def _count_unless_quoted(value: YamlValue, validate: Validator) -> Place | None:
    number = _decimal(value.place.content) if value.place.is_bare else None
    return validate(value) if number is None else value.place.holding(number)


OrNull = Annotated[T | None, Nullable()]
ListOf = Annotated[list[T], Items()]
OneOrMore = Annotated[list[T], Items(takes_one=True)]

AnyText = Annotated[str, Text()]
Time = Annotated[str, Text("a time, such as 10ms", type="string", pattern=units.TIME_PATTERN)]
Share = Annotated[
    str, Text("a percentage, such as 0.5%", type="string", pattern=units.SHARE_PATTERN)
]
Rate = Annotated[str, Text("a rate, such as 100mbit", type="string", pattern=units.RATE_PATTERN)]
Group = Annotated[str, Text("a group's address", type="string")]
Name = Annotated[
    str, Text("a node's name", type=["string", "boolean"], pattern=f"^{NODE_NAME.pattern}$")
]
_Decimal = Annotated[int | float, BeforeValidator(_decimal), Takes("a decimal number")]
Number = Annotated[_Decimal, WithJsonSchema({"type": "number"})]
Integer = Annotated[_Decimal, WithJsonSchema({"type": "integer"})]
CountOrText = Annotated[
    AnyText, WrapValidator(_count_unless_quoted), WithJsonSchema({"type": ["integer", "string"]})
]
Switch = Annotated[
    bool,
    BeforeValidator(lambda text: _SWITCHES.get(str(text).lower())),
    Takes("true or false"),
    # Editors read YAML 1.2, where the four words are text.
    WithJsonSchema({"enum": [True, False, "yes", "no", "on", "off"]}),
]
