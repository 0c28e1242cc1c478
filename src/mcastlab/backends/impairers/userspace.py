"""Impairments by mcastwire: a filter turns what leaves an interface aside, through a TAP."""

import hashlib
import json
import math
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from mcastlab.backends.impairers import detour
from mcastlab.backends.impairers.base import Drops
from mcastlab.backends.node import Daemon, NodeHandle
from mcastlab.backends.pipes import Conversation
from mcastlab.errors import LabError
from mcastlab.spec.impairment import Impairment
from mcastlab.system import abilities

# mcastwire's mark on the frames that it has impaired.
_PASSED_PROTOCOL = "0x88b5"
_TAP_QUEUE = 16384
_REMEDY = "To replace it, impair or clear its link again"


def require_taps() -> None:
    if lack := abilities.lack("tap"):
        raise LabError(
            f"mcastwire needs {lack}. --impairer netem needs none, and can boot a guest."
        )


def _filters(interface: str) -> list[str]:
    return detour.filters(
        interface, detour.wire_tap(interface), f"protocol {_PASSED_PROTOCOL} u32 match u32 0 0"
    )


class UserspaceImpairer:
    def __init__(self, seed: int) -> None:
        self._seed = str(seed)
        self._wires: dict[tuple[str, str], tuple[Daemon, Conversation]] = {}
        # The interfaces that have the filters.
        self._diverted: set[tuple[str, str]] = set()
        self._drops_of_removed: dict[tuple[str, str], Drops] = {}
        # As last read, so that an interface's counts do not fall when its mcastwire dies.
        self._last_drops: dict[tuple[str, str], Drops] = {}

    def _seed_of(self, node: NodeHandle, interface: str) -> str:
        # Links must not share their random numbers, or they would all lose the same packets.
        digest = hashlib.sha256(f"{self._seed} {node.name} {interface}".encode()).digest()
        return str(int.from_bytes(digest[:8]))

    def begin(self, node: NodeHandle, impairments: Mapping[str, Impairment]) -> None:
        self._start(node, impairments)
        for interface, impairment in impairments.items():
            self._set(node, interface, impairment)
        self._divert(node, impairments)

    def prepare(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        """Starts the interface's mcastwire, but turns no frames aside yet."""
        if (node.name, interface) not in self._wires:
            with self._discarding_on_failure(node, interface):
                self._start(node, [interface])
                # mcastwire answers once it has its TAP.
                self._ask(node, interface)

    def apply(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        self._discard_if_dead(node, interface)
        if (node.name, interface) in self._diverted:
            self._set(node, interface, impairment)
        elif impairment:
            self.prepare(node, interface, impairment)
            with self._discarding_on_failure(node, interface):
                self._set(node, interface, impairment)
                self._divert(node, [interface])

    def _divert(self, node: NodeHandle, interfaces: Collection[str]) -> None:
        node.must(["tc", "-batch", "-"], [line for name in interfaces for line in _filters(name)])
        self._diverted.update((node.name, interface) for interface in interfaces)

    @contextmanager
    def _discarding_on_failure(self, node: NodeHandle, interface: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._discard(node, interface)
            raise

    def _discard_if_dead(self, node: NodeHandle, interface: str) -> None:
        wire = self._wires.get((node.name, interface))
        if wire and wire[0].process.poll() is not None:
            self._discard(node, interface)

    def _discard(self, node: NodeHandle, interface: str) -> None:
        """Removes whatever there is of an interface's mcastwire, with the frames that it holds."""
        if wire := self._wires.pop(port := (node.name, interface), None):
            self._drops_of_removed[port] = self._last_drops.get(port, Drops())
            node.stop_daemon(wire[0])
        self._diverted.discard(port)
        detour.remove(node, interface, detour.wire_tap(interface))

    def _set(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        node.note(f"# {interface}: {impairment}")
        found = self._ask(node, interface, impairment.model_dump_json())["settings"]
        for name, wanted in impairment.model_dump().items():
            if not math.isclose(found[name] or 0, wanted or 0):
                raise node.failure(
                    f"mcastwire on {interface} has {name} {found[name]}, not {wanted}"
                )

    def _start(self, node: NodeHandle, interfaces: Collection[str]) -> None:
        require_taps()
        taps, script = {interface: detour.wire_tap(interface) for interface in interfaces}, []
        for interface, tap in taps.items():
            script.append(f"tuntap add {tap} mode tap")
            script.append(f"link set {tap} txqueuelen {_TAP_QUEUE} mtu {node.mtu(interface)}")
        node.must(["ip", "-batch", "-"], script)
        node.set_sysctls({f"net/ipv6/conf/{tap}/disable_ipv6": "1" for tap in taps.values()})
        for interface, tap in taps.items():
            argv = ["mcastwire", "--tap", tap, "--out", interface]
            argv += ["--seed", self._seed_of(node, interface)]
            daemon = node.start_daemon(
                argv, remedy=_REMEDY, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            self._wires[node.name, interface] = daemon, Conversation(node, daemon.process)

    def retire(self, node: NodeHandle, interface: str, timeout_s: float) -> None:
        def holds_frames() -> bool:
            status = self._ask(node, interface)
            return bool(status["backlog_bytes"] or status["has_unread"])

        self._discard_if_dead(node, interface)
        if (port := (node.name, interface)) not in self._wires:
            return
        if port in self._diverted:
            if not detour.runs_empty(partial(self.backlog_bytes, node, interface), timeout_s):
                return
            detour.stop_diverting(node, interface)
        try:
            detour.let_out(holds_frames)
            self.drops(node, interface)
        finally:
            self._discard(node, interface)

    def tidy(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        if not impairment:
            self.retire(node, interface, detour.EMPTYING_S)

    def trim(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        if not impairment and (node.name, interface) in self._wires:
            self._discard(node, interface)

    def defers(self, impairment: Impairment) -> bool:
        return True

    def reseed(self, seed: str) -> None:
        self._seed = seed
        for (_, interface), (daemon, _) in self._wires.items():
            self._ask(daemon.node, interface, self._seed_of(daemon.node, interface))

    def backlog_bytes(self, node: NodeHandle, interface: str) -> int:
        if (node.name, interface) not in self._wires:
            return 0
        return int(self._ask(node, interface)["backlog_bytes"])

    def _ask(self, node: NodeHandle, interface: str, request: str = "") -> Any:
        daemon, conversation = self._wires[node.name, interface]
        daemon.check()
        conversation.say(request)
        try:
            return json.loads(conversation.wait_for_line())
        except LabError:
            daemon.check()
            raise

    def drops(self, node: NodeHandle, interface: str) -> Drops:
        earlier = self._drops_of_removed.get((node.name, interface), Drops())
        if (node.name, interface) not in self._wires:
            return earlier
        counters, tap = self._ask(node, interface)["counters"], detour.wire_tap(interface)
        unread = int(node.read_device(tap, "statistics/tx_dropped"))
        unread += sum(qdisc.drops for qdisc in node.qdiscs() if qdisc.interface == tap)
        drops = self._last_drops[node.name, interface] = earlier + Drops(
            lost=counters["lost"],
            overflowed=counters["overflowed"],
            overrun=counters["refused"] + unread,
            tardy=counters["tardy"],
            departed=counters["departed"],
        )
        return drops
