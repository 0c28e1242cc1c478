"""The channel: many connections over one pair of descriptors, each with its own flow control.

A connection is one request. It has four byte streams in each direction. `MESSAGES` holds lines of
JSON, each a kind and a value, and the others hold a program's standard streams. A sender may be one
window ahead of each stream's reader, so memory is bounded and a slow reader holds up nothing else.

Hosts run this file too, with Python 3.8 and only the standard library.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import stat
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import IO, Any

STDIN, STDOUT, STDERR, MESSAGES = STREAMS = range(4)
MAX_FRAME_BYTES, WINDOW_BYTES, MAX_MESSAGE_BYTES = 1 << 18, 1 << 20, 1 << 30

GREETING = b"mcastlab channel 1\n"
# A frame begins with its connection, its kind, its stream and a size. The end that opened a
# connection has a positive number for it, and the other end the negative one.
HEADER = struct.Struct("!qBBI")
# Only DATA has a body, and an empty one ends its stream. CREDIT's size is how much has been read.
OPEN, DATA, CREDIT, CLOSE = range(4)
_WAKING_S, _FLUSHING_S = 0.1, 5.0


class Disconnected(ConnectionError):
    """The other end has closed the connection, has died, or has broken the protocol."""


class RequestFailed(Exception):
    """The other end has answered "failed". The only argument is that message's value."""


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    """Starts a thread that ends quietly when a connection or a file fails."""

    def quietly() -> None:
        with suppress(OSError):
            work(*arguments)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


def wait_for(
    change: threading.Condition, test: Callable[[], object], limit_s: float | None
) -> bool:
    """Waits on a held condition until `test` passes. Returns False if the time runs out."""
    if threading.current_thread() is not threading.main_thread():
        return bool(change.wait_for(test, limit_s))
    # A signal that another thread has taken is handled only when the main one wakes.
    deadline = time.monotonic() + (float("inf") if limit_s is None else limit_s)
    while not change.wait_for(test, min(_WAKING_S, deadline - time.monotonic())):
        if time.monotonic() >= deadline:
            return False
    return True


class Connection:
    """One request. Any thread may send messages; each stream has one reader at a time."""

    def __init__(self, channel: Channel, number: int) -> None:
        self._channel, self._number = channel, number
        self.is_closed = False
        # Reentrant, since a signal's handler may send and the garbage collector may close.
        self._sending, lock = threading.RLock(), threading.RLock()
        self._changes = [threading.Condition(lock) for _ in STREAMS]
        self._arrived: list[list[bytes]] = [[] for _ in STREAMS]
        # By stream: what this end may still send, what the other may, and what is owed to it.
        self._room, self._granted = [WINDOW_BYTES] * len(STREAMS), [WINDOW_BYTES] * len(STREAMS)
        self._consumed = [0] * len(STREAMS)
        self._ended: set[int] = set()
        self._text = bytearray()

    def write(self, stream: int, data: bytes) -> None:
        """Sends bytes, and waits while the stream's window is full. Empty data ends the stream."""
        rest, change = memoryview(data), self._changes[stream]
        with change:
            while True:
                wait_for(change, lambda: self._room[stream] or self.is_closed or not rest, None)
                if self.is_closed:
                    raise Disconnected
                size = min(len(rest), self._room[stream], MAX_FRAME_BYTES)
                self._room[stream] -= size
                self._channel.post(self._number, DATA, stream, size, rest[:size])
                if not (rest := rest[size:]):
                    return

    def read(self, stream: int, timeout_s: float | None = None) -> bytes:
        """Returns the stream's next bytes, or none once it has ended or the connection has closed."""
        arrived, change = self._arrived[stream], self._changes[stream]
        with change:
            if not wait_for(
                change, lambda: arrived or stream in self._ended or self.is_closed, timeout_s
            ):
                raise TimeoutError
            data = b"".join(arrived)
            arrived.clear()
            self._consumed[stream] += len(data)
            if self._consumed[stream] >= WINDOW_BYTES // 4:
                size, self._consumed[stream] = self._consumed[stream], 0
                self._granted[stream] += size
                self._channel.post(self._number, CREDIT, stream, size)
        return data

    def send(self, kind: str, value: object = None) -> None:
        message = json.dumps([kind, value]).encode() + b"\n"
        with self._sending:
            self.write(MESSAGES, message)

    def offer(self, kind: str, value: object = None) -> None:
        """Sends a small message, unless that would wait for a reader that is suspended or gone."""
        if self._room[MESSAGES] >= WINDOW_BYTES // 16 and self._sending.acquire(timeout=_WAKING_S):
            try:
                with suppress(Disconnected):
                    self.send(kind, value)
            finally:
                self._sending.release()

    def receive(self, timeout_s: float | None = None) -> tuple[str, Any]:
        """Returns the next message's kind and value."""
        searched = 0
        while (end := self._text.find(b"\n", searched)) < 0:
            searched = len(self._text)
            if searched > MAX_MESSAGE_BYTES or not (data := self.read(MESSAGES, timeout_s)):
                raise Disconnected
            self._text += data
        line = self._text[:end]
        del self._text[: end + 1]
        try:
            kind, value = json.loads(line)
        except (ValueError, TypeError, RecursionError) as error:
            raise Disconnected from error
        return str(kind), value

    def outcome(self, timeout_s: float | None = None, **listeners: Callable[[Any], object]) -> Any:
        """Returns the value of "done". Earlier messages go to the listener of their kind, if any."""
        while True:
            kind, value = self.receive(timeout_s)
            if kind == "done":
                return value
            if kind == "failed":
                raise RequestFailed(value)
            if kind in listeners:
                listeners[kind](value)

    def forward(self, server: Connection) -> None:
        """Passes this request on to another channel's connection, until either end closes."""

        def copy(source: Connection, target: Connection, stream: int) -> None:
            while data := source.read(stream):
                target.write(stream, data)
            target.write(stream, b"")

        def pass_request() -> None:
            with server:
                copy(self, server, MESSAGES)

        in_background(pass_request)
        in_background(copy, self, server, STDIN)
        outputs = [in_background(copy, server, self, stream) for stream in (STDOUT, STDERR)]
        copy(server, self, MESSAGES)
        for thread in outputs:
            thread.join()

    def take_frame(self, kind: int, stream: int, size: int, body: bytes) -> None:
        """Handles a frame that the channel has read. It never waits."""
        with self._changes[stream]:
            if kind == CREDIT:
                self._room[stream] += size
            elif body:
                self._granted[stream] -= size
                self._arrived[stream].append(body)
            else:
                self._ended.add(stream)
            if self._granted[stream] < 0 or self._room[stream] > WINDOW_BYTES:
                raise Disconnected
            self._changes[stream].notify_all()

    def close(self) -> None:
        """Wakes all threads that wait on it. Both ends can still read what has been sent."""
        with self._changes[MESSAGES]:
            self.is_closed = True
            if self._channel.connections.pop(self._number, None):
                self._channel.post(self._number, CLOSE)
            for change in self._changes:
                change.notify_all()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Channel:
    """Reads and writes its own copies of the descriptors, each in a thread.

    `preamble` is sent before the greeting. What arrives before the other end's greeting is skipped,
    since a login script may print it.
    """

    def __init__(self, reading: int, writing: int, preamble: bytes = b"") -> None:
        self.connections: dict[int, Connection] = {}
        self.is_closed = False
        self._numbers = count(1)
        self._opened: SimpleQueue[Connection | None] = SimpleQueue()
        # The windows bound it.
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._outbox.put(preamble + b"\n" + GREETING)
        for descriptor in (reading, writing):
            os.set_blocking(descriptor, True)
        self._writer = in_background(self._write_frames, os.dup(writing))
        in_background(self._read_frames, os.dup(reading))

    @classmethod
    def over(cls, connected: socket.socket) -> Channel:
        """Makes a channel that takes the socket's place."""
        with connected:
            return cls(connected.fileno(), connected.fileno())

    @classmethod
    def over_pipes(cls, process: Any, preamble: bytes = b"") -> Channel:
        """Makes a channel that takes the place of a process's piped input and output."""
        with process.stdout, process.stdin:
            return cls(process.stdout.fileno(), process.stdin.fileno(), preamble)

    def post(self, number: int, kind: int, stream: int = 0, size: int = 0, body: Any = b"") -> None:
        """Queues a frame. So no caller waits for the other end, or is interrupted within a frame."""
        if not self.is_closed:
            self._outbox.put(HEADER.pack(number, kind, stream, size) + body)

    def connect(self) -> Connection:
        number = next(self._numbers)
        connection = self.connections[number] = Connection(self, number)
        self.post(number, OPEN)
        if self.is_closed:
            connection.close()
        return connection

    def request(self, kind: str, value: object = None) -> Connection:
        """Opens a connection, and sends its first message. A failure shows in its outcome."""
        connection = self.connect()
        with suppress(Disconnected):
            connection.send(kind, value)
        return connection

    def accept(self) -> Connection:
        """Returns the next connection that the other end opens."""
        if (connection := self._opened.get()) is None:
            self._opened.put(None)
            raise Disconnected
        return connection

    def serve(self, answer: Callable[[Connection], object]) -> None:
        """Calls `answer` in a thread for each new connection, until the other end has gone."""

        def attend(connection: Connection) -> None:
            with connection:
                answer(connection)

        with suppress(Disconnected):
            while True:
                in_background(attend, self.accept())

    def _write_frames(self, descriptor: int) -> None:
        # The library's caller may have made a closed pipe fatal.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        try:
            for frame in iter(self._outbox.get, b""):
                while frame:
                    frame = frame[os.write(descriptor, frame) :]
        finally:
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                # Closing is not enough, since the reader has a copy.
                with socket.socket(fileno=descriptor) as shared:
                    shared.shutdown(socket.SHUT_RDWR)
            else:
                os.close(descriptor)

    def _read_frames(self, descriptor: int) -> None:
        try:
            with os.fdopen(descriptor, "rb") as incoming:
                while incoming.readline(MAX_FRAME_BYTES) not in (GREETING, b""):
                    pass
                while not self.is_closed:
                    self._read_frame(incoming)
        finally:
            self._end()

    def _read_frame(self, incoming: IO[bytes]) -> None:
        def exactly(size: int) -> bytes:
            if size > MAX_FRAME_BYTES or len(data := incoming.read(size)) < size:
                raise Disconnected
            return data

        theirs, kind, stream, size = HEADER.unpack(exactly(HEADER.size))
        body, connection = exactly(size if kind == DATA else 0), self.connections.get(-theirs)
        if kind == OPEN and theirs > 0 and not connection:
            connection = self.connections[-theirs] = Connection(self, -theirs)
            self._opened.put(connection)
        elif kind not in (DATA, CREDIT, CLOSE) or stream not in STREAMS:
            raise Disconnected
        elif connection and kind == CLOSE:
            connection.close()
        elif connection:
            connection.take_frame(kind, stream, size, body)

    def _end(self) -> None:
        self.is_closed = True
        self._outbox.put(b"")
        self._opened.put(None)
        for connection in list(self.connections.values()):
            connection.close()

    def close(self) -> None:
        """Closes all connections, and sends what is still queued."""
        self._end()
        self._writer.join(_FLUSHING_S)

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
