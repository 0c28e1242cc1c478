"""Checks that traffic, tests and programs can run on a plan."""

from collections.abc import Sequence

from mcastlab.errors import InputError, Problems
from mcastlab.plan.checks import check_app
from mcastlab.plan.events import channels
from mcastlab.plan.graph import Graph
from mcastlab.plan.groups import check_group
from mcastlab.plan.model import Plan, is_ipv6
from mcastlab.spec import iperf3_options, limits
from mcastlab.spec.app import App
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.random_schedules import ChurnSchedule
from mcastlab.spec.traffic import DEFAULT_DURATION_S, Traffic

# Long enough for an overlay to repair its tree.
_AFTER_EVENTS_S = 5.0


def default_duration(plan: Plan) -> str:
    """Returns a length that covers the events of every draw, since repeats need equal lengths."""
    ends_s = [event.at_s for event in plan.events[-1:]]
    ends_s += (schedule.until_s for schedule in plan.schedules)
    return f"{max(ends_s) + _AFTER_EVENTS_S if ends_s else DEFAULT_DURATION_S:f}s"


def _check_events_fit(plan: Plan, what: str, duration_s: float) -> None:
    too_short = f"{what} of {duration_s:.3g} s ends before"
    fixed = [event for event in plan.events if not event.is_drawn]
    if fixed and fixed[-1].at_s >= duration_s:
        raise InputError(f"{too_short} the event {fixed[-1]}.")
    for schedule in plan.schedules:
        if schedule.until_s > duration_s:
            raise InputError(
                f"{too_short} the {schedule}, which may go on until {schedule.until_s:g} s."
            )


def feed_groups(plan: Plan) -> dict[str, str]:
    """Returns each sender's group when all send at once: its own if there are enough, or the first."""
    senders = plan.named("sender")
    groups = plan.groups if len(plan.groups) >= len(senders) else plan.groups[:1] * len(senders)
    return dict(zip(senders, groups, strict=False))


def check_together(plan: Plan) -> None:
    feeds = feed_groups(plan)
    if len(feeds) < 2:
        raise InputError(f"{plan.topology} has one sender, so there are no feeds to run together.")
    if others := channels(plan.events).keys() - feeds.values():
        raise InputError(f"events name {min(others)}, which none of the feeds is sent to.")


def check_traffic(
    traffic: Traffic, plan: Plan, most_records: int = limits.MAX_RECORDS, *, together: bool = False
) -> None:
    receivers = len(plan.named("receiver"))
    if together:
        check_together(plan)
        receivers *= len(plan.named("sender"))
    else:
        others = channels(plan.events).items()
        receivers += sum(len(names) for group, names in others if group != plan.groups[0])
    most = limits.MAX_RECORDS_WITH_EVENTS if plan.has_events or together else most_records
    if traffic.count * receivers > most:
        without_events = "feeds together" if together else "a trial"
        trial = "a trial with events" if plan.has_events else without_events
        raise InputError(
            f"{traffic.count:,} packets to {receivers} receivers is past the limit of "
            f"{most:,} records in {trial}."
        )
    _check_events_fit(plan, "a trial", traffic.duration_s)


def check_pair_test(test: PairTest, plan: Plan, *, is_measured: bool = True) -> None:
    problems = Problems()
    for name in (test.client, *test.servers):
        with problems.catching(str(test)):
            plan.address(name)
    if not problems.found:
        graph = Graph.of(plan)
        for name in test.servers:
            if not (graph.path(test.client, name) and graph.path(name, test.client)):
                problems.add(f"{test}: no route leads from {test.client} to {name} and back.")
    with problems.catching(str(test)):
        test.check(is_measured=is_measured)
    problems.raise_if_any()


def check_background(test: PairTest, plan: Plan) -> None:
    check_pair_test(test, plan, is_measured=False)
    if test.kind != "iperf3":
        raise InputError(f"{test}: background traffic comes from iperf3.")
    if iperf3_options.parse(test.options).keys() & {"time", "bytes", "blockcount"}:
        raise InputError(f"{test}: it lasts as long as the trials do, so it takes no length.")


def check_watch(groups: Sequence[object], plan: Plan, *, join: bool) -> list[str]:
    """Returns the groups to watch: the given ones, or else those of the plan and its events."""
    if plan.mode == "unicast":
        raise InputError("unicast mode carries no multicast, so it has none to watch.")
    if ranges := [group for group in groups if "/" in str(group)]:
        raise InputError(f"receivers cannot join the range {ranges[0]}. Name each group to watch.")
    usual = [*plan.groups, *channels(plan.events)]
    watched = list(dict.fromkeys(map(check_group, groups or usual)))
    if len(watched) > limits.MAX_STREAMS:
        raise InputError(
            f"{len(watched)} groups is past a watch's limit of {limits.MAX_STREAMS}. Name fewer."
        )
    if not plan.has_ipv6 and (group := next(filter(is_ipv6, watched), None)):
        raise InputError(
            f"{plan.topology} has no IPv6. Add {group} to its groups, or give it as --group."
        )
    actions = {event.action for event in plan.events}
    actions.update(churn.by for churn in plan.schedules if isinstance(churn, ChurnSchedule))
    if not join and actions.intersection(ON_MEMBERS):
        raise InputError(
            "the topology's timed joins and leaves need the lab to hold the memberships."
        )
    return watched


def check_apps(apps: Sequence[App], plan: Plan, duration_s: float | None) -> None:
    problems, roles = Problems(), {name: node.role for name, node in plan.nodes.items()}
    for app in apps:
        with problems.catching(str(app)):
            check_app(app, roles)
    if len(apps) > limits.MAX_APPS:
        problems.add(f"{len(apps):,} programs is past the limit of {limits.MAX_APPS:,}.")
    if duration_s is None:
        if not problems.found and not any(roles[app.node] == "sender" for app in apps):
            senders = ", ".join(plan.named("sender"))
            problems.add(
                f"no program runs on a sender ({senders}), so give a duration to watch for."
            )
    elif not 0 < duration_s <= limits.MAX_TRIAL_S:
        problems.add(f"the duration must be above 0 and at most {limits.MAX_TRIAL_S:,} s.")
    else:
        with problems.catching():
            _check_events_fit(plan, "a watch", duration_s)
    problems.raise_if_any()
