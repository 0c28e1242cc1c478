"""Collects the trials of a run, and keeps its folder up to date."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count, takewhile
from pathlib import Path
from typing import IO, NamedTuple, Self

from mcastlab.errors import InputError, LabError
from mcastlab.plan.model import Plan
from mcastlab.results import (
    FILE_NAME,
    BenchmarkTrial,
    Check,
    Environment,
    Results,
    StoredTrial,
    Trial,
    trial_json,
)
from mcastlab.results.folder import RunFolder, write_atomically


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Checker(NamedTuple):
    """Holds trials against a run's thresholds."""

    # The checks of one trial's own figures, for a run that may never get to its end.
    early: Callable[[StoredTrial], list[Check]]
    # All checks, once no more trials are to come.
    final: Callable[[Sequence[StoredTrial]], list[Check]]


class Exports(NamedTuple):
    """Makes the files of a run's folder that follow from its results."""

    summary_header: str
    summary_rows: Callable[[StoredTrial, Plan], str]
    draw_report: Callable[[Results, Path], None] | None


class Recorder:
    """Stores a run. Without a folder, results stay in memory and logs in files without a name."""

    def __init__(
        self,
        environment: Environment,
        folder: RunFolder | None,
        exports: Exports,
        checker: Checker | None = None,
        earlier: Results | None = None,
    ) -> None:
        """`earlier` is a run in that folder that this one goes on with."""
        self.results = earlier or Results(started=timestamp(), environment=environment)
        self.results.status, self.results.error = "running", None
        self.folder = folder
        self._exports, self._checker = exports, checker
        # An earlier run's trials keep the checks of its own thresholds, until `check_again`.
        self._earlier_trials, self._earlier_checks = (
            len(self.results.trials),
            self.results.checks[:],
        )
        self._ids = count(self._first_free_id())
        self._labels: dict[str, object] = {}
        self._variant_names: dict[tuple[str, str, str], str] = {}
        self._superseded_json = list(map(trial_json, self.results.superseded))
        self._summarise()
        self.save()

    def _first_free_id(self) -> int:
        taken = (int(trial.id) for trial in self.results.trials if trial.id.isdecimal())
        return 1 + max(taken, default=0)

    def _summarise(self) -> None:
        # A finished trial is turned into text once, or a long study would slow down as it went.
        trials = self.results.trials
        self._repeats = Counter(trial.conditions() for trial in trials)
        self._json = list(map(trial_json, trials))
        self._csv = [
            self._exports.summary_rows(trial, self.results.plans[trial.plan]) for trial in trials
        ]

    def add_plan(self, plan: Plan, variant: str | None = None) -> str:
        """Stores a plan, and returns the name that trials know it by."""
        if variant and variant not in self.results.named_variants:
            self.results.named_variants.append(variant)
        stem = variant or plan.mode
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        name = next(name for name in names if self.results.plans.setdefault(name, plan) == plan)
        self.save()
        return name

    def open_log(self, plan: str, node: str) -> IO[bytes]:
        if self.folder:
            return self.folder.open(f"logs/{plan}/{node}.log")
        return tempfile.TemporaryFile("a+b", buffering=0)

    def next_id(self) -> str:
        return f"{next(self._ids):04}"

    def discard_unfinished(self) -> None:
        """Frees the ids that were given to trials which never ended, and removes their records."""
        first = self._first_free_id()
        for number in range(first, next(self._ids)):
            for path in self.folder.path.glob(f"records/{number:04}-*") if self.folder else ():
                path.unlink()
        self._ids = count(first)

    def seed_for(self, trial_id: str) -> str:
        """A seed that no other trial has, and that this one has in every run with the same seed.

        For a cell that holds wherever and whenever it runs, whatever ids its trials get.
        """
        if (cell := self._labels.get("cell")) is None:
            return f"{self.results.environment.seed} {trial_id}"
        earlier = sum(
            1 for _ in takewhile(lambda trial: trial.cell == cell, reversed(self.results.trials))
        )
        return f"{self.results.environment.seed} {cell}" + (f" {earlier}" if earlier else "")

    @contextmanager
    def labelling(self, **fields: object) -> Iterator[None]:
        """Sets those fields in the trials that are added meanwhile."""
        before, self._labels = self._labels, self._labels | fields
        try:
            yield
        finally:
            self._labels = before

    def _name_variant(self, trial: StoredTrial) -> None:
        """The first trial of another variant may also change the names of earlier ones."""
        origin = trial.variant, trial.forwarder, trial.plan
        if origin not in self._variant_names:
            self._variant_names.clear()
            self.results.trials.append(trial)
            has_changed = self.results.name_variants()
            self.results.trials.pop()
            if has_changed:
                self._summarise()
            self._variant_names[origin] = trial.variant
        trial.variant = self._variant_names[origin]

    def add_trial(self, trial: StoredTrial) -> None:
        for name, value in self._labels.items():
            setattr(trial, name, value)
        self._name_variant(trial)
        same = trial.conditions()
        if "repeat" not in self._labels:
            trial.repeat = self._repeats[same]
        self._repeats[same] += 1
        self.results.checks += self._early_checks(trial)
        self.results.trials.append(trial)
        if self.folder:
            self._json.append(trial_json(trial))
            self._csv.append(self._exports.summary_rows(trial, self.results.plans[trial.plan]))
        self.save()

    def supersede(self, number: int) -> None:
        """Sets that many of the last trials aside, with their files. The next ones take their ids."""
        results, moves = self.results, dict[str, str]()
        kept = len(results.trials) - number
        ids = {trial.id: self._id_for_attempt(trial.id) for trial in results.trials[kept:]}

        def rename(relative: str) -> str:
            folder, _, name = relative.rpartition("/")
            trial_id, _, rest = name.partition("-")
            return moves.setdefault(relative, f"{folder}/{ids.get(trial_id, trial_id)}-{rest}")

        for trial in results.trials[kept:]:
            self._repeats[trial.conditions()] -= 1
            trial.id = ids[trial.id]
            trial.rename_files(rename)
            if isinstance(trial, BenchmarkTrial):
                trial.steps = [ids.get(step, step) for step in trial.steps]
            elif isinstance(trial, Trial):
                trial.together = [ids.get(other, other) for other in trial.together]
            self.add_superseded(trial)
        del results.trials[kept:], self._json[kept:], self._csv[kept:]
        results.checks = [check for check in results.checks if check.trial not in ids]
        self._ids = count(self._first_free_id())
        # First, so that no crash leaves a trial that counts without its records.
        self.save()
        if self.folder:
            for relative, new in moves.items():
                self.folder.rename(relative, new)

    def _id_for_attempt(self, trial_id: str) -> str:
        earlier = sum(trial.id.startswith(f"{trial_id}.") for trial in self.results.superseded)
        return f"{trial_id}.{earlier + 1}"

    def add_superseded(self, trial: StoredTrial) -> None:
        self.results.superseded.append(trial)
        self._superseded_json.append(trial_json(trial))

    def _early_checks(self, trial: StoredTrial) -> list[Check]:
        return self._checker.early(trial) if self._checker else []

    def check_again(self) -> None:
        """Holds the trials of an earlier run against this one's thresholds."""
        self._earlier_trials, self._earlier_checks = 0, []
        self.results.checks = [
            check for trial in self.results.trials for check in self._early_checks(trial)
        ]

    def _conclude_checks(self) -> None:
        trials = self.results.trials[self._earlier_trials :]
        checks = self._checker.final(trials) if self._checker else []
        if self.results.status != "complete":
            # The trial that has a threshold's figure may be among those that never ran.
            checks = [check for check in checks if check.trial]
        self.results.checks = self._earlier_checks + checks

    def save(self) -> None:
        self.results.set_verdict(has_thresholds=bool(self._checker))
        if self.folder:
            write_atomically(
                self.folder.path / FILE_NAME,
                self.results.to_json(self._json, self._superseded_json),
            )
            write_atomically(
                self.folder.path / "summary.csv",
                "".join([self._exports.summary_header, *self._csv]),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.finish(error)

    def finish(self, error: BaseException | None) -> None:
        """Stores how the run ended, and draws the report of what it measured."""
        if error is None:
            self.results.status = "complete"
        elif isinstance(error, KeyboardInterrupt):
            self.results.status = "interrupted"
        else:
            is_foreseen = isinstance(error, InputError | LabError | OSError)
            self.results.status = "failed"
            self.results.error = str(error) if is_foreseen else repr(error)
        self._conclude_checks()
        self.save()
        if self.folder and self._exports.draw_report:
            self._exports.draw_report(self.results, self.folder.path)
