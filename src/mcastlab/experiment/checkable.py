"""Refuses, before anything runs, a threshold that could never be checked."""

from collections.abc import Collection, Iterator, Sequence

from mcastlab.backends.network import Blueprint
from mcastlab.errors import Problems
from mcastlab.experiment.model import Multicast, Programs, Together, Work
from mcastlab.forwarders.choice import wanted_forwarder
from mcastlab.plan import Plan
from mcastlab.plan.events import groups_left
from mcastlab.plan.workload import check_watch
from mcastlab.results import AnyTrial
from mcastlab.results.thresholds import CRITERIA
from mcastlab.spec import iperf3_options
from mcastlab.spec.benchmark import BenchmarkSettings
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.thresholds import Thresholds


def _can_change_channels(work: Work, plan: Plan) -> bool:
    changes = groups_left(plan.events, plan.groups[0])
    if not isinstance(work, Programs):
        return isinstance(work, Multicast) and bool(changes)
    watched = set(check_watch(work.groups, plan, join=work.join))
    if not work.join:
        return len(watched) > 1
    return any(
        {left, joined or plan.groups[0]} <= watched for (*_, joined), left in changes.items()
    )


def _lacks_in_tests(thresholds: Thresholds, tests: Sequence[PairTest]) -> Iterator[str]:
    for test in tests:
        if "max_p99" in thresholds and test.kind in ("stream", "iperf3"):
            yield f"{test} measures no latency, so it cannot meet a threshold on that."
        is_iperf3_over_tcp = test.kind == "iperf3" and "udp" not in iperf3_options.parse(
            test.options
        )
        if "max_loss" in thresholds and is_iperf3_over_tcp:
            yield f"{test} counts loss only with --udp, so it cannot meet a threshold on that."


def _lacks_without_multicast(thresholds: Thresholds, plans: Sequence[Plan]) -> Iterator[str]:
    for criterion in (CRITERIA[key] for key in thresholds):
        if criterion.threshold.found_in is not AnyTrial:
            yield f"a threshold on {criterion.title} needs multicast, and --test sends none."
        elif any(plan.has_events for plan in plans):
            yield (
                "timed events do not run during a --test, so no threshold could see their effect. "
                "Measure multicast too, or take the events out."
            )


def check_thresholds_fit(
    thresholds: Thresholds, work: Collection[Work], plans: Sequence[Plan], problems: Problems
) -> None:
    """Adds the problems of `run`, `study` or `measure`, whose work has passed its own checks."""
    found = list(_lacks_in_tests(thresholds, [test for test in work if isinstance(test, PairTest)]))
    multicast = [item for item in work if isinstance(item, Multicast | Together | Programs)]
    if not multicast:
        found += _lacks_without_multicast(thresholds, plans)
    elif "max_channel_change" in thresholds and not any(
        _can_change_channels(item, plan) for plan in plans for item in multicast
    ):
        found.append(
            "a threshold on channel changes needs receivers that leave one measured group for "
            "another: by timed events and without --together, or by their own programs with --no-join."
        )
    if thresholds:
        found += (
            f"no forwarder runs on {name} in {plan.mode} mode, so its kill would test nothing. "
            "Leave out that mode, or the thresholds."
            for plan in plans
            for name in (event.nodes[0] for event in plan.events if event.action == "kill")
            if not plan.has_forwarder_on(name)
        )
    for problem in found:
        problems.add(problem)


def check_thresholds_fit_benchmarks(
    thresholds: Thresholds,
    kinds: Collection[str],
    settings: BenchmarkSettings,
    blueprints: Sequence[Blueprint],
    problems: Problems,
) -> None:
    for criterion in (CRITERIA[key] for key in thresholds):
        if (source := criterion.threshold.benchmark) is None:
            problems.add(f"a threshold on {criterion.title} is for run and study.")
        elif source.kind not in kinds:
            problems.add(f"a threshold on {criterion.title} needs the benchmark {source.kind}.")
    if thresholds.get("min_pps", 0) > settings.max_pps:
        problems.add(f"the search stops at --max-pps {settings.max_pps:,.0f}, below --min-pps.")
    if "max_loss" in thresholds and any(lab.plan.mode == "unicast" for lab in blueprints):
        problems.add("--max-loss is for the benchmark groups, and unicast has no groups.")
    if "max_join_delay" in thresholds:
        forwarders = [wanted_forwarder(lab.plan, lab.forwarder) for lab in blueprints]
        for name in dict.fromkeys(kind.name for kind in forwarders if not kind.follows_joins):
            problems.add(
                f"--max-join-delay needs a forwarder that follows joins, and {name} does not."
            )
