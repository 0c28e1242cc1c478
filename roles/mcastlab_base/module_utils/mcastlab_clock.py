"""This host's clock: what chrony or PTP say of it, and what frames from its neighbours show."""

from __future__ import annotations

import os
import re
import shutil
import socket
import struct
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.mcastlab_host import HostError, inside, run

# IEEE's second type for experiments.
ETHERTYPE = 0x88B6
SOL_PACKET, PAST_QDISCS = 263, 20
_SO_TIMESTAMPNS = 35
_STAMP = struct.Struct("!q32s")
_OWN_REFERENCE = "7F7F0101"


def _shift_ns() -> int:
    """Returns the shift that lets one machine stand for two with different clocks."""
    found = re.fullmatch(r"([-+]?[\d.]+)(us|ms|s)", os.environ.get("MCASTPERF_CLOCK_SHIFT", ""))
    return round(float(found[1]) * {"us": 1e3, "ms": 1e6, "s": 1e9}[found[2]]) if found else 0


SHIFT_NS = _shift_ns()


def now_ns() -> int:
    return time.time_ns() + SHIFT_NS


def kernel_identity() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _by_chrony() -> dict[str, Any] | None:
    fields = run("chronyc", "-c", "-n", "tracking").strip().split(",")
    if fields[-1] == "Not synchronised":
        return None
    error_s = abs(float(fields[4])) + float(fields[10]) / 2 + float(fields[11])
    reference = "own" if fields[0] == _OWN_REFERENCE else "UTC"
    return {"source": "chrony", "error_ns": round(error_s * 1e9), "reference": reference}


def _gap_to_nic_clock_ns() -> int:
    """Returns the gap to the NIC's clock, which PTP sets whole seconds ahead, on TAI."""
    gaps = []
    for device in Path("/dev").glob("ptp[0-9]*"):
        with device.open("rb") as clock:
            before, nic, after = (
                time.time_ns(),
                time.clock_gettime_ns(~clock.fileno() << 3 | 3),
                time.time_ns(),
            )
        gaps.append(
            abs((nic - before + 500_000_000) % 1_000_000_000 - 500_000_000) + after - before
        )
    return min(gaps, default=0)


def _by_ptp() -> dict[str, Any] | None:
    text = run("pmc", "-u", "-b", "0", "GET CURRENT_DATA_SET", "GET PARENT_DATA_SET")
    fields = dict(re.findall(r"^\s+(\w+)\s+(\S+)$", text, re.MULTILINE))
    steps, delay_ns = int(fields["stepsRemoved"]), abs(float(fields["meanPathDelay"]))
    if steps and not delay_ns:
        # It has chosen a master, and measured nothing yet.
        return None
    # Each link to the master may be as lopsided as its whole delay.
    error_ns = abs(float(fields["offsetFromMaster"])) + steps * delay_ns
    return {
        "source": "ptp",
        "error_ns": round(error_ns) + _gap_to_nic_clock_ns(),
        "reference": fields["grandmasterIdentity"],
    }


def disciplines() -> list[dict[str, Any]]:
    """Returns how far each daemon that keeps this clock says it may be from its reference."""
    found = []
    for program, ask in (("pmc", _by_ptp), ("chronyc", _by_chrony)):
        with suppress(HostError, OSError, LookupError, ValueError, subprocess.SubprocessError):
            found.append(ask() if shutil.which(program) else None)
    return [reading for reading in found if reading]


class Beacon:
    """Exchanges stamped frames with a node's neighbours, past the qdiscs that impair its links."""

    def __init__(self, node: str, ports: list[dict[str, str]]) -> None:
        self._node, self._ports = node, ports
        with inside(node):
            self._socket = socket.socket(
                socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETHERTYPE)
            )
        self._socket.setblocking(False)
        self._socket.setsockopt(SOL_PACKET, PAST_QDISCS, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    def close(self) -> None:
        self._socket.close()

    def send(self) -> None:
        """Sends a frame on each port. The caller must be inside the node."""
        for port in self._ports:
            to = (port["name"], ETHERTYPE, 0, 0, bytes.fromhex(port["peer_mac"].replace(":", "")))
            with suppress(OSError):
                self._socket.sendto(_STAMP.pack(now_ns(), self._node.encode()), to)

    def most_ahead_ns(self) -> dict[str, int]:
        """Returns how far our clock can be ahead of each neighbour's, by the frames since the last call."""
        least: dict[str, int] = {}
        with suppress(BlockingIOError):
            while True:
                frame, notes, _, _ = self._socket.recvmsg(128, 64)
                if len(frame) >= _STAMP.size and notes:
                    seconds, nanoseconds = struct.unpack("ll", notes[0][2])
                    sent_ns, padded = _STAMP.unpack_from(frame)
                    name = padded.rstrip(b"\0").decode(errors="replace")
                    gap_ns = seconds * 10**9 + nanoseconds + SHIFT_NS - sent_ns
                    least[name] = min(gap_ns, least.get(name, gap_ns))
        return least
