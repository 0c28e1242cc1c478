"""Makes this process the root of a new user namespace, as far as programs can tell."""

import ctypes
import os
import platform
import re
import struct
from pathlib import Path

from mcastlab.system import syscalls
from mcastlab.system.namespace_setup import cover_file

# By machine: its mark in seccomp's data, and the numbers of the calls seccomp and setgroups.
_MACHINES = {"x86_64": (0xC000003E, 317, 116), "aarch64": (0xC00000B7, 277, 159)}
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_SKIP_AND_SUCCEED, _ALLOW = 0x50000, 0x7FFF0000
# Without the flag, Linux before 5.16 slows a filtered process down against Spectre.
_SET_FILTER, _SPEC_ALLOW = 1, 4


def _ignore_setgroups() -> None:
    """Makes setgroups a no-op. A user namespace refuses that call, and tcpdump would then end."""
    if platform.machine() not in _MACHINES:
        return
    machine, seccomp, setgroups = _MACHINES[platform.machine()]
    steps = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 3, machine),
        (_LOAD, 0, 0, 0),
        (_IF_EQUAL, 0, 1, setgroups),
        (_RETURN, 0, 0, _SKIP_AND_SUCCEED),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    # Where this fails, all else still works, and tcpdump says what it could not do.
    ctypes.CDLL(None).syscall(seccomp, _SET_FILTER, _SPEC_ALLOW, program)


def _make_tcpdumps_account_root() -> None:
    """Maps tcpdump's account, to which it switches, to root: the namespace's only user."""
    accounts = Path("/etc/passwd").read_bytes()
    changed = re.sub(rb"(?m)^(tcpdump:[^:]*):\d+:\d+:", rb"\1:0:0:", accounts)
    if changed != accounts:
        cover_file("/etc/passwd", changed)


def become_root() -> None:
    """Enters a new user namespace as its root. The process must have only one thread."""
    uid, gid = os.geteuid(), os.getegid()
    syscalls.unshare("user")
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
        Path("/proc/self", name).write_text(text)
    # AppArmor grants the namespace, and then refuses what is done in it.
    syscalls.unshare("mnt", "net")
    syscalls.mount("none", "/", flags=syscalls.MS_REC | syscalls.MS_SLAVE)
    _ignore_setgroups()
    _make_tcpdumps_account_root()
