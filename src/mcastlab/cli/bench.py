"""mcastlab bench"""

import argparse
from copy import copy
from typing import Any

from mcastlab.cli import network_options
from mcastlab.cli.job import carry_out
from mcastlab.cli.job_options import add_job_arguments, read_job_settings
from mcastlab.errors import InputError, Problems, choose
from mcastlab.experiment.checkable import check_thresholds_fit_benchmarks
from mcastlab.experiment.model import Benchmarks
from mcastlab.experiment.one_network import on_one_network
from mcastlab.measure.rfc3918.groups import consecutive
from mcastlab.measure.rfc3918.suite import KINDS
from mcastlab.spec import limits, units
from mcastlab.spec.benchmark import BenchmarkSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    network_options.add_network_arguments(parser)
    group = parser.add_argument_group("benchmarks")
    group.add_argument(
        "--only", default=",".join(KINDS), metavar="LIST", help="default: %(default)s"
    )
    group.add_argument(
        "--payload",
        default="32,512,1024",
        metavar="LIST",
        help="UDP payloads in bytes (default: %(default)s)",
    )
    group.add_argument(
        "--duration",
        default="2s",
        metavar="TIME",
        help="of each step; RFC 2544 asks for 60s (default: %(default)s)",
    )
    group.add_argument(
        "--max-pps",
        type=float,
        default=1e6,
        metavar="N",
        help="where searches stop (default: 1000000)",
    )
    group.add_argument(
        "--tolerance",
        default="0%",
        metavar="PERCENT",
        help="the loss that still passes (default: 0%%)",
    )
    group.add_argument(
        "--max-groups",
        type=units.whole_number,
        default=limits.MAX_GROUPS,
        metavar="N",
        help="default: %(default)s",
    )
    add_job_arguments(parser, for_benchmarks=True)
    network_options.add_forwarder_arguments(parser)


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    try:
        payloads = [units.whole_number(word) for word in arguments.payload.split(",")]
    except ValueError:
        raise InputError(
            f"--payload is a list of sizes, such as 64,1024, not {arguments.payload!r}."
        ) from None
    names = ("duration", "max_pps", "tolerance", "max_groups")
    return {"payload": payloads} | {name: getattr(arguments, name) for name in names}


def execute(arguments: argparse.Namespace) -> int:
    problems = Problems()
    with problems.catching():
        kinds = [
            choose("each of --only", word.strip(), KINDS) for word in arguments.only.split(",")
        ]
    with problems.catching():
        keywords = _keywords(arguments)
        benchmark = BenchmarkSettings.of(**keywords)
    network = network_options.make_network(arguments, problems)
    settings = read_job_settings(arguments, problems)
    if settings.thresholds and any(plan.has_events for plan in network.plans):
        problems.add("timed events do not run during a benchmark, so no threshold could see them.")
    problems.raise_if_any()
    topology = arguments.topology = copy(network.topology)
    topology.events = []
    if "groups" in kinds:
        if len({plan.groups[0] for plan in network.plans}) > 1:
            raise InputError("the benchmark groups needs the same group in all variants.")
        # Static routers forward only the groups that they are told of.
        topology.groups = consecutive(
            network.plans[0].groups[0], min(arguments.max_groups, limits.MAX_GROUPS)
        )
    network = network_options.make_network(arguments, problems)
    problems.raise_if_any()
    work = [Benchmarks(tuple(dict.fromkeys(kinds)), keywords)]
    name = f"{topology.name}-bench"
    experiment = on_one_network(name, topology, network.planned, work, settings.repeats)
    check_thresholds_fit_benchmarks(
        settings.thresholds, kinds, benchmark, experiment.blueprints, problems
    )
    problems.raise_if_any()
    return carry_out(experiment, settings)
