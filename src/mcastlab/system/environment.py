"""What a reader needs to know of the machine to repeat a run."""

import array
import fcntl
import os
import platform
import re
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from mcastlab.system import programs

# Set in a guest by the host that started it: "kvm" or "emulated".
GUEST_VARIABLE = "MCASTLAB_GUEST"

VERSION_TIMEOUT_S = 30
_SIOCETHTOOL = 0x8946
_OFFLOAD_QUERIES = {"rx_checksum": 0x14, "tx_checksum": 0x16, "tso": 0x1E, "gso": 0x23, "gro": 0x2B}


def guest_kind() -> str | None:
    return os.environ.get(GUEST_VARIABLE) or None


@cache
def cpu_model() -> str:
    found = re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


def is_emulated_cpu() -> bool:
    return guest_kind() == "emulated" or "QEMU TCG" in cpu_model()


def version_in(text: str) -> str | None:
    found = re.search(r"\d+(\.\d+)+", text)
    return found[0] if found else None


@cache
def program_version(program: str, flag: str = "--version") -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        done = programs.run([program, flag], timeout_s=VERSION_TIMEOUT_S)
        return version_in(done.stdout + done.stderr)
    return None


def package_version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def offloads(interface: str) -> dict[str, bool]:
    """Returns the offloads of an interface in the calling thread's network namespace."""
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for name, query in _OFFLOAD_QUERIES.items():
            answer = array.array("I", [query, 0])
            with suppress(OSError):
                request = struct.pack("16sP16x", interface.encode(), answer.buffer_info()[0])
                fcntl.ioctl(handle, _SIOCETHTOOL, request)
                found[name] = bool(answer[1])
    return found


def own_command() -> list[str]:
    """Returns the command line of this process, without the paths that only this machine has."""
    script = Path(sys.argv[0])
    if script.name == "mcastlab" or script.parts[-2:] == ("mcastlab", "__main__.py"):
        return ["mcastlab", *sys.argv[1:]]
    return ["python", *sys.orig_argv[1:]]
