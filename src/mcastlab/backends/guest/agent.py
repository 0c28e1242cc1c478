"""The guest's process 1: runs one command, and passes its input, output, signals and status.

It runs as a bare script. The host imports it for the message format.
"""

import json
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# A message is its kind, the length of its body, and that body.
HELLO, JOB, STDIN, STDOUT, STDERR, SIGNAL, STATUS = range(7)
_HEADER = struct.Struct("!BI")
CHUNK = 1 << 14
# The job's `data` is put here for its command to read.
DATA_FILE = "/run/mcastlab-job"


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._sending = threading.Lock()

    def send(self, kind: int, body: bytes = b"") -> None:
        message = _HEADER.pack(kind, len(body)) + body
        with self._sending:
            while message:
                message = message[os.write(self._descriptor, message) :]

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := os.read(self._descriptor, length - len(data))):
                raise EOFError
            data += more
        return data

    def receive(self) -> tuple[int, bytes]:
        kind, length = _HEADER.unpack(self._read(_HEADER.size))
        return kind, self._read(length)


def in_background(work: Callable[[], object]) -> None:
    def quietly() -> None:
        with suppress(OSError, EOFError):
            work()

    threading.Thread(target=quietly, daemon=True).start()


def _open_port() -> int:
    while True:
        for port in Path("/dev").glob("vport*"):
            with suppress(OSError):
                return os.open(port, os.O_RDWR)
        time.sleep(0.02)


def _obey(channel: Channel, command: subprocess.Popen[bytes], stdin: int) -> None:
    while True:
        kind, body = channel.receive()
        with suppress(OSError):
            if kind == SIGNAL:
                command.send_signal(body[0])
            elif body:
                os.write(stdin, body)
            else:
                os.close(stdin)


def _serve(channel: Channel) -> int:
    job = json.loads(channel.receive()[1])
    socket.sethostname(job["hostname"])
    Path(DATA_FILE).write_bytes(bytes.fromhex(job["data"]))
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    try:
        streams = {"stdin": stdin[0], "stdout": stdout[1], "stderr": stderr[1]}
        command = subprocess.Popen(job["argv"], cwd=job["cwd"], env=job["env"], **streams)  # type: ignore[call-overload]
    except OSError as error:
        channel.send(STDERR, f"mcastlab: in the guest: {error}\n".encode())
        return 127
    in_background(lambda: _obey(channel, command, stdin[1]))
    outputs, ended = {stdout[0]: STDOUT, stderr[0]: STDERR}, os.pidfd_open(command.pid)
    # Until the command has ended and its output has run dry. A daemon it left may hold the pipes.
    watched = select.poll()
    for descriptor in (*outputs, ended):
        watched.register(descriptor, select.POLLIN)
    while ready := dict(watched.poll()).keys() - {ended}:
        for descriptor in ready:
            channel.send(outputs[descriptor], os.read(descriptor, CHUNK))
    status: int = command.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    host = Channel(_open_port())
    host.send(HELLO)
    exit_status = _serve(host)
    os.sync()
    host.send(STATUS, bytes([exit_status]))
    # The host ends QEMU. If process 1 ended first, the kernel would panic.
    threading.Event().wait()
