"""How a command that measures ends: its summary, its JUnit file and its exit status."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcastlab.cli.console import Terminal
from mcastlab.errors import InputError
from mcastlab.report.export.junit import junit_xml
from mcastlab.report.text.checks import faults, verdict_line
from mcastlab.report.text.terminal import summary
from mcastlab.results import Results
from mcastlab.results.folder import REPORT_NAME, make_folders, write_atomically

THRESHOLD_MISSED = 1
_MOST_FAULTS_SHOWN = 40


def point_to(folder: Path, terminal: Terminal) -> None:
    report = folder / REPORT_NAME
    where = f"Report: {report}" if report.exists() else f"Logs: {folder / 'logs'}"
    terminal.print(os.fsencode(where).decode(errors="replace"), "bold")


def tell_outcome(results: Results, folder: Path | None, terminal: Terminal) -> int:
    """Prints a run's summary and verdict, and returns the exit status."""
    for part in summary(results) if results.trials else ():
        terminal.print(part)
    unmet, has_passed = faults(results), results.verdict in (None, "passed")
    for message in unmet[:_MOST_FAULTS_SHOWN]:
        terminal.print(message, "bold red")
    if len(unmet) > _MOST_FAULTS_SHOWN:
        terminal.print(f"results.json has {len(unmet) - _MOST_FAULTS_SHOWN:,} more.", "bold red")
    if line := verdict_line(results):
        terminal.print(line, "bold" if has_passed else "bold red")
    if folder:
        point_to(folder, terminal)
    return 0 if has_passed else THRESHOLD_MISSED


@contextmanager
def writing_junit(
    path: Path | None, topology: str, find_results: Callable[[], Results | None]
) -> Iterator[None]:
    """Writes the JUnit file when the block ends, however it does."""
    if path and path.is_dir():
        raise InputError(f"{path} is a folder. --junit names a file.")
    error = None
    try:
        yield
    except BaseException as stop:
        error = str(stop) if isinstance(stop, Exception) else "interrupted"
        raise
    finally:
        if path:
            results = None
            with suppress(InputError):
                results = find_results()
            if error is None and not (results and results.status == "complete"):
                error = (results and (results.error or results.status)) or "the lab could not run"
            make_folders(path.parent)
            write_atomically(path, junit_xml(topology, results, error))
