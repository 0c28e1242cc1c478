"""One pickled value over a Unix socket, with the sockets and descriptors in it."""

import array
import errno
import io
import os
import pickle
import socket
from typing import Any

# The kernel's limit for one message.
_MOST_DESCRIPTORS = 253


class Descriptor(int):
    """A file descriptor, which arrives as the receiver's own."""


def pack(value: object) -> tuple[bytes, list[int]]:
    descriptors: list[int] = []

    class Packer(pickle.Pickler):
        def persistent_id(self, part: object) -> tuple[int, bool, float | None] | None:
            if isinstance(part, socket.socket):
                descriptors.append(part.fileno())
                return len(descriptors) - 1, True, part.gettimeout()
            if isinstance(part, Descriptor):
                descriptors.append(part)
                return len(descriptors) - 1, False, None
            return None

    data = io.BytesIO()
    Packer(data).dump(value)
    if len(descriptors) > _MOST_DESCRIPTORS:
        raise pickle.PicklingError(f"it holds more than {_MOST_DESCRIPTORS} descriptors")
    return data.getvalue(), descriptors


def send(stream: socket.socket, data: bytes, descriptors: list[int]) -> None:
    """Sends what `pack` made, and closes this direction of the stream."""
    socket.send_fds(stream, [b"."], descriptors)
    stream.sendall(data)
    stream.shutdown(socket.SHUT_WR)


def receive_descriptors(stream: socket.socket) -> list[int]:
    """Reads one byte, and returns the descriptors that came with it."""
    descriptors = array.array("i")
    room = socket.CMSG_SPACE(_MOST_DESCRIPTORS * descriptors.itemsize)
    # socket.recv_fds ignores its flags, and so would leak these into other threads' programs.
    byte, extras, flags, _ = stream.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)
    if not byte:
        raise EOFError
    if flags & socket.MSG_CTRUNC:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    for _, _, numbers in extras:
        descriptors.frombytes(numbers)
    return list(descriptors)


def receive(stream: socket.socket) -> Any:
    descriptors = receive_descriptors(stream)

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, mark: tuple[int, bool, float | None]) -> socket.socket | int:
            place, is_socket, timeout_s = mark
            if not is_socket:
                return descriptors[place]
            arrived = socket.socket(fileno=descriptors[place])
            arrived.settimeout(timeout_s)
            return arrived

    with stream.makefile("rb") as data:
        return Unpacker(io.BytesIO(data.read())).load()
