"""What observing costs, each figure as a ratio to the same lab without its observer.

Run on a quiet machine: sudo .venv/bin/python benchmarks/observing.py [ROUNDS [PART...]]
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from relay import FIRST_PPS, STEP, delivered_pps

from mcastlab import Lab
from mcastlab.measure.observe.flow_observer import FlowObserver
from mcastlab.measure.observe.sight import Sight
from mcastlab.results import Trial

SHORT_TOPOLOGY, TOPOLOGY, LARGE_TOPOLOGY = "chain_a", "chain_c", "chain:248"
LATENCY_TURNS, STEP_S = 4, 2.0
# The short stream outlasts the time for which the observer holds a packet.
MEMORY_PPS, SHORT_COUNT = 20_000, 100_000


@contextmanager
def without_observer() -> Iterator[None]:
    def stay_blind(sight: Sight) -> Sight:
        sight._note = "The benchmark has turned the observer off."
        return sight

    with (
        mock.patch.object(Sight, "__enter__", stay_blind),
        mock.patch.object(FlowObserver, "start"),
    ):
        yield


@contextmanager
def running(is_observed: bool, topology: str = TOPOLOGY, **options: Any) -> Iterator[Lab]:
    """Each turn has a lab of its own, because an observer's tracepoints serve the whole machine."""
    with (
        nullcontext() if is_observed else without_observer(),
        Lab(topology, announce=lambda message: None, **options) as lab,
    ):
        yield lab
        if not is_observed and any(trial.links for trial in lab.results.multicast_trials):
            sys.exit("The patch no longer turns the observer off.")


def compare(title: str, unit: str, turns: int, figure: Callable[[bool], float]) -> None:
    """The two take turns, in changing order, because a shared machine's speed drifts."""
    found: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(turns):
        for is_observed in (True, False) if turn % 2 else (False, True):
            found[is_observed].append(figure(is_observed))
    ratios = [one / other for one, other in zip(found[True], found[False], strict=True)]
    print(
        f"{title}: {median(found[True]):,.1f} {unit} against {median(found[False]):,.1f}, "
        f"× {median(ratios):.3f} (turns from {min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


def latency(rounds: int) -> None:
    def median_us(is_observed: bool) -> float:
        with running(is_observed) as lab:
            return lab.measure(pps=1000, count=1000).receivers[0].latency_us.p50 or 0

    compare(f"Native latency on {TOPOLOGY}", "µs", LATENCY_TURNS * rounds, median_us)


def top_rate(rounds: int) -> None:
    def top_pps(mode: str, unseen: list[Trial], is_observed: bool) -> float:
        with running(is_observed, mode=mode) as lab:
            best = delivered_pps(lab, 32, FIRST_PPS * STEP**3)
            if is_observed:
                unseen += [trial for trial in lab.results.multicast_trials if trial.links is None]
            return best

    for mode in ("native", "overlay"):
        unseen: list[Trial] = []
        compare(f"Top rate, {mode}", "packets/s", rounds, partial(top_pps, mode, unseen))
        if unseen:
            least = min(trial.offered_pps or 0 for trial in unseen)
            print(f"  {len(unseen)} trials have no links, the slowest at {least:,.0f} packets/s")


def bring_up(rounds: int) -> None:
    def up_ms(is_observed: bool) -> float:
        # The kernel frees the last lab's namespaces in the background.
        time.sleep(2)
        start = time.perf_counter()
        with running(is_observed, LARGE_TOPOLOGY):
            return (time.perf_counter() - start) * 1e3

    compare("Bring-up of 250 nodes", "ms", rounds, up_ms)


def observers_peak_mib(lab: Lab) -> float:
    """The peak resident memory of the observer in that lab's process namespace, or 0 without one."""
    own = Path(f"/proc/{lab['tx'].pid}/ns/pid")
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_observer = b"mcastperf\0observe\0" in (folder / "cmdline").read_bytes()
            if is_observer and own.samefile(folder / "ns/pid"):
                peaks = re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
                return max(map(int, peaks), default=0) / 1024
    return 0


def memory(rounds: int) -> None:
    def peak_mib(options: dict[str, Any], is_long: bool) -> float:
        count, peak = SHORT_COUNT * (10 if is_long else 1), 0.0
        with (
            tempfile.TemporaryDirectory() as folder,
            running(True, out=folder, **options) as lab,
            ThreadPoolExecutor(1) as thread,
        ):
            trial = thread.submit(lab.measure, payload=512, pps=MEMORY_PPS, count=count)
            while not trial.done():
                peak = max(peak, observers_peak_mib(lab))
                time.sleep(0.1)
            if trial.result().links is None:
                print(f"  {count:,} packets: {trial.result().links_note}")
        return peak

    for name, options in (
        ("native", {}),
        ("overlay", {"mode": "overlay"}),
        ("native with --per-hop", {"per_hop": True}),
    ):
        title = f"The observer's peak memory for a ten times longer stream, {name}"
        compare(title, "MiB", 1, partial(peak_mib, options))


def stream(lab: Lab, pps: float) -> Trial:
    return lab.measure(payload=32, pps=pps, count=round(pps * STEP_S))


def timed_pps(lab: Lab, pps: float) -> float:
    """Returns the rate that was sent, or 0 unless each packet has its time at each hop."""
    trial = stream(lab, pps)
    (receiver,) = trial.receivers
    counts = {hop.so_far_us and hop.so_far_us.count for hop in receiver.hop_latency_us or ()}
    return (trial.offered_pps or 0) if counts == {trial.sent} else 0


def dumped_pps(lab: Lab, pps: float) -> float:
    """Returns the rate that was sent, or 0 unless a tcpdump on each port wrote each packet."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as scope:
        dumps = []
        for name, node in lab.plan.nodes.items():
            for port in node.interfaces:
                flags = f"-p -n -Z root -s 128 -B 8192 -i {port.name} -w {folder}/{port.name} udp"
                dump = lab[name].popen(["tcpdump", *flags.split()], stderr=subprocess.PIPE)
                dumps.append(scope.enter_context(dump))
                scope.callback(dump.kill)
        time.sleep(1)
        trial = stream(lab, pps)
        # tcpdump gets its last packets up to a second late.
        time.sleep(1.5)
        for dump in dumps:
            dump.terminate()
        said = b"".join(dump.communicate()[1] for dump in dumps)
    captured = [int(count) for count in re.findall(rb"(\d+) packets captured", said)]
    is_whole = len(captured) == len(dumps) and min(captured) >= trial.sent
    return (trial.offered_pps or 0) if is_whole else 0


def per_hop(rounds: int) -> None:
    def top_pps(topology: str, is_observed: bool) -> float:
        """The most that was kept up with, as the load rose until two steps had gained nothing."""
        kept_up_pps = timed_pps if is_observed else dumped_pps
        best, misses, pps = 0.0, 0, float(FIRST_PPS)
        with (
            tempfile.TemporaryDirectory() as folder,
            running(is_observed, topology, per_hop=is_observed, out=folder) as lab,
        ):
            while misses < 2:
                found = kept_up_pps(lab, pps)
                misses = misses + 1 if found <= 1.05 * best else 0
                best, pps = max(best, found), pps * STEP
        return best

    for topology in (SHORT_TOPOLOGY, TOPOLOGY):
        title = f"Top rate of --per-hop on {topology}, against tcpdump on every port"
        compare(title, "packets/s", rounds, partial(top_pps, topology))


PARTS = {part.__name__: part for part in (latency, top_rate, bring_up, memory, per_hop)}

if __name__ == "__main__":
    for chosen in sys.argv[2:] or PARTS:
        PARTS[chosen](int(sys.argv[1]) if len(sys.argv) > 1 else 5)
