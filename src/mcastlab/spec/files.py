"""Reads a user's file, within a limit."""

from pathlib import Path

from mcastlab.errors import InputError


def read_bytes(path: Path, most_bytes: int) -> bytes:
    """Reads a file up to the limit, since a pipe or a device has no size and may have no end."""
    with path.open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InputError(f"{path} is past the limit of {most_bytes >> 20} MiB.")
    return content


def as_text(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8."
        ) from None
