"""Spreads a study's batches over the machines of an inventory."""

import json
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from mcastlab.backends.hosts import ansible
from mcastlab.errors import LabError
from mcastlab.experiment.dispatch import MachineLost, dispatch
from mcastlab.experiment.job import JOB_FILE_NAME, Job
from mcastlab.experiment.merging import merge
from mcastlab.experiment.model import Batch
from mcastlab.results import Trial
from mcastlab.results.folder import RunFolder, make_folders
from mcastlab.results.recorder import Recorder
from mcastlab.spec.thresholds import Thresholds


@dataclass
class Machine:
    name: str
    inventory: Path
    # Its own, for Ansible's logs and for what goes to and fro.
    folder: Path
    stop: Event = field(default_factory=Event)
    is_installed: bool = False

    def play(self, playbook: str, job: Job | None = None) -> None:
        """Runs a playbook on the machine. One that is given a job can be stopped."""
        exchange = self.folder / "exchange"
        if job:
            make_folders(exchange)
            (exchange / JOB_FILE_NAME).write_text(json.dumps(job.dump()))
        ansible.play(
            playbook,
            self.inventory,
            self.folder,
            variables={"MCASTLAB_EXCHANGE": str(exchange)},
            limit=self.name,
            stop=self.stop if job else None,
        )

    def run(self, study: Job, batch: Batch) -> Path:
        """Has the machine run one batch, and returns the archive of its run folder."""
        try:
            if not self.is_installed:
                # The whole study, so that all of its plug-ins are installed.
                self.play("study_install.yml", study)
                self.is_installed = True
            self.play("study_batch.yml", replace(study, experiment=study.experiment.only(batch)))
        except LabError as error:
            if isinstance(error, ansible.HostLost) or not self.is_installed:
                raise MachineLost(str(error)) from error
            raise
        return self.folder / "exchange/run.tar"


def _clean_up(machine: Machine, announce: Callable[[str], None]) -> None:
    shutil.rmtree(machine.folder / "exchange", ignore_errors=True)
    try:
        machine.play("teardown.yml")
    except LabError as error:
        announce(f"{machine.name} still has the lab's files, which teardown.yml removes: {error}")


def spread(
    job: Job,
    batches: list[Batch],
    inventory: Path,
    recorder: Recorder,
    folder: RunFolder,
    announce: Callable[[str], None],
) -> Iterator[Trial]:
    """Yields each trial once its batch has been merged into the run."""
    machines = {
        name: Machine(name, inventory, folder.path / "ansible" / str(number))
        for number, name in enumerate(ansible.read_inventory(inventory), 1)
    }
    used: dict[str, Machine] = {}
    # Each machine emulates by itself, and only the whole run is held against the thresholds.
    settings = replace(
        job.settings,
        runtime="netns",
        inventory=None,
        seed=recorder.results.environment.seed,
        thresholds=Thresholds(),
        may_resume=False,
        capture=False,
    )

    def run(name: str, batch: Batch) -> Path:
        used[name] = machines[name]
        return machines[name].run(Job(job.experiment, settings), batch)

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
