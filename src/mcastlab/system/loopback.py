"""Who is at the other end of a TCP connection within this machine."""

import socket
import sys
from pathlib import Path

_LOCAL, _REMOTE, _UID, _INODE = 1, 2, 7, 9


def _as_printed(address: tuple[str, int]) -> str:
    host, port = address
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def peer_uid(connection: socket.socket) -> int | None:
    """Returns the owner of an IPv4 connection's other socket, or `None` if that is not local."""
    try:
        ends = _as_printed(connection.getpeername()), _as_printed(connection.getsockname())
    except OSError:
        # It has been reset.
        return None
    for row in map(str.split, Path("/proc/self/net/tcp").read_text().splitlines()[1:]):
        # A socket that has been closed has no inode, and is listed as root's.
        if (row[_LOCAL], row[_REMOTE]) == ends and row[_INODE] != "0":
            return int(row[_UID])
    return None
