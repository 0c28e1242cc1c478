"""Makes a recorder that also checks thresholds, keeps summary.csv and draws the report."""

from functools import partial
from pathlib import Path

from mcastlab.analysis.verdict.bounds import bounds_of
from mcastlab.analysis.verdict.checking import early_checks, final_checks
from mcastlab.report.export.summary_csv import SUMMARY_HEADER, summary_rows
from mcastlab.results import Environment, Results
from mcastlab.results.folder import RunFolder
from mcastlab.results.recorder import Checker, Recorder
from mcastlab.spec.thresholds import Thresholds


class _Summary:
    """summary.csv, for which each trial is turned into rows only once."""

    def __init__(self) -> None:
        self._rows: list[str] = []

    def text(self, results: Results, unchanged: int) -> str:
        new = results.trials[unchanged:]
        self._rows[unchanged:] = [summary_rows(trial, results.plans[trial.plan]) for trial in new]
        return "".join([SUMMARY_HEADER, *self._rows])


def open_recorder(
    environment: Environment,
    folder: RunFolder | None,
    thresholds: Thresholds | None = None,
    *,
    draws: bool = True,
    earlier: Results | None = None,
) -> Recorder:
    """Starts to record a run, or goes on with the `earlier` run of the same folder."""
    checker = None
    if bounds := bounds_of(thresholds or Thresholds()):
        checker = Checker(
            partial(early_checks, bounds=bounds), partial(final_checks, bounds=bounds)
        )
    return Recorder(
        environment,
        folder,
        summarise=_Summary().text,
        draw_report=draw_report if draws else None,
        checker=checker,
        earlier=earlier,
    )


def draw_report(results: Results, folder: Path) -> None:
    """Writes the report into a run's folder, unless the run has no trial."""
    if results.trials:
        # Matplotlib takes longer to import than a small lab takes to start.
        from mcastlab.report.page import write_report

        write_report({folder.name: results}, folder)
