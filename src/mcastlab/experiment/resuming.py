"""Going on with a run that was interrupted, or that is to get more repeats."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcastlab.errors import InputError
from mcastlab.experiment.forwarder_digests import forwarder_digests
from mcastlab.experiment.model import Batch, Experiment, per_hop_digest
from mcastlab.forwarders import forwarders
from mcastlab.forwarders.base import Forwarder
from mcastlab.results import FILE_NAME, Environment, Results, StudyFacts
from mcastlab.results.folder import check_unused
from mcastlab.results.recorder import Recorder
from mcastlab.results.run import ForwarderDigests
from mcastlab.system import environment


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
    """Returns what the folder holds of this experiment. Raises if it holds anything else."""
    if not (folder / FILE_NAME).exists():
        check_unused(folder)
        return None
    earlier = Results.read(folder)
    digest = earlier.study.digest if earlier.study else earlier.digest
    if digest is None:
        check_unused(folder)
    if digest == per_hop_digest(experiment.digest) or experiment.digest == per_hop_digest(digest):
        how = "without" if experiment.per_hop else "with"
        raise InputError(f"{folder} was measured {how} --per-hop. Resume it the same way.")
    if digest != experiment.digest:
        kind = "study" if earlier.study else "run"
        raise InputError(
            f"{folder} holds another {kind}, or this one before a change. Choose another folder."
        )
    if earlier.trials and bool(earlier.machines) != has_inventory:
        raise InputError(
            f"{folder} was measured {'without' if has_inventory else 'with'} an inventory. Resume it the same way."
        )
    if change := next(_forwarder_changes(earlier, experiment), None):
        raise InputError(f"{folder} was measured {change}. Choose another folder.")
    return earlier


def _version_changes(name: str, earlier: Results) -> Iterator[str]:
    """Yields the programs whose version has changed, even those that only a script starts."""
    then = earlier.environment
    # Elsewhere the programs are an image's, or another machine's.
    if then.runtime == "netns" and not earlier.machines and name in forwarders():
        for program in forwarders()[name].programs:
            before = then.versions.get(program)
            now = environment.program_version(*forwarders()[name].version_command(program))
            if before and before != now:
                yield f"with {program} {before}, not {now}"


def _digest_changes(name: str, then: ForwarderDigests, now: ForwarderDigests) -> Iterator[str]:
    if then.setup != now.setup:
        yield f"with other commands or files for the forwarder {name}"
    # A file that has appeared since is one that the forwarder writes.
    for part, digest in then.contents.items():
        if now.contents.get(part) != digest:
            yield f"before a change to {part}, which the forwarder {name} uses"


def _forwarder_changes(earlier: Results, experiment: Experiment) -> Iterator[str]:
    """Yields words for each way in which a forwarder is no longer what the stored trials measured."""
    used = {trial.forwarder for trial in earlier.trials}
    asked = (blueprint.forwarder for blueprint in experiment.blueprints)
    users_own = {forwarder.name for forwarder in asked if isinstance(forwarder, Forwarder)}
    for name, now in forwarder_digests(experiment.blueprints).items():
        if name not in used:
            continue
        yield from _version_changes(name, earlier)
        if then := earlier.forwarders.get(name):
            yield from _digest_changes(name, then, now)
        elif name in users_own:
            yield f"by a release that did not store what {name} ran, which may have changed since"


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
    used = {trial.forwarder for trial in results.trials}
    kept = {name: digests for name, digests in results.forwarders.items() if name in used}
    results.forwarders = forwarder_digests(experiment.blueprints) | kept
    if experiment.is_study:
        cells = len(done) + sum(len(batch.cells) for batch in batches)
        results.study = StudyFacts(name=experiment.name, digest=experiment.digest, cells=cells)
    recorder.save()
    return batches
