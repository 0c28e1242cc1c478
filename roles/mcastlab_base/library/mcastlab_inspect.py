"""Tells what a host has and can do. It changes nothing: abilities are tried in a scratch namespace."""

from __future__ import annotations

import fcntl
import os
import platform
import re
import shutil
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils import mcastlab_host as host
from ansible.module_utils import mcastlab_netlink as netlink
from ansible.module_utils import mcastlab_nics as nics
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.mcastlab_limits import kernel_limits

_MRT_INIT, _MRT_PIM, _TUNSETIFF, _TAP = 200, 208, 0x400454CA, 0x1002
_NETLINK_NETFILTER = 12


def _ssh_addresses() -> list[str]:
    """Returns the addresses of ssh's two ends. sudo hides them, but not from our ancestors."""
    pid = os.getpid()
    while pid > 1:
        found = re.search(
            rb"(?:^|\0)SSH_CONNECTION=(\S+) \d+ (\S+)", Path(f"/proc/{pid}/environ").read_bytes()
        )
        if found:
            return [field.decode().partition("%")[0] for field in found.groups()]
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return []


def _ssh_nics() -> list[str]:
    """Returns the NIC with the address that ssh has reached, and the NIC that leads back."""
    indexes = []
    with suppress(OSError, ValueError, KeyError):
        client, ours = _ssh_addresses()
        family = socket.AF_INET6 if ":" in ours else socket.AF_INET
        for message in netlink.dump(netlink.ADDRESS):
            if (
                socket.inet_pton(family, ours)
                in netlink.attributes(netlink.ADDRESS, message).values()
            ):
                indexes.append(netlink.number(message, 4))
        target = socket.inet_pton(family, client)
        route = netlink.get(
            netlink.ROUTE,
            struct.pack("BB10x", family, 8 * len(target)) + netlink.packed({1: target}),
        )
        indexes.append(netlink.number(netlink.attributes(netlink.ROUTE, route)[nics.ROUTE_DEVICE]))
    return [socket.if_indextoname(index) for index in indexes]


def _nic_obstacles(wanted: list[str]) -> dict[str, str]:
    present, lent, ssh = [name for _, name in socket.if_nameindex()], host.lent_nics(), _ssh_nics()
    found: dict[str, str | None] = {}
    for name in wanted:
        if name in ssh:
            found[name] = "carries the ssh connection, which the lab would cut"
        elif name in present:
            found[name] = nics.obstacle(name)
        elif name not in lent:
            found[name] = f"does not exist. There are: {', '.join(sorted([*present, *lent]))}"
    return {name: reason for name, reason in found.items() if reason}


def _route(family: int, protocol: int, level: int, *options: int) -> None:
    with socket.socket(family, socket.SOCK_RAW, protocol) as control:
        for option in options:
            control.setsockopt(level, option, 1)


def _tap() -> None:
    with Path("/dev/net/tun").open("r+b", buffering=0) as device:
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", b"trial", _TAP))


def _nftables(family: str, hook: str, rules: str) -> None:
    if shutil.which("nft"):
        chain = f"chain c {{ type filter hook {hook} priority 0; {rules}; }}"
        host.run("nft", "-f", "-", script=[f"table {family} trial {{", chain, "}"])
    else:
        socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER).close()


_IGMP = (socket.AF_INET, socket.IPPROTO_IGMP, socket.IPPROTO_IP, _MRT_INIT)
_ATTEMPTS: dict[str, Callable[[], None]] = {
    "namespaces": lambda: None,
    "tap": _tap,
    "vxlan": lambda: host.run("ip", "link", "add", "type", "vxlan", "id", "1", "dstport", "4789"),
    "wireguard": lambda: host.run("ip", "link", "add", "type", "wireguard"),
    "multicast_routing": lambda: _route(*_IGMP),
    "multicast_routing_ipv6": lambda: _route(
        socket.AF_INET6, socket.IPPROTO_ICMPV6, socket.IPPROTO_IPV6, _MRT_INIT
    ),
    "pim": lambda: _route(*_IGMP, _MRT_PIM),
    "netem": lambda: netlink.create(
        netlink.QDISC,
        netlink.tc_header(1, netlink.ROOT)
        + netlink.packed({1: b"netem\0", 2: struct.pack("6I", 0, 1000, 0, 0, 0, 0)}),
    ),
    "nftables": lambda: _nftables("ip", "prerouting", 'dup to ip daddr device "lo"'),
    "nftables_egress": lambda: _nftables(
        "netdev", 'egress device "lo"', 'dup to "lo"; fwd to "lo"'
    ),
}


def _obstacle(attempt: Callable[[], None]) -> str | None:
    try:
        with host.coming_back():
            host.check_call(host.libc.unshare(host.CLONE_NEWNET))
            attempt()
    except (OSError, host.HostError) as error:
        return getattr(error, "strerror", None) or str(error).partition("\n")[0]
    return None


def _first_match(pattern: str, path: str) -> str | None:
    found = (
        re.search(pattern, Path(path).read_text(), re.MULTILINE) if Path(path).exists() else None
    )
    return found[1] if found else None


def _installed_programs() -> str:
    """Returns the programs' names as one text, which Ansible passes on much faster than a list."""
    folders = (Path(folder) for folder in os.environ["PATH"].split(":") if folder.startswith("/"))
    paths = (path for folder in folders for path in folder.glob("*") if os.access(path, os.X_OK))
    return " ".join(
        sorted({path.name for path in paths if re.fullmatch(r"[\w.+-]+", path.name, re.ASCII)})
    )


def inspect(module: AnsibleModule) -> dict[str, Any]:
    return {
        "facts": {
            "is_root": os.geteuid() == 0,
            "nic_obstacles": _nic_obstacles(module.params["nics"]),
            "obstacles": {name: _obstacle(attempt) for name, attempt in _ATTEMPTS.items()},
            "programs": _installed_programs(),
            "copied": [
                path.name for path in host.PROGRAMS.glob("*") if path.name != "mcastlab-exec"
            ],
            "architecture": platform.machine(),
            "system": _first_match(r'^PRETTY_NAME="?([^"\n]+)', "/etc/os-release")
            or platform.system(),
            "linux": platform.release(),
            "python": platform.python_version(),
            "cpu_model": _first_match(r"^model name\s*:\s*(.+)$", "/proc/cpuinfo")
            or platform.machine(),
            "kernel_limits": kernel_limits(),
            "cpus": len(os.sched_getaffinity(0)),
        }
    }


if __name__ == "__main__":
    host.serve({"nics": {"type": "list", "elements": "str", "default": []}}, inspect)
