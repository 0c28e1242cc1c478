"""What a trial ran under, apart from its topology, traffic and variant, and a short name for that."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, product
from string import ascii_uppercase

from mcastlab.plan.model import Plan
from mcastlab.results import AnyTrial, Trial, WatchedTrial
from mcastlab.results.labels import (
    describe_event,
    describe_events,
    describe_schedule,
    link_names,
    listing,
    show_setting,
)
from mcastlab.spec.event import ON_MEMBERS, TimedEvent
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.limits import MAX_TTL

LONGEST_NAME = 48
# What a reader sees for the empty name.
UNIMPAIRED = "unimpaired"
ON_ROUTER_LINKS = "every link between routers"
Direction = tuple[str, str]


@dataclass(frozen=True)
class Aspect:
    """One way in which conditions differ from a plain network, such as its loss or its events."""

    name: str
    brief: str
    detail: str
    # Equal only where the aspect is, which words may not show.
    identity: Hashable


@dataclass(frozen=True)
class LinkAspect(Aspect):
    """One of the links' impairments."""

    # `None` where the links that have it differ in it.
    value: float | None
    # The directions that have it. Empty for all between routers, which is alike in all topologies.
    directions: frozenset[Direction]


Conditions = tuple[Aspect, ...]


def _few(links: Sequence[str]) -> str:
    return links[0] if len(links) == 1 else f"{len(links)} links"


def _router_directions(plan: Plan) -> set[Direction]:
    routers = set(plan.named("router"))
    return {ends for ends in plan.impairments() if routers.issuperset(ends)}


def link_aspects(trial: AnyTrial, plan: Plan) -> Iterator[LinkAspect]:
    between_routers = _router_directions(plan) if trial.impairments else set()
    for name, (field, _, _) in SETTINGS.items():
        values = {
            (link.source, link.target): value
            for link in trial.impairments
            if (value := getattr(link.impairment, field))
        }
        if not values:
            continue
        least, most, links = min(values.values()), max(values.values()), link_names(values)
        directions = frozenset(() if values.keys() == between_routers else values)
        if least == most:
            shown = show_setting(name, most)
            brief = f"{name} {shown}" + (f" on {_few(links)}" if directions else "")
            detail = f"{shown} on {listing(links) if directions else ON_ROUTER_LINKS}"
            yield LinkAspect(name, brief, detail, most, most, directions)
        else:
            shown = f"{show_setting(name, least, 3)} to {show_setting(name, most, 3)}"
            detail, identity = f"{shown} on {_few(links)}", frozenset(values.items())
            yield LinkAspect(name, f"{name} {shown}", detail, identity, None, directions)


def _background(tests: Sequence[str]) -> Aspect:
    program, *words = tests[0].split()
    options = next((words[at:] for at, word in enumerate(words) if word.startswith("-")), [])
    brief = f"{len(tests)} tests" if len(tests) > 1 else " ".join([program, *options])
    return Aspect("background", f"beside {brief}", "; ".join(tests), tuple(tests))


def _name_events(events: Sequence[TimedEvent]) -> str:
    actions = list(dict.fromkeys(event.action for event in events))
    if len(events) == 1:
        return describe_event(events[0])
    if len(events) == len(actions) == 2 and events[0].nodes == events[1].nodes:
        return f"{' and '.join(actions)} {'-'.join(events[0].nodes)}"
    return f"{len(events):,} events"


def _planned_events(plan: Plan) -> Aspect:
    """Describes timed events. A random schedule is one condition, whatever times it drew."""
    fixed = [event for event in plan.events if not event.is_drawn]
    briefs = [_name_events(fixed)] if fixed else []
    briefs += dict.fromkeys(map(str, plan.schedules))
    details = [describe_events(fixed)] if fixed else []
    # One for all receivers is the same condition in every topology.
    schedules = [
        schedule.model_copy(update={"nodes": ["every receiver"]})
        if schedule.nodes == plan.named("receiver")
        else schedule
        for schedule in plan.schedules
    ]
    details += map(describe_schedule, schedules)
    identity = tuple(part.model_dump_json() for part in (*fixed, *schedules))
    return Aspect("events", ", ".join(briefs), "; ".join(details), identity)


def _of_the_network(trial: AnyTrial, plan: Plan) -> Iterator[Aspect]:
    yield from link_aspects(trial, plan)
    if down := link_names((link.source, link.target) for link in trial.impairments if link.down):
        yield Aspect("links down", f"{_few(down)} down", listing(down), tuple(down))
    if trial.background:
        yield _background(trial.background)
    if killed := trial.killed:
        where = f"{len(killed)} nodes" if len(killed) > 1 else killed[0]
        brief = f"forwarder killed on {where}"
        yield Aspect("killed forwarders", brief, listing(killed), frozenset(killed))
    if done := trial.interventions:
        brief = f"{len(done):,} changes meanwhile" if len(done) > 1 else f"meanwhile {done[0]}"
        yield Aspect("changes meanwhile", brief, listing(done), tuple(done))


def _of_the_stream(trial: Trial, plan: Plan) -> Iterator[Aspect]:
    # How soon a program joins differs from run to run, and is no condition.
    changes = [event.message for event in trial.events if event.kind not in ON_MEMBERS]
    if plan.has_events:
        yield _planned_events(plan)
    elif changes and not trial.interventions:
        yield Aspect("events", "changes during the trial", listing(changes), tuple(changes))
    if len(feeds := trial.feeds) > 1:
        yield Aspect("feeds", f"{len(feeds)} feeds together", listing(feeds), tuple(feeds))
    if isinstance(trial, WatchedTrial):
        # Its group is part of its traffic.
        if not trial.joined:
            yield Aspect("joins", "the programs' own joins", "the programs' own", None)
        return
    if trial.group != plan.groups[0]:
        yield Aspect("group", f"group {trial.group}", trial.group, trial.group)
    if trial.groups > 1:
        yield Aspect("groups", f"{trial.groups:,} groups", f"{trial.groups:,}", trial.groups)
    if trial.ttl != MAX_TTL:
        yield Aspect("TTL", f"TTL {trial.ttl}", str(trial.ttl), trial.ttl)


def conditions_of(trial: AnyTrial, plan: Plan) -> Conditions:
    of_stream = _of_the_stream(trial, plan) if isinstance(trial, Trial) else ()
    return (*_of_the_network(trial, plan), *of_stream)


def _telling_names(distinct: list[Conditions], form: str) -> list[list[str]]:
    """Returns the words for each set of conditions, without the aspects that all sets have."""
    common = set(distinct[0]).intersection(*distinct) if len(distinct) > 1 else set()
    telling = [[aspect for aspect in conditions if aspect not in common] for conditions in distinct]
    absent = dict.fromkeys(f"no {aspect.name}" for conditions in telling for aspect in conditions)
    return [
        list(map(form.format, aspects)) or (list(absent) if common else []) for aspects in telling
    ]


def _shortened(parts: list[str]) -> str:
    """Truncates a name, leaving room for a suffix such as ' (A)'."""
    room = LONGEST_NAME - len(" (AA)")
    for kept in range(len(parts), 0, -1):
        if len(text := ", ".join(parts[:kept]) + (", …" if parts[kept:] else "")) <= room:
            return text
    return parts[0][: room - 1].rstrip() + "…" if parts else ""


def _letters() -> Iterator[str]:
    for length in count(1):
        yield from map("".join, product(ascii_uppercase, repeat=length))


def name_conditions(found: Iterable[Conditions]) -> dict[Conditions, str]:
    """Gives each set of conditions a short name of its own. A plain network's is empty.

    A name tells of all aspects if they fit, else of those that differ, else it gets a letter.
    """
    if not (distinct := list(dict.fromkeys(found))):
        return {}
    telling = _telling_names(distinct, "{0.brief}")
    whole = [[aspect.brief for aspect in conditions] for conditions in distinct]
    for worded in (whole, telling, _telling_names(distinct, "{0.name} {0.detail}")):
        names = [", ".join(parts) for parts in worded]
        if len(set(names)) == len(names) and max(map(len, names)) <= LONGEST_NAME:
            return dict(zip(distinct, names, strict=True))
    names = list(map(_shortened, telling))
    uses, letters = Counter(names), _letters()
    return {
        conditions: f"{name} ({next(letters)})" if uses[name] > 1 else name
        for conditions, name in zip(distinct, names, strict=True)
    }
