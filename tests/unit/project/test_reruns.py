"""scripts/test runs a failed test again only if the lab voided one of its own trials."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import voids
from helpers import BIN, ROOT, SUDO_PATH

ENVIRONMENT = {"PATH": f"{BIN}:{SUDO_PATH}", "PYTHONPATH": str(ROOT / "tests/support")}
PRELUDE = """
import os, shutil, subprocess, sys
from pathlib import Path
import pytest
from helpers import FROZEN
from mcastlab import Results
from mcastlab.results.recorder import Recorder
from mcastlab.report.recording import open_recorder, draw_report
from mcastlab.results import Notice

def measure(*codes, valid=False, timing_valid=False):
    stored = Results.read(FROZEN)
    trial = stored.trials[0]
    trial.valid, trial.timing_valid = valid, timing_valid
    trial.warnings = [Notice(code=code, message=code) for code in codes]
    recorder = open_recorder(stored.environment, None)
    recorder.results.plans = stored.plans
    recorder.add_trial(trial)
    return recorder

def store(folder, *ids):
    results = Results.read(FROZEN)
    trial, results.started = results.trials[0], "today"
    trial.valid, trial.warnings = False, [Notice(code="sender_short", message="")]
    results.trials = [trial.model_copy(update={"id": id}) for id in ids]
    (folder / "results.json").write_text(results.to_json())
"""
FAILURES = """
def test_void_counts():
    measure("sender_short", timing_valid=True)
    assert False

def test_final_after_another_tests_void():
    assert False

@pytest.mark.timed
def test_void_timings():
    measure("emulated_cpu", "cpu_saturated", valid=True)
    assert False

def test_final_if_it_needs_no_timings():
    measure("cpu_saturated", valid=True)
    assert False

def test_final_with_a_sound_trial():
    measure(valid=True, timing_valid=True)
    assert False

@pytest.mark.timed
def test_final_on_an_emulated_cpu():
    measure("emulated_cpu", valid=True)
    assert False

def test_final_if_the_network_voided_it():
    measure("sender_link_down", timing_valid=True)
    assert False

def test_final_if_the_lab_has_replaced_the_attempt():
    measure("sender_short").supersede(1)
    assert False

def test_void_in_a_folder(tmp_path):
    store(tmp_path, "0001")
    assert False

def test_final_with_a_frozen_or_damaged_run(tmp_path):
    store(tmp_path, "0001")
    path = tmp_path / "results.json"
    path.write_text(path.read_text().replace("today", Results.read(FROZEN).started))
    (tmp_path / "run").mkdir()
    (tmp_path / "run/results.json").write_text("[")
    assert False

def test_void_in_another_pytest(witnessed_pytest, tmp_path):
    inner = "from test_it import measure\\ndef test(): measure('sender_short')"
    (tmp_path / "test_inner.py").write_text(inner)
    subprocess.run([sys.executable, "-m", "pytest", tmp_path], check=True)
    assert False

@pytest.fixture(scope="module")
def measured_once():
    measure("sender_short")

@pytest.fixture(scope="module")
def stored_once(tmp_path_factory):
    store(tmp_path_factory.mktemp("once"), "0001")

@pytest.mark.parametrize("turn", [1, 2])
def test_void_of_a_shared_fixture(measured_once, turn):
    assert False

@pytest.mark.parametrize("turn", [1, 2])
def test_void_that_a_shared_fixture_stored(stored_once, turn):
    assert False

@pytest.fixture(scope="module")
def staying_up(tmp_path_factory):
    return tmp_path_factory.mktemp("up")

def test_void_in_a_shared_folder(staying_up):
    store(staying_up, "0001")
    assert False

def test_final_in_that_folder(staying_up):
    assert False

def test_void_later_in_that_folder(staying_up):
    store(staying_up, "0001", "0002")
    assert False
"""
# Each run of `test_planned` takes the next word of the file "plan".
PLANNED = """
def test_planned():
    now, *later = Path("plan").read_text().split()
    Path("plan").write_text(" ".join(later))
    if now == "void":
        measure("sender_short")
    assert now == "pass"

def test_other():
    with Path("other").open("a") as runs:
        runs.write("ran ")
    assert "OTHER_FAILS" not in os.environ
"""


def run(script, **variables):
    return subprocess.run(
        ["bash", "-euc", script],
        env=os.environ | ENVIRONMENT | variables,
        capture_output=True,
        text=True,
    )


def test_only_a_void_of_the_machine_in_the_tests_own_trials_counts():
    Path("test_it.py").write_text(PRELUDE + FAILURES)
    # A worker's reports travel as the guest's do.
    done = run("pytest -p voids --numprocesses 1 --basetemp temporary test_it.py")
    failed, voided = (
        set(re.findall(rf"^{word} test_it.py::(\S+)", done.stdout, re.MULTILINE))
        for word in ("FAILED", "VOIDED")
    )
    assert (done.returncode, len(failed)) == (1, 18), done.stdout
    assert voided == {name for name in failed if name.startswith("test_void")}, done.stdout


@pytest.mark.parametrize(
    ("plan", "variables", "status", "left"),
    [
        ("void pass pass", {}, 0, "pass"),
        ("fail pass", {}, 1, "pass"),
        ("void fail pass", {}, 1, "pass"),
        ("void void void void pass", {}, 1, "pass"),
        ("void pass", {"OTHER_FAILS": "1"}, 1, "pass"),
    ],
)
def test_the_script_runs_only_voided_tests_again(plan, variables, status, left):
    Path("test_it.py").write_text(PRELUDE + PLANNED)
    Path("plan").write_text(plan)
    done = run(
        'source "$SCRIPTS/common.sh"; source "$SCRIPTS/steps.sh"\n'
        "tier() { python_tests -p voids --basetemp temporary test_it.py; }; lane tier; conclude",
        SCRIPTS=str(ROOT / "scripts"),
        **variables,
    )
    assert (done.returncode, Path("plan").read_text()) == (status, left), done.stdout + done.stderr
    assert Path("other").read_text() == "ran "


def test_each_warning_that_earns_a_rerun_is_one_that_the_product_gives():
    sources = [*ROOT.glob("src/mcastlab/measure/**/*.py"), *ROOT.glob("crates/*/src/**/*.rs")]
    text = "".join(path.read_text() for path in sources)
    assert {code for code in voids.OF_THE_MACHINE if f'"{code}"' not in text} == set()
