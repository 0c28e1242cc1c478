"""Lends a NIC to a node, and gives it back as it was. A move between namespaces wipes its settings."""

from __future__ import annotations

import errno
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils import mcastlab_netlink as netlink
from ansible.module_utils.mcastlab_host import (
    CLONE_NEWNET,
    NODES,
    check_call,
    coming_back,
    has_namespace,
    inside,
    libc,
    load,
    namespace,
    run,
    store,
)
from ansible.module_utils.mcastlab_netlink import (
    ADDRESS,
    CLASS,
    FILTER,
    NEIGHBOUR,
    QDISC,
    ROUTE,
    number,
)

ROUTE_DEVICE, _ROUTE_GATEWAY, _ROUTE_PATHS = 4, 5, 9
_BY_KERNEL, _BY_ADVERTISEMENT, _CLONED, _ON_LINK, _PERMANENT = 2, 9, 0x200, 0x4, 0x80
_TC_KIND, _TC_OPTIONS = 1, 2
_CLSACT_PARENTS = (0xFFFFFFF2, 0xFFFFFFF3)
_WITH_OWN_CLASSES = (b"htb\0", b"hfsc\0", b"drr\0", b"qfq\0")
_HTB_VERSIONS = (struct.pack("I", 0x30011), struct.pack("I", 3))
IS_UP = 0x1


def _of_device(kind: int, index: int) -> list[bytes]:
    messages = netlink.dump(kind, netlink.tc_header(index) if kind == CLASS else b"")
    if kind == ROUTE:
        wanted = struct.pack("I", index)
        return [
            message
            for message in messages
            if netlink.attributes(ROUTE, message).get(ROUTE_DEVICE) == wanted
        ]
    return [message for message in messages if number(message, 4) == index]


def _path_devices(paths: bytes) -> list[int]:
    """Returns the devices of a route with several next hops."""
    length = struct.unpack_from("H", paths)[0] if paths else 0
    return [number(paths, 4), *_path_devices(paths[(length + 3) & ~3 :])] if length else []


def obstacle(name: str) -> str | None:
    """Returns what the host does with a NIC that could not be put back afterwards."""
    folder, index = Path("/sys/class/net", name), socket.if_nametoindex(name)
    if (folder / "type").read_text().strip() != "1" or (folder / "wireless").exists():
        return "is no wired Ethernet interface"
    for upper in folder.glob("upper_*"):
        return f"is in use by {upper.name[len('upper_') :]}"
    parents = [0, *_CLSACT_PARENTS, *(number(qdisc, 8) for qdisc in _of_device(QDISC, index))]
    if any(netlink.dump(FILTER, netlink.tc_header(index, parent)) for parent in parents):
        return "has tc filters"
    if any(
        index in _path_devices(netlink.attributes(ROUTE, route).get(_ROUTE_PATHS, b""))
        for route in netlink.dump(ROUTE)
    ):
        return "carries a route with several next hops"
    shaping = [message for message in _messages(index) if message[0] in (QDISC, CLASS)]
    with coming_back():
        # A rehearsal, on the loopback of a scratch namespace.
        check_call(libc.unshare(CLONE_NEWNET) if shaping else 0)
        return "has a qdisc that could not be put back" if _replay(shaping, 1) else None


def _sysctl_folders(name: str) -> list[Path]:
    return [
        Path("/proc/sys/net", ip, kind, name)
        for ip in ("ipv4", "ipv6")
        for kind in ("conf", "neigh")
    ]


def _read_sysctls(name: str) -> dict[str, str]:
    found = {}
    for path in (path for folder in _sysctl_folders(name) for path in sorted(folder.glob("*"))):
        with suppress(OSError):
            found[str(path)] = path.read_text()
    return found


def _messages(index: int) -> list[tuple[int, bytes]]:
    """Returns what somebody has set, and the kernel would not make again by itself."""
    routes = [
        route
        for route in _of_device(ROUTE, index)
        if route[5] not in (_BY_KERNEL, _BY_ADVERTISEMENT) and not number(route, 8) & _CLONED
    ]
    classes = [
        traffic_class
        for traffic_class in _of_device(CLASS, index)
        if netlink.attributes(CLASS, traffic_class)[_TC_KIND] in _WITH_OWN_CLASSES
    ]
    kinds = {
        ADDRESS: _of_device(ADDRESS, index),
        # A gateway must be reachable first.
        ROUTE: sorted(routes, key=lambda route: _ROUTE_GATEWAY in netlink.attributes(ROUTE, route)),
        NEIGHBOUR: [
            neighbour
            for neighbour in _of_device(NEIGHBOUR, index)
            if neighbour[0] != socket.AF_BRIDGE and neighbour[8] & _PERMANENT
        ],
        QDISC: [qdisc for qdisc in _of_device(QDISC, index) if number(qdisc, 8)],
        CLASS: classes,
    }
    return [(kind, message) for kind, messages in kinds.items() for message in messages]


def lend(name: str, node: str, lent_as: str, mac: str, mtu: int) -> None:
    folder = Path("/sys/class/net", name)
    saved: dict[str, Any] = {
        setting: (folder / setting).read_text().strip() for setting in ("address", "mtu", "flags")
    }
    saved.update(name=name, lent_as=lent_as, sysctls=_read_sysctls(name))
    saved["messages"] = [
        (kind, message.hex()) for kind, message in _messages(socket.if_nametoindex(name))
    ]
    # Noted first, so that whatever happens next can be undone.
    store(NODES / node / f"nic-{lent_as}", saved)
    run("ip", "link", "set", "dev", name, "down")
    run("ip", "link", "set", "dev", name, "netns", namespace(node), "name", lent_as)
    run("ip", "-n", namespace(node), "link", "set", "dev", lent_as, "address", mac, "mtu", str(mtu))


def _for_device(kind: int, message: bytes, index: int) -> bytes:
    """Turns a dumped message into a request, for a device whose index may have changed."""
    fixed, fields = message[: netlink.FIXED[kind]], netlink.attributes(kind, message)
    if kind == ROUTE:
        fields[ROUTE_DEVICE] = struct.pack("I", index)
        return b"".join(
            [fixed[:8], struct.pack("I", number(fixed, 8) & _ON_LINK), netlink.packed(fields)]
        )
    if kind in (QDISC, CLASS):
        settings = {
            name: value
            for name, value in fields.items()
            if name & 0x3FFF in (_TC_KIND, _TC_OPTIONS)
        }
        if kind == QDISC and settings[_TC_KIND] == b"htb\0":
            # It tells its version in another form than it takes it in.
            settings[_TC_OPTIONS] = settings[_TC_OPTIONS].replace(*_HTB_VERSIONS, 1)
        return b"".join(
            [
                netlink.tc_header(index, number(fixed, 12), number(fixed, 8)),
                netlink.packed(settings),
            ]
        )
    return fixed[:4] + struct.pack("I", index) + message[8:]


def _replay(messages: list[tuple[int, bytes]], index: int) -> list[str]:
    """Sends the messages in rounds, as a class needs its qdisc, and a qdisc may need a class."""
    while True:
        failed = []
        for kind, message in messages:
            try:
                netlink.create(kind, _for_device(kind, message, index))
            except OSError as error:
                if error.errno != errno.EEXIST:
                    failed.append(((kind, message), error.strerror))
        if len(failed) in (0, len(messages)):
            names = {ADDRESS: "an address", ROUTE: "a route", NEIGHBOUR: "a neighbour"}
            return [f"{names.get(kind, 'a qdisc')} ({reason})" for (kind, _), reason in failed]
        messages = [what for what, _ in failed]


def give_back(node: str, note: Path) -> list[str]:
    """Returns what could not be put back."""
    saved = load(note)
    name = saved["name"]
    if has_namespace(node):
        with inside(node):
            is_there = saved["lent_as"] in (present for _, present in socket.if_nameindex())
        if is_there:
            link = ["ip", "-n", namespace(node), "link", "set", "dev", saved["lent_as"]]
            run(*link, "down", "nomaster")
            run(*link, "netns", str(os.getpid()), "name", name)
    if not Path("/sys/class/net", name).exists():
        return [f"{name} itself, which is gone"]
    run("ip", "link", "set", "dev", name, "address", saved["address"], "mtu", saved["mtu"])
    for path, value in saved["sysctls"].items():
        with suppress(OSError):
            if Path(path).read_text() != value:
                Path(path).write_text(value)
    if int(saved["flags"], 16) & IS_UP:
        run("ip", "link", "set", "dev", name, "up")
    messages = [(kind, bytes.fromhex(message)) for kind, message in saved["messages"]]
    return [f"{what} of {name}" for what in _replay(messages, socket.if_nametoindex(name))]
