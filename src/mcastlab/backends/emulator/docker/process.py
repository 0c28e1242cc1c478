"""A program that `docker exec` runs. That command passes no signal on, and knows no pid."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

MARK = "MCASTLAB_PROCESS"
_APPEARS_WITHIN_S = 60


def _marked(mark: str) -> list[int]:
    """Returns the processes that have the mark in their environment, oldest first."""
    found, variable = [], f"{MARK}={mark}".encode()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if variable in (folder / "environ").read_bytes().split(b"\0"):
                started = (folder / "stat").read_text().rpartition(")")[2].split()[19]
                found.append((int(started), int(folder.name)))
    return [pid for _, pid in sorted(found)]


class ContainerProcess(subprocess.Popen[Any]):
    """Signals go to the program. As with Docker, one that a signal ended has status 128 + its number."""

    # The value of MARK in the program's environment.
    mark = ""

    def program_pids(self) -> list[int]:
        """Returns the host's pids of the program, and then of its descendants."""
        deadline = time.monotonic() + _APPEARS_WITHIN_S
        while self.poll() is None and time.monotonic() < deadline:
            if pids := _marked(self.mark):
                return pids
            time.sleep(0.01)
        return []

    def send_signal(self, sig: int) -> None:
        if pids := self.program_pids():
            with suppress(ProcessLookupError):
                os.kill(pids[0], sig)
        else:
            super().send_signal(sig)

    def signal_all(self, sig: int) -> None:
        """Signals the program and its descendants, even if the program has ended."""
        for pid in self.program_pids() or _marked(self.mark):
            with suppress(ProcessLookupError):
                os.kill(pid, sig)
