"""Runs users' programs under a watch: the receivers' first, and then the senders'."""

import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from mcastlab.backends.node import describe_exit
from mcastlab.errors import LabError
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.watching.sockets import udp_sockets
from mcastlab.measure.watching.watch import Watch
from mcastlab.results import WatchedTrial
from mcastlab.spec import limits
from mcastlab.spec.app import App

# How long a program may take to open a UDP socket, to join after that, and to end when asked.
_OPENING_S, _JOINING_S, _ENDING_S = 5.0, 0.3, 3.0
_TICK_S = 0.02


class _Program:
    def __init__(self, context: LabContext, app: App, number: int, scope: ExitStack) -> None:
        self._node, self._name = context.network.nodes[app.node], Path(app.argv[0]).name
        self._log = scope.enter_context(
            context.recorder.open_log(context.plan_name, f"{app.node}.app{number}")
        )
        self._log.write(f"$ {shlex.join(app.argv)}\n".encode(errors="replace"))
        self._sockets_before = udp_sockets(self._node).keys()
        try:
            self._process = scope.enter_context(self._node.start_app(app.argv, self._log))
        except OSError as error:
            raise LabError(f"{app.node}: cannot run {app.argv[0]}: {error.strerror}.") from error
        self._has_ended = False
        scope.callback(self.kill)

    def has_ended(self) -> bool:
        """Whether the program has ended. Raises if it has failed."""
        if not self._has_ended and (status := self._process.poll()) is not None:
            self.kill()
            if status:
                raise self._node.failure(f"{self._name} {describe_exit(status)}", self._log)
        return self._has_ended

    def is_ready(self) -> bool:
        return self.has_ended() or bool(udp_sockets(self._node).keys() - self._sockets_before)

    def kill(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._node.signal_app(self._process, signal.SIGKILL)

    def ask_to_end(self) -> None:
        if not self.has_ended():
            self._node.signal_app(self._process, signal.SIGTERM)

    def end_by(self, deadline_s: float) -> None:
        """Waits and then kills. The status is ignored: many programs report a signal as a failure."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline_s - time.monotonic()))
        self.kill()


def _end(programs: Sequence[_Program], grace_s: float) -> None:
    for program in programs:
        program.ask_to_end()
    deadline_s = time.monotonic() + grace_s
    for program in programs:
        program.end_by(deadline_s)


def run_apps(
    runner: Runner,
    apps: Sequence[App],
    groups: Sequence[str],
    duration_s: float | None,
    *,
    join: bool,
    optional: Collection[str],
) -> list[WatchedTrial]:
    """Watches until the senders' programs have ended, or for `duration_s`. Ctrl-C keeps the trials."""
    context, scale = runner.context, runner.timeout_scale
    senders, is_interrupted = context.network.plan.named("sender"), False
    running: list[_Program] = []

    def start(*, on_senders: bool) -> list[_Program]:
        new = [
            _Program(context, app, number, scope)
            for number, app in enumerate(apps, 1)
            if (app.node in senders) == on_senders
        ]
        running.extend(new)
        return new

    def wait(what: str, timeout_s: float, is_done: Callable[[], bool]) -> None:
        start_s = time.monotonic()
        while (passed_s := time.monotonic() - start_s) < timeout_s and not is_done():
            context.show_waiting(f"{what}: {passed_s:.0f} s")
            watch.check()
            for program in running:
                program.has_ended()
            time.sleep(min(_TICK_S, timeout_s - passed_s))

    with ExitStack() as scope:
        with Watch(runner, groups, join=join, optional=optional, on_cue=True) as watch:
            if receiving := start(on_senders=False):
                wait(
                    "starting programs",
                    _OPENING_S * scale,
                    lambda: all(program.is_ready() for program in receiving),
                )
                wait("starting programs", _JOINING_S * scale, lambda: False)
            sending = start(on_senders=True)
            watch.start_events({app.node for app in apps})
            try:
                wait(
                    "watching",
                    duration_s or limits.MAX_TRIAL_S,
                    lambda: bool(sending) and all(program.has_ended() for program in sending),
                )
            except KeyboardInterrupt:
                is_interrupted = True
            _end(sending, _ENDING_S * scale)
        _end(receiving, _ENDING_S * scale)
    if is_interrupted:
        raise KeyboardInterrupt
    if not watch.trials:
        raise LabError(" ".join(notice.message for notice in reversed(watch.notices)))
    return watch.trials
