"""Joins this process's streams, terminal and signals to a program that a lab runs."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue

from mcastlab.control.line import Gone, Line, Remark

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1)
CHUNK = 1 << 16


def _is_in_background() -> bool:
    """Such a process is suspended if it reads its terminal."""
    with suppress(OSError):
        return os.tcgetpgrp(0) != os.getpgrp()
    return False


def terminal_size() -> tuple[int, int] | None:
    """Rows and columns, if input and output are a terminal that is ours to use."""
    if os.isatty(0) and os.isatty(1) and not _is_in_background():
        return termios.tcgetwinsize(1)
    return None


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _wait_for(descriptor: int, events: int) -> None:
    """Whoever shares a stream with us may have made it non-blocking."""
    poller = select.poll()
    poller.register(descriptor, events)
    poller.poll()


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        _wait_for(descriptor, select.POLLOUT)
        data = data[os.write(descriptor, data) :]


def relay(line: Line, *, has_terminal: bool = False, has_input: bool = True) -> int:
    """Returns the program's exit status, as a shell gives it."""
    # A signal's handler may put to this queue, where it could not take the line's lock.
    remarks: SimpleQueue[tuple[Remark, object]] = SimpleQueue()
    # One chunk is under way at a time, so that a program which reads nothing still gets signals.
    wants_more = threading.Semaphore(0)

    def send() -> None:
        with suppress(Gone):
            while True:
                line.send(*remarks.get())

    def read() -> None:
        with suppress(OSError):
            while has_input and wants_more.acquire() and not _is_in_background():
                _wait_for(0, select.POLLIN)
                if not (data := os.read(0, CHUNK)):
                    break
                remarks.put(("stdin", data))
        remarks.put(("stdin", b""))

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: remarks.put(("signal", caught)))
    # These inherit the mask. A signal that they took would not wake the thread that handles it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*_PASSED_ON, signal.SIGWINCH))
    for work in (send, read):
        threading.Thread(target=work, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with ExitStack() as scope:
        if has_terminal:
            scope.enter_context(_raw_terminal())
            signal.signal(signal.SIGWINCH, lambda *_: remarks.put(("resize", terminal_size())))
        status: int = line.outcome(
            stdout=partial(write_all, 1),
            stderr=partial(write_all, 2),
            more=lambda _: wants_more.release(),
        )
    return status if status >= 0 else 128 - status
