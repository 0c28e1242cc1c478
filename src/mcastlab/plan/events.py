"""Checks timed events, by playing them through, and draws those of each repeat."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from mcastlab.errors import InputError, Problems, choose, suggestion
from mcastlab.plan.groups import check_group
from mcastlab.plan.model import Link, Plan, by_direction
from mcastlab.spec import limits, units
from mcastlab.spec.event import ACTIONS, ON_LINKS, ON_MEMBERS, EventSettings, TimedEvent
from mcastlab.spec.impairment import parse_settings
from mcastlab.spec.origin import Place
from mcastlab.spec.random_schedules import FIRST_DRAW, ChurnSchedule, RandomSchedule
from mcastlab.spec.schedules import Churn, Zapping
from mcastlab.spec.topology import Role, Topology


def _parse(entry: EventSettings, roles: Mapping[str, Role]) -> TimedEvent:
    action, settings = choose("the action", entry.action, ACTIONS), dict(entry.settings)
    count, wanted = (2, "the two ends of a link") if action in ON_LINKS else (1, "one node")
    if len(entry.nodes) != count:
        raise InputError(f"it takes {wanted}.")
    for name in entry.nodes:
        if name not in roles:
            raise InputError(f"there is no node {name!r}.{suggestion(name, roles)}")
        if action in ON_MEMBERS and roles[name] != "receiver":
            raise InputError(f"{name} is no receiver.")
        if action == "crash" and roles[name] not in ("receiver", "host"):
            raise InputError("only a receiver or a plain host can crash. Use kill or link_down.")
    group = settings.pop("group", None) if action in ON_MEMBERS else None
    if bool(settings) != (action == "impair"):
        raise InputError(
            'impair takes settings, such as loss="5%". join and leave take a group, and the others nothing.'
        )
    one_way = bool(settings.pop("one_way", False))
    return TimedEvent(
        at_s=units.seconds(entry.time),
        action=action,
        nodes=list(entry.nodes),
        fields=parse_settings(settings),
        one_way=one_way,
        group=None if group is None else check_group(group),
    )


def _check_schedule(entry: Churn | Zapping, roles: Mapping[str, Role]) -> RandomSchedule:
    """Checks every node and group, as any of them may have an event in some draw."""
    schedule = entry.checked([name for name, role in roles.items() if role == "receiver"])
    action = schedule.by if isinstance(schedule, ChurnSchedule) else "leave"
    for name in schedule.nodes:
        _parse(EventSettings("0s", action, (name,)), roles)
    if not isinstance(schedule, ChurnSchedule):
        schedule.groups = list(map(check_group, schedule.groups))
    return schedule


def _expand(
    topology: Topology, roles: Mapping[str, Role], problems: Problems
) -> tuple[list[tuple[TimedEvent, Place]], list[RandomSchedule]]:
    events, schedules = [], []
    for index, entry in enumerate(topology.events):
        place = topology.origin.of("events", index)
        if isinstance(entry, EventSettings):
            with place.blamed(problems, f"{entry.action} {'-'.join(entry.nodes)} at {entry.time}"):
                events.append((_parse(entry, roles), place))
        else:
            with place.blamed(problems, str(entry)):
                schedules.append(_check_schedule(entry, roles))
                events += [(event, place) for event in schedules[-1].events(FIRST_DRAW)]
        if len(events) > limits.MAX_EVENTS:
            problem = f"{len(events):,} events is past the limit of {limits.MAX_EVENTS:,}."
            problems.add(place.locate(problem))
            break
    return sorted(events, key=lambda placed: placed[0].at_s), schedules


class _NodeStates:
    """The last action on each node, and on each of its memberships."""

    def __init__(self, first_group: str | None) -> None:
        self._first_group = first_group
        self._nodes: dict[str, str] = {}
        self._memberships: dict[tuple[str, str | None], str] = {}

    def play(self, event: TimedEvent) -> None:
        name, state = event.nodes[0], self._nodes.get(event.nodes[0], "restart")
        membership = name, event.group or self._first_group
        last_action = self._memberships.get(membership) if event.action in ON_MEMBERS else state
        if event.action == last_action:
            raise InputError("that is so already.")
        if state == "crash" and event.action != "restart":
            raise InputError(f"{name} has crashed, and needs a restart first.")
        if event.action in ON_MEMBERS:
            self._memberships[membership] = event.action
        else:
            self._nodes[name] = event.action


def check_events(
    topology: Topology,
    roles: Mapping[str, Role],
    links: list[Link],
    first_group: str | None,
    problems: Problems,
) -> tuple[list[TimedEvent], list[RandomSchedule]]:
    """Returns the events of the first draw in order of time, and the schedules that are random."""
    placed, schedules = _expand(topology, roles, problems)
    events, states = [event for event, _ in placed], _NodeStates(first_group)
    impairments = by_direction(links)
    crashing = {event.nodes[0] for event in events if event.action == "crash"}
    crashing.update(mean_downtimes_s(schedules))
    # Under churn, one mistake recurs thousands of times.
    found_before = len(problems.found)
    for event, place in placed:
        if len(problems.found) > found_before + 20:
            break
        with place.blamed(problems, str(event)):
            if event.action not in ON_LINKS:
                states.play(event)
                continue
            for ends in event.directions():
                if ends not in impairments:
                    raise InputError("there is no such link.")
                impairments[ends] = impairments[ends].changed(event.fields)
            if event.action != "impair" and crashing.intersection(event.nodes):
                raise InputError("a crash takes that link down and up, so no other event can.")
    return events, schedules


def mean_downtimes_s(schedules: Iterable[RandomSchedule]) -> dict[str, float]:
    """Returns the mean length of an absence, for each node that crashes at random."""
    return {
        name: schedule.absent_s
        for schedule in schedules
        if isinstance(schedule, ChurnSchedule) and schedule.by == "crash"
        for name in schedule.nodes
    }


def drawn_events(plan: Plan, draw: str) -> list[TimedEvent]:
    """Returns the events of one draw, in order of time.

    Only the first draw was checked. In another, an event is left out if its node cannot take it,
    as when one schedule has a receiver leave while another has it crashed.
    """
    if draw == FIRST_DRAW or not plan.schedules:
        return plan.events
    wanted = [event for event in plan.events if not event.is_drawn]
    wanted += (event for schedule in plan.schedules for event in schedule.events(draw))
    events, states = [], _NodeStates(plan.groups[0])
    for event in sorted(wanted, key=lambda event: event.at_s):
        with suppress(InputError):
            if event.action not in ON_LINKS:
                states.play(event)
            events.append(event)
    return events


def _first_event_naming(group: str, topology: Topology) -> Place:
    places = topology.origin.places.get("events", [])
    naming = (place for place in places if repr(group) in repr(place.value).lower())
    return next(naming, topology.origin.whole)


def check_named_groups(plan: Plan, topology: Topology) -> None:
    named = channels(plan.events)
    if unknown := [group for group in named if not plan.has_group(group)]:
        raise _first_event_naming(unknown[0], topology).error(
            f"events name {', '.join(unknown[:5])}, which {plan.topology} does not route. "
            "Add them, or a range, to its groups."
        )
    if len(named) > limits.MAX_STREAMS:
        raise _first_event_naming(list(named)[limits.MAX_STREAMS], topology).error(
            f"events name {len(named)} groups, past the limit of {limits.MAX_STREAMS}."
        )


def channels(events: Iterable[TimedEvent]) -> dict[str, Collection[str]]:
    """Returns each group that events name, with the receivers that join or leave it."""
    found: dict[str, dict[str, None]] = {}
    for event in events:
        if event.group:
            found.setdefault(event.group, {})[event.nodes[0]] = None
    return dict(found)


# A join, by its receiver, its time and its group.
Join = tuple[str, float, str | None]


def groups_left(events: Iterable[TimedEvent], main_group: str) -> dict[Join, str]:
    """Returns the group that was left, for each join that follows or comes with such a leave."""
    memberships = (event for event in events if event.action in ON_MEMBERS)
    left, found = dict[str, str](), dict[Join, str]()
    for event in sorted(memberships, key=lambda event: (event.at_s, event.action == "join")):
        name, group = event.nodes[0], event.group or main_group
        if event.action == "leave":
            left[name] = group
        elif (before := left.pop(name, group)) != group:
            found[name, event.at_s, event.group] = before
    return found
