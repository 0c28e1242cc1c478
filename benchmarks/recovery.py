"""The recovering overlay beside RIST and SRT.

Run: sudo .venv/bin/python benchmarks/recovery.py [SECONDS [ROUNDS]]

Each carries mcastperf's stream of 1,000 packets/s of 1,316 bytes from tx to rx7 of chain_c, whose
six links between routers have 5 ms of delay, and the same loss in both directions. The overlay
resends in each tunnel. ristsender with ristreceiver, and srt-live-transmit, run on the two end
hosts, over plain routers, and take and give the stream on loopback.

All encrypt with AES-128, and have 250 ms to recover on top of the path's delay. RIST is told the
round trip and that nothing is reordered, and neither it nor SRT has a limit on resending that this
stream reaches. The eager RIST is told half the round trip, so it asks twice as often, and trades
bytes for loss. All connect before the links begin to lose. The stream runs for 2 s before the
packets that count, so that round trips are known, and for 1 s after them, so that a last loss is
noticed.

Loss and latency are from the receiver's record of each packet. Bytes are those of all frames that
the six links delivered in either direction, over those of the stream's own frames on six links
that lose nothing. Loss and bytes are over all rounds; latencies are the median of the rounds'.

RIST and SRT hold every packet for the whole time by design, which gives a decoder an even stream.
The overlay hands each over as soon as it can, and leaves that buffer to the application.
"""

import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from mcastlab import Lab
from mcastlab.measure.stream.records import read_records
from mcastlab.results import Spread
from mcastlab.system import programs

PPS, PAYLOAD, ALLOWED_MS, DELAY_MS = 1000, 1316, 250, 5
FRAME = PAYLOAD + 42
LEAD_IN, LEAD_OUT = 2 * PPS, PPS
ROUTER_LINKS = [(f"p{number}", f"p{number + 1}") for number in range(1, 7)]
ROUND_TRIP_MS = 2 * DELAY_MS * len(ROUTER_LINKS)
ENTRY, CARRIER_PORT, EXIT = "127.0.0.1:5000", 6000, "127.0.0.1:5002"
SECRET = "only-for-a-benchmark"
CONDITIONS: dict[str, dict[str, Any]] = {
    "no loss": {},
    "2 % loss": {"loss": "2%"},
    "2 % loss in bursts of 5": {"loss": "2%", "burst": 5},
}
# The commands for the receiving and the sending host, given the receiver's address.
Gateways = Callable[[str], tuple[list[str], list[str]]]


def rist(address: str, retry_ms: int = ROUND_TRIP_MS) -> tuple[list[str], list[str]]:
    options = (
        f"buffer={ALLOWED_MS}&rtt-min={retry_ms}&rtt-max={retry_ms}&reorder-buffer=1"
        f"&congestion-control=0&aes-type=128&secret={SECRET}"
    )
    quiet, where = ["-S", "0", "-v", "3"], f"{address}:{CARRIER_PORT}?{options}"
    return (
        ["ristreceiver", "-i", f"rist://@{where}", "-o", f"udp://{EXIT}", *quiet],
        ["ristsender", "-i", f"udp://@{ENTRY}", "-o", f"rist://{where}", *quiet],
    )


def srt(address: str) -> tuple[list[str], list[str]]:
    where = f"srt://{address}:{CARRIER_PORT}?latency={ALLOWED_MS}&pbkeylen=16&passphrase={SECRET}"
    program = ["srt-live-transmit", "-q", "-loglevel:fatal"]
    return (
        [*program, f"{where}&mode=listener", f"udp://{EXIT}"],
        [*program, f"udp://:{ENTRY.partition(':')[2]}?rcvbuf=4000000", f"{where}&mode=caller"],
    )


ENTRANTS: dict[str, tuple[dict[str, Any], Gateways | None]] = {
    "plain overlay": ({"mode": "overlay"}, None),
    "recovering overlay": ({"mode": "overlay", "recover": f"{ALLOWED_MS}ms"}, None),
    "RIST": ({"mode": "unicast"}, rist),
    "RIST, eager": ({"mode": "unicast"}, partial(rist, retry_ms=ROUND_TRIP_MS // 2)),
    "SRT": ({"mode": "unicast"}, srt),
}


@dataclass(frozen=True)
class Outcome:
    lost: int
    latency_ms: Spread
    bytes_ratio: float


def link_bytes(lab: Lab) -> int:
    return sum(
        int(lab[near].read_device(lab[near].interface(far), "statistics/rx_bytes"))
        for ends in ROUTER_LINKS
        for near, far in (ends, ends[::-1])
    )


def stream(lab: Lab, entry: str, way_out: str, count: int) -> dict[int, float]:
    """Sends that many packets, and returns the latency in ms of each that arrived."""
    with tempfile.TemporaryDirectory() as folder:
        records = Path(folder, "records.csv.gz")
        which = f"--stream={secrets.randbits(32)}"
        listen = ["mcastperf", "recv", way_out, which, "--control", "--records", str(records)]
        with lab["rx7"].popen(
            [*listen, "--wait=1s", "--json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as receiver:
            assert receiver.stdout is not None
            receiver.stdout.readline()
            traffic = [f"--pps={PPS}", f"--payload={PAYLOAD}", f"--count={count}", "--spin=25us"]
            lab["tx"].run(["mcastperf", "send", entry, which, *traffic], check=True)
            receiver.communicate(f"{count}\n", timeout=60)
        arrivals = reversed(read_records(records))
        return {each.seq: (each.received_ns - each.sent_ns) / 1e6 for each in arrivals}


def measure(entrant: str, impairments: dict[str, Any], count: int) -> Outcome:
    options, gateways = ENTRANTS[entrant]
    with Lab("chain_c", delay=f"{DELAY_MS}ms", announce=lambda message: None, **options) as lab:
        entry = way_out = f"{lab.plan.groups[0]}:5000"
        if gateways:
            entry, way_out = ENTRY, EXIT
            for name, argv in zip(("rx7", "tx"), gateways(lab.plan.address("rx7")), strict=True):
                lab[name].start_daemon(argv)
        deadline = time.monotonic() + 30
        while not stream(lab, entry, way_out, PPS // 5):
            if time.monotonic() > deadline:
                raise SystemExit(f"{entrant} carries nothing, even without loss.")
        for ends in ROUTER_LINKS if impairments else ():
            lab.impair(*ends, **impairments)
        before, total = link_bytes(lab), LEAD_IN + count + LEAD_OUT
        arrived = stream(lab, entry, way_out, total)
        carried = link_bytes(lab) - before
    counted = [arrived[seq] for seq in range(LEAD_IN, LEAD_IN + count) if seq in arrived]
    if (latency := Spread.of(counted)) is None:
        raise SystemExit(f"{entrant} delivered nothing.")
    return Outcome(count - len(counted), latency, carried / (total * FRAME * len(ROUTER_LINKS)))


def compare(title: str, count: int, rounds: int) -> None:
    """The entrants take turns, because a shared machine's speed drifts."""
    turns = [
        {name: measure(name, CONDITIONS[title], count) for name in ENTRANTS} for _ in range(rounds)
    ]
    print(f"\n{title:24} {f'lost of {count * rounds:,}':>16}   loss %   p50 ms   p99 ms  × bytes")
    for name in ENTRANTS:
        outcomes = [turn[name] for turn in turns]
        lost = sum(outcome.lost for outcome in outcomes)
        print(
            f"{name:24} {lost:16,} {100 * lost / count / rounds:8.4f}"
            f" {median(outcome.latency_ms.p50 for outcome in outcomes):8.2f}"
            f" {median(outcome.latency_ms.p99 for outcome in outcomes):8.2f}"
            f" {sum(outcome.bytes_ratio for outcome in outcomes) / rounds:8.3f}",
            flush=True,
        )


def main() -> None:
    if programs.missing(["ristsender", "ristreceiver", "srt-live-transmit"]):
        raise SystemExit("RIST or SRT is missing. Run: sudo scripts/setup --benchmarks")
    given = sys.argv[1:]
    if given[2:] or not all(word.isdecimal() and int(word) for word in given):
        raise SystemExit("usage: recovery.py [SECONDS [ROUNDS]], both whole numbers from 1 up")
    seconds, rounds = map(int, [*given, *["30", "3"][len(given) :]])
    for title in CONDITIONS:
        compare(title, seconds * PPS, rounds)


if __name__ == "__main__":
    main()
