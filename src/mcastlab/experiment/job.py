"""The job: an experiment with its settings, which any process, guest or machine can carry out."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from mcastlab.backends.description import describe_machine
from mcastlab.backends.network import Backend
from mcastlab.errors import LabError
from mcastlab.experiment import resuming
from mcastlab.experiment.model import Experiment, VariantRun
from mcastlab.lab import Lab, choose_backend, new_seed
from mcastlab.remote import values
from mcastlab.report.recording import open_recorder
from mcastlab.results import FILE_NAME, Results, Substitute
from mcastlab.results.folder import RunFolder
from mcastlab.results.recorder import Recorder
from mcastlab.spec.job_settings import JobSettings
from mcastlab.system import environment

# In the folder through which Ansible hands a job to another machine.
JOB_FILE_NAME = "job.json"


@dataclass
class Job:
    """What is handed over. It holds plans, so it needs no topology file and no user's function."""

    experiment: Experiment
    settings: JobSettings
    # The run's folder, once the job holds it.
    folder: Path | None = None
    command: list[str] = field(default_factory=environment.own_command)
    substitutes: list[Substitute] = field(default_factory=list)
    # The host then draws the report, many times faster than an emulated CPU.
    needs_guest: bool = False

    def dump(self) -> Any:
        """Returns the job as JSON's values."""
        data = values.dump(Job, self)
        blueprints = zip(self.experiment.blueprints, data["experiment"]["blueprints"], strict=True)
        for blueprint, dumped in blueprints:
            for name, node in blueprint.plan.nodes.items():
                if node.container:
                    # A plan leaves it out, so that no stored run holds a secret.
                    container = dumped["plan"]["nodes"][name]["container"]
                    container["environment"] = node.container.environment
        return data

    @classmethod
    def parse(cls, data: object) -> Self:
        return cast(Self, values.parse(cls, data))

    @property
    def is_spread(self) -> bool:
        """Whether the inventory's machines each emulate a part of a study, and play no nodes."""
        return bool(self.settings.inventory) and self.experiment.is_study

    @property
    def held_folder(self) -> Path:
        """The folder of a job that has been handed over."""
        if self.folder is None:
            raise LabError("the job has no folder.")
        return self.folder

    @cached_property
    def backend(self) -> Backend:
        settings = self.settings
        return choose_backend(settings.runtime, settings.impairer, settings.inventory)

    @cached_property
    def earlier(self) -> Results | None:
        """The run that the job goes on with."""
        return self.stored() if self.settings.may_resume else None

    def stored(self) -> Results | None:
        """Reads what the folder holds now."""
        if self.folder and (self.folder / FILE_NAME).exists():
            return Results.read(self.folder)
        return None

    def open_recorder(self, folder: Path, *, draws: bool, is_claimed: bool = False) -> Recorder:
        """Describes the machine, and starts or resumes the run in the folder."""
        settings, earlier = self.settings, self.earlier
        seed = new_seed() if settings.seed is None else settings.seed
        if self.is_spread:
            machine = describe_machine(settings.runtime, settings.impairer, seed, self.command)
        else:
            machine = self.backend.describe(seed, self.command)
        machine.substitutes += self.substitutes
        if earlier and not settings.inventory:
            resuming.check_same_machine(earlier.environment, machine, folder)
        held = RunFolder(folder) if earlier or is_claimed else RunFolder.claim(folder)
        recorder = open_recorder(machine, held, settings.thresholds, draws=draws, earlier=earlier)
        recorder.results.retries = settings.retries
        return recorder

    def lab(self, run: VariantRun, recorder: Recorder, **listeners: Any) -> Lab:
        """Makes the lab for one variant's cells. `listeners` are its `progress` and `announce`."""
        lab = Lab(
            self.experiment.blueprints[run.blueprint],
            run.variant.mode,
            variant=run.variant.name,
            group=run.variant.options.get("group"),
            out=recorder,
            backend=self.backend,
            capture=self.settings.capture,
            per_hop=self.experiment.per_hop,
            retries=self.settings.retries,
            **listeners,
        )
        lab.apps = list(self.experiment.apps)
        return lab
