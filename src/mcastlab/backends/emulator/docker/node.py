"""A node that is a container. The host's tools set up its network, so its image needs none."""

import os
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from mcastlab.backends.emulator.docker.fleet import RunningContainer
from mcastlab.backends.emulator.docker.images import PACKAGED_PROGRAMS
from mcastlab.backends.emulator.docker.process import MARK, ContainerProcess
from mcastlab.backends.emulator.docker.recipes import (
    MOUNTED_PROGRAMS,
    PROGRAM_FOLDER,
    SCRATCH_FOLDER,
)
from mcastlab.backends.emulator.holder import Holder
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.backends.node import Daemon, Process, describe_exit
from mcastlab.forwarders.base import check_private, is_in_own_run
from mcastlab.plan.model import Node
from mcastlab.system.namespace_setup import write_for_root
from mcastlab.system.vty import ask_vty

T = TypeVar("T")


class ContainerNode(LiveNode):
    def __init__(
        self, planned: Node, holder: Holder, pid: int, log: IO[bytes], running: RunningContainer
    ) -> None:
        super().__init__(planned, holder, pid, log)
        # The container's network, with the host's files and programs.
        self.host = LiveNode(planned, holder, pid, log)
        self.container = running.name
        self._running = running
        # The user's command, from `start_command` on.
        self.process: subprocess.Popen[bytes] | None = None

    def _in_container_mounts(self, work: Callable[[], T]) -> T:
        """Calls `work` in the container's mounts. From /proc/PID/root, a link could lead to the host."""
        return self._holder.call_within(self._running.pid, ["mnt"], work)

    def locate(self, program: str) -> str | None:
        """Returns a program's path in the container, or `None` if the container lacks it."""
        folders = os.pathsep.join([*self._running.search_path, PROGRAM_FOLDER])
        return self._in_container_mounts(lambda: shutil.which(program, path=folders))

    def _execute(self, argv: Sequence[str], **options: Any) -> ContainerProcess:
        mark = secrets.token_hex(8)
        variables = {**(options.pop("env", None) or {}), MARK: mark}
        flags = [f"--env={name}={value}" for name, value in variables.items()]
        for option, flag in (("cwd", "--workdir"), ("user", "--user")):
            if (value := options.pop(option, None)) is not None:
                flags.append(f"{flag}={value}")
        if options.get("stdin") != subprocess.DEVNULL:
            flags.append("--interactive")
        if options.pop("tty", False):
            flags.append("--tty")
        options.setdefault("start_new_session", "process_group" not in options)
        words = ["docker", "exec", *flags, self.container, *argv]
        process = cast(
            ContainerProcess, self._holder.spawn(words, None, ContainerProcess, **options)
        )
        process.mark = mark
        return process

    def popen(self, argv: Sequence[str] | str, **options: Any) -> subprocess.Popen[Any]:
        """Starts the container's program if it has one, else the host's in its network."""
        words = [argv] if isinstance(argv, str | os.PathLike) else list(argv)
        words = [*(["/bin/sh", "-c"] if options.get("shell") else []), *map(os.fspath, words)]
        if not (words and (path := self.locate(words[0]))):
            return self.host.popen(argv, **options)
        process = self._execute([path, *words[1:]], **options | {"shell": False})
        process.args = argv
        return process

    def must(self, argv: Sequence[str], script: Sequence[str] = (), *, logged: bool = True) -> str:
        return self.host.must(argv, script, logged=logged)

    def start(self, argv: Sequence[str], **options: Any) -> Process:
        program = argv[0]
        if self._running.recipe.is_the_labs and program in MOUNTED_PROGRAMS + PACKAGED_PROGRAMS:
            path = self.locate(program)
        else:
            path = f"{PROGRAM_FOLDER}/{program}" if program in MOUNTED_PROGRAMS else None
        if path is None:
            return self.host.start(argv, **options)
        process = self._start_inside(
            [path, *argv[1:]], user=0, env={"TMPDIR": SCRATCH_FOLDER}, **options
        )
        process.args = list(argv)
        return process

    def signal_app(self, process: Process, which: int) -> None:
        if isinstance(process, ContainerProcess):
            process.signal_all(which)
        else:
            super().signal_app(process, which)

    @property
    def outside(self) -> LiveNode:
        return self.host

    def _start_inside(self, argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        self.note(f"$ docker exec {shlex.join(argv)} &")
        usual = {"stdin": subprocess.DEVNULL, "stdout": self.log, "stderr": self.log, "bufsize": 0}
        return self._execute(argv, **usual | options)

    def start_command(self) -> None:
        if command := self._running.recipe.command:
            process = self._start_inside(command)
            if self._running.recipe.settings.overlay:
                self.forwarding = [Daemon(self, Path(command[0]).name, process)]
                self.daemons += self.forwarding
            else:
                self.process = process

    def restart_command(self) -> None:
        if self._running.recipe.settings.overlay:
            self.start_command()

    def pids(self, process: Process) -> list[int]:
        return process.program_pids() if isinstance(process, ContainerProcess) else [process.pid]

    def check(self) -> None:
        if self._running.client.poll() is not None:
            raise self.failure("its container has been stopped or killed")
        super().check()
        if self.process and (status := self.process.poll()):
            limit = self._running.recipe.settings.memory_bytes
            hint = ", as it does past its memory limit" if limit and status == 128 + 9 else ""
            raise self.failure(
                f"its command {self._running.recipe.command[0]} {describe_exit(status)}{hint}"
            )

    def make_private(self, folder: str) -> None:
        """Only makes the folder, since all of a container's folders are private."""
        self._in_container_mounts(partial(Path(folder).mkdir, parents=True, exist_ok=True))
        self._private_folders.append(folder)

    def write(self, inside: str, text: str) -> None:
        check_private(inside, self._private_folders)
        if is_in_own_run(inside):
            self.host.write(inside, text)
        self._in_container_mounts(partial(write_for_root, inside, text))

    def ask_vty(self, path: str, commands: Sequence[str]) -> list[str] | None:
        inside = self._in_container_mounts(partial(ask_vty, path, list(commands)))
        # In an image without FRR, the host's runs in the container's network.
        return self.host.ask_vty(path, commands) if inside is None else inside

    def outlet(self, path: Path) -> Path:
        return Path(SCRATCH_FOLDER, path.name)

    def collect(self, prefix: Path, *, are_finished: bool = True) -> None:
        for found in self._in_container_mounts(
            lambda: list(Path(SCRATCH_FOLDER).glob(f"{prefix.name}*"))
        ):
            source = os.fdopen(
                self._in_container_mounts(partial(os.open, found, os.O_RDONLY)), "rb"
            )
            with source, prefix.with_name(found.name).open("wb") as target:
                shutil.copyfileobj(source, target)
            if are_finished:
                self._in_container_mounts(found.unlink)
