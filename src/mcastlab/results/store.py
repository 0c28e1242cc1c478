"""Saves a run, at a cost for each trial that does not grow with the run.

A small run is rewritten on each save. A large one appends to its journal, and is rewritten only
once the journal has grown by a fixed share of it. So all its rewrites together take about five
times the bytes of the last one.
"""

import secrets
from collections.abc import Callable
from itertools import islice

from mcastlab.results.folder import SUMMARY_NAME, RunFolder, write_atomically
from mcastlab.results.journal import JOURNAL_NAME, LISTS, journal_line
from mcastlab.results.run import FILE_NAME, Results, trial_json

SMALL_RUN_BYTES = 256 << 10
_JOURNAL_SHARE = 0.25

# Returns the text of summary.csv. The number is how many trials are as in the last call.
Summariser = Callable[[Results, int], str]


class RunStore:
    """Keeps results.json, summary.csv and the journal of one folder in step with `results`."""

    def __init__(self, folder: RunFolder, results: Results, summarise: Summariser) -> None:
        self._folder, self._results, self._summarise = folder, results, summarise
        # Each trial is turned into text only once.
        self._trials_json: list[str] = []
        self._superseded_json: list[str] = []
        self._saved_checks = self._saved_plans = 0
        self._trials_in_file = self._file_bytes = self._journal_bytes = 0
        # What ties the journal to results.json. `None` if the next save has to rewrite the run.
        self._journal_id: str | None = None

    def invalidate(self, first_trial: int = 0, first_check: int = 0) -> None:
        """Notes that the trials and checks from these indexes on are to change, or to go."""
        del self._trials_json[first_trial:]
        self._saved_checks = min(self._saved_checks, first_check)
        if first_trial < self._trials_in_file:
            # Or a script that reads only results.json would find trials that no longer count.
            self._trials_in_file, self._journal_id = first_trial, None

    def save(self, *, whole: bool = False) -> None:
        """Returns once all changes are on disk. With `whole`, results.json itself holds them."""
        results = self._results
        counts = len(self._trials_json), len(self._superseded_json), self._saved_checks
        self._trials_json += map(trial_json, results.trials[len(self._trials_json) :])
        self._superseded_json += map(trial_json, results.superseded[len(self._superseded_json) :])
        # If this save fails, nothing must be appended behind its torn line.
        journal_id, self._journal_id = self._journal_id, None
        if journal_id and not whole:
            self._append(journal_id, dict(zip(LISTS, counts, strict=True)))
        if whole or not journal_id or self._journal_bytes > _JOURNAL_SHARE * self._file_bytes:
            journal_id = self._rewrite()
        self._saved_checks, self._saved_plans = len(results.checks), len(results.plans)
        self._journal_id = journal_id

    def _append(self, journal_id: str, kept: dict[str, int]) -> None:
        results = self._results
        new_plans = islice(reversed(results.plans.items()), len(results.plans) - self._saved_plans)
        news = results.model_copy(
            update={
                "journal": journal_id,
                "checks": results.checks[kept["checks"] :],
                "plans": dict(reversed(list(new_plans))),
            }
        ).to_json(self._trials_json[kept["trials"] :], self._superseded_json[kept["superseded"] :])
        line = journal_line(kept, news)
        self._folder.append_durably(JOURNAL_NAME, line.encode())
        self._journal_bytes += len(line)

    def _rewrite(self) -> str | None:
        """Writes results.json and summary.csv whole. Returns the id of the next journal, if any."""
        results, is_running = self._results, self._results.status == "running"
        is_large = self._file_bytes > SMALL_RUN_BYTES
        journal_id = secrets.token_hex(8) if is_running and is_large else None
        text = results.model_copy(update={"journal": journal_id}).to_json(
            self._trials_json, self._superseded_json
        )
        files = [(FILE_NAME, text), (SUMMARY_NAME, self._summarise(results, self._trials_in_file))]
        # results.json must not say that the run has ended while summary.csv lacks trials.
        for name, content in files if is_running else reversed(files):
            write_atomically(self._folder.path / name, content)
        self._folder.remove_durably(JOURNAL_NAME)
        self._trials_in_file, self._file_bytes = len(results.trials), len(text)
        self._journal_bytes = 0
        return journal_id
