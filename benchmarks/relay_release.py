"""mcastrelay beside that of an earlier commit, which is built from this checkout's history.

Run: sudo .venv/bin/python benchmarks/relay_release.py [ROUNDS [COMMIT]]
"""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from relay import measure

from mcastlab.forwarders.base import Forwarder, Setup
from mcastlab.forwarders.overlay import FORWARDER
from mcastlab.plan.model import Node, Plan

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "9c4fae2"
SETTINGS: dict[str, dict[str, Any]] = {
    "with a key": {},
    "no key": {"auth": False},
    "in kernel": {"datapath": "kernel"},
}


def build(commit: str) -> Path:
    """Builds that commit's relay as setup.py does, and returns the program."""
    folder, target = ROOT / "target" / f"relay-{commit}", f"{os.uname().machine}-unknown-linux-gnu"
    folder.mkdir(parents=True, exist_ok=True)
    sources = ["git", "-C", str(ROOT), "archive", commit, "Cargo.toml", "Cargo.lock", "crates"]
    archive = subprocess.run(sources, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    subprocess.run(
        [
            "cargo",
            "build",
            "--quiet",
            "--release",
            "--locked",
            "--bin=mcastrelay",
            f"--target={target}",
        ],
        cwd=folder,
        env=os.environ | {"RUSTFLAGS": "-C target-feature=+crt-static", "CARGO_TARGET_DIR": "."},
        check=True,
    )
    return folder / target / "release" / "mcastrelay"


def running(program: Path) -> Forwarder:
    def setup(plan: Plan, node: Node) -> Setup | None:
        usual = FORWARDER.setup(plan, node)
        if not (isinstance(usual, Setup) and usual.daemon):
            return None
        return replace(usual, daemon=[str(program), *usual.daemon[1:]])

    return replace(FORWARDER, name="earlier", setup=setup)


def compare(rounds: int, commit: str) -> None:
    earlier = running(build(commit))
    print(f"chain_c, × {commit}     32 B/s   1024 B/s    p50 µs")
    for name, settings in SETTINGS.items():
        entrants = {
            "now": {"mode": "overlay", **settings},
            "then": {"mode": "overlay", "forwarder": earlier, **settings},
        }
        found = measure("chain_c", rounds, entrants)
        ratios = (found["now"][key] / found["then"][key] for key in ("32", "1024", "latency"))
        print(f"{name:18}", *(f"{ratio:10.3f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    compare(int(sys.argv[1]) if sys.argv[1:] else 9, sys.argv[2] if sys.argv[2:] else RELEASE)
