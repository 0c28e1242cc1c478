"""A whole run, and its file."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError

from mcastlab.errors import InputError
from mcastlab.plan.model import Plan
from mcastlab.results import migrations
from mcastlab.results.benchmarks import BenchmarkTrial
from mcastlab.results.checks import Check, Verdict, verdict_of
from mcastlab.results.journal import JOURNAL_NAME, replay
from mcastlab.results.multicast import Trial
from mcastlab.results.pairs import (
    Iperf3Trial,
    PairTrial,
    RequestTrial,
    StreamTrial,
    TcpTrial,
    UdpTrial,
)
from mcastlab.results.variants import variant_names
from mcastlab.results.watched import WatchedTrial
from mcastlab.spec.model import Model, unless_set

FORMAT = 1
FILE_NAME = "results.json"

Status = Literal["running", "complete", "interrupted", "failed"]
StoredTrial = (
    Trial
    | WatchedTrial
    | TcpTrial
    | UdpTrial
    | RequestTrial
    | StreamTrial
    | Iperf3Trial
    | BenchmarkTrial
)


def trial_json(trial: StoredTrial) -> str:
    # A list of numbers stays on one line. JSON has no raw line break in a string to be hit.
    text = trial.model_dump_json(indent=1)
    return re.sub(r"\[\n[-+\d.e,nul\s]+\]", lambda found: "".join(found[0].split()), text)


class Substitute(Model):
    wanted: str
    used: str
    message: str


class Environment(Model):
    kernel: Literal["host", "guest"]
    runtime: str
    impairer: str
    machine: str
    system: str
    cpu_model: str
    cpus: int
    emulated_cpu: bool
    # Whether the lab had the root of the kernel that it ran in, and not only a user namespace's.
    root: bool | None = None
    versions: dict[str, str | None]
    # The offloads in force on the lab's links.
    offloads: dict[str, bool] = {}
    # The kernel's settings that bear on results, by their sysctl names.
    kernel_limits: dict[str, str] = {}
    # What the lab set in place of Linux's own values: by kind of node, then by name.
    lab_settings: dict[str, dict[str, str]] = {}
    # The id of each image that a node was made of, by its name.
    images: dict[str, str] = {}
    # On physical hosts: which played each node.
    hosts: dict[str, str] = {}
    seed: int
    command: list[str]
    substitutes: list[Substitute] = []


class StudyFacts(Model):
    name: str
    # Of all that it measures, so that only the same study can resume it.
    digest: str
    cells: int


class ForwarderDigests(Model):
    """Hashes of what a forwarder was when a run began to use it."""

    # Of the commands and the files that it gives to all nodes.
    setup: str
    # Of each program, script, other file or image that its commands use, by name.
    contents: dict[str, str]


class Results(Model):
    format: int = FORMAT
    status: Status = "running"
    error: str | None = None
    # Only in the file of a large, unfinished run: the id of the journal with its latest trials.
    journal: str | None = unless_set(None)
    # `None` without thresholds.
    verdict: Verdict | None = None
    started: str
    environment: Environment
    # Where several machines took part: each, by its name in the inventory.
    machines: dict[str, Environment] = {}
    study: StudyFacts | None = None
    # Of all that the command measures, so that only the same command can resume it.
    digest: str | None = None
    # By each forwarder's name, so that none is resumed after a change.
    forwarders: dict[str, ForwarderDigests] = {}
    # A cell of several trials that has begun, and not ended.
    open_cell: str | None = None
    # How often a trial that the machine spoiled was to be tried again.
    retries: int = 0
    # The names that the user gave to variants. The first is the baseline.
    named_variants: list[str] = []
    trials: list[Annotated[StoredTrial, Field(discriminator="kind")]] = []
    # Attempts that were made again, because the machine spoiled them or the run was interrupted.
    superseded: list[Annotated[StoredTrial, Field(discriminator="kind")]] = []
    checks: list[Check] = []
    plans: dict[str, Plan] = {}

    @property
    def multicast_trials(self) -> list[Trial]:
        """The multicast trials that are not steps of a benchmark."""
        return [trial for trial in self.trials if isinstance(trial, Trial) and not trial.step_of]

    @property
    def benchmarks(self) -> list[BenchmarkTrial]:
        return [trial for trial in self.trials if isinstance(trial, BenchmarkTrial)]

    @property
    def pair_trials(self) -> list[PairTrial]:
        return [trial for trial in self.trials if isinstance(trial, PairTrial)]

    def name_variants(self, trials: Sequence[StoredTrial]) -> None:
        """Names the variant of each of these trials, unless the user has named it."""
        names = variant_names(trials, self.plans, self.named_variants)
        for trial, name in zip(trials, names, strict=True):
            if trial.variant not in self.named_variants:
                trial.variant = name

    def to_json(self, trials: list[str] | None = None, superseded: list[str] | None = None) -> str:
        """Returns the text of results.json. The arguments are the trials' texts, if at hand."""
        listed = ",\n".join(map(trial_json, self.trials) if trials is None else trials)
        earlier = ",\n".join(map(trial_json, self.superseded) if superseded is None else superseded)
        before = self.model_dump_json(indent=1, exclude={"trials", "superseded", "checks", "plans"})
        after = self.model_dump_json(indent=1, include={"checks", "plans"})
        return (
            f'{before[:-2]},\n "trials": [\n{listed}\n ],\n "superseded": [{earlier}],{after[1:]}\n'
        )

    @classmethod
    def read(cls, source: str | PathLike[str]) -> Self:
        """Reads a run's folder or its results.json, with the journal of an unfinished run."""
        path = Path(source, FILE_NAME) if os.path.isdir(source) else Path(source)  # noqa: PTH112
        stored = _load(path)
        migrations.upgrade(stored)
        try:
            results = cls.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(str(part) for part in first["loc"] if part != "multicast")
            raise InputError(f"{path} is damaged at {where}: {first['msg']}.") from error
        for trial in results.trials:
            if trial.plan not in results.plans:
                raise InputError(f"{path} is damaged: the plan of trial {trial.id} is missing.")
        results.name_variants(results.trials)
        if "verdict" not in stored and (outcomes := {check.outcome for check in results.checks}):
            results.verdict = verdict_of(outcomes, is_complete=results.status == "complete")
        return results


def _load(path: Path) -> dict[str, object]:
    """Parses results.json, and applies its journal."""
    journal_path, journal = path.parent / JOURNAL_NAME, b""
    try:
        # The journal first: a run that then rewrites results.json has put all of it there.
        with suppress(FileNotFoundError):
            if os.path.isfile(journal_path):  # noqa: PTH113
                journal = journal_path.read_bytes()
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: {error.strerror}. Name a folder that a run wrote."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not JSON: {error}.") from error
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} holds no results of mcastlab: it has no format number.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, newer than {FORMAT}. Upgrade mcastlab.")
    if "journal" in stored:
        try:
            replay(stored, journal)
        except ValueError as error:
            raise InputError(f"{journal_path} is damaged at {error}.") from error
        del stored["journal"]
    return dict(stored)
