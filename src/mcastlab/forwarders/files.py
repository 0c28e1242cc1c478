"""The user's own files that a forwarder runs, of which other machines get copies."""

import posixpath
from contextlib import suppress
from pathlib import Path

from mcastlab.forwarders.base import is_in_own_run

# On another machine, the copy of /home/me/meshd is this folder's home/me/meshd.
COPIES_FOLDER = "/opt/mcastlab-node/copies"
# What a daemon writes changes with every run, and says nothing of the daemon.
_OUTPUT_SUFFIXES = (".log", ".out", ".err", ".pid", ".pcap", ".pcapng")
_OF_THE_KERNEL = ("/proc/", "/sys/", "/dev/")


def is_input(path: Path) -> bool:
    """Whether it is a file of this machine that a daemon may read or run."""
    normal = posixpath.normpath(path)
    if (
        path.suffix in _OUTPUT_SUFFIXES
        or normal.startswith(_OF_THE_KERNEL)
        or is_in_own_run(normal)
    ):
        return False
    with suppress(OSError, ValueError):
        return path.is_file()
    return False


def local_copy(path: str) -> str:
    """The path at which this process finds a file of the machine that planned the run."""
    return path
