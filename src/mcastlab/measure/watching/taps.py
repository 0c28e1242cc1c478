"""The watcher on each end host: what leaves it, what reaches it, and the memberships that it holds."""

import json
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from mcastlab.backends.network import Network
from mcastlab.backends.pipes import Conversation
from mcastlab.errors import LabError
from mcastlab.measure.mcastperf import FlowKey, Tally, TapReport, parse
from mcastlab.measure.stream.commands import Flow, Stream
from mcastlab.measure.watching.egress import Egress
from mcastlab.plan.model import Plan, is_source_specific
from mcastlab.results import Notice
from mcastlab.spec import limits
from mcastlab.spec.topology import END_HOSTS

_LARGE_RING, _SMALL_RING, _ALL_RINGS = 32 << 20, 2 << 20, 512 << 20
_LAB_PORTS = range(7700, 7721)


class Tap:
    """`mcastperf tap` on one end host."""

    # Set once it has stopped.
    report: TapReport

    def __init__(self, network: Network, name: str) -> None:
        self.name, self._node = name, network.nodes[name].outside
        self.scope, planned = ExitStack(), network.plan.nodes[name]
        self._egress = Egress(self._node, self.scope)
        inputs = [*self._egress.devices, *(port.name for port in planned.interfaces)]
        # What reaches a sender is of no account.
        self._inputs = [*dict.fromkeys(() if planned.role == "sender" else inputs)]
        self.file = self._node.scratch_file("sightings")
        # From the report: the flows that left during the watch, and those that came during it.
        self.departures: dict[FlowKey, Tally] = {}
        self.arrived: set[FlowKey] = set()
        self._arrivals: dict[FlowKey, dict[str, Tally]] = {}
        self._is_holding = False

    def _memberships(self, plan: Plan, group: str) -> list[dict[str, str | None]]:
        if plan.nodes[self.name].role != "receiver":
            return []
        wanted = {
            (
                Stream(plan, Flow(sender, group), 0).device(self.name),
                plan.address(sender, like=group) if is_source_specific(group) else None,
            )
            for sender in plan.named("sender")
        }
        return [{"device": device, "source": source} for device, source in wanted]

    def _unicast(self, plan: Plan, lab_ports: list[int]) -> dict[str, object]:
        """Returns the order to count what a sender's programs send to other hosts."""
        own = plan.nodes[self.name]
        if own.role != "sender":
            return {"devices": [], "hosts": {}, "ignored_ports": []}
        hosts = {
            address: node.name
            for node in plan.nodes.values()
            if node.role in ("receiver", "host")
            for addresses in (node.addresses, *(port.addresses for port in node.interfaces))
            for address in (addresses.each() if addresses else ())
        }
        return {
            "devices": [port.name for port in own.interfaces],
            "hosts": hosts,
            "ignored_ports": lab_ports,
        }

    def start(
        self, plan: Plan, groups: Iterable[str], tunnel_ports: Iterable[int], *, is_impaired: bool
    ) -> None:
        self._egress.prepare(is_impaired=is_impaired)
        hosts = sum(node.role in END_HOSTS for node in plan.nodes.values())
        role = plan.nodes[self.name].role
        outgoing = (
            min(_LARGE_RING, _ALL_RINGS // len(plan.named("sender")))
            if role == "sender"
            else _SMALL_RING
        )
        incoming = min(_LARGE_RING, _ALL_RINGS // hosts)
        lab_ports = [*_LAB_PORTS, *tunnel_ports]
        order = {
            "ports": [
                {"name": self._egress.watched, "outgoing": True, "ring_bytes": outgoing},
                *(
                    {"name": name, "outgoing": False, "ring_bytes": incoming}
                    for name in self._inputs
                ),
            ],
            "groups": {group: self._memberships(plan, group) for group in groups},
            "unicast": self._unicast(plan, lab_ports),
            "lab_ports": lab_ports,
            "file": str(self._node.outlet(self.file)),
            "most_packets": min(
                limits.MAX_RECORDS_WITH_EVENTS, limits.MAX_SCRATCH_RECORDS // hosts
            ),
        }
        process = self._node.start(
            ["mcastperf", "tap"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.scope.callback(self.file.unlink, missing_ok=True)
        self._talk = self.scope.enter_context(closing(Conversation(self._node, process)))
        self.scope.callback(self.release)
        ask_all([self], json.dumps(order))

    def look_ahead_of_impairments(self) -> None:
        if not self._egress.is_mirrored:
            self._egress.mirror()
            ask_all([self], f"move {self._egress.watched}")

    def release(self) -> None:
        """Has the tap leave its groups. The kernel would not do that for a tap that is killed."""
        if self._is_holding:
            self._is_holding = False
            with suppress(LabError, OSError):
                ask_all([self], "release")

    def hold(self, verb: str, group: str) -> None:
        """Has the tap "join" or "leave" a group for its host."""
        self._is_holding = True
        self.tell(f"{verb} {group}")

    def tell(self, line: str) -> None:
        self._talk.say(line)

    def answer(self) -> str:
        return self._talk.wait_for_line()

    def collect(self) -> None:
        """Takes the answer to "stop", and fetches the file of sightings."""
        self.report = parse(TapReport, self.answer())
        self._node.collect(self.file)
        for tally in self.report.flows:
            if tally.device:
                self._arrivals.setdefault(tally.key, {})[self._inputs[tally.device - 1]] = tally
                if tally.packets:
                    self.arrived.add(tally.key)
            elif tally.packets:
                self.departures[tally.key] = tally

    def arrivals(self, key: FlowKey) -> dict[str, Tally]:
        """Returns a flow's tally on each device by which it came."""
        return self._arrivals.get(key, {})

    def faults(self) -> Iterator[Notice]:
        who = f"The watcher on {self.name}"
        if count := self.report.dropped:
            yield Notice(
                code="watcher_drops",
                message=f"{who} could not keep up, and missed {count:,} frames.",
            )
        if count := self.report.over_limit:
            yield Notice(
                code="watch_limit",
                message=f"{who} reached its limit, and left out {count:,} packets.",
            )


@dataclass(frozen=True)
class HeldMembership:
    """A membership that the lab itself holds, and that timed events can end and renew."""

    tap: Tap
    group: str

    def say(self, line: str) -> None:
        self.tap.hold(line, self.group)


def ask_all(taps: Sequence[Tap], line: str) -> list[str]:
    """Gives all taps an order, and returns their answers once each has carried it out."""
    for tap in taps:
        tap.tell(line)
    return [tap.answer() for tap in taps]
