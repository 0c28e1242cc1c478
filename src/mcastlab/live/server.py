"""Answers the clients of a lab that stays up, each in a thread."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from mcastlab.backends.capture import capture_command
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.control.attached import MEASURING
from mcastlab.errors import InputError, LabError
from mcastlab.experiment.model import Work
from mcastlab.experiment.running import perform
from mcastlab.lab import Lab
from mcastlab.live import programs
from mcastlab.measure.session.context import Abandoned
from mcastlab.remote import values
from mcastlab.remote.channel import Connection, Disconnected
from mcastlab.spec.app import App
from mcastlab.system import syscalls

MOST_CLIENTS = 64
_TURN_S, _GIVING_UP_S = 0.2, 60.0

# Sends a message's kind and value to a client.
Tell = Callable[[str, object], None]


def failure(error: Exception) -> object:
    """Returns the value of a "failed" message. An unforeseen error leaves its traceback in the log."""
    if isinstance(error, OSError):
        error = LabError(str(error))
    # A TypeError is a caller's wrong keyword.
    if not isinstance(error, InputError | LabError | TypeError):
        traceback.print_exception(error)
        error = LabError(f"an unforeseen error in the lab's process: {error!r}. See its lab.log.")
    return values.dump_error(error)


class Server:
    """Measurements take turns. Everything else happens at once, during a trial too."""

    lab: Lab

    def __init__(self, tell_starter: Tell) -> None:
        # Who hears of progress and notices: first the client that starts the lab.
        self._audience: Tell | None = tell_starter
        self._own = threading.local()
        self._turn, self._measuring_for = threading.Lock(), cast(Connection | None, None)
        self._holding: dict[Connection, threading.Thread] = {}
        self._places = threading.Semaphore(MOST_CLIENTS)
        self._last_progress, self._is_closing = "", False

    def open(self, lab: Lab) -> None:
        self.lab, self._audience = lab, None

    def progress(self, message: str) -> None:
        if (client := self._measuring_for) and client.is_closed:
            self.lab.context.abandoned.set()
        if message != self._last_progress and (tell := self._audience):
            self._last_progress = message
            tell("progress", message)

    def announce(self, message: str) -> None:
        # A full disk must not fail a change that has been made.
        with suppress(OSError):
            print(message, file=sys.stderr)
        if tell := getattr(self._own, "tell", self._audience):
            tell("notice", message)

    def check(self) -> None:
        """Raises if a node has gone. A trial checks by itself, and must not be disturbed."""
        if self._turn.locked():
            return
        for node in self.lab.context.network.nodes.values():
            stat = node.process_stat(cast(LiveNode, node).pid)
            if stat.rpartition(") ")[2][:1] in ("", "Z"):
                raise LabError(f"{node.name}: the node has been killed.")

    def close(self) -> None:
        """Gives up the measurement under way, which would take the lab's end for loss."""
        self._is_closing = True
        self.lab.context.abandoned.set()
        for client, thread in list(self._holding.items()):
            client.close()
            thread.join(_GIVING_UP_S)
        self._turn.acquire(timeout=_GIVING_UP_S)

    def _check_open(self) -> None:
        if self._is_closing:
            raise LabError("the lab is being taken down.")

    def serve(self, client: Connection) -> None:
        """Answers one request, whose kind names a method here."""
        with ExitStack() as scope:
            self._own.tell = client.offer
            try:
                request, keywords = client.receive()
                self._check_open()
                if request != "describe":
                    if not self._places.acquire(blocking=False):
                        raise LabError(f"the lab has {MOST_CLIENTS} clients, which is its limit.")
                    scope.callback(self._places.release)
                client.send("done", values.plain(getattr(self, f"_{request}")(client, **keywords)))
            except Abandoned:
                client.send(
                    "failed", failure(LabError("the lab was taken down during the measurement."))
                )
            except Disconnected:
                raise
            except Exception as error:
                client.send("failed", failure(error))

    @contextmanager
    def _measuring(self, client: Connection, folder: str | None = None) -> Iterator[None]:
        """Waits for the turn to measure, which `client` loses by going. Programs start in `folder`."""
        if self._turn.locked():
            client.offer("notice", "Waiting for another measurement to end.")
        while not self._turn.acquire(timeout=_TURN_S):
            self._check_open()
            if client.is_closed:
                raise Disconnected
        try:
            self.lab.context.abandoned.clear()
            self._check_open()
            if folder:
                # Only this thread moves, and it ends with the request.
                syscalls.enter(os.getpid(), folder=folder if Path(folder).is_dir() else "/")
            self._measuring_for, self._audience = client, client.offer
            yield
        except Exception:
            if not self.lab.context.watched:
                self.lab.context.recorder.discard_unfinished()
            raise
        finally:
            self._measuring_for = self._audience = None
            self._turn.release()

    def _describe(self, _client: Connection) -> dict[str, Any]:
        self.check()
        context, results, problem = self.lab.context, self.lab.results, None
        try:
            context.network.check_daemons()
        except LabError as error:
            problem = str(error).partition(" Its log ends:")[0]
        if killed := context.network.killed:
            problem = problem or f"the forwarder on {', '.join(killed)} has been killed."
        return {
            "topology": self.lab.plan.topology,
            "mode": self.lab.plan.mode,
            "forwarder": context.forwarder.name,
            "kernel": results.environment.kernel,
            "runtime": results.environment.runtime,
            "emulated_cpu": results.environment.emulated_cpu,
            "started": results.started,
            "folder": context.recorder.folder and str(context.recorder.folder.path),
            "trials": len(results.trials),
            "measuring": self._turn.locked() or bool(context.watched),
            "problem": problem,
            "nodes": {name: node.address for name, node in context.network.nodes.items()},
            "links": [[link.a, link.b] for link in self.lab.plan.links],
        }

    def _describe_link(self, _client: Connection, ends: Sequence[str]) -> str:
        states, (one, other), rows = self.lab.context.links.states(), ends, []
        for direction in ((one, other), (other, one)):
            state = states.get(direction)
            words = ["down" * state.down, str(state.impairment or "")] if state else ["unimpaired"]
            rows.append(f"{'→'.join(direction)}: {', '.join(filter(None, words))}")
        return "\n".join(rows)

    def _get(self, _client: Connection, what: str) -> object:
        if what == "apps":
            return values.dump(list[App], self.lab.apps)
        return getattr(self.lab.results if what == "environment" else self.lab, what)

    def _call(
        self,
        client: Connection,
        method: str,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
        folder: str,
    ) -> object:
        with ExitStack() as scope:
            if method in MEASURING:
                scope.enter_context(self._measuring(client, folder))
            return getattr(self.lab, method)(*arguments, **keywords)

    def _hold(
        self,
        client: Connection,
        method: str,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> object:
        """Answers once the block has begun, and again when the client has ended it."""
        block, is_wanted = getattr(self.lab, method)(*arguments, **keywords), False
        with self._measuring(client):
            entered = block.__enter__()
            self._holding[client] = threading.current_thread()
        with suppress(Disconnected):
            client.send("done")
            is_wanted = client.receive()[1]
        with self._turn, suppress(Abandoned):
            del self._holding[client]
            block.__exit__(*((None, None) if is_wanted else (Abandoned, Abandoned())), None)
        return getattr(entered, "trials", []), getattr(entered, "notices", [])

    def _perform(
        self, client: Connection, work: object, folder: str, per_hop: bool = False
    ) -> None:
        # A client that is suspended must not keep its turn.
        with ThreadPoolExecutor(1) as sender, self._measuring(client, folder), ExitStack() as scope:
            if per_hop:
                scope.enter_context(self.lab.context.timing_each_hop())
            for piece in values.parse(list[Work], work):
                for trial in perform(piece, self.lab):
                    sender.submit(client.send, "trial", values.plain(trial))
            # A script may read the lab's results.json as soon as its command has ended.
            self.lab.context.recorder.save(whole=True)

    def _execute(self, client: Connection, node: str, **command: Any) -> int:
        return programs.run(self.lab[node], programs.Command(**command), client)

    def _capture(self, client: Connection, ends: tuple[str, str], words: Sequence[str]) -> int:
        near, far = self.lab.context.links.direction(*ends)
        node = cast(LiveNode, self.lab.context.network.nodes[near].outside)
        with self.lab.context.capturing_beside():
            return programs.run(
                node,
                programs.Command([*capture_command(self.lab.plan, near, far), *words]),
                client,
            )
