"""Forwarders from outside the package: an installed one, one in a file, and a bare command."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

from mcastlab import Results

SUPPORT = Path(__file__).parent
COMMAND = "python3 -IS ./meshd.py --copies={k} {tap} {address} {peers}"
VARIANTS = {
    "installed": {"forwarder": "repeater", "copies": 2},
    "file": {"forwarder": "./tree.py"},
    "staged": {"forwarder": "./staged.py"},
    "command": {"command": COMMAND, "k": 3},
}


def install_repeater(folder):
    """Installs the package with pip, and returns the folder for PYTHONPATH."""
    source = shutil.copytree(SUPPORT / "repeater", folder / "source")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    argv = [sys.executable, "-m", "pip", "install", *options, "--target", folder / "site", source]
    subprocess.run(argv, check=True, capture_output=True)
    return str(folder / "site")


def write_files():
    """Writes what VARIANTS name. tree.py is the manual's own example."""
    manual = (ROOT / "docs/forwarders.md").read_text()
    Path("tree.py").write_text(re.search(r"`tree.py`:\n\n```python\n(.*?)```", manual, re.S)[1])
    shutil.copy(SUPPORT / "staged_forwarder.py", "staged.py")
    shutil.copy(SUPPORT / "repeater/repeater/repeaterd.py", "meshd.py")


def flag(name):
    options = ",".join(f"{option}={value}" for option, value in VARIANTS[name].items())
    return f"--variant={name}:overlay,{options}"


def check_all_kinds(mcastlab):
    """Its `mcastlab` must have the folder of `install_repeater` on PYTHONPATH."""
    write_files()
    done = mcastlab("run", "chain_a", *map(flag, VARIANTS), "--pps=200", "--count=100", "--out=run")
    assert done.returncode == 0, done.stdout + done.stderr
    trials = Results.read("run").trials
    assert [(trial.forwarder, trial.receivers[0].received) for trial in trials] == [
        (name, 100) for name in ("repeater", "tree", "staged", "meshd.py")
    ]
    assert trials[0].counters == {"datagrams": 200}
    for node in ("p1", "p2"):
        assert f"found name ready of {node}" in Path(f"run/logs/staged/{node}.log").read_text()
    assert not Path("/var/tmp/ready").exists()
