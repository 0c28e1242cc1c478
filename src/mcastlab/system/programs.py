"""Finds the programs that the lab runs, whatever sudo has done to PATH."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mcastlab.errors import LabError

# Where scripts/setup unpacks what must not be installed: daemons that would start on the host.
PRIVATE_FOLDER = Path(sys.prefix, "libexec", "mcastlab")

# Built with the lab, and linked statically.
OWN = ("mcastperf", "mcastrelay", "mcastwire", "mcastpause")

# The script that starts FRR's programs on a node.
FRR = "mcastlab-frr"

# Of the programs that the lab itself runs. A forwarder declares the packages of its own.
_PACKAGES = {
    "bash": "bash",
    "bridge": "iproute2",
    "ifconfig": "net-tools",
    "ip": "iproute2",
    "iperf3": "iperf3",
    "mmdebstrap": "mmdebstrap",
    "mnexec": "mininet",
    "modprobe": "kmod",
    "nft": "nftables",
    "ping": "iputils-ping",
    "qemu-system-x86_64": "qemu-system-x86",
    "tc": "iproute2",
    "tcpdump": "tcpdump",
}


def search_path() -> str:
    own = [sysconfig.get_path("scripts"), str(PRIVATE_FOLDER / "usr" / "sbin")]
    inherited = os.environ.get("PATH", "").split(os.pathsep)
    # `pip install --user` and `--prefix` put our programs beside the command, not the interpreter.
    beside = (
        [str(Path(sys.argv[0]).resolve().parent)] if Path(sys.argv[0]).name == "mcastlab" else []
    )
    system = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]
    return os.pathsep.join(dict.fromkeys(filter(None, own + beside + inherited + system)))


def environment() -> dict[str, str]:
    return {**os.environ, "PATH": search_path()}


def run(
    argv: Sequence[str], script: str = "", timeout_s: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command on this machine, with `script` as its input and its output as text."""
    return subprocess.run(
        argv,
        input=script,
        capture_output=True,
        errors="replace",
        timeout=timeout_s,
        env=environment(),
    )


def find(program: str) -> str | None:
    return shutil.which(program, path=search_path())


def missing_packages(programs: Iterable[str], packages: Mapping[str, str] = {}) -> list[str]:
    """Returns the Debian packages of the programs that are not installed. `packages` names more."""
    known = {**_PACKAGES, **packages}
    return sorted({known[name] for name in programs if name in known and not find(name)})


def install_command(packages: Iterable[str]) -> str:
    return f"sudo apt install --no-install-recommends {' '.join(packages)}"


def missing(programs: Iterable[str], packages: Mapping[str, str] = {}) -> str | None:
    """Says which of the programs are not installed and how to get them, if any are not."""
    absent = [program for program in dict.fromkeys(programs) if not find(program)]
    if not absent:
        return None
    if to_install := missing_packages(absent, packages):
        otherwise = install_command(to_install)
    elif set(absent) <= {*OWN, FRR}:
        otherwise = "reinstall mcastlab"
    else:
        return f"{', '.join(absent)} not found. Install it, or add its folder to PATH"
    return f"{', '.join(absent)} not found. In a checkout run sudo scripts/setup; elsewhere, {otherwise}"


def require(programs: Iterable[str], packages: Mapping[str, str] = {}) -> None:
    if problem := missing(programs, packages):
        raise LabError(problem)
