"""Both ends of a channel in one process."""

import socket
from contextlib import contextmanager

from mcastlab.remote.channel import Channel


@contextmanager
def channel_pair():
    near, far = socket.socketpair()
    with Channel.over(near) as client, Channel.over(far) as server:
        yield client, server


def read_all(connection, stream):
    return b"".join(iter(lambda: connection.read(stream, 30), b""))
