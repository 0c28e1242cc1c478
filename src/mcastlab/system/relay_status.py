"""Asks the mcastrelay of this thread's network namespace for its status, without starting a program.

Ansible also takes this file to hosts, so it suits Python 3.8.
"""

from __future__ import annotations

import json
import os
import re
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_LENGTH, _CREDENTIALS = struct.Struct("!I"), struct.Struct("iII")
_ANSWER_S = 20.0


def _own_table() -> bytes:
    return Path("/proc/thread-self/net/unix").read_bytes()


def _addresses(tap: str, read_table: Callable[[], bytes]) -> Iterator[bytes]:
    """The relay's usual one, and then those that it takes if another program has that."""
    usual = f"mcastrelay/{tap}".encode()
    yield b"\0" + usual
    with suppress(OSError):
        found = re.findall(rb" @(%s/[0-9a-f]+)$" % re.escape(usual), read_table(), re.MULTILINE)
        yield from (b"\0" + name for name in set(found))


def _is_the_labs(stream: socket.socket) -> bool:
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(credentials)[1] in (0, os.geteuid())


def ask_status(
    tap: str,
    make_socket: Callable[[int], socket.socket] = socket.socket,
    read_table: Callable[[], bytes] = _own_table,
) -> Any:
    """`None` if no relay answers. Another user's program is not asked.

    For another network namespace, `make_socket` makes one there and `read_table` reads its
    /proc/net/unix.
    """
    request = json.dumps({"status": {"brief": True}}).encode()
    for address in _addresses(tap, read_table):
        with suppress(OSError), make_socket(socket.AF_UNIX) as stream:
            stream.settimeout(_ANSWER_S)
            stream.connect(address)
            if not _is_the_labs(stream):
                continue
            stream.sendall(_LENGTH.pack(len(request)) + request)
            with stream.makefile("rb") as answer:
                answer.read(_LENGTH.size)
                return json.loads(answer.readline() or "{}").get("status")
    return None
