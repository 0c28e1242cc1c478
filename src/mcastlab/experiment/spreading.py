"""Spreads a study's batches over the machines of an inventory."""

import pickle
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from mcastlab.backends.hosts import ansible
from mcastlab.errors import LabError
from mcastlab.experiment.dispatch import MachineLost, dispatch
from mcastlab.experiment.merging import merge
from mcastlab.experiment.model import Batch
from mcastlab.results import Results, Trial
from mcastlab.results.folder import RunFolder, make_folders
from mcastlab.results.recorder import Recorder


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
            yield from merge(name, archive, recorder, folder)
    finally:
        for machine in machines.values():
            machine.stop.set()
        pool.shutdown()
        with ThreadPoolExecutor(len(machines)) as cleaners:
            list(cleaners.map(lambda machine: _clean_up(machine, announce), used.values()))
        folder.adopt("ansible/**/")
