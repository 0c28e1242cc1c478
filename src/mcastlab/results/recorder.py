"""Collects the trials of a run, numbers and labels them, and has them saved."""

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
from mcastlab.results import BenchmarkTrial, Check, Environment, Results, StoredTrial, Trial
from mcastlab.results.checks import Outcome, verdict_of
from mcastlab.results.folder import RunFolder
from mcastlab.results.migrations import is_same_plan
from mcastlab.results.store import RunStore, Summariser


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Checker(NamedTuple):
    """Holds trials against a run's thresholds."""

    # The checks of one trial's own figures, for a run that may never get to its end.
    early: Callable[[StoredTrial], list[Check]]
    # All checks, once no more trials are to come.
    final: Callable[[Sequence[StoredTrial]], list[Check]]


class Recorder:
    """Records a run. Without a folder, results stay in memory and logs in files without a name."""

    def __init__(
        self,
        environment: Environment,
        folder: RunFolder | None,
        *,
        summarise: Summariser,
        draw_report: Callable[[Results, Path], None] | None = None,
        checker: Checker | None = None,
        earlier: Results | None = None,
    ) -> None:
        """Starts a run, or goes on with the `earlier` run of the same folder."""
        self.results = earlier or Results(started=timestamp(), environment=environment)
        self.results.status, self.results.error = "running", None
        self.folder, self._checker, self._draw_report = folder, checker, draw_report
        self._store = RunStore(folder, self.results, summarise) if folder else None
        # An earlier run's trials keep the checks of its own thresholds, until `check_again`.
        self._earlier_trials = len(self.results.trials)
        self._earlier_checks = self.results.checks[:]
        self._outcomes: set[Outcome] = {check.outcome for check in self.results.checks}
        self._ids = count(self._first_free_id())
        self._labels: dict[str, object] = {}
        self._repeats = Counter(trial.conditions() for trial in self.results.trials)
        # One trial for each variant, forwarder and plan. The names of variants rest on no more.
        self._samples = {_origin(trial): trial.model_copy() for trial in self.results.trials}
        self.save()

    def _first_free_id(self) -> int:
        taken = (int(trial.id) for trial in self.results.trials if trial.id.isdecimal())
        return 1 + max(taken, default=0)

    def add_plan(self, plan: Plan, variant: str | None = None) -> str:
        """Stores a plan, and returns the name that trials know it by."""
        if variant and variant not in self.results.named_variants:
            self.results.named_variants.append(variant)
        stem = variant or plan.mode
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        plans = self.results.plans
        name = next(name for name in names if is_same_plan(plans.get(name, plan), plan))
        plans[name] = plan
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
        if self.folder:
            for number in range(first, next(self._ids)):
                for path in self.folder.path.glob(f"records/{number:04}-*"):
                    path.unlink()
        self._ids = count(first)

    def seed_for(self, trial_id: str) -> str:
        """Returns a seed that is unique to the trial, and the same in every run with this seed.

        Within a cell the seed does not rest on the id, which depends on where and when it runs.
        """
        if (cell := self._labels.get("cell")) is None:
            return f"{self.results.environment.seed} {trial_id}"
        of_cell = takewhile(lambda trial: trial.cell == cell, reversed(self.results.trials))
        earlier = len(list(of_cell))
        return f"{self.results.environment.seed} {cell}" + (f" {earlier}" if earlier else "")

    @contextmanager
    def labelling(self, **fields: object) -> Iterator[None]:
        """Sets these fields in each trial that is added during the block."""
        before, self._labels = self._labels, self._labels | fields
        try:
            yield
        finally:
            self._labels = before

    def _name_variant(self, trial: StoredTrial) -> None:
        """Names a trial's variant. A new variant may also change the names of earlier trials."""
        if (origin := _origin(trial)) not in self._samples:
            known = [(sample, sample.variant) for sample in self._samples.values()]
            self._samples[origin] = trial.model_copy()
            samples = list(self._samples.values())
            self.results.name_variants(samples)
            if any(sample.variant != old_name for sample, old_name in known):
                if self._store:
                    self._store.invalidate()
                self.results.name_variants([*self.results.trials, *samples])
                self._repeats = Counter(earlier.conditions() for earlier in self.results.trials)
        trial.variant = self._samples[origin].variant

    def add_trial(self, trial: StoredTrial) -> None:
        """Labels a finished trial, checks it, and returns once it is on disk."""
        for name, value in self._labels.items():
            setattr(trial, name, value)
        self._name_variant(trial)
        conditions = trial.conditions()
        if "repeat" not in self._labels:
            trial.repeat = self._repeats[conditions]
        self._repeats[conditions] += 1
        self._check(trial)
        self.results.trials.append(trial)
        self.save()

    def supersede(self, number: int) -> None:
        """Sets the last `number` trials aside, with their files. The next trials take their ids."""
        results, moves = self.results, dict[str, str]()
        kept = len(results.trials) - number
        ids = {trial.id: self._id_for_attempt(trial.id) for trial in results.trials[kept:]}
        # Checks are in the order of their trials, so only the last ones go.
        kept_checks = [check for check in results.checks if check.trial not in ids]
        if self._store:
            self._store.invalidate(kept, len(kept_checks))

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
        del results.trials[kept:]
        self._set_checks(kept_checks)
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

    def _check(self, trial: StoredTrial) -> None:
        if self._checker:
            checks = self._checker.early(trial)
            self.results.checks += checks
            self._outcomes.update(check.outcome for check in checks)

    def _set_checks(self, checks: list[Check]) -> None:
        self.results.checks, self._outcomes = checks, {check.outcome for check in checks}

    def check_again(self) -> None:
        """Holds the trials of an earlier run against this run's thresholds."""
        if self._store:
            self._store.invalidate(len(self.results.trials), 0)
        self._earlier_trials, self._earlier_checks = 0, []
        self._set_checks([])
        for trial in self.results.trials:
            self._check(trial)

    def save(self, *, whole: bool = False) -> None:
        """Saves what has changed. `whole` also brings a large run's results.json up to date."""
        is_complete = self.results.status == "complete"
        verdict = verdict_of(self._outcomes, is_complete=is_complete)
        self.results.verdict = verdict if self._checker or self._outcomes else None
        if self._store:
            self._store.save(whole=whole)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.finish(error)

    def finish(self, error: BaseException | None) -> None:
        """Stores how the run ended, and draws the report of what it measured."""
        results = self.results
        checks = []
        if self._checker:
            checks = self._checker.final(results.trials[self._earlier_trials :])
        if error is None:
            results.status = "complete"
        elif isinstance(error, KeyboardInterrupt):
            results.status = "interrupted"
        else:
            is_foreseen = isinstance(error, InputError | LabError | OSError)
            results.status, results.error = "failed", str(error) if is_foreseen else repr(error)
        if error is not None:
            # The trial that has a threshold's figure may be among those that never ran.
            checks = [check for check in checks if check.trial]
        self._set_checks(self._earlier_checks + checks)
        self.save(whole=True)
        if self.folder and self._draw_report:
            self._draw_report(results, self.folder.path)


def _origin(trial: StoredTrial) -> tuple[str, str, str]:
    return trial.variant, trial.forwarder, trial.plan
