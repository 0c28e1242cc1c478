"""VXLAN, WireGuard and OpenVPN beside mcastrelay.

Run: sudo .venv/bin/python benchmarks/overlays.py [ROUNDS [TOPOLOGY...]]
"""

import sys
from typing import Any

from relay import measure

from mcastlab.system import abilities
from mcastlab.system.environment import program_version

# Below what the slowest of them carries.
FIRST_PPS = 3000
ENTRANTS: dict[str, dict[str, Any]] = {
    "mcastrelay": {},
    "VXLAN": {"forwarder": "vxlan"},
    f"wireguard-go {program_version('wireguard-go')}": {
        "forwarder": "wireguard",
        "implementation": "go",
    },
    "OpenVPN": {"forwarder": "openvpn"},
    "OpenVPN over TCP": {"forwarder": "openvpn", "tunnel": "tcp"},
}
if not abilities.lack("wireguard"):
    ENTRANTS["WireGuard in the kernel"] = {"forwarder": "wireguard", "implementation": "kernel"}


def compare(topology: str, rounds: int) -> None:
    """Prints a table in Markdown, with each figure's ratio to mcastrelay's."""
    entrants = {name: {"mode": "overlay", **options} for name, options in ENTRANTS.items()}
    typical = measure(entrants, topology, rounds, FIRST_PPS)
    print(f"\n| `{topology}` | 32 B | × relay | 1024 B | × relay | Latency | × relay |")
    print("| --- " * 7 + "|")
    for name, medians in typical.items():
        cells = (
            f"{medians[key]:,.0f}{unit} | {medians[key] / typical['mcastrelay'][key]:.2f}"
            for key, unit in (("32", ""), ("1024", ""), ("latency", " µs"))
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    for graph in sys.argv[2:] or ("tree_e",):
        compare(graph, int(sys.argv[1]) if len(sys.argv) > 1 else 2)
