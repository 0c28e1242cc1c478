"""mcastlab up"""

import argparse
import re
import socket
import subprocess

from mcastlab.cli.console import Terminal
from mcastlab.cli.job import prepare
from mcastlab.cli.job_options import add_per_hop_argument, add_storing_arguments, read_job_settings
from mcastlab.cli.network_options import (
    add_forwarder_arguments,
    add_network_arguments,
    make_network,
)
from mcastlab.control import address
from mcastlab.errors import InputError, LabError, Problems
from mcastlab.experiment.job import Job
from mcastlab.experiment.one_network import on_one_network
from mcastlab.live import keeper
from mcastlab.remote.channel import Channel, Disconnected
from mcastlab.report.text.routing import describe_routing
from mcastlab.results.folder import RunFolder, check_unused, new_folder
from mcastlab.spec.modes import MODES
from mcastlab.system.own_process import command_calling

_LOG_NAME = "lab.log"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the lab")
    group.add_argument("--name", help="by which other commands know it (default: the topology's)")
    add_storing_arguments(group)
    group.add_argument("--capture", action="store_true", help="write a pcap per link, until down")
    add_per_hop_argument(group)
    add_network_arguments(parser, mode_help=f"one of {', '.join(MODES)} (default: native)")
    add_forwarder_arguments(parser)
    parser.set_defaults(inventory=None, repeats=None, resume=None, junit=None)


def _job(arguments: argparse.Namespace) -> Job:
    problems = Problems()
    if arguments.mode is None and not arguments.variant:
        arguments.mode = "native"
    network = make_network(arguments, problems)
    if len(network.variants) > 1:
        problems.add("a lab is up in one mode. Start another, with its own --name, for each.")
    settings = read_job_settings(arguments, problems)
    with problems.catching("--name"):
        if arguments.name is not None:
            address.check_name(arguments.name)
    with problems.catching():
        if settings.out:
            check_unused(settings.out)
    problems.raise_if_any()
    topology = network.topology
    experiment = on_one_network(topology.name, topology, network.planned, [], 1)
    return Job(experiment.timing_each_hop() if arguments.per_hop else experiment, settings)


def _start(job: Job, name: str, terminal: Terminal) -> None:
    ours, theirs = socket.socketpair()
    with theirs, RunFolder(job.held_folder).open(_LOG_NAME) as log:
        process = subprocess.Popen(
            [*command_calling(keeper.on_host), name, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    try:
        with Channel.over(ours) as channel:
            keeper.start(channel, job, progress=terminal.status, notice=terminal.notice)
    except BaseException as error:
        if not isinstance(error, InputError | LabError):
            process.terminate()
        process.wait()
        if isinstance(error, Disconnected):
            raise LabError(f"the lab's process died. See {job.held_folder / _LOG_NAME}") from None
        raise


def execute(arguments: argparse.Namespace) -> int:
    job, terminal = _job(arguments), Terminal()
    plan = job.experiment.blueprints[0].plan
    name = (
        arguments.name or "-".join(re.findall(r"[A-Za-z0-9][\w.]*", plan.topology, re.ASCII))[:40]
    )
    # Until the lab's own process holds the name.
    with address.claim(name := name or "lab"):
        prepare(job, terminal)
        job.folder = RunFolder.claim(job.settings.out or new_folder(name)).path.resolve()
        _start(job, name, terminal)
    terminal.print(
        f"{name} is up: {plan.topology} in {plan.mode} mode. A probe has reached every receiver.",
        "bold",
    )
    if plan.routes_can_change:
        terminal.print(describe_routing(plan))
    terminal.print(f"The group is {plan.groups[0]}. Trials and logs go to {job.held_folder}")
    terminal.print(
        f"Try: mcastlab exec {name} {plan.named('receiver')[0]}, mcastlab measure {name}, "
        f"mcastlab view {name}. End it with: mcastlab down {name}"
    )
    return 0
