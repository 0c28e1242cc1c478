"""Runs that must leave no trace on the host."""

import os
import secrets
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from helpers import BIN, stored, tagged_processes, wait_for

SETTINGS = [
    "net/core/rmem_max",
    "net/core/netdev_max_backlog",
    "net/ipv4/ip_forward",
    "fs/file-max",
    "kernel/pty/max",
    "net/ipv4/neigh/default/gc_thresh3",
    "net/ipv4/ip_default_ttl",
    "net/ipv4/conf/all/rp_filter",
]


def host_state():
    return {
        "sysctls": [Path("/proc/sys", name).read_text() for name in SETTINGS],
        "links": sorted(os.listdir("/sys/class/net")),  # noqa: PTH208
        # Docker's tests may be running beside these.
        "mounts": [
            line
            for line in Path("/proc/self/mounts").read_text().splitlines()
            if "/docker/" not in line.split()[1]
        ],
        # runc and mount(8) make their own folders on first use, which may be by a test beside these.
        "run": sorted({path.name for path in Path("/run").iterdir()} - {"runc", "mount"}),
    }


@contextmanager
def running(*arguments):
    """A run whose processes can be told from all others. It must leave none, and no other trace."""
    tag, before = secrets.token_hex(8), host_state()
    Path("tmp").mkdir()
    env = os.environ | {"TAG": tag, "TMPDIR": str(Path("tmp").absolute())}
    argv = [BIN / "mcastlab", "run", *arguments, "--out", "run"]
    with subprocess.Popen(
        argv, env=env, stdout=-1, stderr=-1, text=True, start_new_session=True
    ) as process:
        try:
            yield (
                process,
                lambda name: [
                    pid
                    for pid, command in tagged_processes(tag).items()
                    if command.startswith(name)
                ],
            )
        finally:
            process.kill()
    wait_for(lambda: not tagged_processes(tag), seconds=20)
    assert host_state() == before
    assert list(Path("tmp").iterdir()) == []


def finished_trials():
    with suppress(FileNotFoundError):
        return len(stored("run")["trials"])
    return 0
