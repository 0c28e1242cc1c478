"""mcastrelay beside tinc and native forwarding.

Run: sudo .venv/bin/python benchmarks/relay.py [ROUNDS [TOPOLOGY...]]
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from mcastlab import Lab

ENTRANTS: dict[str, dict[str, Any]] = {
    "tinc": {"mode": "overlay", "forwarder": "tinc", "auth": False},
    "mcastrelay": {"mode": "overlay"},
    "  no key": {"mode": "overlay", "auth": False},
    "  no packing": {"mode": "overlay", "packing": False},
    "  over TCP": {"mode": "overlay", "tunnel": "tcp"},
    "  in kernel": {"mode": "overlay", "datapath": "kernel", "auth": False},
    "native": {"mode": "native"},
}
FIRST_PPS, STEP, STEP_S = 10_000, 1.35, 0.6
LATENCY_TURNS, IDLE_S = 8, 3.0


def worst_receivers_pps(lab: Lab, payload: int, pps: float) -> float:
    trial = lab.measure(payload=payload, pps=pps, count=round(pps * STEP_S))
    return min(receiver.goodput_bps or 0 for receiver in trial.receivers) / 8 / payload


def delivered_pps(lab: Lab, payload: int, pps: float) -> float:
    """The best that the worst receiver got, as the load rose until two steps had gained nothing."""
    best, misses = 0.0, 0
    while misses < 2:
        found = worst_receivers_pps(lab, payload, pps)
        misses = misses + 1 if found < 1.05 * best else 0
        best, pps = max(best, found), pps * STEP
    return best


def measure(
    entrants: dict[str, dict[str, Any]], topology: str, rounds: int, first_pps: float = FIRST_PPS
) -> dict[str, dict[str, float]]:
    """The entrants take short turns, because a shared machine's speed drifts."""
    found: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in entrants}
    with ExitStack() as running:
        labs = {
            name: running.enter_context(Lab(topology, announce=lambda message: None, **options))
            for name, options in entrants.items()
        }
        for _, (name, lab) in product(range(LATENCY_TURNS * rounds), labs.items()):
            trial = lab.measure(payload=512, pps=1000, count=300)
            found[name]["latency"].append(
                max(receiver.latency_us.p50 or 0 for receiver in trial.receivers)
            )
            found[name]["cpu"].append(trial.cpu.per_packet_us or 0)
        for _, size, (name, lab) in product(range(rounds), (32, 1024), labs.items()):
            rates = found[name][str(size)]
            rates.append(delivered_pps(lab, size, median(rates) / STEP if rates else first_pps))
    return {
        name: {key: median(samples) for key, samples in figures.items()}
        for name, figures in found.items()
    }


def compare(topology: str, rounds: int) -> None:
    typical = measure(ENTRANTS, topology, rounds)
    print(f"\n{topology:12}    32 B/s  × tinc  1024 B/s  × tinc  p50 µs  × tinc  CPU µs")
    for name, medians in typical.items():
        cells = (
            f"{medians[key]:{width},.0f} {medians[key] / typical['tinc'][key]:7.2f}"
            for key, width in (("32", 9), ("1024", 9), ("latency", 7))
        )
        print(f"{name:12} {' '.join(cells)} {medians['cpu']:7.0f}")
    keyed, bare = typical["mcastrelay"], typical["  no key"]
    print(
        f"A key costs {1 - keyed['32'] / bare['32']:.1%} of the rate at 32 B and "
        f"{1 - keyed['1024'] / bare['1024']:.1%} at 1024 B, "
        f"and adds {keyed['latency'] / bare['latency'] - 1:.1%} to latency.",
        flush=True,
    )


def overload_and_rest() -> None:
    with Lab("chain_c", "overlay") as lab:
        pids = [daemon.process.pid for name in lab.plan.parents() for daemon in lab[name].daemons]

        def each(file: str, field: Callable[[str], str]) -> list[int]:
            return [int(field(Path(f"/proc/{pid}/{file}").read_text()).split()[0]) for pid in pids]

        print("\nchain_c, with all that the sender can offer")
        for seconds in (1, 4):
            trial = lab.measure(payload=1024, pps=100_000, duration=f"{seconds}s")
            (receiver,) = trial.receivers
            print(
                f"{trial.duration_s:4.1f} s at {trial.offered_pps or 0:,.0f}/s: loss {receiver.loss or 0:.0%}, "
                f"longest latency {(receiver.latency_us.max or 0) / 1e3:.0f} ms"
            )
        before = each("schedstat", str)
        time.sleep(IDLE_S)
        idle = (
            max(
                after - earlier
                for earlier, after in zip(before, each("schedstat", str), strict=True)
            )
            / 1e9
            / IDLE_S
        )
        peak_kib = max(each("status", lambda text: text.split("VmHWM:")[1]))
        print(
            f"A relay's peak resident memory: {peak_kib / 1024:.1f} MiB. Its CPU when idle: {idle:.3%}"
        )


if __name__ == "__main__":
    for graph in sys.argv[2:] or ("chain_c", "tree_e"):
        compare(graph, int(sys.argv[1]) if sys.argv[1:] else 3)
    overload_and_rest()
