"""Carries out an experiment for `run`, `study` or `bench`: its kernel, its folder, and what is shown."""

import pickle
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from rich.text import Text

from mcastlab.backends import selection
from mcastlab.backends.description import describe_machine
from mcastlab.backends.emulator.backend import check_machine
from mcastlab.backends.emulator.docker.recipes import needs_docker
from mcastlab.backends.guest.agent import DATA_FILE
from mcastlab.backends.network import Backend
from mcastlab.cli import exit_with
from mcastlab.cli.console import Terminal
from mcastlab.cli.job_options import JobSettings
from mcastlab.cli.outcome import point_to, tell_outcome, writing_junit
from mcastlab.errors import InputError, LabError
from mcastlab.experiment import resuming
from mcastlab.experiment.model import Batch, Experiment
from mcastlab.experiment.running import Countdown, run_batch
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import wanted_forwarder
from mcastlab.lab import Lab, choose_backend, new_seed
from mcastlab.report.recording import draw_report, open_recorder
from mcastlab.report.text.routing import describe_routing
from mcastlab.report.text.terminal import trial_line
from mcastlab.results import FILE_NAME, Results, StoredTrial, Substitute
from mcastlab.results.folder import RunFolder, check_unused, make_folders, new_folder
from mcastlab.results.recorder import Recorder
from mcastlab.spec.variant import Variant
from mcastlab.system import environment


@dataclass
class Job:
    """An experiment with its settings. It can be pickled, for a guest to carry out."""

    experiment: Experiment
    settings: JobSettings
    # Set once the job holds its folder: that folder, and a run in it to go on with.
    folder: Path | None = None
    earlier: Results | None = None
    command: list[str] = field(default_factory=environment.own_command)
    substitutes: list[Substitute] = field(default_factory=list)

    @property
    def is_spread(self) -> bool:
        """A study's inventory lists machines that each emulate. Any other's play the nodes."""
        return bool(self.settings.inventory) and self.experiment.is_study

    @cached_property
    def backend(self) -> Backend:
        return choose_backend(
            self.settings.runtime, self.settings.impairer, self.settings.inventory
        )

    def lab_options(self) -> dict[str, Any]:
        return {
            "capture": self.settings.capture,
            "retries": self.settings.retries,
            "tools": self.experiment.blueprints[0].tools,
        }

    def stored(self) -> Results | None:
        return Results.read(self.folder) if self.folder else None

    def find_earlier(self, folder: Path) -> Results | None:
        if not self.settings.may_resume:
            check_unused(folder)
            return None
        return resuming.earlier_run(
            folder, self.experiment, has_inventory=bool(self.settings.inventory)
        )


def carry_out(experiment: Experiment, settings: JobSettings) -> int:
    """Returns the exit status."""
    job, terminal = Job(experiment, settings), Terminal()
    if settings.out:
        job.find_earlier(settings.out)
    with writing_junit(settings.junit, experiment.name, job.stored):
        if settings.inventory:
            _check_can_travel(job, "other machines")
        elif needs_guest(job, terminal):
            return _in_guest(job, terminal)
        _check(job, terminal)
        with _holding_folder(job, terminal) as folder:
            return _record(job, folder, terminal, draws=True)


def needs_guest(job: Job, terminal: Terminal) -> bool:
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


def _check_can_travel(job: Job, destination: str) -> None:
    for blueprint in job.experiment.blueprints:
        if isinstance(asked := blueprint.forwarder, Forwarder):
            raise InputError(
                f"{asked.name} exists only in this process, and cannot be sent to {destination}."
            )


def _check(job: Job, terminal: Terminal) -> None:
    """A part that cannot run must show now, not after the trials of an earlier variant."""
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
        job.earlier, job.folder = job.find_earlier(folder), folder.resolve()
        try:
            yield folder
        except (KeyboardInterrupt, LabError):
            if (folder / FILE_NAME).exists():
                terminal.print(
                    f"To go on, run the same command with: --resume {shlex.quote(str(folder))}"
                )
            raise


def _open_recorder(job: Job, folder: Path, *, draws: bool) -> Recorder:
    settings = job.settings
    seed = new_seed() if settings.seed is None else settings.seed
    if job.is_spread:
        machine = describe_machine(settings.runtime, settings.impairer, seed, job.command)
    else:
        machine = job.backend.describe(seed, job.command)
    machine.substitutes += job.substitutes
    if job.earlier and not settings.inventory:
        resuming.check_same_machine(job.earlier.environment, machine, folder)
    claimed = RunFolder(folder) if job.earlier else RunFolder.claim(folder)
    recorder = open_recorder(
        machine, claimed, settings.thresholds, draws=draws, earlier=job.earlier
    )
    recorder.results.retries = settings.retries
    return recorder


def _record(job: Job, folder: Path, terminal: Terminal, *, draws: bool) -> int:
    recorder = _open_recorder(job, folder, draws=draws)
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

        inventory, impairer = job.settings.inventory, job.settings.impairer
        yield from spread(batches, inventory, recorder, recorder.folder, impairer, terminal.notice)
        return
    lab_options = job.lab_options() | {
        "backend": job.backend,
        "progress": lambda message: terminal.status(f"{heading} {message}".lstrip()),
        "announce": terminal.notice,
    }
    for batch in batches:
        yield from run_batch(batch, recorder, lab_options, partial(_when_up, job, terminal))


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


def _in_guest(job: Job, terminal: Terminal) -> int:
    from mcastlab.backends.guest import image, machine

    _check_can_travel(job, "a guest")
    image.find_kernel()
    with _holding_folder(job, terminal) as folder:
        out = folder.resolve()
        with machine.boot(out, terminal.notice) as guest:
            argv = [sys.executable, "-P", "-c", f"from {__name__} import serve_host; serve_host()"]
            data, variables = pickle.dumps((job, out)), terminal.variables()
            status = guest.run(argv, data=data, env=variables, stdin=job.settings.shell)
        # The host draws the report, many times faster than an emulated CPU.
        if (out / FILE_NAME).exists():
            draw_report(Results.read(out), out)
            point_to(out, terminal)
    return status


def serve_host() -> NoReturn:
    """The guest's side of `_in_guest`."""

    def work() -> int:
        (job, folder), terminal = pickle.loads(Path(DATA_FILE).read_bytes()), Terminal()
        _check(job, terminal)
        return _record(job, folder, terminal, draws=False)

    exit_with(work)
