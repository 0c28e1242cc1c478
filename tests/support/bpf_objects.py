"""The kernel's BPF programs, maps and links, each as its kind and its number."""

import ctypes
import errno
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
_GET_FD_BY_ID = {"prog": 13, "map": 14, "link": 30}
_LIBC = ctypes.CDLL(None, use_errno=True)


def held_by(pids):
    found = set()
    for pid in pids:
        with suppress(OSError):
            for path in Path(f"/proc/{pid}/fdinfo").iterdir():
                with suppress(OSError):
                    found.update(
                        re.findall(r"^(prog|map|link)_id:\s+(\d+)", path.read_text(), re.M)
                    )
    return found


def is_in_kernel(bpf_object):
    kind, number = bpf_object
    request = (ctypes.c_uint32 * 3)(int(number))
    descriptor = _LIBC.syscall(_BPF, _GET_FD_BY_ID[kind], request, ctypes.sizeof(request))
    if descriptor < 0:
        assert ctypes.get_errno() == errno.ENOENT
        return False
    os.close(descriptor)
    return True
