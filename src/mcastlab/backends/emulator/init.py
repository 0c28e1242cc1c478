"""Process 1 of a lab. When it ends, the kernel kills every other process in its PID namespace.

It runs as a bare script, and ends when any of the descriptors in its arguments becomes readable.
"""

import ctypes
import os
import select
import signal
import sys

if __name__ == "__main__":
    # Orphans become its children, and this reaps them.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if ctypes.CDLL(None, use_errno=True).mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(0), None):
        sys.exit(f"mount /proc: {os.strerror(ctypes.get_errno())}")
    print("ready", flush=True)
    lifelines = select.poll()
    for argument in sys.argv[1:]:
        lifelines.register(int(argument), select.POLLIN)
    lifelines.poll()
