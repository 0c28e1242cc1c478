"""Turns typed values and errors into JSON's values for the channel, and back."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from mcastlab.errors import InputError, LabError, Located
from mcastlab.remote.channel import RequestFailed


@cache
def _adapter(kind: Any) -> Any:
    # Commands such as `exec` send only plain values, and should not wait for this import.
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def plain(value: Any) -> Any:
    """Converts a value of any type. A node, a program or a test becomes the text that names it."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        # NumPy's and pandas' numbers and arrays.
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable):
        return list(map(plain, value))
    return float(value) if hasattr(value, "__float__") else str(value)


def dump(kind: Any, value: object) -> Any:
    """Converts a value of the type `kind`, so that `parse` can restore it."""
    return _adapter(kind).dump_python(value, mode="json", fallback=plain)


def parse(kind: Any, data: object) -> Any:
    """Validates what another process has sent, and returns it as a value of the type `kind`."""
    try:
        return _adapter(kind).validate_python(data)
    except ValueError as error:
        raise LabError(
            f"cannot read what another mcastlab process has sent. Is it of another version? {error}"
        ) from error


def dump_error(error: InputError | LabError | TypeError) -> dict[str, Any]:
    if not isinstance(error, InputError):
        return {
            "type": "TypeError" if isinstance(error, TypeError) else "LabError",
            "text": str(error),
        }
    problems = [
        [problem.file, problem.line, problem.text] if isinstance(problem, Located) else problem
        for problem in error.problems
    ]
    return {"type": "InputError", "problems": problems}


@contextmanager
def raising_their_errors() -> Iterator[None]:
    """Raises a request's failure as the error that the other end gave to `dump_error`."""
    try:
        yield
    except RequestFailed as failure:
        (error,) = failure.args
        if error["type"] != "InputError":
            raise (TypeError if error["type"] == "TypeError" else LabError)(error["text"]) from None
        problems = (
            Located(*part) if isinstance(part, list) else part for part in error["problems"]
        )
        raise InputError(*problems) from None
