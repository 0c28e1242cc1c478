"""Standard output and error, whose reader may go away, as `head` does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO


def discard(stream: TextIO) -> None:
    """Sends all further output nowhere, so that no later write or flush can fail."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)


@contextmanager
def if_anyone_reads(stream: TextIO) -> Iterator[None]:
    """Ignores a closed pipe: a run is worth finishing without the words about it."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        discard(stream)
