"""mcastperf inspect beside tshark, on a million packets. Run: .venv/bin/python benchmarks/inspection.py"""

import re
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from mcastlab.system import programs

PACKETS, LOST_EVERY, ROUNDS, PORT = 1_000_000, 1000, 3, 5000
TS_IN_EACH = 7


def write_capture(path: Path) -> None:
    """MPEG-TS in RTP at 1,000 packets/s, with one in a thousand left out."""
    ts = [bytes([0x47, 1, 0, 0x10 | counter]) + bytes([counter]) * 184 for counter in range(16)]
    media = [b"".join(ts[(first + n) % 16] for n in range(TS_IN_EACH)) for first in range(16)]
    udp_bytes = 8 + 12 + len(media[0])
    headers = bytes.fromhex("01005e010101 020000000001 0800")
    headers += struct.pack("!BxHxxxxBBxx", 0x45, 20 + udp_bytes, 64, 17)
    headers += bytes([10, 0, 0, 1, 239, 1, 1, 1]) + struct.pack("!HHHxx", PORT, PORT, udp_bytes)
    numbers = (n for n in range(2 * PACKETS) if n % LOST_EVERY != LOST_EVERY // 2)
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 1))
        for _, number in zip(range(PACKETS), numbers, strict=False):
            rtp = struct.pack("!BBHII", 0x80, 33, number % 65_536, 90 * number, 1)
            frame = headers + rtp + media[TS_IN_EACH * number % 16]
            time_s, time_ms = divmod(number, 1000)
            file.write(struct.pack("<4I", time_s, 1000 * time_ms, len(frame), len(frame)) + frame)


def timed(argv: list[str]) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        argv, capture_output=True, text=True, check=True, env=programs.environment()
    )
    return time.perf_counter() - start, done.stdout


def main() -> None:
    if programs.missing(["tshark"]):
        raise SystemExit("tshark is missing. Run: sudo scripts/setup --benchmarks")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        write_capture(path := Path(folder, "million.pcap"))
        ours = ["mcastperf", "inspect", str(path), "--json"]
        theirs = ["tshark", "-nqr", str(path), f"-dudp.port=={PORT},rtp", "-zrtp,streams"]
        commands = {
            "mcastperf": ours,
            "tshark": theirs,
            "tshark without MPEG-TS": [*theirs, "--disable-protocol=mp2t"],
        }
        rounds = [{name: timed(argv) for name, argv in commands.items()} for _ in range(ROUNDS)]
    times_s = {name: median(each[name][0] for each in rounds) for name in commands}
    for name, (_, printed) in rounds[0].items():
        lost = re.findall(r'"lost":(\d+)' if name == "mcastperf" else r"(\d+) \(", printed)[0]
        ratio = times_s[name] / times_s["mcastperf"]
        print(f"{name:24}{times_s[name]:7.2f} s, {ratio:5.1f} times ours, lost {lost}")


if __name__ == "__main__":
    main()
