"""The namespaces that hold a lab, and the only way to start a process in them."""

import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mcastlab.errors import LabError
from mcastlab.system import namespace_setup, privileges, programs, syscalls
from mcastlab.system.rootless.namespace import UserNamespace
from mcastlab.system.rootless.process import RootlessProcess

T = TypeVar("T")


class Holder:
    """A PID, mount, UTS and network namespace that last as long as the calling process, at most.

    Processes in it are the caller's own children, so their `Popen` objects work as usual.
    Without root, a user namespace of the holder's own lies around them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._init: subprocess.Popen[str] | None = None
        self._children: list[subprocess.Popen[Any]] = []
        self._prune_at = 64
        self._closed = False
        self._user_namespace: UserNamespace | None = None
        self.environment = programs.environment()

    def start(self) -> None:
        if not privileges.can_make_namespaces():
            self._user_namespace = UserNamespace()
        init = syscalls.in_own_thread(self._start_init)
        if (answer := init.stdout.readline().strip() if init.stdout else "") != "ready":
            hint = "In a container, that takes --privileged."
            raise LabError(f"cannot set up the lab's namespaces ({answer}). {hint}")

    def _start_init(self) -> subprocess.Popen[str]:
        script = Path(__file__).with_name("init.py")
        with syscalls.lifelines() as caller, self._lock:
            self._check_open()
            self._init = self._popen(
                [sys.executable, "-I", "-S", script, "0", *map(str, caller)],
                namespace_setup.leave_the_hosts,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                pass_fds=caller,
                start_new_session=True,
                env=self.environment,
            )
            return self._init

    def _popen(
        self,
        argv: Any,
        prepare: Callable[[], None],
        kind: type[subprocess.Popen[Any]] = subprocess.Popen,
        **options: Any,
    ) -> subprocess.Popen[Any]:
        """Starts a program in the namespaces that `prepare` enters. This thread stays in them."""
        if self._user_namespace:
            return RootlessProcess(argv, self._user_namespace, prepare, **options)
        prepare()
        return kind(argv, **options)

    def _check_open(self) -> None:
        if self._closed:
            raise LabError("the lab is closed.")

    @property
    def pid(self) -> int:
        """The pid of the first process in the holder's namespaces."""
        return self._init.pid if self._init else 0

    def call_within(self, pid: int, kinds: Sequence[str], work: Callable[[], T]) -> T:
        """Calls `work` in some namespaces of a process. With "mnt", the working folder is /."""
        self._check_open()
        call = self._user_namespace.call if self._user_namespace else syscalls.in_own_thread
        return call(partial(syscalls.call_within, pid, kinds, work))

    def spawn(
        self,
        argv: Sequence[str] | str,
        beside: int | None,
        kind: type[subprocess.Popen[Any]] = subprocess.Popen,
        network_of: int | None = None,
        host_name: str | None = None,
        **options: Any,
    ) -> subprocess.Popen[Any]:
        """Starts a process in the namespaces of process `beside`, or else in the holder's own."""
        if options.get("env") is None:
            options["env"] = self.environment

        def start() -> subprocess.Popen[Any]:
            with self._lock:
                self._check_open()
                pid = beside or self.pid
                join = partial(
                    namespace_setup.join, pid, network_of or pid, str(Path.cwd()), host_name
                )
                if len(self._children) >= self._prune_at:
                    self._children = [child for child in self._children if child.returncode is None]
                    self._prune_at = 2 * len(self._children) + 64
                self._children.append(self._popen(argv, join, kind, **options))
                return self._children[-1]

        return syscalls.in_own_thread(start)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._init:
                self._init.kill()
                # Process 1 cannot finish dying until all others have been reaped.
                for child in self._children:
                    child.wait()
                self._init.communicate()
            if self._user_namespace:
                self._user_namespace.close()
            self._init, self._children, self._user_namespace = None, [], None
