"""Both ends of a program that runs elsewhere: its streams, its signals and its exit status.

Hosts run this file too, with Python 3.8 and only the standard library.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any

# Relative, because the package has another name among Ansible's modules.
from .channel import (
    MAX_FRAME_BYTES,
    STDERR,
    STDIN,
    STDOUT,
    Connection,
    Disconnected,
    RequestFailed,
    in_background,
    wait_for,
)

# As a shell has them.
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_GRACE_S, _ENDING_S = 1.0, 120.0


def shell_status(status: int) -> int:
    """Returns an exit status as a shell gives it: 128 plus the signal, where one ended the program."""
    return status if status >= 0 else 128 - status


def set_terminal_size(terminal: int, size: Sequence[int]) -> None:
    """Sets a terminal's rows and columns."""
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("2H4x", *size))


def is_in_background(descriptor: int) -> bool:
    """Whether reading it would suspend this process."""
    with suppress(OSError):
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    return False


def _poll(events: int, *descriptors: int) -> dict[int, int]:
    """Waits for one of the descriptors. Whoever shares a stream may have made it non-blocking."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, events)
    return dict(poller.poll())


def _send_from(descriptor: int, connection: Connection, stream: int, *until: int) -> None:
    """Sends a descriptor's bytes to their end, or until they run dry once `until` is readable."""
    # A terminal's end is an error.
    with suppress(OSError):
        while not (stream == STDIN and is_in_background(descriptor)):
            if descriptor not in _poll(select.POLLIN, descriptor, *until):
                break
            if not (data := os.read(descriptor, MAX_FRAME_BYTES)):
                break
            connection.write(stream, data)
    connection.write(stream, b"")


def _receive_into(descriptor: int, connection: Connection, stream: int) -> None:
    while data := connection.read(stream):
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                _poll(select.POLLOUT, descriptor)


def _owning(descriptor: int, work: Callable[..., None], *arguments: object) -> threading.Thread:
    """Calls `work` in a thread, with a copy of the descriptor that is closed afterwards."""

    def run(copy: int) -> None:
        try:
            work(copy, *arguments)
        finally:
            os.close(copy)

    return in_background(run, os.dup(descriptor))


def _discard(descriptor: int) -> None:
    while os.read(descriptor, MAX_FRAME_BYTES):
        pass


def report_failed_start(connection: Connection, where: str, error: OSError) -> int:
    """Says why a program cannot start, as its own error output. Returns a shell's status for that."""
    message = f"mcastlab: {where}: {error.filename}: {error.strerror}.\n"
    connection.write(STDERR, os.fsencode(message))
    return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE


def serve_process(
    connection: Connection,
    process: Any,
    send_signal: Callable[[int], object],
    terminal: int | None = None,
) -> int:
    """Joins a `Popen` to the `RemoteProcess` at the connection's other end, and returns its status.

    Its pipes are passed on, and so is `terminal`, the master side of its terminal. If the
    connection closes first, the program gets SIGHUP and then SIGKILL.
    """

    def obey() -> None:
        with suppress(Disconnected):
            while True:
                kind, value = connection.receive()
                if kind == "signal" and process.poll() is None:
                    send_signal(value)
                elif kind == "resize" and value and terminal is not None and process.poll() is None:
                    set_terminal_size(terminal, value)
                    # Docker's client has no controlling terminal to tell it.
                    os.kill(process.pid, signal.SIGWINCH)
        if process.poll() is None:
            send_signal(signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_S)
            send_signal(signal.SIGKILL)

    def pass_output(descriptor: int, stream: int) -> None:
        with suppress(Disconnected):
            _send_from(descriptor, connection, stream, ended)
        # A daemon that the program leaves would die of a closed pipe. So would `docker exec`,
        # whose program would then seem to have ended.
        if terminal is None or stream == STDERR:
            _owning(descriptor, _discard)

    ended, running = os.pipe()
    pipes = {STDIN: process.stdin, STDOUT: process.stdout, STDERR: process.stderr}
    descriptors = {} if terminal is None else {STDIN: terminal, STDOUT: terminal}
    descriptors.update({stream: pipe.fileno() for stream, pipe in pipes.items() if pipe})
    if STDIN in descriptors:
        _owning(descriptors.pop(STDIN), _receive_into, connection, STDIN)
    outputs = [_owning(source, pass_output, stream) for stream, source in descriptors.items()]
    for pipe in filter(None, pipes.values()):
        pipe.close()
    connection.offer("started", process.pid)
    in_background(obey)
    status: int = process.wait()
    os.close(running)
    for thread in outputs:
        thread.join()
    os.close(ended)
    return status


class RemoteProcess:
    """Acts as `subprocess.Popen` does, for the program that a connection's request has started.

    Each stream is a descriptor, `subprocess.PIPE`, or `None` for none. When an output's reader goes
    away the output is dropped, but with `needs_reader` the program is given up. If the connection
    fails, `poll` and `wait` raise what `explain` makes of the error.
    """

    def __init__(
        self,
        connection: Connection,
        argv: Sequence[str],
        streams: Sequence[int | None],
        explain: Callable[[Exception], Exception] = lambda error: error,
        needs_reader: bool = False,
    ) -> None:
        self.args: Any = list(argv)
        self.pid = 0
        self.connection, self._explain, self._needs_reader = connection, explain, needs_reader
        self._change = threading.Condition()
        self._has_ended = False
        self._status: int | None = None
        # The first one counts.
        self._errors: list[Exception] = []
        # The threads whose output must be complete before the program counts as ended.
        self._writers: list[threading.Thread] = []
        self.stdin, self.stdout, self.stderr = map(self._join, (STDIN, STDOUT, STDERR), streams)
        in_background(self._follow)

    def _join(self, stream: int, target: int | None) -> IO[bytes] | None:
        """Starts to pass a stream on. For a pipe, returns the caller's end."""
        work = _send_from if stream == STDIN else self._write_output
        if target == subprocess.PIPE:
            ours, callers = os.pipe() if stream == STDIN else os.pipe()[::-1]
            _owning(ours, work, self.connection, stream)
            os.close(ours)
            return os.fdopen(callers, "wb" if stream == STDIN else "rb", 0)
        if target is not None:
            thread = _owning(target, work, self.connection, stream)
            if stream != STDIN:
                self._writers.append(thread)
        elif stream == STDIN:
            with suppress(Disconnected):
                self.connection.write(STDIN, b"")
        return None

    def _write_output(self, descriptor: int, connection: Connection, stream: int) -> None:
        try:
            _receive_into(descriptor, connection, stream)
        except OSError as error:
            if self._needs_reader or not isinstance(error, BrokenPipeError):
                self._errors.append(error)
                connection.close()
            while connection.read(stream):
                pass

    def _note_start(self, pid: int) -> None:
        with self._change:
            self.pid = pid
            self._change.notify_all()

    def _follow(self) -> None:
        try:
            # The other end closes the connection, since output may still be on its way.
            self._status = self.connection.outcome(started=self._note_start)
        except (Disconnected, RequestFailed) as error:
            self._errors.append(error)
            self.connection.close()
        for thread in self._writers:
            thread.join()
        with self._change:
            self._has_ended = True
            self._change.notify_all()

    def wait_for_start(self, timeout_s: float) -> None:
        """Returns once `pid` is known, or raises why the program has not started."""
        with self._change:
            if not wait_for(self._change, lambda: self.pid or self._has_ended, timeout_s):
                raise self._explain(TimeoutError())
        self.poll()

    def poll(self) -> int | None:
        if self._has_ended and self._errors:
            raise self._explain(self._errors[0])
        return self._status if self._has_ended else None

    def wait(self, timeout: float | None = None) -> int:
        with self._change:
            wait_for(self._change, lambda: self._has_ended, timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return status

    def send_signal(self, sig: int) -> None:
        self.connection.offer("signal", sig)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None:
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()
        with self._change:
            wait_for(self._change, lambda: self._has_ended, _ENDING_S)
        self.connection.close()
