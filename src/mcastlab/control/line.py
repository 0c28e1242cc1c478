"""One request's connection. A message is its kind and a value."""

import pickle
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, Self

# A client sends one of these first, with the request's keywords.
Request = Literal["start", "describe", "get", "call", "hold", "perform", "execute", "capture"]
# The lab answers with any number of the others, and then with one of the first two.
Reply = Literal["done", "failed", "progress", "notice", "trial", "stdout", "stderr", "more"]
# What a client may add while its request lasts.
Remark = Literal["stdin", "signal", "resize", "release"]


class Gone(ConnectionError):
    """The other end has closed the connection, or has died."""


class Line:
    """Any thread may send. One at a time receives."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._incoming = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, kind: Request | Reply | Remark, value: object = None) -> None:
        message = pickle.dumps((kind, value))
        with self._sending:
            try:
                self._connection.sendall(message, socket.MSG_NOSIGNAL)
            except OSError as error:
                raise Gone from error

    def offer(self, kind: Reply, value: object = None) -> None:
        """Sends something small, unless that would wait for a client that is suspended or gone."""
        if self._is_ready(select.POLLOUT) and not (kind == "progress" and self._sending.locked()):
            with suppress(Gone):
                self.send(kind, value)

    def receive(self) -> tuple[str, Any]:
        try:
            kind, value = pickle.load(self._incoming)
        except (EOFError, ConnectionError, pickle.UnpicklingError) as error:
            raise Gone from error
        except ValueError as error:
            if not self._incoming.closed:
                raise
            raise Gone from error
        return kind, value

    def outcome(self, **listeners: Callable[[Any], object]) -> Any:
        """Waits for the end of a request. Other replies go to the listener of their kind, if any."""
        while True:
            kind, value = self.receive()
            if kind == "done":
                return value
            if kind == "failed":
                raise value
            if kind in listeners:
                listeners[kind](value)

    def _is_ready(self, events: int) -> bool:
        if (descriptor := self._connection.fileno()) < 0:
            return False
        poller = select.poll()
        poller.register(descriptor, events)
        return bool(poller.poll(0))

    @property
    def is_gone(self) -> bool:
        return self._is_ready(select.POLLRDHUP)

    def hang_up(self) -> None:
        """Also wakes the threads that wait on it."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.hang_up()
        self._incoming.close()
        with self._sending:
            self._connection.close()
