"""The base of the classes that declare a mapping's keys, from which pydantic gets its models."""

import re
from collections.abc import Container
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter
from pydantic_core import CoreSchema, SchemaValidator, core_schema
from pydantic_core.core_schema import ExtraBehavior

from mcastlab.spec.origin import MAX_SHOWN_CHARACTERS, Place, guess_key
from mcastlab.spec.yaml_files.validation import Takes, Validator, YamlValue


class _Key(NamedTuple):
    is_required: bool
    description: str
    minimum: float | None
    maximum: float | None


def required(description: str, minimum: float | None = None, maximum: float | None = None) -> Any:
    return _Key(True, description, minimum, maximum)


def optional(description: str, minimum: float | None = None, maximum: float | None = None) -> Any:
    """Declares a key that may be left out, in which case the default of Python's call holds."""
    return _Key(False, description, minimum, maximum)


class Keys:
    """Declares a mapping. Each field is a key, with its type and `required` or `optional`.

    This is no `BaseModel`, since twenty of those take longer to build than a file takes to read.
    Pydantic is given only the keys that a file uses.
    """

    # Words that users may try, each with the key that they mean.
    synonyms: ClassVar[dict[str, str]] = {}
    # Words that are no key here, each with what to do instead.
    advice: ClassVar[dict[str, str]] = {}
    # An optional key without which, once it is given, the other keys make no sense.
    basis: ClassVar[str | None] = None
    # The key that a message gives as an example, if not the first.
    example: ClassVar[str | None] = None
    # Whether keys that begin with x- are ignored, as a home for anchors.
    ignores_x_keys: ClassVar[bool] = False
    # The type of any further key's value, where a higher layer declares further keys.
    further: ClassVar[Any] = None

    @classmethod
    def types(cls) -> dict[str, Any]:
        """Returns each key's type. A class's own keys come before those of its bases."""
        bases = cls.__mro__[: cls.__mro__.index(Keys)]
        return {name: kind for base in bases for name, kind in base.__annotations__.items()}

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return handler.generate_schema(Annotated[Any, _KeysModel(cls)])


@cache
def _core_schema(kind: Any) -> CoreSchema:
    return TypeAdapter(kind).core_schema


class _KeysModel(Takes):
    """Validates the mapping that a class of `Keys` declares, and makes its JSON Schema."""

    def __init__(self, keys: type[Keys]) -> None:
        self._keys, self._types = keys, keys.types()
        self._required = [name for name in self._types if getattr(keys, name).is_required]
        self._validator = cache(lambda names: SchemaValidator(self._typed_dict(names)))
        super().__init__(f"keys such as {keys.example or [*self._required, *self._types][0]}")

    def _typed_dict(self, names: Container[str]) -> CoreSchema:
        """Returns pydantic's model of the mapping, with only the named ones of its optional keys."""
        fields = {
            name: core_schema.typed_dict_field(_core_schema(kind), required=name in self._required)
            for name, kind in self._types.items()
            if name in names or name in self._required
        }
        further = self._keys.further and _core_schema(self._keys.further)
        extra: ExtraBehavior = "allow" if further else "forbid"
        return core_schema.typed_dict_schema(fields, extras_schema=further, extra_behavior=extra)

    def __get_pydantic_json_schema__(self, _: object, handler: GetJsonSchemaHandler) -> Any:
        schema = handler(self._typed_dict(self._types))
        for name, described in schema["properties"].items():
            described.pop("title", None)
            key = getattr(self._keys, name)
            notes = {"description": key.description, "minimum": key.minimum, "maximum": key.maximum}
            described |= {word: note for word, note in notes.items() if note is not None}
        return schema | ({"patternProperties": {"^x-": {}}} if self._keys.ignores_x_keys else {})

    def _validate(self, value: YamlValue, validate: Validator) -> Place | None:
        parts = self._known_parts(value) if isinstance(value.place.content, dict) else None
        typed = self._validator(frozenset(parts or ())).validate_python(parts)
        if any(typed[name] is None for name in typed.keys() & {*self._required, self._keys.basis}):
            return None
        # Pydantic's order is that of the fields, but the file's order settles addresses.
        return value.place.holding({name: typed[name] for name in parts or () if typed[name]})

    def _known_parts(self, value: YamlValue) -> dict[str, YamlValue]:
        """Reports unknown keys. A misspelt one is read as meant, so it causes no further errors."""
        parts, mapping = {}, value.place
        for name, place in mapping.parts.items():
            if self._keys.ignores_x_keys and name.startswith("x-"):
                continue
            shown = name[:MAX_SHOWN_CHARACTERS]
            if name in self._types or not (mistake := self._find_mistake(shown, mapping, place)):
                parts[name] = value.part(place, shown)
                continue
            meant, hint = mistake
            value.report(mapping.unknown_key(name, hint))
            if meant and meant not in mapping.parts:
                parts[meant] = value.part(place, meant)
        return parts

    def _find_mistake(
        self, key: str, mapping: Place, place: Place
    ) -> tuple[str | None, str] | None:
        """Returns what an undeclared key was meant as, and a hint; or `None` for a further key."""
        if key in self._keys.advice:
            return None, self._keys.advice[key]
        if (place.is_blank or place.is_null) and re.search("[:=]", key):
            return None, "Write key: value, with a space after the colon."
        if (place.is_blank or place.is_null) and key[:1].isdecimal():
            return None, "Within { }, a comma ends a value, so a number has none."
        if not self._keys.further:
            return guess_key(key, self._types, self._keys.synonyms)
        # A further key may well resemble a declared one, so only a missing key counts as meant.
        meant, hint = guess_key(key, [name for name in self._required if name not in mapping.parts])
        return (meant, hint) if meant else None
