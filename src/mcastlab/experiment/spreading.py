"""Spreads a study's batches over the machines of an inventory, and merges what they measured."""

import pickle
import shutil
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from mcastlab.backends.hosts import ansible
from mcastlab.errors import LabError
from mcastlab.experiment.dispatch import MachineLost, dispatch
from mcastlab.experiment.model import Batch
from mcastlab.measure.recorder import Recorder
from mcastlab.results import FILE_NAME, Results, StoredTrial, Trial
from mcastlab.results.folder import RunFolder, make_folders


@dataclass
class Machine:
    name: str
    inventory: Path
    # Its own, for Ansible's logs and for what goes to and fro.
    folder: Path
    stop: Event = field(default_factory=Event)
    is_installed: bool = False

    def play(self, playbook: str, stop: Event | None) -> None:
        variables = {"MCASTLAB_EXCHANGE": str(self.folder / "exchange")}
        ansible.play(
            playbook, self.inventory, self.folder, variables=variables, limit=self.name, stop=stop
        )

    def run(self, batch: Batch, impairer: str, whole: Results) -> Path:
        """Returns the archive of its run folder."""
        make_folders(self.folder / "exchange")
        errand = batch, impairer, whole.environment.seed, whole.study, whole.retries
        (self.folder / "exchange/batch").write_bytes(pickle.dumps(errand))
        try:
            if not self.is_installed:
                self.play("study_install.yml", self.stop)
                self.is_installed = True
            self.play("study_batch.yml", self.stop)
        except LabError as error:
            if isinstance(error, ansible.HostLost) or not self.is_installed:
                raise MachineLost(str(error)) from error
            raise
        return self.folder / "exchange/run.tar"


def _merge(machine: str, archive: Path, recorder: Recorder, folder: RunFolder) -> list[Trial]:
    """Files are read by name, so that no archive can say where they go."""
    with tarfile.open(archive) as packed:

        def copy(name: str, relative: str) -> None:
            with folder.open(relative) as target:
                shutil.copyfileobj(packed.extractfile(f"./{name}") or target, target)

        stored = packed.extractfile(f"./{FILE_NAME}")
        part = Results.model_validate_json(stored.read() if stored else b"")
        recorder.results.machines[machine] = part.environment.model_copy(
            update={"machine": machine}
        )
        known = recorder.results.environment.substitutes
        known += [
            substitute for substitute in part.environment.substitutes if substitute not in known
        ]
        named = {
            trial.plan: trial.variant
            for trial in part.trials
            if trial.variant in part.named_variants
        }
        names = {
            name: recorder.add_plan(plan, named.get(name)) for name, plan in part.plans.items()
        }
        for name, plan in part.plans.items():
            for node in plan.nodes:
                copy(f"logs/{name}/{node}.log", f"logs/{names[name]}/{Path(node).name}.log")

        def adopt(trial: StoredTrial, new_id: str) -> StoredTrial:
            def bring(source: str) -> str:
                relative = f"records/{new_id}-{Path(source).name.partition('-')[2]}"
                folder.create(relative)
                copy(source, relative)
                return relative

            trial.id, trial.machine, trial.plan = new_id, machine, names[trial.plan]
            trial.rename_files(bring)
            return trial

        for trial in part.multicast_trials:
            old_id, new_id = trial.id, recorder.next_id()
            for attempt in [each for each in part.superseded if each.id.startswith(f"{old_id}.")]:
                part.superseded.remove(attempt)
                recorder.add_superseded(adopt(attempt, new_id + attempt.id.removeprefix(old_id)))
            with recorder.labelling(repeat=trial.repeat):
                recorder.add_trial(adopt(trial, new_id))
    return part.multicast_trials


def _clean_up(machine: Machine, announce: Callable[[str], None]) -> None:
    shutil.rmtree(machine.folder / "exchange", ignore_errors=True)
    try:
        machine.play("teardown.yml", None)
    except LabError as error:
        announce(f"{machine.name} still has the lab's files, which teardown.yml removes: {error}")


def spread(
    batches: list[Batch],
    inventory: Path,
    recorder: Recorder,
    folder: RunFolder,
    impairer: str,
    announce: Callable[[str], None],
) -> Iterator[Trial]:
    """Yields each trial once its batch has been merged into the run."""
    machines = {
        name: Machine(name, inventory, folder.path / "ansible" / str(number))
        for number, name in enumerate(ansible.read_inventory(inventory), 1)
    }
    used: dict[str, Machine] = {}

    def run(name: str, batch: Batch) -> Path:
        used[name] = machines[name]
        return machines[name].run(batch, impairer, recorder.results)

    pool = ThreadPoolExecutor(len(machines))
    try:
        for name, archive in dispatch(batches, list(machines), run, pool, announce):
            yield from _merge(name, archive, recorder, folder)
    finally:
        for machine in machines.values():
            machine.stop.set()
        pool.shutdown()
        with ThreadPoolExecutor(len(machines)) as cleaners:
            list(cleaners.map(lambda machine: _clean_up(machine, announce), used.values()))
        folder.adopt("ansible/**/")
