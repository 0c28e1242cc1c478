"""The agent: it admits one controller, carries out its calls, and ends with that connection.

It runs as root, because Ansible started it so. The controller's login need not be root's: that only
hands over its standard streams, and the token that Ansible brought back.
"""

from __future__ import annotations

import array
import hmac
import json
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from ansible.module_utils.mcastlab_calls import IN_ORDER, Calls

_WAITING_S, _TOKEN_S = 600, 30


def _streams_of(caller: socket.socket, token: str) -> list[int]:
    """The caller's input and output, if the first line of that input is the token."""
    descriptors, wanted = array.array("i"), f"{token}\n".encode()
    with suppress(OSError):
        caller.settimeout(_TOKEN_S)
        for _, _, data in caller.recvmsg(1, socket.CMSG_LEN(2 * descriptors.itemsize))[1]:
            descriptors.frombytes(data)
        if len(descriptors) == 2:
            talking = select.poll()
            talking.register(descriptors[0], select.POLLIN)
            said = os.read(descriptors[0], len(wanted)) if talking.poll(1000 * _TOKEN_S) else b""
            if hmac.compare_digest(said, wanted):
                return list(descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    return []


def _converse(reading: int, writing: int) -> None:
    output, lock = os.fdopen(writing, "wb"), threading.Lock()

    def send(*message: Any) -> None:
        line = json.dumps({"mcastlab": message}).encode()
        with lock, suppress(OSError):
            output.write(b"\n" + line + b"\n")
            output.flush()

    def answer(number: int | None, name: str, arguments: list[Any]) -> None:
        try:
            outcome = "result", number, getattr(calls, name)(*arguments)
        except Exception as error:
            outcome = "error", number, str(error) or repr(error)
        if number is not None:
            send(*outcome)

    calls = Calls(send)
    try:
        for line in os.fdopen(reading, "rb"):
            number, name, arguments = json.loads(line)
            if number is None or name in IN_ORDER:
                answer(number, name, arguments)
            else:
                threading.Thread(target=answer, args=(number, name, arguments), daemon=True).start()
    finally:
        calls.detach()


def serve_one_controller(door: socket.socket, token: str) -> None:
    deadline = time.monotonic() + _WAITING_S
    while time.monotonic() < deadline:
        door.settimeout(max(0.1, deadline - time.monotonic()))
        with door.accept()[0] as caller:
            streams = _streams_of(caller, token)
            if streams:
                door.close()
                _converse(*streams)
                return
