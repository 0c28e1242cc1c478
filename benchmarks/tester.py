"""mcastperf beside iperf3, iperf 2 and mgen. Run: sudo .venv/bin/python benchmarks/tester.py"""

import json
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from mcastlab import Lab, Topology
from mcastlab.system import programs

ROUNDS, SECONDS, PAYLOAD = 5, 2, 32
PACED_PPS, PACED_COUNT, PACED_PAYLOAD = 5000, 10_000, 200
_SO_TIMESTAMPNS, _SO_RCVBUFFORCE = 35, 33


def cable() -> Topology:
    net = Topology("cable")
    net.link(net.sender("tx"), net.receiver("rx"))
    return net


def in_turns(entrants: Mapping[str, Callable[[], float]], unit: str) -> None:
    """The first entrant is the peer."""
    rounds = [{name: measure() for name, measure in entrants.items()} for _ in range(ROUNDS)]
    typical = {name: median(round[name] for round in rounds) for name in entrants}
    for name, figure in typical.items():
        print(
            f"  {name:22} {figure:12,.1f} {unit} {figure / next(iter(typical.values())):7.2f} ×",
            flush=True,
        )


def small_packets(lab: Lab) -> None:
    def ours(count: int, gso: bool) -> float:
        (receiver,) = lab.udp(
            "tx", "rx", pps="max", count=count, payload=PAYLOAD, gso=gso
        ).receivers
        return (receiver.goodput_bps or 0) / 8 / PAYLOAD

    def theirs() -> float:
        return (
            lab.iperf3("tx", "rx", udp=True, bitrate=0, length=PAYLOAD, time=SECONDS).goodput_bps
            / 8
            / PAYLOAD
        )

    print(f"UDP packets of {PAYLOAD} B, delivered")
    entrants = {
        "iperf3": theirs,
        "mcastperf": lambda: ours(600_000, False),
        "mcastperf --gso": lambda: ours(5_000_000, True),
    }
    in_turns(entrants, "/s")


def tcp_goodput(lab: Lab) -> None:
    def ours(no_verify: bool) -> float:
        return lab.tcp("tx", "rx", duration=f"{SECONDS}s", no_verify=no_verify).goodput_bps / 1e9

    print("TCP goodput")
    entrants = {
        "iperf3": lambda: lab.iperf3("tx", "rx", time=SECONDS).goodput_bps / 1e9,
        "mcastperf --no-verify": lambda: ours(True),
        "mcastperf": lambda: ours(False),
    }
    in_turns(entrants, "Gbit/s")


def pacing_p99_us(lab: Lab, argv: list[str]) -> float:
    """How far the gaps are from what was asked for, by the receiving kernel's timestamps."""
    with lab["rx"].in_network(lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM)) as sink:
        sink.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        sink.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
        sink.bind(("", 5001))
        sink.settimeout(5)
        lab["tx"].run(argv, check=True, timeout=60)
        stamps = [
            struct.unpack("qq", sink.recvmsg(1, 64)[1][0][2]) for _ in range(PACED_COUNT - 100)
        ]
    # The first packets show how a tool starts, not how it paces.
    times = [(seconds - stamps[0][0]) * 1e6 + ns / 1e3 for seconds, ns in stamps[100:]]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return float(sorted(abs(gap - 1e6 / PACED_PPS) for gap in gaps)[len(gaps) * 99 // 100])


def pacing(lab: Lab) -> None:
    rx, pps, count, size = lab["rx"].address, PACED_PPS, PACED_COUNT, PACED_PAYLOAD
    commands = {
        "iperf 2": f"iperf -uc {rx} -l {size} -b {pps}pps -n {count * size} --no-udp-fin".split(),
        "mgen": [
            "mgen",
            "precise",
            "on",
            "event",
            f"ON 1 UDP DST {rx}/5001 PERIODIC [{pps} {size}] COUNT {count}",
        ],
        "mcastperf": f"mcastperf send {rx}:5001 --payload {size} --pps {pps} --count {count}".split(),
    }
    print(f"p99 pacing error at {pps:,} packets/s")
    in_turns({name: partial(pacing_p99_us, lab, argv) for name, argv in commands.items()}, "µs")


def many_connections(lab: Lab) -> None:
    def peak_mib(process: subprocess.Popen[bytes]) -> float:
        return (
            int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            / 1024
        )

    print("Connections at once, each sending 1 kB/s   errors   client MiB   server MiB")
    for count in (1, 2500, 5000, 10_000):
        options = f"--connections {count} --rate 8kbit --block 1kB --duration 10s --shutdown rude --json".split()
        with lab["rx"].popen(
            ["mcastperf", "server"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as server:
            if server.stderr:
                server.stderr.readline()
            with lab["tx"].popen(
                ["mcastperf", "tcp", str(lab["rx"].address), *options], stdout=subprocess.PIPE
            ) as client:
                time.sleep(9.5)
                peaks, found = (
                    (peak_mib(client), peak_mib(server)),
                    json.loads(client.communicate(timeout=60)[0]),
                )
            server.kill()
        errors = found["network_errors"] + found["data_errors"]
        print(
            f"  {found['most_in_flight']:6,} {errors:42} {peaks[0]:12.1f} {peaks[1]:12.1f}",
            flush=True,
        )


if __name__ == "__main__":
    if programs.missing(["iperf", "iperf3", "mgen"]):
        raise SystemExit("iperf or mgen is missing. Run: sudo scripts/setup --benchmarks")
    with Lab(cable(), "unicast") as live:
        for benchmark in (small_packets, tcp_goodput, pacing, many_connections):
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                benchmark(live)
