"""Lists of trials by name, or from a file."""

from pathlib import Path

from mcastlab.spec.profile_csv import read_profile
from mcastlab.spec.traffic import Traffic

BUILT_IN_PROFILES = ("quick", "thesis")
# An emulated CPU forwards about 9,000 packets a second in all.
_EMULATED_SLOWDOWN = 40
_QUICK = ((32, 8000), (512, 5000), (1024, 3000))

# The thesis's table 2.1. By payload and load in Mbit/s, as the thesis labels them: the gap between
# two frames in bit times, and the number of packets.
_THESIS = {
    (32, 1.0): (61_000, 8000),
    (32, 5.0): (11_600, 40_000),
    (32, 10.0): (5500, 80_000),
    (32, 24.8): (1720, 130_000),
    (32, 49.6): (485, 130_000),
    (512, 1.0): (430_000, 1200),
    (512, 24.8): (12_500, 28_000),
    (512, 49.6): (4000, 56_000),
    (512, 75.2): (1100, 85_000),
    (512, 84.8): (450, 95_000),
    (1024, 1.0): (830_000, 600),
    (1024, 24.8): (24_000, 15_000),
    (1024, 49.6): (7700, 29_000),
    (1024, 75.2): (2250, 44_000),
    (1024, 84.8): (960, 50_000),
}
# For each of those payloads, the length of the thesis's frame without its CRC.
_FRAME_BYTES = {32: 79, 512: 559, 1024: 1071}
_FRAME_HEADER_BYTES, _PREAMBLE_AND_CRC_BYTES = 14 + 20 + 8, 12


def thesis_rows() -> dict[tuple[int, float], Traffic]:
    """Returns the thesis's traffic by payload and load, timed as on its 100 Mbit/s Ethernet."""
    rows = {}
    for (payload, load), (gap, count) in _THESIS.items():
        frame = _FRAME_BYTES[payload]
        pps = 1e8 / (8 * (frame + _PREAMBLE_AND_CRC_BYTES) + gap)
        rows[payload, load] = Traffic.of(frame - _FRAME_HEADER_BYTES, pps, count)
    return rows


def load_profile(source: str, is_emulated: bool = False) -> list[Traffic]:
    if source == "quick":
        slowdown = _EMULATED_SLOWDOWN if is_emulated else 1
        return [Traffic.of(size, pps / slowdown) for size, pps in _QUICK]
    return list(thesis_rows().values()) if source == "thesis" else read_profile(Path(source))
