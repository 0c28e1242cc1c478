"""Times one receiver's join and leave, by the frames that reach its own interface.

It runs on the node as a bare script, in any Python from 3.8 on, with the arguments DEVICE GROUP
[SOURCE]. Each line of its input is a JSON list of a method of `GroupListener` and its arguments, and is
answered by one line.
"""

from __future__ import annotations

import ctypes
import json
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

# The kernel has stamped each packet, so it does not matter when they are read.
_READING_GAP_S = 0.02
_SO_ATTACH_FILTER, _SO_TIMESTAMPNS, _EVERY_TYPE = 26, 35, 3
_JOIN_ANY, _JOIN_SOURCE = 42, 46


def _storage(address: str) -> bytes:
    family, offset = (socket.AF_INET6, 8) if ":" in address else (socket.AF_INET, 4)
    return (struct.pack("H", family).ljust(offset, b"\0") + ip_address(address).packed).ljust(
        128, b"\0"
    )


def _watching_socket(device: str, group: str) -> socket.socket:
    """Gets the UDP packets to that group, member or not. Its filter spares us all others."""
    # Load and compare: the protocol, then the last four bytes of the destination.
    protocol_at, tail_at = (6, 36) if ":" in group else (9, 16)
    tail = int.from_bytes(ip_address(group).packed[-4:], "big")
    program = [
        (0x30, 0, 0, protocol_at),
        (0x15, 0, 3, socket.IPPROTO_UDP),
        (0x20, 0, 0, tail_at),
        (0x15, 0, 1, tail),
        (6, 0, 0, 1),
        (6, 0, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    watcher = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, 0)
    watcher.setsockopt(
        socket.SOL_SOCKET,
        _SO_ATTACH_FILTER,
        struct.pack("HP", len(program), ctypes.addressof(code)),
    )
    watcher.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    watcher.bind((device, _EVERY_TYPE))
    return watcher


class GroupListener:
    def __init__(self, device: str, group: str, source: str | None = None) -> None:
        self._watcher = _watching_socket(device, group)
        family = socket.AF_INET6 if ":" in group else socket.AF_INET
        self._member = socket.socket(family, socket.SOCK_DGRAM)
        self._level = socket.IPPROTO_IPV6 if ":" in group else socket.IPPROTO_IP
        self._option = _JOIN_SOURCE if source else _JOIN_ANY
        self._request = struct.pack("I0P", socket.if_nametoindex(device)) + _storage(group)
        self._request += _storage(source) if source else b""
        self._first_ns = self._last_ns = 0

    def _watch(self, seconds: float, is_done: Callable[[], object] = bool) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(_READING_GAP_S)
            with suppress(BlockingIOError):
                while True:
                    whole_s, nanoseconds = struct.unpack(
                        "ll", self._watcher.recvmsg(1, 64)[1][0][2]
                    )
                    self._last_ns = whole_s * 10**9 + nanoseconds
                    self._first_ns = self._first_ns or self._last_ns
            if is_done():
                return

    def listen(self, seconds: float) -> bool:
        """Waits, and says whether any packet has come yet."""
        self._watch(seconds)
        return bool(self._first_ns)

    def join(self, timeout_s: float) -> int | None:
        """Returns the nanoseconds until the first packet, if one comes."""
        joined_ns = time.time_ns()
        self._member.setsockopt(self._level, self._option, self._request)
        self._watch(timeout_s, lambda: self._first_ns)
        return self._first_ns - joined_ns if self._first_ns else None

    def leave(self, timeout_s: float, quiet_s: float) -> int | None:
        """Returns the nanoseconds until the last packet, if none then comes for `quiet_s`."""

        def is_quiet() -> bool:
            return time.time_ns() - self._last_ns > quiet_s * 1e9

        self._watch(_READING_GAP_S)
        left_ns = time.time_ns()
        self._member.close()
        self._watch(timeout_s, is_quiet)
        return self._last_ns - left_ns if self._first_ns and is_quiet() else None


if __name__ == "__main__":
    listener = GroupListener(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(listener, method)(*arguments)), flush=True)
