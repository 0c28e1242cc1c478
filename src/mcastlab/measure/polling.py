"""Loops that look at something again and again."""

import time
from collections.abc import Callable, Iterator


def polling(timeout_s: float, pause_s: float) -> Iterator[float]:
    """Yields the seconds waited: at once, and after each pause until the timeout has passed."""
    start_s = time.monotonic()
    yield 0
    while time.monotonic() - start_s <= timeout_s:
        time.sleep(pause_s)
        yield time.monotonic() - start_s


def throttled(every_s: float, *chores: Callable[[], object]) -> Callable[[], None]:
    """Returns a function that does the chores if due, and for at most a twentieth of the time."""
    due_s = 0.0

    def if_due() -> None:
        nonlocal due_s
        if (now := time.monotonic()) > due_s:
            for chore in chores:
                chore()
            due_s = now + max(every_s, 20 * (time.monotonic() - now))

    return if_due
