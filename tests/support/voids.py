"""Tells the failures that may be run again from those that are final, by the lab's own results.

A failure may be run again only if the lab voided one of that test's trials because of the machine.
Beside other tests few timings are valid, so those count only for a test that is marked as needing them.
A test's trials are those measured while it ran, and while its fixtures were set up.
"""

import json
import os
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import witness
from helpers import FROZEN

from mcastlab.results import FILE_NAME

# In place of pytest's status 1, if each failure may be run again. scripts/steps.sh acts on it.
ONLY_VOIDS_FAILED = os.EX_TEMPFAIL
# The warnings that blame the machine's load. What a quiet machine would get too, such as
# `emulated_cpu` or `sender_link_down`, is not among them.
OF_THE_MACHINE = {
    *("sender_short", "sender_stopped", "receiver_drops", "ack_drops", "watcher_drops"),
    *("cut_short", "machine_limited", "recovery_starved", "loss_under_saturation"),
    *("kernel_backlog", "impairer_overrun", "impairer_late"),
    *("cpu_saturated", "cpu_paused", "uneven_pacing", "clock_step"),
}
_FIELDS = {"id", "valid", "timing_valid", "warnings"}


class Void(NamedTuple):
    reason: str
    is_only_of_timings: bool


def why_void(trial):
    """Returns a `Void` if the lab voided a trial, as stored, because of the machine."""
    blaming = [
        warning["message"] for warning in trial["warnings"] if warning["code"] in OF_THE_MACHINE
    ]
    if blaming and not (trial["valid"] and trial["timing_valid"]):
        return Void(f"Trial {trial['id']}: {' '.join(blaming)}", trial["valid"])
    return None


@cache
def _frozen_starts():
    return {json.loads(path.read_bytes())["started"] for path in FROZEN.parent.rglob(FILE_NAME)}


def _stored_voids(folders):
    """Returns the reasons by file and trial. A copy of a frozen run was not measured here."""
    found = {}
    for path in (path for folder in folders for path in folder.rglob("*.json")):
        if path.name == FILE_NAME or path.name.endswith(witness.SUFFIX):
            # Tests also damage such files.
            with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
                run = json.loads(path.read_bytes())
                if run["started"] not in _frozen_starts():
                    found |= {(path, trial["id"]): why_void(trial) for trial in run["trials"]}
    return {key: reason for key, reason in found.items() if reason}


@dataclass
class Evidence:
    """What the set-up of a fixture, or a test, has left."""

    # Pairs of a run's results and one of its trials, measured in this process.
    measured: list = field(default_factory=list)
    # The temporary folders that it made.
    folders: set = field(default_factory=set)
    # The voids that a shared fixture's set-up stored, which count for each test that uses it.
    stored: dict = field(default_factory=dict)

    def measured_voids(self):
        """An attempt that the lab itself has replaced does not count."""
        reasons = (
            why_void(trial.model_dump(include=_FIELDS))
            for results, trial in self.measured
            if any(trial is kept for kept in results.trials)
        )
        return list(filter(None, reasons))


class VoidFinder:
    """Gives the report of each failure its `voids`. Works where the test runs."""

    def __init__(self, config):
        self._config = config
        self._collecting = []
        self._of_fixtures = {}
        self._of_test, self._earlier = Evidence(), {}

    def note(self, results, trial):
        if self._collecting:
            self._collecting[-1].measured.append((results, trial))

    def _folders(self):
        base = self._config._tmp_path_factory.getbasetemp()
        return {path for path in base.iterdir() if not path.is_symlink()}

    @contextmanager
    def _collect(self, evidence):
        before = self._folders()
        self._collecting.append(evidence)
        try:
            yield
        finally:
            self._collecting.pop()
            evidence.folders |= self._folders() - before

    def _shared(self, item):
        return [self._of_fixtures[name] for name in item.fixturenames if name in self._of_fixtures]

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        if fixturedef.scope == "function":
            self._of_fixtures.pop(fixturedef.argname, None)
            return (yield)
        evidence = self._of_fixtures[fixturedef.argname] = Evidence()
        try:
            with self._collect(evidence):
                return (yield)
        finally:
            evidence.stored = _stored_voids(evidence.folders)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        self._of_test = Evidence()
        # A lab that stays up stores the trials of several tests in one folder.
        self._earlier = _stored_voids(
            folder for evidence in self._shared(item) for folder in evidence.folders
        )
        with self._collect(self._of_test):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        with self._collect(self._of_test):
            return (yield)

    def _voids(self, item):
        parts = [self._of_test, *self._shared(item)]
        now = _stored_voids({folder for part in parts for folder in part.folders})
        reasons = [reason for key, reason in now.items() if key not in self._earlier]
        for part in parts:
            reasons += [*part.stored.values(), *part.measured_voids()]
        needs_timings = any(map(item.get_closest_marker, ("timed", "alone")))
        return sorted(
            {void.reason for void in reasons if needs_timings or not void.is_only_of_timings}
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if report.failed:
            # A report keeps both on its way from a worker of xdist, or from the guest.
            report.voids = self._voids(item)
            if report.voids:
                report.sections.append(("Voided by the machine", "\n".join(report.voids)))
        return report


class Verdict:
    """Sets the session's status from those reports. A failure that has none is final."""

    def __init__(self):
        self._voided, self._final = set(), set()

    def pytest_runtest_logreport(self, report):
        if report.failed:
            (self._voided if getattr(report, "voids", None) else self._final).add(report.nodeid)

    pytest_collectreport = pytest_runtest_logreport

    def pytest_terminal_summary(self, terminalreporter):
        for test in sorted(self._voided - self._final):
            terminalreporter.line(f"VOIDED {test}")

    def pytest_sessionfinish(self, session, exitstatus):
        if exitstatus == pytest.ExitCode.TESTS_FAILED and self._voided and not self._final:
            session.exitstatus = ONLY_VOIDS_FAILED


def pytest_configure(config):
    finder, patch = VoidFinder(config), pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    witness.after_each_trial(patch, finder.note)
    config.pluginmanager.register(finder)
    config.pluginmanager.register(Verdict())


@pytest.fixture
def witnessed_pytest(monkeypatch, tmp_path_factory):
    """Makes the trials of each pytest that this test starts count as its own."""
    monkeypatch.setenv("PYTEST_PLUGINS", witness.__name__)
    monkeypatch.setenv("PYTHONPATH", str(Path(witness.__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv(witness.FOLDER_VARIABLE, str(tmp_path_factory.mktemp("witnessed")))
