"""The process that lives in a lab's user namespace, and does there what its caller asks.

A process with threads cannot enter a user namespace. Nor may it fork one that can: OpenBLAS hangs
in fork() while another thread computes. This one has one thread, and little memory to copy.
"""

import os
import select
import socket
import struct
import sys
from contextlib import suppress
from importlib import import_module

from mcastlab.system import streams, syscalls
from mcastlab.system.rootless import identity, messages

PID = struct.Struct("i")
# What most requests need, so that none pays for its import. os.execvpe needs the first.
_USUAL_MODULES = ("warnings", "mcastlab.system.rootless.launch", "mcastlab.system.netlink")


def _answer(request: socket.socket) -> None:
    request.sendall(PID.pack(os.getpid()))
    try:
        # A socket in the outcome must stay open until it has been sent.
        outcome = messages.receive(request)()
        packed = messages.pack((outcome, None))
    except Exception as error:
        packed = messages.pack((None, error))
    messages.send(request, *packed)


def serve(lifelines: list[int]) -> None:
    """Answers each socket that standard input brings, until that input or a lifeline ends."""
    try:
        identity.become_root()
    except OSError as error:
        raise SystemExit(": ".join(filter(None, [error.filename, error.strerror]))) from error
    for name in _USUAL_MODULES:
        import_module(name)
    print("ready", flush=True)
    # Nobody reads on.
    streams.discard(sys.stdout)
    streams.discard(sys.stderr)
    requests, watched = socket.socket(fileno=0), select.poll()
    for descriptor in (0, *lifelines):
        os.set_inheritable(descriptor, False)
        watched.register(descriptor, select.POLLIN)
    while dict(watched.poll()).keys() == {0}:
        try:
            (descriptor,) = messages.receive_descriptors(requests)
        except EOFError:
            return
        with socket.socket(fileno=descriptor) as request:
            try:
                is_the_copy = syscalls.fork_sibling() == 0
            except OSError as error:
                with suppress(OSError):
                    request.sendall(PID.pack(-(error.errno or 0)))
                continue
            if is_the_copy:
                try:
                    _answer(request)
                finally:
                    os._exit(0)
