"""A user's own image for one node, and how it is to be run."""

import re
import shlex
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic import Field

from mcastlab.errors import InputError, Problems
from mcastlab.spec.model import Model

# Where the lab's own files are in every container.
LAB_FOLDER = "/.mcastlab"
# Docker's own minimum.
_LEAST_MEMORY_BYTES = 6 << 20


class Volume(Model):
    source: str
    target: str
    read_only: bool


class Container(Model):
    image: str
    # Follows the image's entry point. `None` for the image's own, and empty to start nothing.
    command: list[str] | None = None
    # It may hold secrets, so results do not store it.
    environment: dict[str, str] = Field(default={}, exclude=True)
    volumes: list[Volume] = []
    cpus: float | None = None
    memory_bytes: int | None = None
    capabilities: list[str] = []
    overlay: bool = False


def _text(value: object) -> str:
    if "\0" in (text := str(value)):
        raise InputError(f"{value!r} holds a NUL character.")
    return text


def _listed(value: Any) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _image(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9][\w.:/@-]{0,400}", value)):
        raise InputError(f"{value!r} is not an image's name, such as my/program:1.0.")
    return value


def _command(value: object) -> list[str]:
    try:
        return shlex.split(_text(value)) if isinstance(value, str) else _listed(value)
    except ValueError as error:
        raise InputError(f"{value!r} cannot be split into words: {error}") from error


def _environment(value: object) -> dict[str, str]:
    if not (
        isinstance(value, Mapping) and all(re.fullmatch(r"[^=\0]+", str(name)) for name in value)
    ):
        raise InputError('give names and values, such as {"LEVEL": "debug"}.')
    return {str(name): _text(setting) for name, setting in value.items()}


def _volume(text: str) -> Volume:
    found = re.fullmatch(r"(.+):(/[^:]+)(?::(ro|rw))?", text)
    if not found or found[2].startswith(LAB_FOLDER):
        raise InputError(f"{text!r} is not HOST_PATH:/CONTAINER_PATH, with :ro or without.")
    return Volume(
        source=str(Path(found[1]).absolute()), target=found[2], read_only=found[3] == "ro"
    )


def _cpus(value: Any) -> float:
    if not (isinstance(value, Real) and 0.01 <= float(value) <= 4096):
        raise InputError(f"{value!r} is not a number of CPUs from 0.01 up, such as 0.5.")
    return float(value)


def _memory(value: object) -> int:
    found = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([kmg])(?:i?b)?\s*", str(value).lower())
    size = int(float(found[1]) * 1024 ** ("kmg".index(found[2]) + 1)) if found else 0
    if size < _LEAST_MEMORY_BYTES:
        raise InputError(f"{value!r} is not a size of at least 6m, such as 256m or 2g.")
    return size


def _capability(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]+", text):
        raise InputError(f"{text!r} is not a capability's name, such as NET_RAW.")
    return text.upper().removeprefix("CAP_")


# For each keyword: the field of `Container` that it sets, and its parser.
_SETTINGS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "image": ("image", _image),
    "command": ("command", _command),
    "environment": ("environment", _environment),
    "volumes": ("volumes", lambda value: list(map(_volume, _listed(value)))),
    "cpus": ("cpus", _cpus),
    "memory": ("memory_bytes", _memory),
    "capabilities": ("capabilities", lambda value: list(map(_capability, _listed(value)))),
    "overlay": ("overlay", bool),
}


def parse_container(settings: Mapping[str, object]) -> Container:
    problems, fields = Problems(), {}
    for name, value in settings.items():
        field, parse = _SETTINGS[name]
        with problems.catching(name):
            if value is not None or name == "image":
                fields[field] = parse(value)
    problems.raise_if_any()
    return Container.model_validate(fields)
