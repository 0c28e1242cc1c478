"""Counts the UDP packets for one port that reach some interfaces, whether or not a socket wants them.

Ansible also takes this file to hosts, so it suits Python 3.8.
"""

from __future__ import annotations

import ctypes
import socket
import struct

_SO_ATTACH_FILTER, _SOL_PACKET, _PACKET_STATISTICS = 26, 263, 6
_IPV4, _IPV6, _FRAGMENT = 0x0800, 0x86DD, 44
# Classic BPF: loads of a byte and of a half word, two comparisons, and the verdict.
_BYTE, _HALF, _HALF_AFTER_X, _HEADER_LENGTH_TO_X = 0x30, 0x28, 0x48, 0xB1
_IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x15, 0x45, 0x06


def _program(port: int, is_ipv6: bool) -> list[tuple[int, int, int, int]]:
    """Returns the filter. A step is an operation, its jumps if true and if false, and an operand.

    Of a packet's fragments only the first has the port, so it counts once.
    """
    if is_ipv6:
        finding_the_port = [
            (_BYTE, 0, 0, 6),
            (_IF_EQUAL, 0, 2, socket.IPPROTO_UDP),
            (_HALF, 0, 0, 42),
            (_IF_EQUAL, 7, 8, port),
            (_IF_EQUAL, 0, 7, _FRAGMENT),
            (_BYTE, 0, 0, 40),
            (_IF_EQUAL, 0, 5, socket.IPPROTO_UDP),
            (_HALF, 0, 0, 42),
            (_IF_ANY_BIT, 3, 0, 0xFFF8),
            (_HALF, 0, 0, 50),
        ]
    else:
        finding_the_port = [
            (_BYTE, 0, 0, 9),
            (_IF_EQUAL, 0, 6, socket.IPPROTO_UDP),
            (_HALF, 0, 0, 6),
            (_IF_ANY_BIT, 4, 0, 0x1FFF),
            (_HEADER_LENGTH_TO_X, 0, 0, 0),
            (_HALF_AFTER_X, 0, 0, 2),
        ]
    return [*finding_the_port, (_IF_EQUAL, 0, 1, port), (_RETURN, 0, 0, 1), (_RETURN, 0, 0, 0)]


class PortCounter:
    """Counts in the network namespace that it is made in. The kernel counts, and nothing reads."""

    def __init__(self, devices: list[str], port: int, is_ipv6: bool) -> None:
        steps = _program(port, is_ipv6)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        self._sockets = [socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0) for _ in devices]
        for device, watcher in zip(devices, self._sockets):
            watcher.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
            watcher.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
            watcher.bind((device, _IPV6 if is_ipv6 else _IPV4))

    def finish(self) -> int:
        count = 0
        while self._sockets:
            with self._sockets.pop() as watcher:
                # The first figure includes the packets that found no room.
                statistics = watcher.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8)
                count += struct.unpack("II", statistics)[0]
        return count
