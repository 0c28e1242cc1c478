"""A user namespace, as its caller uses it. The caller's own process stays outside."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from mcastlab.errors import InputError, LabError
from mcastlab.system import privileges, programs, syscalls
from mcastlab.system.rootless import helper, messages

T = TypeVar("T")

_START = (
    "import sys; sys.path += sys.argv[2:]; "
    f"from {helper.__name__} import serve; serve(list(map(int, sys.argv[1].split())))"
)


class UserNamespace:
    """A user namespace that lasts until `close`, and no longer than the calling process."""

    def __init__(self) -> None:
        self._requests, theirs = socket.socketpair()
        self._requests.setblocking(True)
        theirs.setblocking(True)
        with theirs:
            self._helper = syscalls.in_own_thread(lambda: self._start(theirs))
        if (answer := self._helper.stdout.readline() if self._helper.stdout else "") != "ready\n":
            self._requests.close()
            answer += self._helper.communicate()[0]
            refusal = answer.strip().rpartition("\n")[2]
            raise LabError(privileges.why_no_user_namespace(refusal))

    @staticmethod
    def _start(requests: socket.socket) -> subprocess.Popen[str]:
        # It stays in the caller's process group, for programs to inherit, but is deaf to Ctrl-C.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        folders = [Path(__file__).parents[3], *(Path(entry).absolute() for entry in sys.path)]
        with syscalls.lifelines() as caller:
            return subprocess.Popen(
                [sys.executable, "-ISB", "-c", _START, " ".join(map(str, caller)), *folders],
                stdin=requests.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                pass_fds=caller,
                env=programs.environment(),
            )

    def call(self, work: Callable[[], T]) -> T:
        """Calls `work` in a new process in the namespace. `work` and its result are pickled."""
        try:
            packed = messages.pack(work)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"without root, what runs in a node is sent to another process, and this cannot "
                f"be ({error}). Give a module's function, or a functools.partial of one."
            ) from error
        try:
            outcome, failure = self._ask(*packed)
        except (EOFError, ConnectionError) as error:
            raise LabError("the process that holds the lab's user namespace has ended.") from error
        if failure:
            raise failure
        return cast(T, outcome)

    def _ask(self, data: bytes, descriptors: list[int]) -> tuple[Any, Exception | None]:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                # Whatever socket.setdefaulttimeout says.
                ours.setblocking(True)
                theirs.setblocking(True)
                socket.send_fds(self._requests, [b"."], [theirs.fileno()])
            if not (first := ours.recv(helper.PID.size)):
                raise EOFError
            (pid,) = helper.PID.unpack(first)
            if pid < 0:
                raise OSError(-pid, f"clone3: {os.strerror(-pid)}")
            try:
                messages.send(ours, data, descriptors)
                answer: tuple[Any, Exception | None] = messages.receive(ours)
                return answer
            except BaseException:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                raise
            finally:
                # It is our child, unless we are a fork of the caller.
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)

    def close(self) -> None:
        self._requests.close()
        self._helper.kill()
        self._helper.communicate()
