"""The options that say what to measure on a network, and what they ask for once checked."""

import argparse
from dataclasses import dataclass
from itertools import product

from mcastlab.cli.job_options import has_thresholds
from mcastlab.errors import InputError, Problems
from mcastlab.experiment.model import Multicast, Programs, Together, Work
from mcastlab.plan import Plan
from mcastlab.plan.workload import (
    check_apps,
    check_pair_test,
    check_traffic,
    check_watch,
    default_duration,
)
from mcastlab.spec import limits, traffic, units
from mcastlab.spec.app import App
from mcastlab.spec.pair_test import KINDS, PairTest
from mcastlab.spec.profiles import load_profile
from mcastlab.spec.traffic import Traffic

_ONE_TRIAL = ("payload", "pps", "count", "load", "duration")


def add_work_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("traffic", "a profile, or one trial")
    group.add_argument(
        "--profile", help="quick (the default), thesis, or a CSV file of payload_bytes,pps,count"
    )
    group.add_argument(
        "--payload",
        type=units.whole_number,
        metavar="BYTES",
        help=f"UDP payload (default {traffic.DEFAULT_PAYLOAD})",
    )
    group.add_argument(
        "--pps",
        type=float,
        metavar="N",
        help=f"packets per second (default {traffic.DEFAULT_PPS:g})",
    )
    group.add_argument(
        "--count",
        type=units.whole_number,
        metavar="N",
        help="packets to send (default: enough for 2 s)",
    )
    group.add_argument(
        "--load", metavar="RATE", help="instead of --pps: payload rate, such as 25mbit"
    )
    group.add_argument(
        "--duration", metavar="TIME", help="instead of --count, or for --app; such as 5s"
    )
    group.add_argument(
        "--together", action="store_true", help="all senders at once, as redundant feeds"
    )

    group.add_argument(
        "--test",
        action="append",
        default=[],
        metavar="'KIND CLIENT SERVER [OPTIONS]'",
        help=f"instead, or as well: a test between nodes ({', '.join(KINDS)}); may be repeated",
    )

    group = parser.add_argument_group(
        "your own programs",
        "measured in place of the tester, until the senders' end or for --duration",
    )
    group.add_argument(
        "--app",
        action="append",
        default=[],
        metavar="'NODE: COMMAND'",
        help="a program to run there; may be repeated",
    )
    group.add_argument(
        "--watch",
        action="append",
        default=[],
        metavar="GROUP",
        help="a group to route and measure (default: the topology's); may be repeated",
    )
    group.add_argument(
        "--no-join", dest="join", action="store_false", help="leave all joining to the programs"
    )


def _trials(arguments: argparse.Namespace, plans: list[Plan], is_emulated: bool) -> list[Traffic]:
    given = {name: value for name in _ONE_TRIAL if (value := getattr(arguments, name)) is not None}
    if given and arguments.profile is not None:
        raise InputError(f"--profile sets the traffic, so --{next(iter(given))} cannot go with it.")
    if arguments.profile is not None:
        return load_profile(arguments.profile, is_emulated)
    is_only_a_shell = arguments.shell and not has_thresholds(arguments)
    if not given and (arguments.test or is_only_a_shell):
        return []
    if plans and plans[0].has_events and not given.keys() & {"count", "duration"}:
        given["duration"] = default_duration(plans[0])
    return [Traffic.of(**given)] if given else load_profile("quick", is_emulated)


def _programs(
    arguments: argparse.Namespace, plans: list[Plan], declared: list[App], problems: Problems
) -> Programs | None:
    """Returns the programs to measure, if any. The topology's run unless the tester is asked for."""
    names = ("profile", "payload", "pps", "count", "load", "together")
    tester_flags = [name for name in names if getattr(arguments, name) not in (None, False)]
    if not (
        arguments.app or arguments.watch or not arguments.join or (declared and not tester_flags)
    ):
        return None
    if tester_flags:
        problems.add(
            f"--{tester_flags[0]} is for the tester, which does not run beside your own programs."
        )
    apps, earlier_problems = list(declared), len(problems.found)
    for text in arguments.app:
        with problems.catching("--app"):
            apps.append(App.parse(text))
    groups = tuple(word.strip() for text in arguments.watch for word in text.split(","))
    for plan in plans:
        with problems.catching():
            check_watch(groups, plan, join=arguments.join)
    if plans and len(problems.found) == earlier_problems:
        with problems.catching():
            duration_s = None if arguments.duration is None else units.seconds(arguments.duration)
            check_apps(apps, plans[0], duration_s)
    return Programs(tuple(apps), arguments.duration, groups, arguments.join)


@dataclass(frozen=True)
class Workload:
    trials: list[Traffic]
    trials_if_emulated: list[Traffic]
    tests: list[PairTest]
    programs: Programs | None
    is_together: bool

    def traffic(self, *, is_emulated: bool) -> list[Traffic]:
        return self.trials_if_emulated if is_emulated else self.trials

    def work(self, plan: Plan, *, is_emulated: bool) -> list[Work]:
        rows = self.traffic(is_emulated=is_emulated)
        if self.programs:
            return [self.programs, *self.tests]
        if self.is_together:
            return [*map(Together, rows), *self.tests]
        streams = product(plan.named("sender"), rows)
        return [*(Multicast(sender, row) for sender, row in streams), *self.tests]


def read_work(
    arguments: argparse.Namespace, plans: list[Plan], declared: list[App], problems: Problems
) -> Workload:
    """Returns what the flags ask to measure. `declared` are the topology's own programs."""
    trials, trials_if_emulated, tests = [], [], []
    programs = _programs(arguments, plans, declared, problems)
    with problems.catching():
        trials = [] if programs else _trials(arguments, plans, False)
        is_quick = arguments.profile in (None, "quick") and not programs
        trials_if_emulated = _trials(arguments, plans, True) if is_quick else trials
        most_records = limits.MAX_RECORDS_ON_HOSTS if arguments.inventory else limits.MAX_RECORDS
        for plan, trial in product(plans, trials):
            check_traffic(trial, plan, most_records, together=arguments.together)
    for text in arguments.test:
        with problems.catching():
            tests.append(PairTest.parse(text))
            if plans:
                check_pair_test(tests[-1], plans[0])
    return Workload(trials, trials_if_emulated, tests, programs, arguments.together)
