"""The options that `run`, `study` and `bench` share: repeats, thresholds, and where results go."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mcastlab.errors import InputError, Problems
from mcastlab.spec import limits, units
from mcastlab.spec.thresholds import Thresholds, packet_count

RETRIES_VARIABLE = "MCASTLAB_RETRIES"
_USUAL_RETRIES = "2"
THRESHOLD_FLAGS = ("max_loss", "max_p99", "max_outage", "max_unwanted", "max_channel_change")


@dataclass(frozen=True)
class JobSettings:
    runtime: str
    kernel: str
    impairer: str
    inventory: Path | None
    seed: int | None
    repeats: int
    retries: int
    thresholds: Thresholds
    out: Path | None
    # Whether `out` may hold an earlier part of the same experiment.
    may_resume: bool
    junit: Path | None
    capture: bool
    shell: bool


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


def add_job_arguments(
    parser: argparse.ArgumentParser,
    inventory_help: str = "run on the physical hosts of this Ansible inventory",
) -> argparse._ArgumentGroup:
    """Returns the group of the thresholds, to which a command may add."""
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
    return add_threshold_arguments(parser)


def add_threshold_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("thresholds", "exit with 1 if one is missed")
    group.add_argument("--max-loss", metavar="PERCENT", help="at any receiver, such as 0.1%%")
    group.add_argument("--max-p99", metavar="TIME", help="of any receiver's latency, such as 5ms")
    group.add_argument("--max-outage", metavar="TIME", help="any receiver's longest, such as 300ms")
    group.add_argument(
        "--max-unwanted",
        type=units.whole_number,
        metavar="N",
        help="packets at any host that is no member",
    )
    group.add_argument("--max-channel-change", metavar="TIME", help="the slowest, such as 100ms")
    group.add_argument(
        "--junit", type=Path, metavar="FILE", help="write the thresholds as test cases, for CI"
    )
    return group


def _packet_rate(pps: float) -> float:
    if not 0 < pps < float("inf"):
        raise InputError(f"give packets per second above 0, not {pps:g}.")
    return pps


def read_thresholds(arguments: argparse.Namespace, problems: Problems) -> Thresholds:
    def read(name: str, parse: Callable[..., float]) -> float | None:
        with problems.catching(f"--{name.replace('_', '-')}"):
            if (given := getattr(arguments, name, None)) is not None:
                return parse(given)
        return None

    return Thresholds(
        max_loss=read("max_loss", units.fraction),
        max_p99_s=read("max_p99", units.seconds),
        max_outage_s=read("max_outage", units.seconds),
        max_unwanted=None
        if (packets := read("max_unwanted", packet_count)) is None
        else int(packets),
        max_channel_change_s=read("max_channel_change", units.seconds),
        min_pps=read("min_pps", _packet_rate),
        max_join_delay_s=read("max_join_delay", units.seconds),
    )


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
