"""The namespace calls that Python 3.11 lacks. They act on one thread, so each gets its own."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

CLONE_FS = 0x200
NAMESPACES = {
    "mnt": 0x20000,
    "uts": 0x4000000,
    "user": 0x10000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000
_MNT_DETACH = 2
_CLONE3, _CLONE_PARENT = 435, 0x8000

_libc = ctypes.CDLL(None, use_errno=True)
_locking_libc = ctypes.PyDLL(None, use_errno=True)


def _check(status: int, call: str) -> None:
    if status != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")


def unshare(*kinds: str) -> None:
    _check(_libc.unshare(sum(NAMESPACES[kind] for kind in kinds)), "unshare")


def fork_sibling() -> int:
    """Like `os.fork`, but the copy is a child of our parent. Only for a process with one thread."""
    arguments = (ctypes.c_uint64 * 8)(_CLONE_PARENT)
    # PyDLL keeps the interpreter's lock during the call.
    pid: int = _locking_libc.syscall(_CLONE3, arguments, ctypes.c_size_t(ctypes.sizeof(arguments)))
    _check(min(pid, 0), "clone3")
    return pid


@contextmanager
def lifelines() -> Iterator[list[int]]:
    """Yields descriptors that become readable when this process dies, even if a fork lives on."""
    descriptors = []
    with suppress(OSError, AttributeError):
        descriptors.append(os.pidfd_open(os.getpid()))
    try:
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def mount(source: str, target: str, kind: str = "none", flags: int = 0, options: str = "") -> None:
    texts = (os.fsencode(text) for text in (source, target, kind))
    _check(_libc.mount(*texts, ctypes.c_ulong(flags), options.encode()), f"mount {target}")


def unmount(target: str) -> None:
    _check(_libc.umount2(os.fsencode(target), _MNT_DETACH), f"umount {target}")


def enter(pid: int, *kinds: str, folder: str | None = None) -> None:
    """Moves this thread into namespaces of a process, keeping its working directory by default."""
    folder = folder or (str(Path.cwd()) if "mnt" in kinds else None)
    # All are opened first, because the other mount namespace has another /proc.
    handles: list[int] = []
    try:
        handles.extend(os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds)
        _check(_libc.unshare(CLONE_FS), "unshare")
        for handle in handles:
            _check(_libc.setns(handle, 0), "setns")
    finally:
        for handle in handles:
            os.close(handle)
    if folder:
        os.chdir(folder)


def call_within(pid: int, kinds: Sequence[str], work: Callable[[], T]) -> T:
    """Moves this thread into namespaces of a process for good, and calls `work` there."""
    enter(pid, *kinds, folder="/" if "mnt" in kinds else None)
    return work()


def in_own_thread(work: Callable[[], T]) -> T:
    """Runs `work` in a thread that then ends, so that the caller's namespaces stay as they are."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="mcastlab", daemon=True)
    thread.start()
    thread.join()
    return outcome.result()
