"""Carries many connections over the one pair of streams that a guest has."""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue

from mcastlab.backends.guest.agent import CHUNK, Channel, in_background

_OPEN, _DATA, _TAKEN = range(3)
_NUMBER = struct.Struct("!Q")
# Chunks under way in one direction of a connection. So a slow reader holds up no other.
_WINDOW = 16


class _Connection:
    """Empty data is its end."""

    def __init__(self, local: socket.socket, send: Callable[[int, bytes], None]) -> None:
        self._local, self._send = local, send
        self.arrived: SimpleQueue[bytes] = SimpleQueue()
        self.room = threading.Semaphore(_WINDOW)

    def _pass_out(self) -> None:
        with suppress(OSError):
            while data := self._local.recv(CHUNK):
                self.room.acquire()
                self._send(_DATA, data)
        with suppress(OSError):
            self._send(_DATA, b"")

    def carry(self) -> None:
        outward = threading.Thread(target=self._pass_out, daemon=True)
        outward.start()
        with self._local:
            while data := self.arrived.get():
                with suppress(OSError):
                    self._local.sendall(data, socket.MSG_NOSIGNAL)
                with suppress(OSError):
                    self._send(_TAKEN, b"")
            with suppress(OSError):
                self._local.shutdown(socket.SHUT_RDWR)
            outward.join()


class Tunnel:
    """The host's end is given connections to `carry`. The guest's end has to `accept` them."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = Channel(incoming), Channel(outgoing)
        self._connections: dict[int, _Connection] = {}
        self._numbers = count()
        self._opened: SimpleQueue[socket.socket] = SimpleQueue()
        self._lock, self._is_closed = threading.Lock(), False
        in_background(self._receive)

    def _send(self, number: int, kind: int, data: bytes) -> None:
        self._outgoing.send(kind, _NUMBER.pack(number) + data)

    def _add(self, number: int, local: socket.socket) -> Callable[[], None]:
        connection = self._connections[number] = _Connection(local, partial(self._send, number))

        def carry() -> None:
            connection.carry()
            del self._connections[number]

        return carry

    def carry(self, local: socket.socket) -> None:
        with self._lock:
            if self._is_closed:
                local.close()
                return
            carry = self._add(number := next(self._numbers), local)
        self._send(number, _OPEN, b"")
        in_background(carry)

    def accept(self) -> socket.socket:
        return self._opened.get()

    def _receive(self) -> None:
        while True:
            kind, body = self._incoming.receive()
            (number,), data = _NUMBER.unpack_from(body), body[_NUMBER.size :]
            if kind == _OPEN:
                ours, theirs = socket.socketpair()
                in_background(self._add(number, ours))
                self._opened.put(theirs)
            elif (connection := self._connections.get(number)) and kind == _TAKEN:
                connection.room.release()
            elif connection:
                connection.arrived.put(data)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for connection in list(self._connections.values()):
                connection.arrived.put(b"")
