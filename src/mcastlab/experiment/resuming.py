"""Going on with a run that was interrupted, or that is to get more repeats."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcastlab.errors import InputError
from mcastlab.experiment.model import Batch, Experiment
from mcastlab.measure.recorder import Recorder
from mcastlab.results import FILE_NAME, Environment, Results, StudyFacts
from mcastlab.results.folder import check_unused


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"a measurement is still running in {folder}.") from None
        yield
    finally:
        os.close(descriptor)


def earlier_run(folder: Path, experiment: Experiment, *, has_inventory: bool) -> Results | None:
    """What the folder holds of this experiment. Raises if it holds anything else."""
    if not (folder / FILE_NAME).exists():
        check_unused(folder)
        return None
    earlier = Results.read(folder)
    digest = earlier.study.digest if earlier.study else earlier.digest
    if digest is None:
        check_unused(folder)
    if digest != experiment.digest:
        kind = "study" if earlier.study else "run"
        raise InputError(
            f"{folder} holds another {kind}, or this one before a change. Choose another folder."
        )
    if earlier.trials and bool(earlier.machines) != has_inventory:
        raise InputError(
            f"{folder} was measured {'without' if has_inventory else 'with'} an inventory. Resume it the same way."
        )
    return earlier


def check_same_machine(then: Environment, now: Environment, folder: Path) -> None:
    for name in ("machine", "cpu_model", "cpus", "kernel", "runtime", "impairer", "root"):
        # An earlier release did not store all of them.
        if (before := getattr(then, name)) not in (None, getattr(now, name)):
            raise InputError(
                f"{folder} was measured with {name} {before}, not "
                f"{getattr(now, name)}. Its trials could not be compared."
            )


def begin(experiment: Experiment, recorder: Recorder, *, is_emulated: bool) -> list[Batch]:
    """Notes the experiment in the results, and returns what they still lack of it."""
    results = recorder.results
    if results.open_cell:
        recorder.supersede(sum(trial.cell == results.open_cell for trial in results.trials))
        results.open_cell = None
    recorder.check_again()
    done = {trial.cell for trial in results.trials}
    batches = experiment.still_to_run(done, results.environment.seed, is_emulated=is_emulated)
    results.digest, results.named_variants = experiment.digest, list(experiment.named_variants)
    if experiment.is_study:
        cells = len(done) + sum(len(batch.cells) for batch in batches)
        results.study = StudyFacts(name=experiment.name, digest=experiment.digest, cells=cells)
    recorder.save()
    return batches
