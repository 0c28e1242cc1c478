"""The command's exit status and its messages, where no lab is needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SUDO_PATH


def test_before_setup_a_topology_prints_the_command_to_run(tmp_path):
    subprocess.run(["cp", "-r", ROOT / "topologies", tmp_path], check=True)
    done = subprocess.run(
        ["python", "topologies/tree_e.py"], env={"PATH": SUDO_PATH}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (
        3,
        "mcastlab is not set up yet. Run: sudo scripts/setup\n",
    )


def run_failing(statement, **options):
    script = f"from mcastlab.cli import exit_with\ndef work(): {statement}\nexit_with(work)"
    return subprocess.run([sys.executable, "-c", script], text=True, **{"stderr": -1} | options)


@pytest.mark.parametrize(
    "statement", ["1 / 0", "exit(1)", "exit('no telnet')", "raise MemoryError"]
)
def test_no_unforeseen_error_passes_for_a_missed_threshold(statement):
    done = run_failing(statement)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "an unforeseen error" in done.stderr


def test_the_traceback_is_there_for_a_bug_report():
    done = run_failing("1 / 0", env=os.environ | {"MCASTLAB_DEBUG": "1"})
    assert (done.returncode, "in work" in done.stderr) == (3, True)


def test_an_error_keeps_its_status_when_nobody_can_read_of_it():
    with Path("/dev/full").open("w") as full:
        assert run_failing("print(1); 1 / 0", stdout=full, stderr=full).returncode == 3
