"""The search for the highest rate, or number, that passes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

RESOLUTION = 0.03
_STRIDE = 4


@dataclass(frozen=True)
class Failure:
    reason: str
    # Whether the machine was the limit. The network itself may then well have passed.
    by_machine: bool


@dataclass(frozen=True)
class SearchResult:
    # `None` if not even the least passed.
    best: float | None
    # The lowest that failed. `None` if the most passed.
    failure: Failure | None


def highest(
    attempt: Callable[[float], Failure | None],
    start: float,
    least: float,
    most: float,
    *,
    whole: bool = False,
) -> SearchResult:
    """Finds the highest value that passes: strides until one has failed, then bisects."""
    passed, failed, failure, value = None, None, None, min(start, most)
    while True:
        if outcome := attempt(value):
            failed, failure = value, outcome
        else:
            passed = value
        if failed is None:
            following = min(value * _STRIDE, most)
        elif passed is None:
            following = max(value / _STRIDE, min(least, value))
        else:
            following = math.sqrt(passed * failed) if failed > passed * (1 + RESOLUTION) else value
        value = round(following) if whole else following
        if value in (passed, failed):
            return SearchResult(passed, failure)
