"""The detached process that keeps a lab up, in this kernel or in a guest's, until a signal."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mcastlab.backends.emulator.backend import Emulator
from mcastlab.backends.guest import machine
from mcastlab.backends.guest.agent import in_background
from mcastlab.control import address
from mcastlab.control.line import Gone, Line, Reply
from mcastlab.errors import LabError, Stopped
from mcastlab.lab import Lab
from mcastlab.live.server import Server, sendable
from mcastlab.live.tunnel import Tunnel
from mcastlab.report.recording import draw_report, open_recorder
from mcastlab.results import FILE_NAME, Results, Substitute
from mcastlab.results.folder import RunFolder
from mcastlab.spec.topology import Topology

_CHECK_EVERY_S, _NO_DESCRIPTOR_S = 1.0, 0.1

Tell = Callable[[Reply, object], None]


@dataclass(frozen=True)
class Order:
    topology: Topology
    # Of `Lab`.
    keywords: dict[str, Any]
    backend: Emulator
    seed: int
    # Claimed already.
    folder: Path
    command: list[str]
    substitutes: list[Substitute]
    needs_guest: bool


def command(entry: Callable[[], None]) -> list[str]:
    return [sys.executable, "-P", "-c", f"import {__name__} as keeper; keeper.{entry.__name__}()"]


def _stop_once() -> None:
    """A second `down` must not cut the report short."""
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def stop(caught: int, _frame: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise Stopped(caught)

    for number in numbers:
        signal.signal(number, stop)
    # Programs on the nodes would inherit that it is ignored, as it is in a shell's background job.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def _keep(order: Order, server: Server, tell: Tell) -> None:
    environment = order.backend.describe(order.seed, order.command)
    environment.substitutes += order.substitutes
    # The host draws a guest's report, many times faster than an emulated CPU.
    with open_recorder(
        environment, RunFolder(order.folder), draws=not order.needs_guest
    ) as recorder:
        wiring: dict[str, Any] = {"progress": server.progress, "announce": server.announce}
        with Lab(
            order.topology, out=recorder, backend=order.backend, **wiring, **order.keywords
        ) as lab:
            server.open(lab)
            # The folder in which it was started may be removed.
            os.chdir("/")
            try:
                with suppress(KeyboardInterrupt):
                    tell("done", None)
                    while True:
                        time.sleep(_CHECK_EVERY_S)
                        server.check()
            finally:
                server.close()


def _telling_failure(work: Callable[[], None], tell: Tell) -> None:
    try:
        work()
    except KeyboardInterrupt:
        tell("failed", LabError("the lab was stopped before it was up."))
    except Exception as error:
        print(error, file=sys.stderr)
        tell("failed", sendable(error))


class _Door:
    """Opens to the owner's clients once the lab is up. Until then the lab ends with its starter."""

    def __init__(self, claimed: socket.socket, starter: Line) -> None:
        self._claimed, self._starter = claimed, starter
        self._is_starting = True
        self.serve: Callable[[socket.socket], None] = socket.socket.close
        in_background(self._end_with_starter)

    def _end_with_starter(self) -> None:
        with suppress(Gone):
            self._starter.receive()
        if self._is_starting:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _admit(self) -> None:
        while True:
            try:
                connection, _ = self._claimed.accept()
            except OSError:
                time.sleep(_NO_DESCRIPTOR_S)
                continue
            if address.trusted_peer(connection) is None:
                connection.close()
            else:
                in_background(partial(self.serve, connection))

    def tell(self, kind: Reply, value: object) -> None:
        self._is_starting &= kind not in ("done", "failed")
        if kind == "done":
            self._claimed.listen(socket.SOMAXCONN)
            in_background(self._admit)
        with suppress(Gone):
            self._starter.send(kind, value)


def _start_in_guest(order: Order, connection: socket.socket, tell: Tell) -> None:
    with Line(connection) as starter, suppress(Gone):
        starter.send("start", order)
        starter.outcome(progress=partial(tell, "progress"), notice=partial(tell, "notice"))
        tell("done", None)


def _finish_for_guest(folder: Path) -> None:
    if not (folder / FILE_NAME).exists():
        return
    if (results := Results.read(folder)).status == "running":
        recorder = open_recorder(results.environment, RunFolder(folder), earlier=results)
        recorder.finish(LabError("the lab's guest has died."))
    else:
        draw_report(results, folder)


def _keep_guest(order: Order, door: _Door) -> None:
    # A guest's command reads and writes this process's own streams, so they become the tunnel.
    ours, guests = socket.socketpair()
    for descriptor in (0, 1):
        os.dup2(guests.fileno(), descriptor)
    tunnel = Tunnel(os.dup(ours.fileno()), ours.detach())
    door.serve = tunnel.carry
    try:
        with machine.boot(order.folder, partial(door.tell, "notice")) as guest:
            near, far = socket.socketpair()
            tunnel.carry(far)
            start = partial(_start_in_guest, order, near, door.tell)
            in_background(partial(_telling_failure, start, door.tell))
            guest.run(command(in_guest))
    finally:
        os.dup2(2, 1)
        tunnel.close()
        _finish_for_guest(order.folder)


def on_host() -> None:
    """Its arguments are the lab's name, which its starter has claimed, and that starter's socket."""
    claimed, connection = address.bind(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
    connection.set_inheritable(False)
    _stop_once()
    starter = Line(connection)
    order: Order = starter.receive()[1]
    door = _Door(claimed, starter)
    if order.needs_guest:
        _telling_failure(partial(_keep_guest, order, door), door.tell)
    else:
        server = Server(door.tell)
        door.serve = server.serve
        _telling_failure(partial(_keep, order, server, door.tell), door.tell)


def in_guest() -> None:
    """Its standard input and output are the tunnel, whose first connection brings the order."""
    tunnel = Tunnel(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _stop_once()
    starter = Line(tunnel.accept())
    order, server = starter.receive()[1], Server(starter.send)

    def admit() -> None:
        while True:
            in_background(partial(server.serve, tunnel.accept()))

    in_background(admit)
    _telling_failure(partial(_keep, order, server, starter.send), starter.send)
    # The host hangs up once it has heard how the start went.
    with suppress(Gone):
        starter.receive()
