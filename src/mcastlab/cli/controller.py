"""mcastlab controller: the steps that the Ansible roles run on the controller. JSON in, and JSON out."""

import argparse
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

from mcastlab.backends.hosts import backend
from mcastlab.backends.hosts.agent import Handover
from mcastlab.backends.hosts.assignment import RUNTIME, Assignment, assign, check_suits_hosts
from mcastlab.backends.hosts.cabling import cabling_faults
from mcastlab.backends.hosts.host_config import host_config
from mcastlab.backends.hosts.inventory import place_nodes
from mcastlab.backends.network import Blueprint
from mcastlab.cli import options
from mcastlab.cli.outcome import writing_junit
from mcastlab.errors import InputError, LabError, choose
from mcastlab.experiment.bundle import make_bundle
from mcastlab.experiment.job import JOB_FILE_NAME, Job
from mcastlab.experiment.running import run_batch
from mcastlab.remote import values
from mcastlab.report.text.checks import faults
from mcastlab.results import FILE_NAME, Results
from mcastlab.results.folder import check_unused
from mcastlab.spec.modes import MODES
from mcastlab.system.environment import is_emulated_cpu

# The shell's status for a file that it may not run, which says nothing of the program.
_NOT_EXECUTABLE = 126


def _request(variables: Any) -> tuple[options.Request, list[str]]:
    """Returns what the playbooks' variables ask for, and the command that repeats it."""
    if not variables["topology"]:
        raise InputError("name a topology, as in: --extra-vars mcastlab_topology=tree_e")
    try:
        flags = shlex.split(variables["options"])
    except ValueError as error:
        raise InputError(f"mcastlab_options cannot be split into words: {error}") from error
    parser = argparse.ArgumentParser(prog="mcastlab_options", usage=argparse.SUPPRESS)
    options.add_arguments(parser)
    words = [variables["topology"], *flags]
    given = parser.parse_args(words)
    if len(given.variant) > 1:
        raise InputError("a playbook measures one variant. Run it for each, with one mcastlab_out.")
    if given.resume:
        raise InputError("a playbook does not resume. It adds trials to the folder mcastlab_out.")
    if not given.variant:
        words += ["--mode", choose("mcastlab_mode", variables["mode"], MODES)]
    words += ["--inventory", variables["inventory"]]
    return options.make_request(parser.parse_args(words)), ["mcastlab", "run", *words]


def _earlier_run(out: Path) -> Results | None:
    """Returns the folder's run on hosts, which takes further trials. Raises for any other run."""
    if (out / FILE_NAME).exists() and (earlier := Results.read(out)).environment.runtime == RUNTIME:
        return earlier
    check_unused(out)
    return None


def _complaint(done: Mapping[str, Any]) -> str:
    """Returns a failed program's first line. Over ssh's terminal, errors arrive as output."""
    first = (done["stdout"].strip() or done["stderr"].strip()).partition("\n")[0]
    # A loader begins with the path of Ansible's temporary copy.
    return re.sub(r"^\S*/", "", first).strip() or f"status {done['rc']}"


def _failed_copies(tried: list[Any]) -> dict[str, str]:
    return {
        done["item"]["key"]: _complaint(done)
        for done in tried
        if done.get("rc") not in (None, 0, _NOT_EXECUTABLE)
    }


def _plan(given: Any) -> Any:
    blueprint: Blueprint
    exchange, out = os.environ.get(backend.EXCHANGE_VARIABLE), None
    if exchange:
        wanted = json.loads(Path(exchange, backend.BLUEPRINT_FILE).read_bytes())
        blueprint, impairer = values.parse(tuple[Blueprint, str], wanted)
    else:
        request, _ = _request(given["variables"])
        (blueprint,), settings = request.experiment.blueprints, request.settings
        blueprint = blueprint.with_captures() if settings.capture else blueprint
        impairer = backend.impairer_on_hosts(settings.impairer)
        usual = f"reports/{datetime.now():%Y%m%d-%H%M%S}-hosts"
        _earlier_run(out := Path(given["variables"]["out"] or settings.out or usual).absolute())
    check_suits_hosts(blueprint.plan)
    facts = {
        host: found | {"failed_copies": _failed_copies(given["tried"][host])}
        for host, found in given["facts"].items()
    }
    assignment = assign(blueprint, impairer, place_nodes(blueprint.plan, given["nodes"]), facts)
    if exchange:
        Path(exchange, backend.ASSIGNMENT_FILE).write_text(assignment.model_dump_json())
    return {
        "hosts": {
            host: host_config(assignment, host, found, blueprint.tools)
            for host, found in facts.items()
        },
        "notices": [assignment.substitute.message] if assignment.substitute else [],
        "out": str(out),
        "assignment": assignment.model_dump_json(),
    }


def _cabling(given: Any) -> None:
    assignment = Assignment.model_validate_json(given["assignment"])
    if faults := list(cabling_faults(assignment, given["ports"])):
        listed = "".join(f"\n  - {fault}" for fault in faults)
        raise LabError(f"the cabling is not what the topology says:{listed}")


def _measure(given: Any) -> Any:
    (request, command), out = _request(given["variables"]), Path(given["out"])
    job = Job(request.experiment, request.settings, command=command)
    job.earlier = _earlier_run(out)
    handovers = {host: Handover.model_validate(how) for host, how in given["handovers"].items()}
    results: Results | None = None
    with (
        writing_junit(job.settings.junit, job.experiment.name, lambda: results),
        ExitStack() as resources,
    ):
        assignment = Assignment.model_validate_json(given["assignment"])
        job.backend = backend.ProvisionedHosts(assignment, backend.connect(handovers, resources))
        recorder = resources.enter_context(job.open_recorder(out, draws=given["draws"]))
        results = recorder.results
        results.digest = None
        for batch in job.experiment.still_to_run((), 0, is_emulated=is_emulated_cpu()):
            list(run_batch(job, batch, recorder, announce=lambda message: None))
    return {"missed": faults(recorder.results)}


def _bundle(given: Any) -> None:
    facts, path = given["facts"], Path(given["path"])
    job = Job.parse(json.loads(path.with_name(JOB_FILE_NAME).read_bytes()))
    make_bundle(facts["python"], facts["architecture"], path, job.experiment.blueprints)


_STEPS: dict[str, Callable[[Any], Any]] = {
    "plan": _plan,
    "cabling": _cabling,
    "measure": _measure,
    "bundle": _bundle,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", choices=_STEPS)


def execute(arguments: argparse.Namespace) -> int:
    try:
        given = json.load(sys.stdin)
    except ValueError as error:
        raise InputError(f"the roles give this command JSON, and this is none: {error}.") from error
    print(json.dumps(_STEPS[arguments.step](given)))
    return 0
