"""Carries out an experiment for `run`, `study` or `bench`: its kernel, its folder, and what is shown."""

import json
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

from rich.text import Text

from mcastlab.backends import selection
from mcastlab.backends.emulator.backend import check_machine
from mcastlab.backends.emulator.docker.recipes import needs_docker
from mcastlab.backends.guest.agent import JOB_FILE
from mcastlab.cli import exit_with
from mcastlab.cli.console import Terminal
from mcastlab.cli.outcome import point_to, tell_outcome, writing_junit
from mcastlab.errors import InputError, LabError
from mcastlab.experiment import resuming
from mcastlab.experiment.job import Job
from mcastlab.experiment.model import Batch, Experiment
from mcastlab.experiment.running import Countdown, run_batch
from mcastlab.forwarders.choice import wanted_forwarder
from mcastlab.lab import Lab
from mcastlab.report.recording import draw_report
from mcastlab.report.text.routing import describe_routing
from mcastlab.report.text.terminal import trial_line
from mcastlab.results import FILE_NAME, Results, StoredTrial, Substitute
from mcastlab.results.folder import check_unused, make_folders, new_folder
from mcastlab.results.recorder import Recorder
from mcastlab.spec.job_settings import JobSettings
from mcastlab.spec.variant import Variant
from mcastlab.system import environment
from mcastlab.system.own_process import command_calling


def _find_earlier(job: Job, folder: Path) -> Results | None:
    """Returns the run in the folder that the job may resume. Raises if it holds any other."""
    if not job.settings.may_resume:
        check_unused(folder)
        return None
    return resuming.earlier_run(folder, job.experiment, has_inventory=bool(job.settings.inventory))


def carry_out(experiment: Experiment, settings: JobSettings) -> int:
    """Runs the experiment, and returns the command's exit status."""
    job, terminal = Job(experiment, settings), Terminal()
    if settings.out:
        _find_earlier(job, settings.out)
    with writing_junit(settings.junit, experiment.name, job.stored):
        if settings.inventory:
            for blueprint in experiment.blueprints:
                blueprint.check_can_travel("other machines")
        prepare(job, terminal)
        with _holding_folder(job, terminal) as folder:
            return (_in_guest if job.needs_guest else _record)(job, folder, terminal)


def prepare(job: Job, terminal: Terminal) -> None:
    """Chooses the job's kernel, and raises if a part of the job cannot run there."""
    job.needs_guest = not job.settings.inventory and _needs_guest(job, terminal)
    if not job.needs_guest:
        _check(job, terminal)
        return
    from mcastlab.backends.guest import image

    for blueprint in job.experiment.blueprints:
        blueprint.check_can_travel("a guest")
    image.find_kernel()


def _needs_guest(job: Job, terminal: Terminal) -> bool:
    check_machine()
    settings, blueprints = job.settings, job.experiment.blueprints
    if settings.kernel == "host" or environment.guest_kind():
        return False
    plans = [(blueprint.plan, blueprint.forwarder) for blueprint in blueprints]
    if settings.runtime != "docker":
        # Now, and not after a guest has booted.
        for plan, asked in plans:
            selection.try_programs(wanted_forwarder(plan, asked), plan)
    reason = selection.reason_for_guest(plans, settings.impairer)
    if not reason and settings.kernel == "auto":
        return False
    if any(needs_docker(plan, settings.runtime) for plan, _ in plans):
        raise (LabError if reason else InputError)(
            f"this run needs a guest kernel{f' ({reason})' if reason else ''}, and a guest has "
            "no Docker engine. Use --runtime netns and a topology without images."
        )
    if settings.kernel == "auto":
        message = f"A guest kernel is the substitute for the host's: {reason}."
        job.substitutes.append(
            Substitute(wanted="host kernel", used="guest kernel", message=message)
        )
        terminal.notice(message)
    return True


def _check(job: Job, terminal: Terminal) -> None:
    """Raises now if a variant cannot run, and not after the trials of an earlier one."""
    if job.is_spread and job.settings.inventory:
        from mcastlab.backends.hosts.ansible import read_inventory

        read_inventory(job.settings.inventory)
        return
    for blueprint in job.experiment.blueprints:
        job.backend.check(
            blueprint.with_captures() if job.settings.capture else blueprint, terminal.status
        )


@contextmanager
def _holding_folder(job: Job, terminal: Terminal) -> Iterator[Path]:
    folder = job.settings.out or new_folder(job.experiment.name)
    with ExitStack() as held:
        try:
            make_folders(folder)
            held.enter_context(resuming.alone_in(folder))
        except OSError as error:
            raise InputError(f"cannot use {folder} for a run: {error.strerror}.") from error
        job.earlier, job.folder = _find_earlier(job, folder), folder.resolve()
        try:
            yield folder
        except (KeyboardInterrupt, LabError):
            if (folder / FILE_NAME).exists():
                terminal.print(
                    f"To go on, run the same command with: --resume {shlex.quote(str(folder))}"
                )
            raise


def _record(job: Job, folder: Path, terminal: Terminal) -> int:
    draws = not job.needs_guest
    recorder = job.open_recorder(folder, draws=draws)
    try:
        with recorder:
            _measure(job, recorder, terminal)
            terminal.status("drawing the report")
    finally:
        status = tell_outcome(recorder.results, folder.absolute() if draws else None, terminal)
    return status


def _measure(job: Job, recorder: Recorder, terminal: Terminal) -> None:
    batches = resuming.begin(job.experiment, recorder, is_emulated=environment.is_emulated_cpu())
    if (study := recorder.results.study) is None:
        for trial in _trials(job, batches, recorder, terminal, ""):
            terminal.print(trial_line(trial))
        return
    countdown = Countdown(batches, study.cells)
    terminal.print(f"{countdown} {study.name}", "bold")
    for trial in _trials(job, batches, recorder, terminal, countdown):
        countdown.finish(trial.cell)
        where = f"{trial.machine}: {trial.topology}" if job.is_spread else trial.topology
        terminal.print(Text(f"{countdown} {where} ") + trial_line(trial))


def _trials(
    job: Job, batches: list[Batch], recorder: Recorder, terminal: Terminal, heading: object
) -> Iterator[StoredTrial]:
    if job.is_spread and job.settings.inventory and recorder.folder:
        from mcastlab.experiment.spreading import spread

        inventory, folder = job.settings.inventory, recorder.folder
        yield from spread(job, batches, inventory, recorder, folder, terminal.notice)
        return
    for batch in batches:
        yield from run_batch(
            job,
            batch,
            recorder,
            partial(_when_up, job, terminal),
            progress=lambda message: terminal.status(f"{heading} {message}".lstrip()),
            announce=terminal.notice,
        )


def _when_up(job: Job, terminal: Terminal, lab: Lab, variant: Variant) -> None:
    if not job.experiment.is_study:
        how = f"as {variant.name}" if variant.name else f"in {variant.mode} mode"
        terminal.print(
            f"{lab.plan.topology} is up {how}, and a probe has reached every receiver.", "bold"
        )
        if lab.plan.routes_can_change:
            terminal.print(describe_routing(lab.plan))
    if job.settings.shell:
        terminal.print(
            f"The group is {lab.plan.groups[0]}. Try help, net or pingall; exit or Ctrl-D goes on."
        )
        lab.shell()


def _in_guest(job: Job, folder: Path, terminal: Terminal) -> int:
    from mcastlab.backends.guest import machine

    out = folder.resolve()
    with machine.boot(out, terminal.notice) as guest:
        argv = command_calling(serve_host)
        status = guest.run(argv, job=job.dump(), env=terminal.variables(), stdin=job.settings.shell)
    if results := job.stored():
        draw_report(results, out)
        point_to(out, terminal)
    return status


def serve_host() -> NoReturn:
    """Carries out, in a guest, the job that `_in_guest` has handed over."""

    def work() -> int:
        job, terminal = Job.parse(json.loads(JOB_FILE.read_bytes())), Terminal()
        _check(job, terminal)
        return _record(job, job.held_folder, terminal)

    exit_with(work)
