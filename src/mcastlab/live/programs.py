"""Runs a client's program on a node, with the client's streams, terminal and signals."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mcastlab.backends.emulator.docker.node import ContainerNode
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.remote.channel import Connection
from mcastlab.remote.process import report_failed_start, serve_process, set_terminal_size
from mcastlab.system import environment

# A guest sets these to suit its own files.
_OF_A_GUEST = (environment.GUEST_VARIABLE, "TMPDIR", "XDG_CACHE_HOME", "MPLCONFIGDIR")


@dataclass(frozen=True)
class Command:
    # A shell, if it is empty.
    argv: Sequence[str]
    folder: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    # Rows and columns, if input and output are a terminal.
    size: Sequence[int] | None = None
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
    is_there = command.folder and node.path(command.folder).is_dir()
    return node.popen(
        ["setsid", "--ctty", *argv] if command.size else argv,
        start_new_session=not command.size,
        cwd=command.folder if is_there else "/",
        env=variables or None,
        **streams,
    )


def run(node: LiveNode, command: Command, client: Connection) -> int:
    """Runs a command for a client, and returns its exit status."""
    streams, terminal = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE), None
    with ExitStack() as until_ended, ExitStack() as until_started:
        if command.size:
            terminal, programs_end = os.openpty()
            until_ended.callback(os.close, terminal)
            until_started.callback(os.close, programs_end)
            set_terminal_size(terminal, command.size)
            streams["stdin"] = streams["stdout"] = programs_end
            if command.errors_to_terminal:
                streams["stderr"] = programs_end
        try:
            process = _start(node, command, **streams)
        except OSError as error:
            if error.filename is None:
                raise
            return report_failed_start(client, f"on {node.name}", error)
        until_started.close()
        return serve_process(client, process, partial(node.signal_app, process), terminal)
