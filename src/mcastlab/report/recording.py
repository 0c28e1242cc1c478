"""Makes a recorder that also checks thresholds, keeps summary.csv and draws the report."""

from functools import partial
from pathlib import Path

from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.report.text.checks import early_checks, final_checks
from mcastlab.results import Environment, Results
from mcastlab.results.folder import RunFolder
from mcastlab.results.recorder import Checker, Recorder
from mcastlab.spec.thresholds import Thresholds


class _Summary:
    """summary.csv, for which each trial is turned into rows only once."""

    def __init__(self) -> None:
        self._columns: list[str] = []
        self._rows: list[str] = []

    def text(self, results: Results, unchanged: int) -> str:
        table = SummaryTable(results.plans)
        if table.columns != self._columns:
            self._columns, unchanged = table.columns, 0
        new = results.trials[unchanged:]
        self._rows[unchanged:] = [table.text([trial], has_header=False) for trial in new]
        return "".join([table.text([]), *self._rows])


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
    if thresholds:
        checker = Checker(
            partial(early_checks, thresholds=thresholds),
            partial(final_checks, thresholds=thresholds),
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
