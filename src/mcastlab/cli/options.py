"""The options that `run` and `plan` share, and what they ask for once checked."""

import argparse
from dataclasses import dataclass

from mcastlab.cli.job_options import add_job_arguments, add_per_hop_argument, read_job_settings
from mcastlab.cli.network_options import (
    PlannedVariants,
    add_forwarder_arguments,
    add_network_arguments,
    make_network,
)
from mcastlab.cli.work_options import add_work_arguments, read_work
from mcastlab.errors import Problems
from mcastlab.experiment.checkable import check_thresholds_fit
from mcastlab.experiment.model import Experiment, Programs
from mcastlab.experiment.one_network import on_one_network
from mcastlab.spec.app import App
from mcastlab.spec.job_settings import JobSettings
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.traffic import Traffic
from mcastlab.system.environment import is_emulated_cpu


def add_arguments(parser: argparse.ArgumentParser, names_topology: bool = True) -> None:
    add_network_arguments(parser, names_topology)
    add_work_arguments(parser)
    add_job_arguments(parser)
    group = parser.add_argument_group("looking closer")
    group.add_argument("--capture", action="store_true", help="write a pcap per link")
    add_per_hop_argument(group)
    group.add_argument(
        "--shell",
        action="store_true",
        help="give Mininet's prompt on the live network, before any trial",
    )
    add_forwarder_arguments(parser)


@dataclass(frozen=True)
class Request(PlannedVariants):
    trials: list[Traffic]
    tests: list[PairTest]
    programs: Programs | None
    settings: JobSettings
    experiment: Experiment


def make_request(arguments: argparse.Namespace) -> Request:
    """Checks everything that needs no network, and reports all that is wrong at once."""
    problems = Problems()
    network = make_network(arguments, problems)
    topology, plans = network.topology, network.plans
    declared = [App.of(node, command) for node, command in topology.apps] if plans else []
    workload = read_work(arguments, plans, declared, problems)
    settings = read_job_settings(arguments, problems)
    problems.raise_if_any()
    work = workload.work(plans[0], is_emulated=False)
    check_thresholds_fit(settings.thresholds, work, plans, problems)
    problems.raise_if_any()
    experiment = on_one_network(
        topology.name,
        topology,
        network.planned,
        work,
        settings.repeats,
        workload.work(plans[0], is_emulated=True),
    )
    shown = workload.traffic(is_emulated=is_emulated_cpu())
    return Request(
        topology,
        network.variants,
        plans,
        shown,
        workload.tests,
        workload.programs,
        settings,
        experiment.timing_each_hop() if arguments.per_hop else experiment,
    )
