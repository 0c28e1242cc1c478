"""A delay of 10 ms by mcastwire, beside vde's wirefilter. Run: sudo .venv/bin/python benchmarks/wire_delay.py"""

import subprocess
import time
from statistics import median

from mcastlab import Lab
from mcastlab.results import Receiver
from mcastlab.system import programs

DELAY_MS, PPS, COUNT, PAYLOAD, ROUNDS = 10, 10_000, 30_000, 512, 3


def insert_wirefilter(lab: Lab) -> None:
    """Turns what p1 sends to p2 aside through wirefilter, much as the lab does with mcastwire."""
    node, out = lab["p1"], lab["p1"].interface("p2")
    node.must(
        ["ip", "-batch", "-"],
        [
            line
            for tap in ("near", "far")
            for line in (f"tuntap add {tap} mode tap", f"link set {tap} up")
        ],
    )
    node.start_daemon(
        ["vde_switch", "--hub", "--tap", "near", "--sock", "/run/vde"], stdin=subprocess.PIPE
    )
    deadline = time.monotonic() + 10
    while not node.path("/run/vde/ctl").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    node.start_daemon(
        ["wirefilter", "-v", "/run/vde:tap://far", "-d", str(DELAY_MS)], stdin=subprocess.PIPE
    )
    # Frames go on to p2 by a link of their own, or they would be turned aside again.
    far = lab.mininet["p2"]
    link = f"link add back type veth peer back address {far.MAC()} netns {far.inner_pid}"
    node.must(["ip", *link.split()])
    for name in ("p1", "p2"):
        lab[name].must(["ip", "link", "set", "back", "up"])
    for device, side, to in ((out, "egress", "near"), ("far", "ingress", "back")):
        turn = f"protocol ip u32 match u32 0 0 action mirred egress redirect dev {to}"
        script = [f"qdisc replace dev {device} clsact", f"filter add dev {device} {side} {turn}"]
        node.must(["tc", "-batch", "-"], script)


def measure(tool: str) -> Receiver:
    with Lab("chain_a", "unicast", impairer="userspace") as lab:
        if tool == "mcastwire":
            lab.impair("p1", "p2", delay=f"{DELAY_MS}ms")
        elif tool == "wirefilter":
            insert_wirefilter(lab)
        lab.probe()
        return lab.measure(payload=PAYLOAD, pps=PPS, count=COUNT).receivers[0]


def main() -> None:
    if programs.missing(["vde_switch", "wirefilter"]):
        raise SystemExit("vde is missing. Run: sudo scripts/setup --benchmarks")
    rounds = [
        {tool: measure(tool) for tool in ("nothing", "mcastwire", "wirefilter")}
        for _ in range(ROUNDS)
    ]
    base_us = median(round["nothing"].latency_us.p50 or 0 for round in rounds) + DELAY_MS * 1e3
    print(
        f"{DELAY_MS} ms at {PPS:,} packets/s of {PAYLOAD} B; errors are beyond the bare path's median latency"
    )
    errors = {}
    for tool in ("mcastwire", "wirefilter"):
        errors[tool] = (
            median(round[tool].latency_us.p50 or float("nan") for round in rounds) - base_us
        )
        tail = median(round[tool].latency_us.p99 or float("nan") for round in rounds) - base_us
        lost = sum(round[tool].lost for round in rounds)
        print(
            f"{tool:11} median {errors[tool]:+8.1f} µs ({errors[tool] / DELAY_MS / 10:+.2f} %), "
            f"p99 {tail:+8.1f} µs, lost {lost:,}"
        )
    print(
        f"mcastwire's median error is {abs(errors['mcastwire'] / errors['wirefilter']):.2f} times wirefilter's"
    )


if __name__ == "__main__":
    main()
