"""mcastrelay beside that of an earlier commit, which is built from this checkout's history.

Run: sudo .venv/bin/python benchmarks/relay_release.py [TURNS [COMMIT]]
"""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import quantiles
from typing import Any

from relay import delivered_pps, worst_receivers_pps

from mcastlab import Lab
from mcastlab.forwarders.base import Forwarder, Setup
from mcastlab.forwarders.mcastrelay import FORWARDER
from mcastlab.plan.model import Node, Plan

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "9c4fae2"
FIRST_PPS, OVERLOAD = 40_000, 1.2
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


def latency_us(lab: Lab) -> float:
    (receiver,) = lab.measure(payload=512, pps=1000, count=300).receivers
    return receiver.latency_us.p50 or 0


def ratio(now: Lab, then: Lab, figure: Callable[[Lab], float], turns: int) -> str:
    """The median and the quartiles of the ratios in short turns, in which each goes first as often."""
    ratios = []
    for turn in range(turns):
        found = {lab: figure(lab) for lab in ((now, then) if turn % 2 else (then, now))}
        ratios.append(found[now] / found[then])
    low, middle, high = quantiles(ratios, n=4)
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def compare(turns: int, commit: str) -> None:
    earlier = running(build(commit))
    print(f"chain_c, × {commit}  {'32 B/s':21}{'1024 B/s':21}p50 µs")
    for name, settings in SETTINGS.items():
        lab = partial(Lab, "chain_c", "overlay", announce=lambda message: None, **settings)
        with lab() as now, lab(forwarder=earlier) as then:
            loads = {size: OVERLOAD * delivered_pps(then, size, FIRST_PPS) for size in (32, 1024)}
            figures: list[Callable[[Lab], float]] = [
                partial(worst_receivers_pps, payload=size, pps=pps) for size, pps in loads.items()
            ]
            cells = [ratio(now, then, figure, turns) for figure in [*figures, latency_us]]
        print(f"{name:19}", "  ".join(cells), flush=True)


if __name__ == "__main__":
    compare(int(sys.argv[1]) if sys.argv[1:] else 20, sys.argv[2] if sys.argv[2:] else RELEASE)
