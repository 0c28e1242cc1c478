"""Failures that met no traffic, and so show nothing of what they would cost."""

import math
from collections.abc import Collection, Iterator, Sequence

from mcastlab.results import Event, Notice

# Each kind of failure, and the kind of event that ends it.
_ENDED_BY = {"link_down": "link_up", "kill": "restart", "crash": "restart", "impair": "impair"}


def _spans(events: Sequence[Event]) -> Iterator[tuple[Event, float]]:
    """Each failure, with the time at which it ended."""
    next_s: dict[object, float] = {}
    for event in sorted(events, key=lambda event: event.at_s)[::-1]:
        place = event.node, frozenset(event.link or ())
        if event.kind in _ENDED_BY:
            yield event, next_s.get((_ENDED_BY[event.kind], place), math.inf)
        next_s[event.kind, place] = event.at_s


def events_without_traffic(
    events: Sequence[Event],
    interventions: Collection[str],
    group: str,
    sending: Sequence[tuple[float, float]],
) -> Iterator[Notice]:
    """`sending` has the start and end of each time in which the group had traffic."""
    idle = [
        event
        for event, end_s in _spans(events)
        if not any(first_s <= end_s and event.at_s <= last_s for first_s, last_s in sending)
        # A user's own change of an impairment is as often a tidying up.
        and not (event.kind == "impair" and event.message in interventions)
    ]
    if idle:
        more = f", and during {len(idle) - 1:,} more" if len(idle) > 1 else ""
        yield Notice(
            code="event_without_traffic",
            subject=group,
            message=f"Nothing was sent to {group} during an event ({idle[-1].message}){more}.",
        )
