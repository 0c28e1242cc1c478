"""The agent: it admits one controller, carries out its calls, and ends with that connection.

It runs as root, because Ansible started it so. The controller's login need not be root's: that only
hands over its standard streams, and the token that Ansible brought back.
"""

from __future__ import annotations

import array
import hmac
import os
import select
import socket
import time
from contextlib import closing, suppress

from ansible.module_utils.mcastlab_calls import Calls
from ansible.module_utils.mcastlab_remote.channel import Channel

_WAITING_S, _TOKEN_S = 600, 30


def _streams_of(caller: socket.socket, token: str) -> list[int]:
    """Returns the caller's input and output, if the first line of that input is the token."""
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


def serve_one_controller(listener: socket.socket, token: str) -> None:
    deadline = time.monotonic() + _WAITING_S
    while time.monotonic() < deadline:
        listener.settimeout(max(0.1, deadline - time.monotonic()))
        with listener.accept()[0] as caller:
            streams = _streams_of(caller, token)
            if streams:
                listener.close()
                with Channel(streams[0], streams[1]) as channel, closing(Calls(channel)) as calls:
                    channel.serve(calls.answer)
                return
