"""Daemons, under systemd where there is one, and helpers that outlast the task that starts them."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.mcastlab_host import (
    NODES,
    STATE,
    HostError,
    load,
    node_failure,
    on_node,
    run,
    store,
)

_ENDING_S = 20


def _identify(pid: int) -> list[int] | None:
    """Returns a pid and its time of birth, which no later process shares. `None` once it has ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if fields[0] == "Z" else [pid, int(fields[19])]
    return None


def is_alive(identity: list[int] | None) -> bool:
    return identity is not None and _identify(identity[0]) == identity


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _end(identity: list[int] | None) -> None:
    """Ends a process and its group."""
    if identity and is_alive(identity):
        with suppress(ProcessLookupError):
            os.killpg(identity[0], signal.SIGKILL)
        wait_until(lambda: not is_alive(identity), _ENDING_S)


def _stop_daemon(note: Path) -> None:
    daemon = load(note)
    if daemon is None:
        return
    if daemon["unit"]:
        # It fails for a unit that has ended and gone.
        with suppress(HostError):
            run("systemctl", "stop", daemon["unit"])
        state = ["systemctl", "show", "--value", "--property=LoadState", daemon["unit"]]
        wait_until(lambda: run(*state).strip() == "not-found", _ENDING_S)
    _end(daemon["process"])
    note.unlink()


def start_daemon(node: str, place: int, argv: Sequence[str]) -> list[int] | None:
    """Replaces the daemon at that place in the node's service. Returns the new one's identity."""
    suffix = f":{place + 1}" if place else ""
    log, note, unit = NODES / node / "log", NODES / node / f"daemon{suffix}", None
    _stop_daemon(note)
    if Path("/run/systemd/system").is_dir():
        unit = f"mcastlab-{node}{suffix}.service"
        options = [f"--unit={unit}", "--collect", f"--property=StandardOutput=append:{log}"]
        run("systemd-run", *options, "--", *on_node(node, argv))
        pid = int(run("systemctl", "show", "--value", "--property=MainPID", unit))
    else:
        with log.open("ab") as output:
            pid = subprocess.Popen(
                on_node(node, argv),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ).pid
    identity = _identify(pid)
    store(note, {"name": argv[0], "unit": unit, "process": identity})
    return identity


def _notes(node: str) -> list[Path]:
    return sorted((NODES / node).glob("daemon*"))


def running_daemons(node: str) -> int:
    return sum(is_alive(load(note)["process"]) for note in _notes(node))


def check_daemons(node: str) -> None:
    for daemon in map(load, _notes(node)):
        if not is_alive(daemon["process"]):
            raise node_failure(node, f"dead daemon: {daemon['name']} has ended")


def stop_daemons(node: str) -> None:
    for note in reversed(_notes(node)):
        _stop_daemon(note)


class Helper:
    """A fork of the module, which tasks talk to through files. It must end by itself in time."""

    def __init__(self, name: str) -> None:
        self._name, self._folder = name, STATE / "helpers" / name

    @staticmethod
    def stop_all() -> None:
        for folder in STATE.glob("helpers/*"):
            Helper(folder.name).stop()

    def put(self, note: str, value: Any = True) -> None:
        store(self._folder / note, value)

    def get(self, note: str) -> Any:
        return load(self._folder / note)

    def start(self, work: Callable[[], object]) -> None:
        self.stop()
        self.put("started")
        pid = os.fork()
        if pid:
            self.put("process", _identify(pid))
            return
        try:
            os.setsid()
            # Or ssh would wait for us.
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            work()
        except Exception as error:
            self.put("error", str(error))
        finally:
            os._exit(0)

    def expect(self, note: str, seconds: float) -> Any:
        process = self.get("process")
        wait_until(lambda: (self._folder / note).exists() or not is_alive(process), seconds)
        value = self.get(note)
        if value is None:
            raise HostError(self.get("error") or f"the helper for the {self._name} does not answer")
        return value

    def stop(self) -> None:
        _end(self.get("process"))
        for path in self._folder.glob("*"):
            path.unlink()
        for folder in (self._folder, self._folder.parent, STATE):
            with suppress(OSError):
                folder.rmdir()
