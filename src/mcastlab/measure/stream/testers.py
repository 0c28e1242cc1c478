"""mcastperf's senders and receivers on a live network."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Self

from mcastlab.backends.network import Network
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.backends.pipes import Conversation, listen
from mcastlab.measure.mcastperf import M, SenderStats, parse
from mcastlab.measure.stream.commands import Stream
from mcastlab.results.parts import ReceiverStats
from mcastlab.spec.traffic import Traffic

_TICK_S = 0.1


class Testers:
    """The programs for one stream. They are all ended when the `with` block is left."""

    def __init__(self, network: Network, stream: Stream) -> None:
        self.receivers: dict[str, Conversation] = {}
        self._network = network
        self.stream = stream
        self._running = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._running.close()

    def start(self, name: str, argv: list[str]) -> Conversation:
        """Starts a program on a node, which is ended with the others."""
        node = self._network.nodes[name]
        process = node.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._running.enter_context(closing(Conversation(node, process)))

    def start_receivers(self, arguments: Callable[[str], Sequence[str]] = lambda name: ()) -> None:
        """Starts the receivers, and returns once all have joined."""
        for name in self.stream.paths:
            self.receivers[name] = self.start(name, [*self.stream.receiver(name), *arguments(name)])
        self.wait_until_ready(list(self.receivers.values()))

    def wait_until_ready(self, programs: list[Conversation]) -> None:
        self.wait(programs, COMMAND_TIMEOUT_S, has_spoken)
        for program in programs:
            program.lines.popleft()

    def start_sender(
        self, traffic: Traffic, ttl: int, time_limit_s: float, *, on_cue: bool = False
    ) -> Conversation:
        """Starts a sender. With `on_cue` it says that it is ready, and waits to be told a time."""
        argv = self.stream.sender(traffic, ttl, time_limit_s)
        return self.start(self.stream.flow.sender, [*argv, "--control"] if on_cue else argv)

    def membership_times_ns(self, name: str) -> list[int]:
        """Returns when a finished receiver made each leave and join, on its own clock."""
        said = (line.partition(" ") for line in self.receivers[name].lines)
        return next((json.loads(times) for word, _, times in said if word == "changed"), [])

    def tell_sent(self, sender_stats: SenderStats) -> None:
        """Tells the receivers how many packets were sent, after which they end."""
        for name, count in self.stream.owed(sender_stats.sent_per_target).items():
            self.receivers[name].say(str(count))

    def receiver_stats(self, extra_s: float) -> dict[str, ReceiverStats]:
        """Waits for the receivers' figures, for `extra_s` longer than for any command."""
        receivers = list(self.receivers.values())
        all_stats = self.results(ReceiverStats, receivers, COMMAND_TIMEOUT_S + extra_s)
        return dict(zip(self.receivers, all_stats, strict=True))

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
        model: type[M],
        programs: list[Conversation],
        timeout_s: float,
        tick: Callable[[], object] = lambda: None,
    ) -> list[M]:
        """Waits for the figures that each program prints at its end."""
        self.wait(programs, timeout_s, has_result, tick)
        return [parse(model, program.lines[-1]) for program in programs]

    def unreached(self, timeout_s: float, tick: Callable[[], object]) -> list[str]:
        """Waits for a packet at every receiver, and names those that got none."""
        left = self.wait(list(self.receivers.values()), timeout_s, has_spoken, tick, required=False)
        return [receiver.node.name for receiver in left]


def has_result(program: Conversation) -> bool:
    return bool(program.lines) and program.lines[-1].startswith("{")


def has_spoken(program: Conversation) -> bool:
    return bool(program.lines)
