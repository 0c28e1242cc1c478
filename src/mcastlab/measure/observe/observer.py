"""Snapshots of a live network, for any thread at any time. It sends no packet."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import NamedTuple, TypeVar

from mcastlab.backends.impairers.links import Direction
from mcastlab.backends.node import NodeHandle
from mcastlab.errors import LabError
from mcastlab.measure.diagnosis.counters import read_relays
from mcastlab.measure.observe import proc_net
from mcastlab.measure.observe.live_flows import LEAST_INTERVAL_S, MOST_INTERVAL_S, LiveFlows
from mcastlab.measure.session.context import LabContext
from mcastlab.results import Trial
from mcastlab.results.recorder import timestamp
from mcastlab.results.snapshot import (
    LatestTrial,
    LiveGroup,
    LiveLink,
    LiveReceiver,
    LiveSender,
    Rate,
    Snapshot,
)
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.topology import END_HOSTS

T = TypeVar("T")

_PROMPT_S, _TRIES = 0.005, 4
# Between two impairers, for a timed event that waits for the links' lock to get it.
_YIELDING_S = 0.001
_LINK_LOCAL, _LINK_SCOPE = ip_network("224.0.0.0/24"), 2


class _Count(NamedTuple):
    packets: int
    octets: int
    # Each has its own time, as a busy machine may take long to read them all.
    at_s: float


def _timed(read: Callable[[], T]) -> tuple[T, float]:
    """Returns a reading and its time. A slow reading is repeated, as it would skew a rate."""
    tries = []
    for _ in range(_TRIES):
        before_s, value, after_s = time.monotonic(), read(), time.monotonic()
        tries.append((after_s - before_s, value, (before_s + after_s) / 2))
        if after_s - before_s < _PROMPT_S:
            break
    return min(tries, key=lambda attempt: attempt[0])[1:]


def _rate(now: _Count | None, then: _Count | None) -> Rate | None:
    if not (now and then and now.packets >= then.packets):
        return None
    return Rate.of(now.packets - then.packets, now.octets - then.octets, now.at_s - then.at_s)


def _joined_groups(node: NodeHandle) -> set[str]:
    """Returns the groups that a host's kernel has joined, without those of a single link."""
    of_ipv4 = (proc_net.address(row[0]) for row in proc_net.rows(node, "igmp") if len(row[0]) == 8)
    of_ipv6 = (
        ip_address(bytes.fromhex(row.split()[2])) for row in node.read_net("igmp6").splitlines()
    )
    routable = [group for group in of_ipv4 if group not in _LINK_LOCAL]
    routable += (group for group in of_ipv6 if group.packed[1] & 0xF > _LINK_SCOPE)
    return set(map(str, routable))


@dataclass
class _Counters:
    """One reading of all ports and hosts. What could not be read is left out."""

    at_s: float
    impairments: dict[Direction, Impairment] = field(default_factory=dict)
    down: set[Direction] = field(default_factory=set)
    arrived: dict[Direction, _Count] = field(default_factory=dict)
    dropped: dict[Direction, int] = field(default_factory=dict)
    at_hosts: dict[str, _Count] = field(default_factory=dict)

    def add_ports(self, node: NodeHandle) -> None:
        counters, at_s = _timed(lambda: proc_net.device_counters(node))
        for port in node.planned.interfaces:
            outward, inward = (node.name, port.peer), (port.peer, node.name)
            if (packets := counters.get(f"{port.name}/rx_packets")) is not None:
                self.arrived[inward] = _Count(packets, counters[f"{port.name}/rx_bytes"], at_s)
                self.dropped[outward] = counters[f"{port.name}/tx_dropped"]
            # The kernel's word, as a user may have set a port down from the node's own shell.
            if not node.is_up(port.name):
                self.down |= {outward, inward}

    def add_host(self, node: NodeHandle, *, is_unicast: bool) -> None:
        """Counts above the devices, so the same for a port and a TAP, and without tunnels."""
        counters, at_s = _timed(lambda: proc_net.protocol_counters(node))
        if not counters:
            return
        way = "Out" if node.planned.role == "sender" else "In"
        if is_unicast:
            packets = counters["IpOutRequests" if way == "Out" else "IpInReceives"]
        else:
            packets = counters[f"IpExt{way}McastPkts"] + counters[f"Ip{way}McastPkts"]
        name = f"{way}Octets" if is_unicast else f"{way}McastOctets"
        octets = counters[f"IpExt{name}"] + counters[f"Ip{name}"]
        self.at_hosts[node.name] = _Count(packets, octets, at_s)

    def loss_since(self, then: "_Counters", ends: Direction) -> float | None:
        is_known = all(ends in read.dropped and ends in read.arrived for read in (self, then))
        if not is_known or self.impairments[ends] != then.impairments[ends]:
            return None
        dropped = self.dropped[ends] - then.dropped[ends]
        offered = dropped + self.arrived[ends].packets - then.arrived[ends].packets
        # netem's counters begin anew when it is replaced.
        return dropped / offered if 0 <= dropped <= offered > 0 else None


class Observer:
    def __init__(self, context: LabContext, timeout_scale: int) -> None:
        self._context, self._flows = context, LiveFlows(context, timeout_scale)
        self._lock = threading.Lock()
        self._earlier: deque[_Counters] = deque()

    def close(self) -> None:
        self._flows.close()

    def _baseline(self, now_s: float) -> _Counters:
        """Returns the earlier reading that rates count from, or else an empty one."""
        earlier = self._earlier
        while earlier and now_s - earlier[0].at_s > MOST_INTERVAL_S:
            earlier.popleft()
        while len(earlier) > 1 and now_s - earlier[1].at_s >= LEAST_INTERVAL_S:
            earlier.popleft()
        return earlier[0] if earlier else _Counters(now_s)

    def _add_impairers(self, now: _Counters, then: _Counters) -> None:
        for ends, impairment in now.impairments.items():
            if not impairment or (of_port := now.dropped.pop(ends, None)) is None:
                continue
            arrived, before = now.arrived.get(ends), then.arrived.get(ends)
            # Asking an impairer costs far more than a port's counters, so an idle one is spared.
            if impairment.loss or (arrived and before and arrived.packets > before.packets):
                with suppress(LabError, OSError):
                    if (drops := self._context.links.drops_unless_busy(ends)) is not None:
                        now.dropped[ends] = of_port + drops.as_set + drops.overrun
                time.sleep(_YIELDING_S)

    def _read(self, now_s: float, then: _Counters) -> _Counters:
        network = self._context.network
        now = _Counters(now_s, dict(self._context.links.impairments))
        for node in network.nodes.values():
            # A node that has gone is for the next trial to report.
            with suppress(LabError, OSError):
                now.add_ports(node)
                if node.planned.role in ("sender", "receiver"):
                    now.add_host(node, is_unicast=network.plan.mode == "unicast")
        self._add_impairers(now, then)
        return now

    def _members(self) -> dict[str, list[str]]:
        """Returns the end hosts in each group: the declared groups, and any that a host has joined."""
        network = self._context.network
        members: dict[str, list[str]] = {group: [] for group in network.plan.groups}
        for name, node in network.nodes.items():
            with suppress(LabError, OSError):
                for group in sorted(_joined_groups(node) if node.planned.role in END_HOSTS else ()):
                    members.setdefault(group, []).append(name)
        return members

    def _parents(self) -> dict[str, str | None] | None:
        if self._context.forwarder.read_relay is None:
            return None
        parents = {}
        for name, node in self._context.network.nodes.items():
            with suppress(LabError, OSError):
                for relay in read_relays({name: node}, self._context.forwarder).values():
                    parents[name] = relay.parent
        return parents

    def _latest_trials(self) -> dict[str, LatestTrial]:
        found: dict[str, LatestTrial] = {}
        wanted = len(self._context.network.plan.named("receiver"))
        for trial in self._context.recorder.results.trials[::-1]:
            if len(found) >= wanted:
                break
            if not isinstance(trial, Trial) or trial.plan != self._context.plan_name:
                continue
            for receiver in trial.receivers:
                if receiver.name not in found:
                    found[receiver.name] = LatestTrial(
                        **trial.model_dump(
                            include={"id", "sender", "group", "valid", "timing_valid"}
                        ),
                        sent=receiver.sent,
                        lost=receiver.lost,
                        loss=receiver.loss,
                        latency_us=receiver.latency_us,
                    )
        return found

    def snapshot(self) -> Snapshot:
        network = self._context.network
        with self._lock:
            then = self._baseline(now_s := time.monotonic())
            self._earlier.append(now := self._read(now_s, then))
            killed = [name for name in network.nodes if network.is_killed(name)]
            parents, members = self._parents(), self._members()
            rates = {
                ends: _rate(now.arrived.get(ends), then.arrived.get(ends))
                for ends in now.impairments
            }
            reading = self._flows.read(rates, now.at_s - then.at_s)
        for flow in reading.flows or ():
            members.setdefault(flow.group, [])
        trials = self._latest_trials()

        def at_host(name: str) -> Rate | None:
            return _rate(now.at_hosts.get(name), then.at_hosts.get(name))

        return Snapshot(
            taken=timestamp(),
            interval_s=round(now.at_s - then.at_s, 6) or None,
            forwarder=network.forwarder.name,
            links=[
                LiveLink(
                    source=ends[0],
                    target=ends[1],
                    impairment=impairment,
                    down=ends in now.down,
                    rate=rates[ends],
                    frames=now.arrived[ends].packets if ends in now.arrived else None,
                    loss=None if ends in now.down | then.down else now.loss_since(then, ends),
                )
                for ends, impairment in now.impairments.items()
            ],
            flows=reading.flows,
            flows_note=reading.note,
            flows_interval_s=reading.interval_s,
            flows_lag_s=reading.lag_s,
            groups=[LiveGroup(group=group, members=names) for group, names in members.items()],
            paths=list(reading.paths(network.plan, members)),
            parents=parents,
            killed=killed,
            senders=[
                LiveSender(name=name, rate=at_host(name)) for name in network.plan.named("sender")
            ],
            receivers=[
                LiveReceiver(name=name, rate=at_host(name), latest_trial=trials.get(name))
                for name in network.plan.named("receiver")
            ],
        )
