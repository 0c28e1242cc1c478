"""Asks the mcastrelay of this thread's network namespace for its status, without starting a program.

Ansible also takes this file to hosts, so it suits Python 3.8.
"""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Callable
from typing import Any

_LENGTH = struct.Struct("!I")
_ANSWER_S = 20.0


def ask_status(tap: str, make_socket: Callable[[int], socket.socket] = socket.socket) -> Any:
    """`None` if no relay answers. `make_socket` may make it in another network namespace."""
    request = json.dumps({"status": {"brief": True, "all_drops": True}}).encode()
    try:
        with make_socket(socket.AF_UNIX) as stream:
            stream.settimeout(_ANSWER_S)
            stream.connect(f"\0mcastrelay/{tap}")
            stream.sendall(_LENGTH.pack(len(request)) + request)
            with stream.makefile("rb") as answer:
                answer.read(_LENGTH.size)
                return json.loads(answer.readline() or "{}").get("status")
    except OSError:
        return None
