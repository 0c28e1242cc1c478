"""Runs a client's program on a node, with the client's streams, terminal and signals."""

import os
import select
import signal
import subprocess
import termios
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

from mcastlab.backends.emulator.docker.node import ContainerNode
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.backends.guest.agent import in_background
from mcastlab.control.line import Gone, Line, Reply
from mcastlab.control.streams import CHUNK, write_all
from mcastlab.system import environment

# As a shell has them.
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_GRACE_S = 1.0
# A guest sets these to suit its own files.
_OF_A_GUEST = (environment.GUEST_VARIABLE, "TMPDIR", "XDG_CACHE_HOME", "MPLCONFIGDIR")


@dataclass(frozen=True)
class Command:
    # A shell, if it is empty.
    argv: Sequence[str]
    folder: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    # Rows and columns, if input and output are a terminal.
    size: tuple[int, int] | None = None
    errors_to_terminal: bool = False


def _start(node: LiveNode, command: Command, **streams: Any) -> subprocess.Popen[bytes]:
    argv, variables = list(command.argv), dict(command.variables)
    if isinstance(node, ContainerNode):
        argv = argv or [next(filter(node.locate, ("bash", "sh")), "bash")]
        if node.locate(argv[0]):
            # The image has its own variables and folder.
            kept = {"TERM": variables.get("TERM", "xterm")} if command.size else {}
            return node.popen(argv, env=kept, tty=bool(command.size), **streams)
        node = node.host
    argv = argv or [variables.get("SHELL") or "bash"]
    if variables and environment.guest_kind():
        variables = {name: value for name, value in variables.items() if name not in _OF_A_GUEST}
        variables |= {name: os.environ[name] for name in _OF_A_GUEST if name in os.environ}
    is_there = command.folder and node.path(str(command.folder)).is_dir()
    return node.popen(
        ["setsid", "--ctty", *argv] if command.size else argv,
        start_new_session=not command.size,
        cwd=command.folder if is_there else "/",
        env=variables or None,
        **streams,
    )


class _Session:
    def __init__(self, node: LiveNode, process: subprocess.Popen[bytes], line: Line) -> None:
        self._node, self._process, self._line = node, process, line
        self._input: SimpleQueue[bytes] = SimpleQueue()

    def feed(self, stdin: IO[bytes]) -> None:
        with stdin:
            self._line.send("more")
            while data := self._input.get():
                write_all(stdin.fileno(), data)
                self._line.send("more")

    def _resize(self, terminal: IO[bytes], size: tuple[int, int]) -> None:
        if self._process.poll() is None and not terminal.closed:
            termios.tcsetwinsize(terminal, size)
            # Docker's client has no controlling terminal to tell it.
            os.kill(self._process.pid, signal.SIGWINCH)

    def obey(self, terminal: IO[bytes] | None) -> None:
        """Until the client goes. A program that still runs then is ended."""
        with suppress(Gone):
            while True:
                kind, value = self._line.receive()
                if kind == "stdin":
                    self._input.put(value)
                elif kind == "signal" and self._process.poll() is None:
                    self._node.signal_app(self._process, value)
                elif kind == "resize" and terminal and value:
                    self._resize(terminal, value)
        self._input.put(b"")
        if self._process.poll() is None:
            self._node.signal_app(self._process, signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_S)
            self._node.signal_app(self._process, signal.SIGKILL)
            self._process.wait()

    def pass_output(self, outputs: Mapping[int, Reply], ended: int) -> int:
        """Until it has ended and its output has run dry. A daemon that it left may hold the pipes."""
        watched = select.poll()
        for descriptor in (*outputs, ended):
            watched.register(descriptor, select.POLLIN)
        while ready := dict(watched.poll()).keys() - {ended}:
            for descriptor in ready:
                data = b""
                # A terminal's end is an error.
                with suppress(OSError):
                    data = os.read(descriptor, CHUNK)
                if data:
                    self._line.send(outputs[descriptor], data)
                else:
                    watched.unregister(descriptor)
        return self._process.wait()


def _discard(output: int) -> None:
    """What the program has left running would die of a closed pipe."""
    with os.fdopen(output, "rb", 0) as pipe:
        while pipe.read(CHUNK):
            pass


def run(node: LiveNode, command: Command, line: Line) -> int:
    """Returns the exit status."""
    with ExitStack() as ours, ExitStack() as theirs:

        def own(descriptor: int, scope: ExitStack) -> IO[bytes]:
            return scope.enter_context(os.fdopen(descriptor, "rb", 0))

        def pair(ends: tuple[int, int]) -> tuple[IO[bytes], IO[bytes]]:
            return own(ends[0], ours), own(ends[1], theirs)

        if command.size:
            output, stdout = into, stdin = pair(os.openpty())
            termios.tcsetwinsize(output, command.size)
        else:
            (output, stdout), (into, stdin) = pair(os.pipe()), pair(os.pipe()[::-1])
        outputs: dict[int, Reply] = {output.fileno(): "stdout"}
        stderr = stdout
        if not (command.size and command.errors_to_terminal):
            errors, stderr = pair(os.pipe())
            outputs[errors.fileno()] = "stderr"
        try:
            process = _start(node, command, stdin=stdin, stdout=stdout, stderr=stderr)
        except OSError as error:
            if error.filename is None:
                raise
            said = f"mcastlab: on {node.name}: {error.filename}: {error.strerror}.\n"
            line.send("stderr", os.fsencode(said))
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
        theirs.close()
        ended, session = own(os.pidfd_open(process.pid), ours), _Session(node, process, line)
        # The feeder has a copy of its own, since it may be stuck in a write when all else is over.
        fed = os.fdopen(os.dup(into.fileno()), "wb", 0)
        if not command.size:
            into.close()
        in_background(lambda: session.feed(fed))
        in_background(lambda: session.obey(output if command.size else None))
        try:
            return session.pass_output(outputs, ended.fileno())
        finally:
            # Also if the client has gone: a closed pipe would end `docker exec` and not its
            # program, which `obey` would then take for ended.
            for descriptor in () if command.size else outputs:
                in_background(partial(_discard, os.dup(descriptor)))
