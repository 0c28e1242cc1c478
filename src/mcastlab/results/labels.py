"""Short names for stored things, such as a flow, a link's settings or an event."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mcastlab.plan.model import is_ipv6
from mcastlab.results import LinkState, Trial, WatchedTrial
from mcastlab.spec.event import TimedEvent
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.random_schedules import ChurnSchedule, RandomSchedule
from mcastlab.spec.units import show_rate, show_time

# Beyond these numbers, events and impairments are summed up and not listed.
MOST_EVENTS, _MOST_IMPAIRMENTS = 12, 3


def listing(items: Iterable[str], most: int = 12) -> str:
    """Joins the first items with commas, and counts the rest."""
    words = list(items)
    rest = f", and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def lower_first(words: str) -> str:
    """Fits a label into a sentence. An acronym keeps its capitals."""
    return words if words[:2].isupper() else words[:1].lower() + words[1:]


def upper_first(words: str) -> str:
    return words[:1].upper() + words[1:]


def endpoint_of(trial: WatchedTrial) -> str:
    host = f"[{trial.group}]" if is_ipv6(trial.group) else trial.group
    return f"{host}:{trial.port}"


def traffic_of(trial: Trial) -> str:
    if isinstance(trial, WatchedTrial):
        return f"the flow to {endpoint_of(trial)}"
    return f"{trial.payload_bytes} B at {trial.intended_pps:,.7g} packets/s"


def show_setting(name: str, value: float, digits: int = 6) -> str:
    """Returns the value of one of a link's impairments, with its unit."""
    rounded = float(f"{value:.{digits}g}")
    if name in ("delay", "jitter"):
        return show_time(rounded)
    if name == "rate":
        return show_rate(rounded)
    return f"{rounded:g}" if name in ("burst", "queue") else f"{100 * rounded:g} %"


def link_names(directions: Iterable[tuple[str, str]]) -> list[str]:
    """Names directions, with one name for a link that has both."""
    known = set(directions)
    return sorted(
        f"{near}-{far}" if (far, near) in known else f"{near}→{far}"
        for near, far in known
        if (far, near) not in known or near < far
    )


def _as_ranges(states: Sequence[LinkState]) -> Iterator[str]:
    for name, (field, _, _) in SETTINGS.items():
        having = [state for state in states if getattr(state.impairment, field) and not state.down]
        if values := [getattr(state.impairment, field) for state in having]:
            shown = dict.fromkeys(show_setting(name, pick(values), 3) for pick in (min, max))
            count = len({frozenset((state.source, state.target)) for state in having})
            yield f"{name} {' to '.join(shown)} on {count} link{'s' if count > 1 else ''}"
    if down := [state for state in states if state.down]:
        yield describe_links(down)


def describe_links(states: Sequence[LinkState]) -> str:
    """Names each impairment and the links that have it, or their ranges if there are many."""
    directions: dict[str, list[tuple[str, str]]] = {}
    for state in states:
        text = "down" if state.down else str(state.impairment)
        directions.setdefault(text, []).append((state.source, state.target))
    if len(directions) > _MOST_IMPAIRMENTS:
        return "; ".join(_as_ranges(states))
    return "; ".join(
        f"{text} on {', '.join(links) if len(links) <= 2 else f'{len(links)} links'}"
        for text, links in zip(directions, map(link_names, directions.values()), strict=True)
    )


def describe_event(event: TimedEvent) -> str:
    changes = [
        f"{name} {show_setting(name, value)}" if (value := event.fields[field]) else f"no {name}"
        for name, (field, _, _) in SETTINGS.items()
        if field in event.fields
    ]
    if not changes:
        return str(event)
    link = ("→" if event.one_way else "-").join(event.nodes)
    return f"{' and '.join(changes)} on {link} at {event.at_s:g} s"


def describe_events(events: Sequence[TimedEvent]) -> str:
    if len(events) <= MOST_EVENTS:
        return ", ".join(map(describe_event, events))
    kinds = Counter(event.action for event in events)
    counts = ", ".join(f"{count:,} {action}" for action, count in kinds.items())
    return f"{len(events):,} events until {events[-1].at_s:.3g} s ({counts})"


def describe_schedule(schedule: RandomSchedule) -> str:
    if isinstance(schedule, ChurnSchedule):
        present, absent, until = map(
            show_time, (schedule.present_s, schedule.absent_s, schedule.until_s)
        )
        times = f"present for {present} and absent for {absent} on average, until {until}"
    else:
        times = (
            f"{schedule.changes:,} among {len(schedule.groups)} groups, "
            f"about every {show_time(schedule.every_s)}"
        )
    return f"{schedule} at {listing(schedule.nodes)} ({times}, seed {schedule.seed})"


def show_axis_value(value: float | str | None) -> str:
    """Formats a value on an axis. It was set and not measured, so it keeps its digits."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:,.7g}" if isinstance(value, int | float) else value or ""
