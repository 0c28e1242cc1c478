"""The options that `run`, `study` and `bench` share: repeats, thresholds, and where results go."""

import argparse
import os
from pathlib import Path

from mcastlab.errors import Problems
from mcastlab.results.thresholds import CRITERIA, TRIAL_CRITERIA
from mcastlab.spec import limits, units
from mcastlab.spec.job_settings import JobSettings
from mcastlab.spec.thresholds import Thresholds

RETRIES_VARIABLE = "MCASTLAB_RETRIES"
_USUAL_RETRIES = "2"


def add_storing_arguments(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--retries",
        type=units.whole_number,
        default=os.environ.get(RETRIES_VARIABLE) or _USUAL_RETRIES,
        metavar="N",
        help="how often a trial that the machine spoiled is tried again (default: %(default)s)",
    )
    group.add_argument(
        "--out", type=Path, metavar="DIR", help="default: a new folder under reports/"
    )


def add_per_hop_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--per-hop",
        action="store_true",
        help="time each packet at each port, to show where latency arises",
    )


def add_job_arguments(
    parser: argparse.ArgumentParser,
    inventory_help: str = "run on the physical hosts of this Ansible inventory",
    *,
    for_benchmarks: bool = False,
) -> None:
    group = parser.add_argument_group("the run")
    group.add_argument("--inventory", type=Path, metavar="FILE", help=inventory_help)
    group.add_argument(
        "--repeats",
        type=units.whole_number,
        metavar="N",
        help="measure everything this often, each time on new networks (default: 1, or a study's own)",
    )
    add_storing_arguments(group)
    group.add_argument(
        "--resume", type=Path, metavar="DIR", help="measure what this command's folder still lacks"
    )
    add_threshold_arguments(parser, for_benchmarks=for_benchmarks)


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def add_threshold_arguments(
    parser: argparse.ArgumentParser, *, for_benchmarks: bool = False
) -> None:
    group = parser.add_argument_group("thresholds", "exit with 1 if one is missed")
    for key, criterion in (CRITERIA if for_benchmarks else TRIAL_CRITERIA).items():
        words = criterion.help.replace("%", "%%")
        group.add_argument(_flag(key), metavar=criterion.unit.metavar, help=words)
    group.add_argument(
        "--junit", type=Path, metavar="FILE", help="write the thresholds as test cases, for CI"
    )


def has_thresholds(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, key, None) is not None for key in CRITERIA)


def read_thresholds(arguments: argparse.Namespace, problems: Problems) -> Thresholds:
    limits = Thresholds()
    for key, criterion in CRITERIA.items():
        if (given := getattr(arguments, key, None)) is not None:
            with problems.catching(_flag(key)):
                limits[key] = criterion.unit.parse(given)
    return limits


def read_job_settings(arguments: argparse.Namespace, problems: Problems) -> JobSettings:
    capture, shell = (getattr(arguments, name, False) for name in ("capture", "shell"))
    only_emulated = {
        "--runtime docker": arguments.runtime == "docker",
        "--kernel guest": arguments.kernel == "guest",
        "--shell": shell,
    }
    if arguments.inventory and (flags := [flag for flag, given in only_emulated.items() if given]):
        problems.add(f"{', '.join(flags)} cannot go with --inventory.")
    if arguments.repeats is not None and arguments.repeats < 1:
        problems.add(f"--repeats must be a whole number from 1 up, not {arguments.repeats}.")
    with problems.catching():
        limits.check_retries(arguments.retries)
    return JobSettings(
        runtime=arguments.runtime,
        kernel=arguments.kernel,
        impairer=arguments.impairer,
        inventory=arguments.inventory,
        seed=arguments.seed,
        repeats=arguments.repeats or 1,
        retries=arguments.retries,
        thresholds=read_thresholds(arguments, problems),
        out=arguments.resume or arguments.out,
        may_resume=bool(arguments.resume),
        junit=arguments.junit,
        capture=capture,
        shell=shell,
    )
