"""The voids of real labs are recognised as grounds to run a test again."""

import os
import subprocess
from pathlib import Path

import voids
from helpers import BIN, ROOT

FAILURES = """
from helpers import cli

def test_in_this_process(start_lab):
    assert start_lab("chain_a").measure(pps=9_000_000, count=5000).valid

def test_in_a_command(tmp_path):
    flags = ["--pps", 9_000_000, "--count", 5000, "--max-loss", "100%", "--out", tmp_path / "run"]
    assert cli("run", "chain_a", "--mode", "unicast", *flags).returncode == 0
"""


def test_a_sender_that_the_machine_holds_back_earns_a_rerun():
    Path("test_it.py").write_text(FAILURES)
    done = subprocess.run(
        [BIN / "pytest", "-p", "voids", "--basetemp", "temporary", "test_it.py"],
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests/support")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.count("VOIDED")) == (voids.ONLY_VOIDS_FAILED, 2), (
        done.stdout
    )
