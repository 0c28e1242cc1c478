"""Impairments by mcastwire: a filter turns what leaves an interface aside, through a TAP."""

import hashlib
import json
import math
import subprocess
import time
from collections.abc import Collection, Mapping
from typing import Any

from mcastlab.backends.impairers.base import Drops
from mcastlab.backends.node import Daemon, NodeHandle
from mcastlab.backends.pipes import Conversation
from mcastlab.errors import LabError
from mcastlab.spec.impairment import Impairment
from mcastlab.system import abilities

# What mcastwire marks the frames with that it has impaired.
_PASSED_PROTOCOL = "0x88b5"
# The filters' priorities. Those of a watch's mirror come first.
_PASSING, _DIVERTING = 3, 4
_TAP_QUEUE = 16384
# For frames that were turned aside just before the filter went.
_LAST_FRAMES_S = 0.01


def require_taps() -> None:
    if lack := abilities.lack("tap"):
        raise LabError(
            f"mcastwire needs {lack}. --impairer netem needs none, and can boot a guest."
        )


def _tap(interface: str) -> str:
    return f"wire{interface.rpartition('-eth')[2]}"


def _hook(interface: str) -> str:
    return f"qdisc replace dev {interface} clsact"


def _filters(interface: str) -> list[str]:
    everything = f"filter add dev {interface} egress prio {{}} protocol {{}} u32 match u32 0 0"
    return [
        f"{everything.format(_PASSING, _PASSED_PROTOCOL)} classid 1:1",
        f"{everything.format(_DIVERTING, 'all')} action mirred egress redirect dev {_tap(interface)}",
    ]


class UserspaceImpairer:
    def __init__(self, seed: int) -> None:
        self._seed = str(seed)
        self._wires: dict[tuple[str, str], tuple[Daemon, Conversation]] = {}
        # The interfaces that have the qdisc for our filters, and those that have the filters.
        self._hooked: set[tuple[str, str]] = set()
        self._diverted: set[tuple[str, str]] = set()
        self._drops_of_removed: dict[tuple[str, str], Drops] = {}

    def _seed_of(self, node: NodeHandle, interface: str) -> str:
        # Links must not share their random numbers, or they would all lose the same packets.
        digest = hashlib.sha256(f"{self._seed} {node.name} {interface}".encode()).digest()
        return str(int.from_bytes(digest[:8]))

    def begin(self, node: NodeHandle, impairments: Mapping[str, Impairment]) -> None:
        self._start(node, impairments)
        for interface, impairment in impairments.items():
            self._set(node, interface, impairment)
        script = [line for each in impairments for line in (_hook(each), *_filters(each))]
        node.must(["tc", "-batch", "-"], script)
        ports = {(node.name, interface) for interface in impairments}
        self._hooked.update(ports)
        self._diverted.update(ports)

    def prepare(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        """Does all but turn frames aside. While Linux adds or removes a qdisc, the link drops them."""
        if (port := (node.name, interface)) not in self._hooked:
            node.must(["tc", *_hook(interface).split()])
            self._hooked.add(port)
        if port not in self._wires:
            self._start(node, [interface])

    def apply(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        is_diverted = (node.name, interface) in self._diverted
        if not (impairment or is_diverted):
            return
        if (node.name, interface) not in self._hooked:
            # What the new qdisc drops then falls together with the change.
            self.begin(node, {interface: impairment})
            return
        self.prepare(node, interface, impairment)
        self._set(node, interface, impairment)
        if not is_diverted:
            node.must(["tc", "-batch", "-"], _filters(interface))
            self._diverted.add((node.name, interface))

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
        taps, script = {interface: _tap(interface) for interface in interfaces}, []
        for interface, tap in taps.items():
            script.append(f"tuntap add {tap} mode tap")
            script.append(f"link set {tap} txqueuelen {_TAP_QUEUE} mtu {node.mtu(interface)}")
        node.must(["ip", "-batch", "-"], script)
        node.set_sysctls({f"net/ipv6/conf/{tap}/disable_ipv6": "1" for tap in taps.values()})
        for interface, tap in taps.items():
            argv = ["mcastwire", "--tap", tap, "--out", interface]
            argv += ["--seed", self._seed_of(node, interface)]
            daemon = node.start_daemon(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._wires[node.name, interface] = daemon, Conversation(node, daemon.process)

    def retire(self, node: NodeHandle, interface: str, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while self.backlog_bytes(node, interface):
            if time.monotonic() > deadline:
                return
            time.sleep(_LAST_FRAMES_S)
        self._remove_wire(node, interface)

    def trim(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        if impairment or (node.name, interface) not in self._hooked:
            return
        self._remove_wire(node, interface)
        node.must(["tc", "qdisc", "del", "dev", interface, "clsact"])
        self._hooked.remove((node.name, interface))

    def _remove_wire(self, node: NodeHandle, interface: str) -> None:
        if (node.name, interface) not in self._wires:
            return
        if (node.name, interface) in self._diverted:
            # The one that turns frames aside goes first, or it would take those that have passed.
            script = [
                f"filter del dev {interface} egress prio {prio}" for prio in (_DIVERTING, _PASSING)
            ]
            node.must(["tc", "-batch", "-"], script)
            self._diverted.remove((node.name, interface))
        time.sleep(_LAST_FRAMES_S)
        self._drops_of_removed[node.name, interface] = self.drops(node, interface)
        node.stop_daemon(self._wires.pop((node.name, interface))[0])
        node.must(["ip", "link", "del", _tap(interface)])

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
        return json.loads(conversation.wait_for_line())

    def drops(self, node: NodeHandle, interface: str) -> Drops:
        earlier = self._drops_of_removed.get((node.name, interface), Drops())
        if (node.name, interface) not in self._wires:
            return earlier
        counters, tap = self._ask(node, interface)["counters"], _tap(interface)
        unread = int(node.read_device(tap, "statistics/tx_dropped"))
        unread += sum(qdisc.drops for qdisc in node.qdiscs() if qdisc.interface == tap)
        return earlier + Drops(
            lost=counters["lost"],
            overflowed=counters["overflowed"],
            overrun=counters["refused"] + unread,
            tardy=counters["tardy"],
            departed=counters["departed"],
        )
