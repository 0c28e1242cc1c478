"""Joins this process's streams, terminal and signals to a program that a lab runs."""

import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from mcastlab.remote.channel import Connection
from mcastlab.remote.process import RemoteProcess, is_in_background, shell_status

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1)


def terminal_size() -> tuple[int, int] | None:
    """Returns rows and columns, if input and output are a terminal that is ours to use."""
    if os.isatty(0) and os.isatty(1) and not is_in_background(0):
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


def relay(connection: Connection, *, has_terminal: bool = False, has_input: bool = True) -> int:
    """Stands in for the program until it ends, and returns its exit status as a shell gives it."""
    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: connection.offer("signal", caught))
    if has_terminal:
        signal.signal(signal.SIGWINCH, lambda *_: connection.offer("resize", terminal_size()))
    streams = (0 if has_input and sys.stdin else None, 1, 2)
    with _raw_terminal() if has_terminal else nullcontext():
        return shell_status(RemoteProcess(connection, (), streams, needs_reader=True).wait())
