"""Just enough rtnetlink for qdiscs, and to copy a NIC's settings out of the kernel and back in.

Ansible also takes this file to hosts, so it suits Python 3.8 and needs no library.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterable, Iterator

# The message types that create each kind of object. The type plus 2 reads one.
LINK, ADDRESS, ROUTE, NEIGHBOUR, QDISC, CLASS, FILTER = 16, 20, 24, 28, 36, 40, 44
# The length of the fixed part that comes before each kind's attributes.
FIXED = {LINK: 16, ADDRESS: 8, ROUTE: 12, NEIGHBOUR: 12, QDISC: 20, CLASS: 20, FILTER: 20}
ROOT, _CLSACT = 0xFFFFFFFF, 0xFFFFFFF1
_QDISC_KIND = 1
_HEADER = struct.Struct("IHHII")
_ERROR, _DONE = 2, 3
_REQUEST, _ACK, _DUMP, _CREATE = 0x1, 0x4, 0x300, 0x400


def _ask(kind: int, flags: int, body: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        link.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 1, 0) + body)
        while True:
            data = link.recv(1 << 16)
            while data:
                length, answer = _HEADER.unpack_from(data)[:2]
                if answer in (_ERROR, _DONE):
                    code = -struct.unpack_from("i", data, _HEADER.size)[0]
                    if code > 0:
                        raise OSError(code, os.strerror(code))
                    return
                yield data[_HEADER.size : length]
                data = data[(length + 3) & ~3 :]


def dump(kind: int, fixed: bytes = b"") -> list[bytes]:
    return list(_ask(kind + 2, _DUMP, fixed.ljust(FIXED[kind], b"\0")))


def get(kind: int, body: bytes) -> bytes:
    return next(_ask(kind + 2, _ACK, body))


def create(kind: int, body: bytes, flags: int = 0) -> None:
    list(_ask(kind, _ACK | _CREATE | flags, body))


def qdiscs() -> tuple[list[bytes], list[tuple[int, str]]]:
    """Returns the qdiscs of this thread's network namespace, and its interfaces' names by index."""
    return dump(QDISC), socket.if_nameindex()


def add_clsact(devices: Iterable[str]) -> None:
    """Gives devices of this thread's network namespace the qdisc that holds tc filters."""
    for device in devices:
        header = tc_header(socket.if_nametoindex(device), _CLSACT, _CLSACT & 0xFFFF0000)
        create(QDISC, header + packed({_QDISC_KIND: b"clsact\0"}))


def attributes(kind: int, message: bytes) -> dict[int, bytes]:
    return unpacked(message[FIXED[kind] :])


def nested(data: bytes) -> dict[int, bytes]:
    """Returns attributes by number, without the flags that the kernel may add to a number."""
    return {name & 0x3FFF: value for name, value in unpacked(data).items()}


def unpacked(data: bytes) -> dict[int, bytes]:
    found = {}
    while len(data) >= 4:
        length, name = struct.unpack_from("HH", data)
        found[name] = data[4:length]
        data = data[max(4, (length + 3) & ~3) :]
    return found


def packed(fields: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack("HH", 4 + len(value), name) + value + bytes(-len(value) % 4)
        for name, value in fields.items()
    )


def number(data: bytes, offset: int = 0) -> int:
    return int(struct.unpack_from("I", data, offset)[0])


def tc_header(index: int, parent: int = 0, handle: int = 0) -> bytes:
    return struct.pack("4xiII4x", index, handle, parent)
