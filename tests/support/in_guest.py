"""Runs the tests that need another kernel in one guest, and reports them as this session's own."""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

from mcastlab.system import abilities
from mcastlab.system.environment import guest_kind

REPORTS = "MCASTLAB_TEST_REPORTS"
NEEDS = ("multicast_routing", "multicast_routing_ipv6", "pim", "netem")
_outcome = pytest.StashKey()
# By a test file's name: what to do on the host first. It is given the folder that the guest shares.
preparations = {}


def shared_folder():
    return Path(os.environ[REPORTS]).parent


def lacks_abilities():
    return any(map(abilities.obstacle, NEEDS))


def _needs_guest(item):
    return not guest_kind() and (
        item.get_closest_marker("own_kernel")
        or (item.get_closest_marker("real_kernel") and lacks_abilities())
    )


def _run_guest(session):
    tests = [item.nodeid for item in session.items if _needs_guest(item)]
    with tempfile.TemporaryDirectory() as out:
        reports = Path(out, "reports.jsonl")
        reports.touch()
        try:
            for name, prepare in preparations.items():
                if any(name in test for test in tests):
                    prepare(Path(out))
        except Exception:
            return [], traceback.format_exc()
        # Two emulated CPUs take twice the host's time of one, as they spin for each other.
        guest = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
        guest += [sys.executable, "-m", "mcastlab", "guest", "--out", out]
        done = subprocess.run(
            [
                *guest,
                sys.executable,
                "-m",
                "pytest",
                "-p",
                "no:cacheprovider",
                "--timeout=1500",
                *tests,
            ],
            cwd=session.config.rootpath,
            env=os.environ | {REPORTS: str(reports)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3600,
        )
        return list(map(json.loads, reports.read_text().splitlines())), done.stdout + done.stderr


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not _needs_guest(item):
        return None
    # The last test on the host left its fixtures up for this one.
    item.session._setupstate.teardown_exact(None)
    if _outcome not in item.session.stash:
        item.session.stash[_outcome] = _run_guest(item.session)
    stored, output = item.session.stash[_outcome]
    reports = [
        pytest.TestReport._from_json(report) for report in stored if report["nodeid"] == item.nodeid
    ]
    if not any(report.when == "teardown" for report in reports):
        text = f"The guest did not finish this test:\n{output[-4000:]}"
        reports.append(pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call"))
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in reports:
        report.location = item.location
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_runtest_logreport(report):
    if guest_kind() and REPORTS in os.environ:
        with Path(os.environ[REPORTS]).open("a") as file:
            print(json.dumps(report._to_json()), file=file)
