"""Gives another program's UDP sockets the buffers that mcastrelay takes for its own.

Most daemons ask with SO_RCVBUF, which net.core.rmem_max caps without a word, by default at 208 KiB.
Ansible also takes this file to hosts, so it suits Python 3.8.
"""

from __future__ import annotations

import ctypes
import os
import socket
from contextlib import suppress
from pathlib import Path

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
# Each option with the one that goes past the kernel's limit: SO_RCVBUFFORCE and SO_SNDBUFFORCE.
_OPTIONS = {socket.SO_RCVBUF: 33, socket.SO_SNDBUF: 32}
_INODE_COLUMN = 9

_libc = ctypes.CDLL(None, use_errno=True)


def _syscall(number: int, *arguments: int) -> int:
    descriptor = int(_libc.syscall(*map(ctypes.c_long, (number, *arguments))))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _borrow(pid: int, descriptor: int) -> socket.socket:
    process = _syscall(_PIDFD_OPEN, pid, 0)
    try:
        return socket.socket(fileno=_syscall(_PIDFD_GETFD, process, descriptor, 0))
    finally:
        os.close(process)


def _bound_udp_descriptors(pid: int) -> list[int]:
    bound, found = set(), []
    for table in ("udp", "udp6"):
        with suppress(OSError):
            rows = Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]
            bound |= {f"socket:[{row.split()[_INODE_COLUMN]}]" for row in rows}
    # The process may end, or close a descriptor, meanwhile.
    with suppress(FileNotFoundError, ProcessLookupError):
        for path in Path(f"/proc/{pid}/fd").iterdir():
            if os.readlink(path) in bound:
                found.append(int(path.name))
    return found


def _resize(udp: socket.socket, size: int, *, forces: bool) -> int:
    """Sets both buffers of a socket, and returns the smaller size that was granted."""
    for plain, forced in _OPTIONS.items():
        try:
            udp.setsockopt(socket.SOL_SOCKET, forced if forces else plain, size)
        except PermissionError:
            udp.setsockopt(socket.SOL_SOCKET, plain, size)
    # Linux reports twice what was asked for.
    return min(udp.getsockopt(socket.SOL_SOCKET, plain) for plain in _OPTIONS) // 2


def _granted_here(size: int, *, forces: bool) -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        return _resize(udp, size, forces=forces)


def grow_buffers(pid: int, size: int) -> tuple[int, int] | None:
    """Grows the buffers of a process that has itself asked for that size in the usual way.

    Returns the bytes that the process then has, and the bytes that a relay would get here.
    Returns `None` while the process has no bound UDP socket.
    """
    sizes = []
    try:
        for descriptor in _bound_udp_descriptors(pid):
            with _borrow(pid, descriptor) as udp:
                sizes.append(_resize(udp, size, forces=True))
    except OSError:
        # Linux before 5.6, or a security policy, lends no descriptor.
        sizes.append(_granted_here(size, forces=False))
    return (min(sizes), _granted_here(size, forces=True)) if sizes else None
