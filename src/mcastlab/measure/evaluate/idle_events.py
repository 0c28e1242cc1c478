"""Failures that met no traffic or no forwarder, and so show nothing of what they would cost."""

from collections.abc import Collection, Iterator, Sequence

from mcastlab.plan.model import Plan
from mcastlab.results import Event, Notice
from mcastlab.results.failures import harms


def kills_without_effect(events: Sequence[Event], plan: Plan) -> Iterator[Notice]:
    for name in dict.fromkeys(event.node for event in events if event.kind == "kill"):
        if name and not plan.has_forwarder_on(name):
            yield Notice(
                code="kill_without_effect",
                subject=name,
                message=f"No forwarder runs on {name} in {plan.mode} mode, so none was killed.",
            )


def events_without_traffic(
    events: Sequence[Event],
    interventions: Collection[str],
    group: str,
    sending: Sequence[tuple[float, float]],
) -> Iterator[Notice]:
    """Tells of failures outside the spans of time in which the group was `sending`."""
    idle = [
        event
        for event, end_s in harms(events)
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
