"""How a command that measures ends: its summary, its JUnit file and its exit status."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcastlab.cli.console import Terminal
from mcastlab.errors import InputError
from mcastlab.report.junit import junit_xml
from mcastlab.report.terminal import summary
from mcastlab.results import Results
from mcastlab.results.folder import REPORT_NAME, make_folders, write_atomically

THRESHOLD_MISSED = 1
_MOST_CHECKS_SHOWN = 40


def point_to(folder: Path, terminal: Terminal) -> None:
    report = folder / REPORT_NAME
    where = f"Report: {report}" if report.exists() else f"Logs: {folder / 'logs'}"
    terminal.print(os.fsencode(where).decode(errors="replace"), "bold")


def tell_outcome(results: Results, folder: Path | None, terminal: Terminal) -> int:
    """Returns the exit status."""
    for part in summary(results) if results.trials else ():
        terminal.print(part)
    failed = [check for check in results.checks if check.outcome != "met"]
    for check in failed[:_MOST_CHECKS_SHOWN]:
        terminal.print(check.message, "bold red")
    if len(failed) > _MOST_CHECKS_SHOWN:
        terminal.print(f"In all, {len(failed):,} checks were not met.", "bold red")
    if results.checks and not failed:
        terminal.print(
            f"All {len(results.checks):,} threshold checks were met."
            if results.checks[1:]
            else "The threshold was met."
        )
    if folder:
        point_to(folder, terminal)
    return THRESHOLD_MISSED if failed else 0


@contextmanager
def writing_junit(
    path: Path | None, topology: str, find_results: Callable[[], Results | None]
) -> Iterator[None]:
    """However the run ends."""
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
