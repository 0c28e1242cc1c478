"""Another user's program that holds abstract sockets. As a script, this file is that program."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

NOBODY = 65534


@contextmanager
def squatting(*names, popen=subprocess.Popen, backlog=0):
    """PID and FD in a name stand for the program's own. It accepts no connection."""
    argv = [sys.executable, __file__, str(backlog), *names]
    with popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as squatter:
        assert squatter.stdout.readline() == b"ready\n"
        yield


def _hold(name, backlog):
    held = socket.socket(socket.AF_UNIX)
    filled = name.replace("PID", str(os.getpid())).replace("FD", str(held.fileno()))
    held.bind("\0" + (filled.ljust(len(name), "0"))[:107])
    held.listen(backlog)
    return held


if __name__ == "__main__":
    os.setresuid(NOBODY, NOBODY, NOBODY)
    sockets = [_hold(name, int(sys.argv[1])) for name in sys.argv[2:]]
    print("ready", flush=True)
    sys.stdin.read()
