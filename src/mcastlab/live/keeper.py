"""The detached process that keeps a lab up, in this kernel or in a guest's, until a signal."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from subprocess import PIPE

from mcastlab.backends.guest import machine
from mcastlab.control import address
from mcastlab.errors import LabError, Stopped
from mcastlab.experiment.job import Job
from mcastlab.live.server import Server, Tell, failure
from mcastlab.remote.channel import Channel, Connection, Disconnected, in_background
from mcastlab.remote.values import raising_their_errors
from mcastlab.report.recording import draw_report, open_recorder
from mcastlab.results.folder import RunFolder
from mcastlab.system.own_process import command_calling

_CHECK_EVERY_S, _NO_DESCRIPTOR_S = 1.0, 0.1


def start(channel: Channel, job: Job, **listeners: Callable[[str], object]) -> None:
    """Hands a job to the keeper at the channel's other end, and returns once its lab is up."""
    with raising_their_errors(), channel.request("start", job.dump()) as connection:
        connection.outcome(None, **listeners)


def _stop_once() -> None:
    """Obeys only the first signal to stop, so that a second `down` cannot cut the report short."""
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def stop(caught: int, _frame: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise Stopped(caught)

    for number in numbers:
        signal.signal(number, stop)
    # Programs on the nodes would inherit that it is ignored, as it is in a shell's background job.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def _keep(job: Job, server: Server, tell: Tell) -> None:
    (run,) = job.experiment.batches[0].variant_runs
    with (
        job.open_recorder(job.held_folder, draws=not job.needs_guest, is_claimed=True) as recorder,
        job.lab(run, recorder, progress=server.progress, announce=server.announce) as lab,
    ):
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


@contextmanager
def _telling_failure(tell: Tell) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tell("failed", failure(LabError("the lab was stopped before it was up.")))
    except Exception as error:
        print(error, file=sys.stderr)
        tell("failed", failure(error))


class Listener:
    """Admits the owner's clients once the lab is up. Until then the lab ends with its starter."""

    def __init__(self, claimed: socket.socket, starter: Connection) -> None:
        self._claimed, self._starter = claimed, starter
        self._is_starting = True
        self.answer: Callable[[Connection], None] = Connection.close
        in_background(self._end_with_starter)

    def _end_with_starter(self) -> None:
        with suppress(Disconnected):
            self._starter.receive()
        if self._is_starting:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _attend(self, client: socket.socket) -> None:
        with Channel.over(client) as channel:
            self.answer(channel.accept())

    def _admit(self) -> None:
        while True:
            try:
                client, _ = self._claimed.accept()
            except OSError:
                time.sleep(_NO_DESCRIPTOR_S)
                continue
            if address.trusted_peer(client) is None:
                client.close()
            else:
                in_background(self._attend, client)

    def tell(self, kind: str, value: object) -> None:
        """Sends a message to the starter. "done" also opens the socket."""
        self._is_starting &= kind not in ("done", "failed")
        if kind == "done":
            self._claimed.listen(socket.SOMAXCONN)
            in_background(self._admit)
        with suppress(Disconnected):
            self._starter.send(kind, value)


def _start_in_guest(channel: Channel, job: Job, tell: Tell) -> None:
    with _telling_failure(tell), suppress(Disconnected):
        start(channel, job, progress=partial(tell, "progress"), notice=partial(tell, "notice"))
        tell("done", None)


def _finish_for_guest(job: Job) -> None:
    if (results := job.stored()) and results.status == "running":
        recorder = open_recorder(results.environment, RunFolder(job.held_folder), earlier=results)
        recorder.finish(LabError("the lab's guest has died."))
    elif results:
        draw_report(results, job.held_folder)


def _keep_guest(job: Job, listener: Listener) -> None:
    """Runs a second keeper in a guest, and forwards all requests to that one."""
    try:
        with (
            machine.boot(job.folder, partial(listener.tell, "notice")) as guest,
            guest.running(command_calling(in_guest), (PIPE, PIPE, sys.stderr.fileno())) as keeper,
        ):
            channel = Channel.over_pipes(keeper)
            listener.answer = lambda client: client.forward(channel.connect())
            in_background(_start_in_guest, channel, job, listener.tell)
    finally:
        _finish_for_guest(job)


def on_host() -> None:
    """Keeps a lab up. The arguments are the lab's name, and a socket to `mcastlab up`."""
    claimed = address.bind(sys.argv[1])
    _stop_once()
    with Channel.over(socket.socket(fileno=int(sys.argv[2]))) as channel:
        starter = channel.accept()
        sent = starter.receive()[1]
        listener = Listener(claimed, starter)
        with _telling_failure(listener.tell):
            if (job := Job.parse(sent)).needs_guest:
                _keep_guest(job, listener)
            else:
                server = Server(listener.tell)
                listener.answer = server.serve
                _keep(job, server, listener.tell)


def in_guest() -> None:
    """Keeps a lab up in a guest. Standard input and output are the channel to the host's keeper."""
    with Channel(0, 1) as channel:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        _stop_once()
        starter = channel.accept()
        server = Server(starter.send)
        in_background(channel.serve, server.serve)
        # The host hangs up once it has heard how the start went.
        with suppress(Disconnected):
            with _telling_failure(starter.send):
                _keep(Job.parse(starter.receive()[1]), server, starter.send)
            starter.receive()
