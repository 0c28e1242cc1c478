"""Where a lab listens, and who may talk to it.

The socket has an abstract name, which the kernel frees with its process. So no file goes stale.
"""

import errno
import os
import re
import socket
import struct
from pathlib import Path

from mcastlab.errors import InputError, suggestion

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"
_CREDENTIALS = struct.Struct("iII")
_LISTENING = "00010000"


def check_name(name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
        raise InputError(
            f"{name!r} cannot name a lab. Use up to 40 ASCII letters and digits, "
            "with _ . - after the first."
        )
    return name


def _address(name: str) -> str:
    return f"\0mcastlab/{os.geteuid()}/{check_name(name)}"


def names(owner: int | None = None) -> list[str]:
    """The labs that listen: the caller's, or that user's."""
    uid = os.geteuid() if owner is None else owner
    listener = rf" {_LISTENING} .* @mcastlab/{uid}/({_NAME})$"
    table = Path("/proc/net/unix").read_text(errors="replace")
    return sorted(set(re.findall(listener, table, re.MULTILINE)))


def claim(name: str) -> socket.socket:
    """A socket that holds the name, and does not listen yet."""
    claimed = socket.socket(socket.AF_UNIX)
    try:
        claimed.bind(_address(name))
    except OSError as error:
        claimed.close()
        if error.errno != errno.EADDRINUSE:
            raise
        raise InputError(
            f"a lab named {name} is up already, or is starting. "
            f"Choose another --name, or end it: mcastlab down {name}"
        ) from None
    return claimed


def trusted_peer(connection: socket.socket) -> int | None:
    """The other end's pid, if it is this user's. Messages are pickles, so both ends must ask."""
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(raw)
    try:
        # Root in a container that shares the host's network is not the host's root.
        has_our_files = Path(f"/proc/{pid}/root").samefile("/")
    except OSError:
        return None
    return int(pid) if uid == os.geteuid() and has_our_files else None


def _not_found(name: str) -> InputError:
    if os.geteuid() and name in names(0):
        return InputError(f"the lab {name} is root's. Run the same command with sudo.")
    hint = suggestion(name, names()) or f" Start one: mcastlab up TOPOLOGY --name {name}"
    return InputError(f"you have no lab named {name} that is up.{hint}")


def connect(name: str, timeout_s: float | None = None) -> tuple[socket.socket, int]:
    """Returns the connection, and the pid of the lab's process."""
    address, connection = _address(name), socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout_s)
    try:
        connection.connect(address)
        if (pid := trusted_peer(connection)) is None:
            raise InputError(f"the name {name} is held by a process that is not your lab.")
    except BaseException as error:
        connection.close()
        if isinstance(error, ConnectionError):
            raise _not_found(name) from None
        raise
    return connection, pid
