"""`subprocess.Popen` for a program in a user namespace."""

import os
import resource
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mcastlab.errors import InputError
from mcastlab.system.rootless.launch import Launch, launch
from mcastlab.system.rootless.messages import Descriptor
from mcastlab.system.rootless.namespace import UserNamespace

_NEED_ROOT = ("preexec_fn", "user", "group", "extra_groups")


def _descriptors(streams: tuple[int, ...], others: tuple[int, ...]) -> dict[int, int]:
    found: dict[int, int] = {number: Descriptor(number) for number in others}
    for number, given in enumerate(streams):
        # Where none is given, the program shares ours, unless that is closed.
        with suppress(OSError):
            os.fstat(source := number if given == -1 else given)
            found[number] = Descriptor(source)
    return found


class RootlessProcess(subprocess.Popen[Any]):
    """A child of the caller's that the helper starts. `Popen` makes its pipes and waits for it."""

    def __init__(
        self, argv: Any, namespace: UserNamespace, prepare: Callable[[], None], **options: Any
    ) -> None:
        self._namespace, self._prepare, self._options = namespace, prepare, options
        if refused := [name for name in _NEED_ROOT if options.get(name) is not None]:
            raise InputError(f"without root, a node's program cannot be given {refused[0]}.")
        super().__init__(argv, **options)

    def _describe(self, argv: Any, streams: tuple[int, ...]) -> Launch:
        options = self._options
        words = [argv] if isinstance(argv, str | bytes | os.PathLike) else list(argv)
        if options.get("shell"):
            words = [options.get("executable") or "/bin/sh", "-c", *words]
        cwd, group = options.get("cwd"), options.get("process_group")
        return Launch(
            prepare=self._prepare,
            executable=os.fsencode(options.get("executable") or words[0]),
            argv=list(map(os.fsencode, words)),
            env={os.fsencode(name): os.fsencode(value) for name, value in options["env"].items()},
            cwd=None if cwd is None else os.fsdecode(cwd),
            descriptors=_descriptors(streams, tuple(options.get("pass_fds", ()))),
            start_new_session=bool(options.get("start_new_session")),
            process_group=-1 if group is None else group,
            umask=options.get("umask", -1),
            cpus=os.sched_getaffinity(0),
            open_files=resource.getrlimit(resource.RLIMIT_NOFILE),
        )

    def _execute_child(self, argv: Any, *settings: Any) -> None:
        # Both ends of the pipes for input, output and errors, as Popen has passed them since 3.2.
        ends = settings[9:15]
        program = self._describe(argv, (ends[0], ends[3], ends[5]))
        self.pid, failure = self._namespace.call(partial(launch, program))
        self._child_created = True
        self._close_pipe_fds(*ends)  # type: ignore[attr-defined]
        if failure:
            self.wait()
            raise failure
