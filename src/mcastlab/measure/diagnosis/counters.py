"""A reading of every counter on the paths of one flow."""

import re
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from mcastlab.backends.impairers import netem
from mcastlab.backends.impairers.base import Drops
from mcastlab.backends.impairers.links import Direction
from mcastlab.backends.node import NodeHandle
from mcastlab.errors import LabError
from mcastlab.forwarders.base import Forwarder, ProtocolState, RelayState, RouteState
from mcastlab.measure.diagnosis.suspects import Suspect
from mcastlab.measure.observe import proc_net
from mcastlab.plan.model import Plan
from mcastlab.system.netlink import ROOT


def kernel_counters(node: NodeHandle) -> Counter[str]:
    """Returns the counters of a node's protocols, devices and queues."""
    counters = proc_net.protocol_counters(node)
    counters.update(proc_net.device_counters(node))
    for qdisc in node.qdiscs():
        if qdisc.parent == ROOT and qdisc.handle != netem.SEGMENTER:
            counters[f"{qdisc.interface}/qdisc_drops"] = qdisc.drops
    return counters


def has_firewall(node: NodeHandle) -> bool:
    """Whether a node has an nftables rule or policy that drops. It is no if nft cannot say."""
    with suppress(LabError):
        return bool(
            re.search(r"\b(drop|reject)\b", node.must(["nft", "list", "ruleset"], logged=False))
        )
    return False


@dataclass
class CounterReading:
    """All counters at one moment, or how they moved."""

    counters: dict[str, Counter[str]] = field(default_factory=dict)
    routes: dict[str, RouteState] = field(default_factory=dict)
    drops: dict[Direction, Drops] = field(default_factory=dict)
    relays: dict[str, RelayState] = field(default_factory=dict)
    time_s: float = field(default_factory=time.monotonic)
    # For each direction of each link: its first end's interface.
    mtus: dict[Direction, int] = field(default_factory=dict)
    down: set[Direction] = field(default_factory=set)
    suspended: dict[str, list[str]] = field(default_factory=dict)
    # These two are read only after a stream that may have lost something.
    protocols: dict[str, ProtocolState] = field(default_factory=dict)
    forgotten: dict[Direction, Suspect] = field(default_factory=dict)
    # The counters that the forwarder declares, by each node that it runs on.
    of_forwarder: dict[str, Mapping[str, float]] = field(default_factory=dict)

    def add(self, node: NodeHandle, forwarder: Forwarder, source: str, group: str) -> None:
        name = node.planned.name
        self.counters[name], self.suspended[name] = kernel_counters(node), node.suspended_daemons()
        for interface in node.planned.interfaces:
            self.mtus[name, interface.peer] = node.mtu(interface.name)
            if not node.is_up(interface.name):
                self.down.add((name, interface.peer))
        if forwarder.read_route and node.planned.role == "router":
            self.routes[name] = forwarder.read_route(node, source, group)

    def since(self, earlier: "CounterReading") -> "CounterReading":
        """Returns how the counters moved, with the present routes and the earlier round trips."""
        delta = CounterReading(down=self.down, suspended=self.suspended)
        delta.mtus = {
            ends: min(mtu, earlier.mtus.get(ends, mtu)) for ends, mtu in self.mtus.items()
        }
        delta.routes, delta.time_s = self.routes, self.time_s - earlier.time_s
        for name, counters in self.counters.items():
            delta.counters[name] = counters - earlier.counters.get(name, Counter())
        for ends, drops in self.drops.items():
            delta.drops[ends] = drops.since(earlier.drops.get(ends))
        for name, relay in self.relays.items():
            delta.relays[name] = _relay_delta(relay, earlier.relays.get(name))
        for name, counts in self.of_forwarder.items():
            delta.of_forwarder[name] = _forwarder_delta(counts, earlier.of_forwarder.get(name, {}))
        return delta

    def dropping_qdiscs(self, plan: Plan, *, has_netem: bool) -> set[Direction]:
        """Returns the directions on which a qdisc of the user's, or netem, has dropped anything."""
        by_netem = {ends for ends, drops in self.drops.items() if has_netem and drops.as_set}
        return by_netem | {
            (name, port.peer)
            for name, node in plan.nodes.items()
            for port in node.interfaces
            if self.counters[name][f"{port.name}/qdisc_drops"]
        }

    def forwarder_total(self, counter: str) -> float | None:
        """Returns the sum over all nodes, unless one of them has not given its part."""
        parts = [counts[counter] for counts in self.of_forwarder.values() if counter in counts]
        return sum(parts) if parts and len(parts) == len(self.of_forwarder) else None


def _forwarder_delta(now: Mapping[str, float], then: Mapping[str, float]) -> dict[str, float]:
    """Subtracts, and leaves out a counter that has fallen: it began anew in between."""
    return {
        name: now[name] - before for name, before in then.items() if now.get(name, -1) >= before
    }


def _relay_delta(now: RelayState, then: RelayState | None) -> RelayState:
    if then is None:
        return now
    return replace(
        now,
        counters=now.counters - then.counters,
        drops=now.drops - then.drops,
        round_trips_s=then.round_trips_s,
    )


def read_relays(nodes: Mapping[str, NodeHandle], forwarder: Forwarder) -> dict[str, RelayState]:
    """Returns the state of each relay that answers."""
    relays = {}
    for name, node in nodes.items():
        is_awake = node.planned.relay and not node.suspended_daemons()
        if is_awake and forwarder.read_relay and (state := forwarder.read_relay(node)):
            relays[name] = state
    return relays
