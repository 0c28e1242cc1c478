"""What this process may do, and what keeps an ordinary user from a lab."""

import os
import re
from contextlib import suppress
from pathlib import Path

_CAP_SYS_ADMIN = 21
TUN = "/dev/net/tun"
# Each setting, its value that forbids user namespaces, and one that allows them.
_SWITCHES = (
    ("user.max_user_namespaces", "0", "10000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
)


def _status(field: str) -> str:
    found = re.search(rf"^{field}:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    return found[1] if found else "0"


def can_make_namespaces() -> bool:
    """Whether this process can make namespaces without a user namespace of the lab's."""
    return os.geteuid() == 0 and bool(int(_status("CapEff"), 16) >> _CAP_SYS_ADMIN & 1)


def has_root() -> bool:
    """Whether this process is the kernel's own root, and not just that of a user namespace."""
    with suppress(FileNotFoundError):
        if Path("/proc/self/uid_map").read_text().split() != ["0", "0", "4294967295"]:
            return False
    return can_make_namespaces()


def setting(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    return None


def why_no_user_namespace(refusal: str) -> str:
    """Returns the cause and the remedy, given the words in which the kernel refused."""
    opening = f"without root a lab needs a user namespace, and got none that works ({refusal})."
    for name, forbidding, allowing in _SWITCHES:
        if setting(name) == forbidding:
            who = "AppArmor forbids it" if "apparmor" in name else "They are turned off"
            return (
                f"{opening} {who}: {name} is {forbidding}. Run the same command with sudo, or have "
                f"an administrator run: sudo sysctl {name}={allowing}"
            )
    if "No space left" in refusal:
        return (
            f"{opening} This user has as many namespaces as the settings user.max_*_namespaces "
            "allow. End another lab, or have an administrator raise them."
        )
    if _status("Seccomp") != "0":
        return (
            f"{opening} A seccomp filter is in force, as in a Docker container. "
            "Start the container with --privileged."
        )
    return f"{opening} Run the same command with sudo. In a container, that takes --privileged."


def closed_tun() -> str | None:
    """Returns the cause and the remedy, if this user may not make TAP devices."""
    if Path(TUN).exists() and not os.access(TUN, os.R_OK | os.W_OK):
        return (
            f"{TUN} is closed to this user. Run the same command with sudo, or have an "
            f"administrator open it (sudo chmod 666 {TUN}), as most distributions do"
        )
    return None
