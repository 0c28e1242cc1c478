"""The steps that set up a lab's namespaces. Each acts on the calling thread's."""

import os
import posixpath
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mcastlab.errors import LabError
from mcastlab.system import syscalls


def leave_the_hosts() -> None:
    """Makes the namespaces of a holder. The next process that starts is the first in them."""
    try:
        syscalls.unshare("pid", "mnt", "net", "uts")
        syscalls.mount("none", "/", flags=syscalls.MS_REC | syscalls.MS_SLAVE)
    except OSError as error:
        raise LabError(
            f"cannot make namespaces ({error.strerror}). In a container, that takes --privileged."
        ) from error


def join(pid: int, network_of: int, folder: str, host_name: str | None) -> None:
    """Enters the namespaces in which a process is to start. `host_name` makes a new UTS one."""
    try:
        syscalls.enter(network_of, "net")
        syscalls.enter(pid, "pid", "mnt", "uts", folder=folder)
        if host_name:
            syscalls.unshare("uts")
            socket.sethostname(host_name)
    except OSError as error:
        raise LabError(f"cannot enter a node, which may have ended: {error}") from error


def mount_empty(folder: str) -> None:
    syscalls.mount("tmpfs", folder, "tmpfs", options="mode=755")


def mount_private_run(shared: Sequence[str]) -> None:
    """Gives this mount namespace a /run of its own, but for the `shared` folders in it."""
    os.chdir("/run")
    mount_empty("/run")
    for name in shared:
        if Path(name).is_dir():
            Path("/run", name).mkdir()
            syscalls.mount(name, f"/run/{name}", flags=syscalls.MS_BIND | syscalls.MS_REC)


def cover_file(path: str, content: bytes) -> None:
    """Shows other content at `path` in this mount namespace. The file itself stays as it is."""
    # A mount needs a file, and one in memory leaves nothing behind.
    mount_empty("/dev")
    try:
        cover = Path("/dev/cover")
        cover.write_bytes(content)
        cover.chmod(0o644)
        syscalls.mount(str(cover), path, flags=syscalls.MS_BIND)
    finally:
        syscalls.unmount("/dev")


def write_for_root(name: str, text: str) -> None:
    path = Path(posixpath.normpath(name))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_bytes(text.encode())


def write_sysctls(settings: Mapping[str, str]) -> None:
    for name, value in settings.items():
        # A kernel without IPv6 or br_netfilter has nothing there to turn off.
        with suppress(FileNotFoundError):
            Path("/proc/sys", name).write_text(value)
