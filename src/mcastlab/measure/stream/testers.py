"""mcastperf's senders and receivers on a live network."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self

from mcastlab.backends.network import Network
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.backends.pipes import Conversation, listen
from mcastlab.measure.stream.commands import Stream
from mcastlab.spec.traffic import Traffic

_TICK_S = 0.1


class Testers:
    """The programs for one stream. They are all ended when the `with` block is left."""

    def __init__(self, network: Network, stream: Stream) -> None:
        self.receivers: dict[str, Conversation] = {}
        self._network = network
        self._stream = stream
        self._running = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._running.close()

    def _start(self, name: str, argv: list[str]) -> Conversation:
        node = self._network.nodes[name]
        process = node.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._running.enter_context(closing(Conversation(node, process)))

    def start_receivers(self, arguments: Callable[[str], Sequence[str]] = lambda name: ()) -> None:
        """Returns once all have joined."""
        for name in self._stream.paths:
            self.receivers[name] = self._start(
                name, [*self._stream.receiver(name), *arguments(name)]
            )
        self.wait_until_ready(list(self.receivers.values()))

    def wait_until_ready(self, programs: list[Conversation]) -> None:
        self.wait(programs, COMMAND_TIMEOUT_S, _has_spoken)
        for program in programs:
            program.lines.popleft()

    def start_sender(
        self, traffic: Traffic, ttl: int, time_limit_s: float, *, on_cue: bool = False
    ) -> Conversation:
        """One that starts `on_cue` says that it is ready, and waits to be told a time."""
        argv = self._stream.sender(traffic, ttl, time_limit_s)
        return self._start(self._stream.flow.sender, [*argv, "--control"] if on_cue else argv)

    def membership_times_ns(self, name: str) -> list[int]:
        """When a receiver that has concluded made each of its leaves and joins, on its own clock."""
        said = (line.partition(" ") for line in self.receivers[name].lines)
        return next((json.loads(times) for word, _, times in said if word == "changed"), [])

    def tell_sent(self, sent: Any) -> None:
        """Tells the receivers what the sender said, after which they end."""
        for name, count in self._stream.owed(sent["sent_per_target"]).items():
            self.receivers[name].say(str(count))

    def figures(self, extra_s: float) -> dict[str, Any]:
        heard = self.results(list(self.receivers.values()), COMMAND_TIMEOUT_S + extra_s)
        return dict(zip(self.receivers, heard, strict=True))

    def conclude(self, sent: Any, extra_s: float) -> dict[str, Any]:
        self.tell_sent(sent)
        return self.figures(extra_s)

    def wait(
        self,
        programs: list[Conversation],
        timeout_s: float,
        is_done: Callable[[Conversation], bool],
        tick: Callable[[], object] = lambda: None,
        *,
        required: bool = True,
    ) -> list[Conversation]:
        """Waits for all the programs while it watches the daemons. Returns those that are not done."""
        deadline, next_tick = time.monotonic() + timeout_s, 0.0
        while waiting := [program for program in programs if not is_done(program)]:
            now = time.monotonic()
            if ended := [program for program in waiting if program.has_ended]:
                self._network.check_daemons()
                raise ended[0].failure()
            if now > deadline:
                if required:
                    raise waiting[0].failure()
                break
            if now >= next_tick:
                self._network.check_daemons()
                tick()
                next_tick = now + _TICK_S
            listen(waiting, max(0, min(_TICK_S, deadline - time.monotonic())))
        return waiting

    def results(
        self,
        programs: list[Conversation],
        timeout_s: float,
        tick: Callable[[], object] = lambda: None,
    ) -> list[Any]:
        self.wait(programs, timeout_s, has_result, tick)
        return [json.loads(program.lines[-1]) for program in programs]

    def unreached(self, timeout_s: float, tick: Callable[[], object]) -> list[str]:
        """Waits for a packet at every receiver, and names those that got none."""
        left = self.wait(
            list(self.receivers.values()), timeout_s, _has_spoken, tick, required=False
        )
        return [receiver.node.name for receiver in left]


def has_result(program: Conversation) -> bool:
    return bool(program.lines) and program.lines[-1].startswith("{")


def _has_spoken(program: Conversation) -> bool:
    return bool(program.lines)
