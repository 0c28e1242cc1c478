"""The base of the models that declare a mapping's keys."""

import re
from inspect import get_annotations
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mcastlab.spec.origin import MAX_SHOWN_CHARACTERS, Place, guess_key
from mcastlab.spec.yaml_files.validation import Validator, YamlValue


def required(description: str, *limits: float) -> Any:
    """Declares a key. The `limits` are a minimum and perhaps a maximum, for editors to check."""
    return Field(description=description, json_schema_extra=_bounds(limits))


def optional(description: str, *limits: float) -> Any:
    """Declares a key that may be left out, in which case the default of Python's call holds."""
    return Field(None, description=description, json_schema_extra=_bounds(limits))


def _bounds(limits: tuple[float, ...]) -> dict[str, Any]:
    return dict(zip(("minimum", "maximum"), limits, strict=False))


def _tidy_schema(schema: dict[str, Any], keys: type["Keys"]) -> None:
    """Removes what pydantic takes from names, docstrings and defaults, which users never see."""
    del schema["title"]
    for described in schema["properties"].values():
        described.pop("title", None)
        described.pop("default", None)
    if keys.ignores_x_keys:
        schema["patternProperties"] = {"^x-": {}}


class Keys(BaseModel):
    """Validates a mapping into a `Place`, or into `None` after reporting why it is unusable."""

    model_config = ConfigDict(extra="forbid", defer_build=True, json_schema_extra=_tidy_schema)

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

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """Puts a model's own keys before those of its bases, for hints and editors."""
        fields = cls.model_fields
        names = (name for base in cls.__mro__ for name in get_annotations(base))
        cls.__pydantic_fields__ = {name: fields[name] for name in names if name in fields}

    @classmethod
    def _required(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if field.is_required()]

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, value: YamlValue, validate: Validator) -> Any:
        if not isinstance(value.place.content, dict):
            example = cls.example or [*cls._required(), *cls.model_fields][0]
            value.reject(f"keys such as {example}")
            return None
        parts = cls._known_parts(value)
        try:
            typed = dict(validate(parts))
        except ValidationError as error:
            # The values have reported their own errors, so only missing keys are left.
            missing = " and ".join(str(found["loc"][0]) for found in error.errors())
            value.report(f"{value.name} needs {missing}.")
            return None
        if not all(typed[name] for name in parts.keys() & {*cls._required(), cls.basis}):
            return None
        # Pydantic's order is that of the fields, but the file's order settles addresses.
        return value.place.holding({name: typed[name] for name in parts if typed[name]})

    @classmethod
    def _known_parts(cls, value: YamlValue) -> dict[str, YamlValue]:
        """Reports unknown keys. A misspelt one is read as meant, so it causes no further errors."""
        parts, mapping = {}, value.place
        for name, place in mapping.parts.items():
            if cls.ignores_x_keys and name.startswith("x-"):
                continue
            shown = name[:MAX_SHOWN_CHARACTERS]
            if name in cls.model_fields or not (
                mistake := cls._find_mistake(shown, mapping, place)
            ):
                parts[name] = value.part(place, shown)
                continue
            meant, hint = mistake
            value.report(mapping.unknown_key(name, hint))
            if meant and meant not in mapping.parts:
                parts[meant] = value.part(place, meant)
        return parts

    @classmethod
    def _find_mistake(cls, key: str, mapping: Place, place: Place) -> tuple[str | None, str] | None:
        """Returns what an undeclared key was meant as, and a hint; or `None` for an extra key."""
        if key in cls.advice:
            return None, cls.advice[key]
        if place.is_empty and re.search("[:=]", key):
            return None, "Write key: value, with a space after the colon."
        if place.is_empty and key[:1].isdecimal():
            return None, "Within { }, a comma ends a value, so a number has none."
        if cls.model_config["extra"] == "forbid":
            return guess_key(key, cls.model_fields, cls.synonyms)
        # An extra key may well resemble a declared one, so only a missing key counts as meant.
        meant, hint = guess_key(
            key, [name for name in cls._required() if name not in mapping.parts]
        )
        return (meant, hint) if meant else None
