"""mcastlab controller: the steps that the Ansible roles run on the controller. JSON in, and JSON out."""

import argparse
import json
import os
import pickle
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
from mcastlab.experiment.running import run_batch
from mcastlab.lab import new_seed
from mcastlab.report.recording import open_recorder
from mcastlab.report.text.checks import faults
from mcastlab.results import FILE_NAME, Results
from mcastlab.results.folder import RunFolder, check_unused
from mcastlab.spec.modes import MODES
from mcastlab.system.environment import is_emulated_cpu

# The shell's status for a file that it may not run, which says nothing of the program.
_NOT_EXECUTABLE = 126


def _request(variables: Any) -> tuple[options.Request, list[str]]:
    """What the playbooks' variables ask for, and the command that repeats it."""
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
    """A run on hosts takes further trials, so that its modes stand side by side. No other does."""
    if (out / FILE_NAME).exists() and (earlier := Results.read(out)).environment.runtime == RUNTIME:
        return earlier
    check_unused(out)
    return None


def _complaint(done: Mapping[str, Any]) -> str:
    """Over a terminal, a program's errors come as output, and the error stream is ssh's own."""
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
        blueprint, impairer = pickle.loads(Path(exchange, backend.BLUEPRINT_FILE).read_bytes())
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
    job = assign(blueprint, impairer, place_nodes(blueprint.plan, given["nodes"]), facts)
    if exchange:
        Path(exchange, backend.ASSIGNMENT_FILE).write_text(job.model_dump_json())
    return {
        "hosts": {
            host: host_config(job, host, found, blueprint.tools) for host, found in facts.items()
        },
        "notices": [job.substitute.message] if job.substitute else [],
        "out": str(out),
        "assignment": job.model_dump_json(),
    }


def _cabling(given: Any) -> None:
    job = Assignment.model_validate_json(given["assignment"])
    if faults := list(cabling_faults(job, given["ports"])):
        listed = "".join(f"\n  - {fault}" for fault in faults)
        raise LabError(f"the cabling is not what the topology says:{listed}")


def _measure(given: Any) -> Any:
    (request, command), out = _request(given["variables"]), Path(given["out"])
    settings, earlier = request.settings, _earlier_run(out)
    handovers = {host: Handover.model_validate(how) for host, how in given["handovers"].items()}
    results: Results | None = None
    with (
        writing_junit(settings.junit, request.experiment.name, lambda: results),
        ExitStack() as resources,
    ):
        job = Assignment.model_validate_json(given["assignment"])
        hosts = backend.ProvisionedHosts(job, backend.connect(handovers, resources))
        recorder = open_recorder(
            hosts.describe(new_seed() if settings.seed is None else settings.seed, command),
            RunFolder(out) if earlier else RunFolder.claim(out),
            settings.thresholds,
            draws=given["draws"],
            earlier=earlier,
        )
        results = resources.enter_context(recorder).results
        results.digest = None
        lab_options = {"backend": hosts, "capture": settings.capture, "retries": settings.retries}
        for batch in request.experiment.still_to_run((), 0, is_emulated=is_emulated_cpu()):
            list(run_batch(batch, recorder, lab_options | {"announce": lambda message: None}))
    return {"missed": faults(recorder.results)}


def _bundle(given: Any) -> None:
    make_bundle(given["facts"]["python"], given["facts"]["architecture"], Path(given["path"]))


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
