"""Starts a program from within the user namespace, as a child of the lab's caller."""

import fcntl
import os
import pickle
import resource
import signal
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn

from mcastlab.system import syscalls


class Launch(NamedTuple):
    # Enters the program's namespaces.
    prepare: Callable[[], None]
    executable: bytes
    argv: list[bytes]
    env: dict[bytes, bytes]
    cwd: str | None
    # By the numbers that the program is to know them by.
    descriptors: Mapping[int, int]
    start_new_session: bool
    process_group: int
    umask: int
    # What a child would inherit, and the caller may have changed since the lab began.
    cpus: set[int]
    open_files: tuple[int, int]


def _place_descriptors(wanted: Mapping[int, int]) -> None:
    # First out of the way, as one may have the number that another is to get.
    above = max(wanted, default=2) + 1
    moved = {new: fcntl.fcntl(old, fcntl.F_DUPFD_CLOEXEC, above) for new, old in wanted.items()}
    os.closerange(0, 3)
    for new, old in moved.items():
        os.dup2(old, new)


def _become(program: Launch) -> NoReturn:
    if program.start_new_session:
        os.setsid()
    if program.process_group >= 0:
        os.setpgid(0, program.process_group)
    if program.umask >= 0:
        os.umask(program.umask)
    if program.cwd is not None:
        os.chdir(program.cwd)
    os.sched_setaffinity(0, program.cpus)
    _place_descriptors(program.descriptors)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        os.execvpe(program.executable, program.argv, program.env)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fsdecode(program.executable)) from None


def launch(program: Launch) -> tuple[int, BaseException | None]:
    """Starts a program, and returns its pid and any error. Either way, the caller must reap it."""
    resource.setrlimit(resource.RLIMIT_NOFILE, program.open_files)
    program.prepare()
    reading, low = os.pipe()
    writing = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, max(program.descriptors, default=2) + 1)
    os.close(low)
    # Only a new process is in the PID namespace that this one has entered.
    if (pid := syscalls.fork_sibling()) == 0:
        try:
            _become(program)
        except BaseException as error:
            os.write(writing, pickle.dumps(error))
        finally:
            os._exit(255)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        failure = pipe.read()
    return pid, pickle.loads(failure) if failure else None
