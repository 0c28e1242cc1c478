"""The guest's process 1, which runs the host's command. It has only the standard library."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from mcastlab.remote.channel import Channel, Connection
from mcastlab.remote.process import report_failed_start, serve_process

# Where the command finds the job that came with it.
JOB_FILE = Path("/run/mcastlab-job.json")


def _open_port() -> int:
    while True:
        for port in Path("/dev").glob("vport*"):
            with suppress(OSError):
                return os.open(port, os.O_RDWR)
        time.sleep(0.02)


def _run(host: Connection) -> int:
    _, command = host.receive()
    socket.sethostname(command["host"])
    JOB_FILE.write_text(json.dumps(command["job"]))
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command["argv"],
            cwd=command["cwd"],
            env=command["env"],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
    except OSError as error:
        return report_failed_start(host, "in the guest", error)
    return serve_process(host, process, process.send_signal)


def serve() -> None:
    port = _open_port()
    with Channel(port, port).accept() as host:
        status = _run(host)
        os.sync()
        host.send("done", status)
    # The host ends QEMU. If process 1 ended first, the kernel would panic.
    threading.Event().wait()
