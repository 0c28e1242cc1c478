"""The failures among a trial's events, and how long each lasted."""

import math
from collections.abc import Iterator, Sequence

from mcastlab.results.parts import Event

# Each kind of harm, and the kind of event that ends it.
_ENDED_BY = {"link_down": "link_up", "kill": "restart", "crash": "restart", "impair": "impair"}
# A link that is set to lose this much has failed silently.
_DEAD_LINK_LOSS = 0.5


def is_failure(event: Event) -> bool:
    """Whether an event can cut a receiver off."""
    if event.kind == "impair":
        return bool(event.impairment and event.impairment.loss >= _DEAD_LINK_LOSS)
    return event.kind in _ENDED_BY


def harms(events: Sequence[Event]) -> Iterator[tuple[Event, float]]:
    """Yields each failure and impairment, the latest first, with the time at which it ended."""
    next_s: dict[object, float] = {}
    for event in sorted(events, key=lambda event: event.at_s)[::-1]:
        # An impairment is of one direction.
        place = event.node, event.link if event.kind == "impair" else frozenset(event.link or ())
        if event.kind in _ENDED_BY:
            yield event, next_s.get((_ENDED_BY[event.kind], place), math.inf)
        next_s[event.kind, place] = event.at_s
