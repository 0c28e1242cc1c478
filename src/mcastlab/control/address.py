"""Where a lab listens, and who may talk to it.

The socket has an abstract name, which the kernel frees with its process. So no file goes stale.
Any user may bind any such name. So a lab's ends in random digits, and clients look it up among the
sockets that are their own user's.
"""

import os
import random
import re
import secrets
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcastlab.errors import InputError, suggestion

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"
_CREDENTIALS, _TIMEVAL = struct.Struct("iII"), struct.Struct("ll")
_LISTENING = "00010000"
# The longest that Linux allows. /proc/net/unix prints the line breaks in a name, so another
# user's could pose as a whole row for any shorter one.
_ADDRESS_LENGTH = 107
_ROW = re.compile(
    rf"^\w+: \w+ \w+ (?P<flags>\w+) \w+ \w+ +(?P<inode>\d+) @(?=.{{{_ADDRESS_LENGTH}}}$)"
    rf"(?P<address>mcastlab/(?P<uid>\d+)/(?P<name>{_NAME})/(?P<pid>\d+)/(?P<descriptor>\d+)/\w+)$",
    re.MULTILINE | re.ASCII,
)
_MOST_BACK_OFF_S = 0.1


@dataclass(frozen=True)
class LabSocket:
    """A row of /proc/net/unix. Only `is_ours` shows that it is what its address says."""

    name: str
    address: str
    pid: int
    descriptor: int
    inode: int
    is_listening: bool

    def is_ours(self) -> bool:
        """Whether this user made the socket, and the process in its address still holds it."""
        held = Path(f"/proc/{self.pid}/fd/{self.descriptor}")
        with suppress(OSError):
            if str(held.readlink()) == f"socket:[{self.inode}]":
                return held.stat().st_uid == os.geteuid() and _has_our_files(self.pid)
        return False

    def connect(self, timeout_s: float | None) -> socket.socket:
        """Connects to the lab, or raises a ConnectionError if it has gone."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            # Others may fill its queue. Only a blocking connect waits for room there.
            _limit_blocking(connection, timeout_s)
            try:
                connection.connect(f"\0{self.address}")
            except BlockingIOError:
                raise TimeoutError from None
            # Once the lab has gone, anyone may bind its address.
            if trusted_peer(connection) != self.pid:
                raise ConnectionRefusedError
        except BaseException:
            connection.close()
            raise
        return connection


def _limit_blocking(connection: socket.socket, timeout_s: float | None) -> None:
    limit = _TIMEVAL.pack(*divmod(round((timeout_s or 0) * 1e6), 1_000_000))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)


def check_name(name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
        raise InputError(
            f"{name!r} cannot name a lab. Use up to 40 ASCII letters and digits, "
            "with _ . - after the first."
        )
    return name


def _sockets_named_for(uid: int) -> list[LabSocket]:
    table = Path("/proc/net/unix").read_bytes().decode(errors="replace")
    return [
        LabSocket(
            name=row["name"],
            address=row["address"],
            pid=int(row["pid"]),
            descriptor=int(row["descriptor"]),
            inode=int(row["inode"]),
            is_listening=row["flags"] == _LISTENING,
        )
        for row in _ROW.finditer(table)
        if int(row["uid"]) == uid
    ]


def _own_sockets() -> list[LabSocket]:
    return [found for found in _sockets_named_for(os.geteuid()) if found.is_ours()]


def _listeners() -> dict[str, LabSocket]:
    return {found.name: found for found in _own_sockets() if found.is_listening}


def names() -> list[str]:
    """Returns the caller's labs that are up."""
    return sorted(_listeners())


def names_of_root() -> list[str]:
    """Returns the labs that seem to be root's. Only root can verify them, so they are hints."""
    return sorted({found.name for found in _sockets_named_for(0) if found.is_listening})


def bind(name: str) -> socket.socket:
    """Returns a socket that reserves the name while it is open. It does not listen yet."""
    bound = socket.socket(socket.AF_UNIX)
    start = f"mcastlab/{os.geteuid()}/{name}/{os.getpid()}/{bound.fileno()}/"
    bound.bind("\0" + (start + secrets.token_hex(_ADDRESS_LENGTH))[:_ADDRESS_LENGTH])
    return bound


def claim(name: str) -> socket.socket:
    """Binds the name, or raises if another of the caller's labs has the name."""

    def holders() -> int:
        return len({found.address for found in _own_sockets() if found.name == name})

    check_name(name)
    while not holders():
        claimed = bind(name)
        if holders() <= 1:
            return claimed
        # Two have claimed it at once. The first to come back gets it.
        claimed.close()
        time.sleep(random.uniform(0, _MOST_BACK_OFF_S))
    raise InputError(
        f"a lab named {name} is up already, or is starting. "
        f"Choose another --name, or end it: mcastlab down {name}"
    )


def _has_our_files(pid: int) -> bool:
    """Whether a process has our root folder. A container's root user is not the host's."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/root").samefile("/")
    return False


def trusted_peer(connection: socket.socket) -> int | None:
    """Returns the other end's pid, if this user owns it. Both ends ask, as either may be a stranger."""
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(raw)
    return int(pid) if uid == os.geteuid() and _has_our_files(pid) else None


def find(name: str) -> LabSocket:
    """Returns the socket of the caller's lab that is up under that name."""
    if found := (listeners := _listeners()).get(check_name(name)):
        return found
    if os.geteuid() and name in names_of_root():
        raise InputError(f"the lab {name} is root's. Run the same command with sudo.")
    hint = suggestion(name, listeners) or f" Start one: mcastlab up TOPOLOGY --name {name}"
    raise InputError(f"you have no lab named {name} that is up.{hint}")
