"""The kernel's settings that bear on results. Ansible also takes this file to hosts, for Python 3.8."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

# Queues between CPUs, socket buffers, TCP's conduct, and the size of the neighbour table.
_NAMES = (
    *("net.core.netdev_max_backlog", "net.core.netdev_budget", "net.core.default_qdisc"),
    *("net.core.rmem_default", "net.core.rmem_max", "net.core.wmem_default", "net.core.wmem_max"),
    *("net.core.optmem_max", "net.ipv4.udp_mem", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"),
    *("net.ipv4.tcp_congestion_control", "net.ipv4.neigh.default.gc_thresh3"),
)


def kernel_limits() -> dict[str, str]:
    """Returns the limits that can be read here: a container sees only some."""
    found = {}
    for name in _NAMES:
        with suppress(OSError):
            found[name] = " ".join(Path("/proc/sys", *name.split(".")).read_text().split())
    return found
