"""Removes a run's containers once its lab has closed or died. It runs as a bare script.

A running container ends by itself when the lab dies, but one that has not started yet would stay.
Its arguments are a label, and the descriptors of which one becomes readable when it is time.
"""

import os
import select
import subprocess
import sys
import time

_PATIENCE_S, _LAST_LOOK_S = 120, 3


def _docker(*arguments: str) -> list[str]:
    done = subprocess.run(
        ["docker", *arguments], capture_output=True, text=True, timeout=_PATIENCE_S
    )
    return done.stdout.split()


def _sweep(label: str) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while found := _docker("ps", "--all", "--quiet", f"--filter=label={label}"):
        if time.monotonic() > deadline:
            sys.exit(f"Docker does not remove the containers {' '.join(found)}")
        _docker("rm", "--force", "--volumes", *found)


if __name__ == "__main__":
    lifelines = select.poll()
    for argument in sys.argv[2:]:
        lifelines.register(int(argument), select.POLLIN)
    ready = dict(lifelines.poll())
    is_settled = 0 in ready and os.read(0, 1)
    _sweep(sys.argv[1])
    if not is_settled:
        # The engine finishes making a container even if whoever asked for it has died.
        time.sleep(_LAST_LOOK_S)
        _sweep(sys.argv[1])
