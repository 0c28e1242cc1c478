"""The watcher beside `tcpdump -w` on the same ports: rate, added latency and memory.

Run it as root on a quiet machine.
"""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median
from typing import Any

from mcastlab import Lab

STREAM, ROUNDS, FLOOD_PACKETS = "224.1.2.3:5000", 10, 200_000
PIPES: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def send(lab: Lab, payload: int, pps: int, count: int) -> Any:
    flags = f"--ttl 9 --payload {payload} --pps {pps} --count {count} --spin=25us --json"
    return json.loads(lab["tx"].run(f"mcastperf send {STREAM} {flags}".split()).stdout)


def receiver(lab: Lab) -> str:
    return lab.plan.named("receiver")[0]


@contextmanager
def dumping(lab: Lab, counts: list[int]) -> Iterator[None]:
    """Adds what each end captured to `counts`. Its buffers are as large as the watcher's."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, ExitStack() as running:
        dumps = []
        for name in ("tx", receiver(lab)):
            flags = f"-p -n -Z root -B 32768 -i {name}-eth0 -w {folder}/{name} udp"
            dumps.append(
                running.enter_context(lab[name].popen(["tcpdump", *flags.split()], **PIPES))
            )
            running.callback(dumps[-1].kill)
        time.sleep(0.5)
        yield
        time.sleep(1.5)
        for dump in dumps:
            dump.terminate()
            counts += map(int, re.findall(r"(\d+) packets captured", dump.communicate()[1]))


def beside(name: str, lab: Lab, counts: list[int]) -> AbstractContextManager[object]:
    if name == "tcpdump":
        return dumping(lab, counts)
    return lab.watch() if name == "watcher" else nullcontext()


def flood(lab: Lab, payload: int) -> None:
    """The sender goes as fast as it can, and forwards each packet itself."""
    rates: dict[str, list[float]] = {"nothing": [], "watcher": [], "tcpdump": []}
    for _ in range(ROUNDS):
        for name, found in rates.items():
            counts = [FLOOD_PACKETS]
            earlier = len(lab.results.trials)
            with beside(name, lab, counts):
                sent = send(lab, payload, 10_000_000, FLOOD_PACKETS)
            counts += [
                trial.receivers[0].received for trial in lab.results.multicast_trials[earlier:]
            ]
            found.append(min(counts) / sent["duration_s"])
    told = ", ".join(f"{name} {median(found):,.0f}" for name, found in rates.items())
    ratio = median(rates["watcher"]) / median(rates["tcpdump"])
    print(f"packets/s of {payload} B seen at both ends: {told}; {ratio:.2f} times tcpdump")


def own_latency_us(lab: Lab) -> float:
    with lab[receiver(lab)].popen(["mcastperf", "recv", STREAM, "--json"], **PIPES) as listener:
        time.sleep(0.3)
        send(lab, 512, 1000, 1000)
        return float(json.loads(listener.communicate(timeout=30)[0])["latency_us"]["p50"])


def latency(lab: Lab) -> None:
    medians: dict[str, list[float]] = {"nothing": [], "watcher": [], "tcpdump": []}
    for _ in range(2 * ROUNDS):
        for name, found in medians.items():
            with beside(name, lab, []):
                found.append(own_latency_us(lab))
    plain = median(medians["nothing"])
    told = (
        f"{name} {median(found):.1f} µs ({median(found) / plain - 1:+.0%})"
        for name, found in medians.items()
    )
    print(f"the program's own median latency on {lab.plan.topology}: {', '.join(told)}")


def peak_of_taps_mb(lab: Lab) -> float:
    network, peaks = Path(f"/proc/{lab['tx'].pid}/ns/net"), []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (folder / "cmdline").read_bytes() == b"mcastperf\0tap\0" and network.samefile(
                folder / "ns/net"
            ):
                peaks += re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
    return max(map(int, peaks)) / 1024


def memory(lab: Lab) -> None:
    for count in (20_000, 2_000_000):
        with lab.watch():
            send(lab, 512, 100_000, count)
            print(f"the sender's watcher after {count:,} packets: {peak_of_taps_mb(lab):.1f} MB")


def main() -> None:
    with Lab("chain_a") as lab:
        # Without a member the receiver's kernel would have less to do, except under the watch.
        with lab[receiver(lab)].popen(["mcastperf", "watch", "224.1.2.3:9"], **PIPES) as member:
            for payload in (32, 1316):
                flood(lab, payload)
            member.kill()
        memory(lab)
        latency(lab)
    with Lab("chain_c") as lab:
        latency(lab)


if __name__ == "__main__":
    main()
