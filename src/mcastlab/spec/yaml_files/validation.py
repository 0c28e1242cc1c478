"""The validators of a YAML document's lists and mappings, which report errors with their lines.

Each hands pydantic the content of a `Place`, and puts the typed result back into a `Place` on the
same line. A value that fails is reported and left out, so that the checks which Python shares can
report their errors in the rest of the file at the same time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationError
from pydantic_core import CoreSchema, core_schema

from mcastlab.errors import Problems
from mcastlab.spec.limits import MAX_YAML_FAULTS
from mcastlab.spec.origin import MAX_SHOWN_CHARACTERS, Place

Validator = Callable[[Any], Any]


class TooManyFaults(Exception):
    """Ends a validation. It is no `ValueError`, which pydantic would catch."""


class YamlValue(NamedTuple):
    """The input of every validator."""

    place: Place
    # What messages call the value, such as "delay" or "each of links".
    name: str
    faults: Problems

    def part(self, place: Place, name: str) -> "YamlValue":
        return YamlValue(place, name, self.faults)

    def report(self, problem: str) -> None:
        self.faults.add(self.place.locate(problem))
        if len(self.faults.found) > MAX_YAML_FAULTS:
            raise TooManyFaults

    def reject(self, wanted: str) -> None:
        """Reports that the value is not what its key takes."""
        content = self.place.content
        if self.place.is_blank:
            self.report(f"{self.name} has no value. It takes {wanted}.")
        elif isinstance(content, str):
            self.report(f"{self.name} takes {wanted}, not {content[:MAX_SHOWN_CHARACTERS]!r}.")
        else:
            found = "a list" if isinstance(content, list) else "a mapping"
            self.report(f"{self.name} takes {wanted}, not {found}.")


class Takes:
    """Annotates a type. `wanted` says in a message what it takes, and `schema` tells editors."""

    def __init__(self, wanted: str, **schema: Any) -> None:
        self.wanted, self.schema = wanted, schema

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return core_schema.no_info_wrap_validator_function(self._read, handler(source))

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        return dict(self.schema)

    def _read(self, value: YamlValue, validate: Validator) -> Place | None:
        """Returns the typed value on its line, or `None` after reporting why it is unusable."""
        try:
            return self._validate(value, validate)
        except ValidationError:
            value.reject(self.wanted)
            return None

    def _validate(self, value: YamlValue, validate: Validator) -> Place | None:
        return value.place.holding(validate(None if value.place.is_blank else value.place.content))


class _TakesItems(Takes):
    """Annotates a list or a dictionary, whose items pydantic describes."""

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        return handler(core) | self.schema


class Items(Takes):
    """Annotates a list. With `takes_one`, a single item will do for a list of one."""

    def __init__(self, takes_one: bool = False) -> None:
        super().__init__("a list, with - before each item", type=["array", "null"])
        self._takes_one = takes_one

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        listed = handler(core) | self.schema
        return {"anyOf": [listed, listed["items"]]} if self._takes_one else listed

    def _validate(self, value: YamlValue, validate: Validator) -> Place | None:
        place = value.place
        if place.is_empty:
            return place.holding([])
        if isinstance(place.content, list):
            items = validate([value.part(item, f"each of {value.name}") for item in place.content])
        else:
            items = validate([value] if self._takes_one else None)
        usable = [item for item in items if item]
        return place.holding(usable) if usable or not items else None


class Words(_TakesItems):
    """Annotates a list of single values that is unusable unless all of them are valid."""

    def _validate(self, value: YamlValue, validate: Validator) -> Place | None:
        if not isinstance(words := value.place.content, list):
            value.reject(self.wanted)
        elif mapping := next((word for word in words if isinstance(word.content, dict)), None):
            value.part(mapping, value.name).report(
                f"{value.name} takes {self.wanted}, with no key: value in it. "
                "Settings go in the long form, and text with a colon in quotes."
            )
        elif not self.schema["minItems"] <= len(words) <= self.schema.get("maxItems", len(words)):
            value.report(f"{value.name} takes {self.wanted}, not a list of {len(words)}.")
        elif all(typed := validate([value.part(word, value.name) for word in words])):
            return value.place.holding(typed)
        return None


class Table(_TakesItems):
    """Annotates a dictionary whose keys are the user's own names."""

    def __init__(self, wanted: str) -> None:
        super().__init__(wanted, type=["object", "null"])

    def _validate(self, value: YamlValue, validate: Validator) -> Place | None:
        place = value.place
        parts = {name: value.part(part, name) for name, part in place.parts.items()}
        typed = validate(parts if isinstance(place.content, dict) or place.is_empty else None)
        usable = {name: part for name, part in typed.items() if part}
        return place.holding(usable) if usable or not parts else None


class ByForm:
    """Annotates a union. A value that is one of `forms` has the member at that form's position.

    Any other value has the last member, and `lengthen` then turns it into the long form's content.
    """

    def __init__(self, *forms: type, lengthen: Callable[[Place], object] | None = None) -> None:
        self._forms, self._lengthen = forms, lengthen

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        *members, last = handler(source)["choices"]
        last = core_schema.no_info_after_validator_function(self._long_form, last)
        return core_schema.tagged_union_schema(dict(enumerate([*members, last])), self._member)

    def _member(self, value: YamlValue) -> int:
        form = type(value.place.content)
        return self._forms.index(form) if form in self._forms else len(self._forms)

    def _long_form(self, short: Place | None) -> Place | None:
        return short.holding(self._lengthen(short)) if short and self._lengthen else short
