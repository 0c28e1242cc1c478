"""Finds the suspects on a receiver's path from how the counters moved."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

from mcastlab.backends.impairers.base import Drops
from mcastlab.backends.impairers.links import Direction
from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.diagnosis.protocols import explain_missing_route
from mcastlab.measure.diagnosis.suspects import Shortfall, Suspect
from mcastlab.plan.model import MTU, Node, Path, Plan
from mcastlab.results import Finding, LinkState
from mcastlab.spec.units import show_time

_NO_ROUTES = ("IpExtInNoRoutes", "IpInNoRoutes", "IpOutNoRoutes")
# Of a relay's reasons: those of overload that no kernel counter has, and other faults.
_OVERLOAD = ("queue_limit", "slow_peer")
_REFUSALS = ("too_old", "forged", "malformed", "send_failed", "tap_failed")
# Of the datagrams that these cost a tunnel that recovers, only those that it gave up are lost.
_ON_A_LINK = ("configured_loss", "configured_corruption", "queue_overflow", "bad_checksum")
Tunnel = tuple[str, str] | None


def _counted(node: str, towards: str | None, *counts: tuple[str, int, str]) -> Iterator[Suspect]:
    for cause, count, words in counts:
        if count > 0:
            yield Suspect(cause, node, towards, words, most=count, likely=count)


def _rarely_over(mean: float) -> int:
    """Returns a count that chance exceeds less than once in 30,000 times."""
    return math.ceil(mean + 4 * math.sqrt(mean) + 3)


@dataclass
class CounterEvidence:
    """What the counters say of one stream."""

    plan: Plan
    group: str
    delta: CounterReading
    links: Mapping[Direction, LinkState]
    # The lengths of the frames that carry one packet, outside a tunnel and in one.
    frames: Sequence[int]
    tunnel_frames: Sequence[int]
    has_changed: bool
    has_company: bool

    def __post_init__(self) -> None:
        self._copies = cache(self.plan.link_stress)

    def along(self, shortfall: Shortfall, went_down: Collection[frozenset[str]]) -> list[Suspect]:
        """Returns the suspects in the path's order. `went_down` are links that events took down."""
        found: dict[tuple[str, str | None, str], Suspect] = {}
        hint = explain_missing_route(self.plan, shortfall.path, self.delta.protocols)
        for suspect in self._walk(shortfall, went_down):
            if hint and suspect.cause == "no_route":
                suspect = replace(hint, most=suspect.most, likely=suspect.likely)
            # An overlay's path may pass a place twice.
            found.setdefault((suspect.node, suspect.towards, suspect.words), suspect)
            if suspect.stops_everything and shortfall.lost == shortfall.sent:
                # Further on, counters count only other traffic, and routes lack for this reason.
                break
        for path in shortfall.later_paths:
            for suspect in self._walk(replace(shortfall, path=path), went_down):
                if not suspect.stops_everything:
                    found.setdefault((suspect.node, suspect.towards, suspect.words), suspect)
        return list(found.values())

    def _walk(
        self, shortfall: Shortfall, went_down: Collection[frozenset[str]]
    ) -> Iterator[Suspect]:
        path, entered_by = shortfall.path, None
        for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True):
            is_down = {(near, far), (far, near)} & self.delta.down
            if is_down and (
                frozenset((near, far)) not in went_down or shortfall.lost == shortfall.sent
            ):
                yield Suspect("link_down", near, far, "the link is down")
            if not tunnel and (words := self.delta.forgotten.get((near, far))):
                yield Suspect("membership_expired", near, far, words)
            for suspect in self._after_recovery(self._at_node(near, path), entered_by):
                # What fails its checksum where the first tunnel begins is a request, and no packet.
                is_request = self.plan.tunnels.resends_for_s and tunnel and not entered_by
                if not (is_request and suspect.cause == "bad_checksum"):
                    yield self._in_packets(suspect, entered_by or tunnel, copies=1)
            on_link = self._on_link(self.plan.nodes[near], self.plan.nodes[far])
            for suspect in self._after_recovery(on_link, tunnel):
                yield self._in_packets(suspect, tunnel, self._copies(path.sender)[near, far] or 1)
            entered_by = tunnel
        at_end = self._at_node(path.receiver, path, shortfall.receiver_drops)
        for suspect in self._after_recovery(at_end, entered_by):
            yield self._in_packets(suspect, entered_by, copies=1)

    def _after_recovery(self, suspects: Iterable[Suspect], tunnel: Tunnel) -> Iterator[Suspect]:
        """Takes what a tunnel recovered off what its links dropped."""
        sender, receiver = map(self.delta.relays.get, tunnel) if tunnel else (None, None)
        for suspect in suspects:
            if not (
                self.plan.tunnels.resends_for_s
                and sender
                and receiver
                and suspect.cause in _ON_A_LINK
            ):
                yield suspect
                continue
            # A receiver that hears nothing more never learns of the loss, and so asks for nothing.
            never_resent = suspect.most - sender.counters["resent"]
            if (left := max(receiver.drops["unrecovered"], never_resent)) > 0:
                words = f"{suspect.words}, not recovered in {show_time(self.plan.tunnels.resends_for_s)}"
                if sender.counters["resends_refused"]:
                    words += " while resending was at its limit"
                yield replace(
                    suspect,
                    cause="unrecovered",
                    words=words,
                    most=min(suspect.most, left),
                    likely=suspect.likely * left / (left + receiver.counters["recovered"]),
                )

    def _in_packets(self, suspect: Suspect, tunnel: Tunnel, copies: int) -> Suspect:
        """Converts the frames that a counter counts to the packets of one receiver."""
        if suspect.stops_everything:
            return suspect
        most, likely = suspect.most, suspect.likely / copies
        if self.plan.mode == "unicast" and copies > 1 and suspect.words == "configured loss":
            most = min(most, _rarely_over(likely))
        if tunnel and (relay := self.delta.relays.get(tunnel[0])):
            # A datagram that is dropped takes all the packets that were packed in it along.
            packed = max(0, relay.counters["packets"] - relay.counters["datagrams"])
            most += min(packed, most * (self.plan.frame_bytes // self.frames[-1]))
            likely /= min(1, relay.datagrams_per_packet)
        return replace(suspect, most=most, likely=likely)

    def lost_tunnels(self, path: Path) -> list[Suspect]:
        """Returns the tunnels of a path at both of whose ends a neighbour has come or gone."""
        changed = {name for name, relay in self.delta.relays.items() if relay.counters["changes"]}
        return [
            Suspect("no_route", far, None, f"its tunnel from {near} was down for part of the trial")
            for near, far in pairwise(path.relays)
            if {near, far} <= changed
        ]

    def at_receiver(self, shortfall: Shortfall) -> list[Suspect]:
        """Returns what the receiver itself counted, packet by packet."""
        own = (
            ("slow_receiver", shortfall.receiver_drops, "slow receiver: its own socket overflowed"),
            ("late", shortfall.late, "came after the waiting time"),
            ("corrupt", shortfall.corrupt, "the payload was changed on the way"),
        )
        return list(_counted(shortfall.path.receiver, None, *own))

    def _at_relay(self, name: str, path: Path) -> Iterator[Suspect]:
        place = path.relays.index(name)
        for daemon in self.delta.suspended[name]:
            yield Suspect("dead_daemon", name, None, f"dead daemon: {daemon} is suspended")
        if (state := self.delta.relays.get(name)) is None:
            return
        if place and path.relays[place - 1] not in state.neighbours:
            yield Suspect("no_route", name, None, f"no tunnel from {path.relays[place - 1]}")
        elif name == path.relays[-1] and self.group not in state.groups:
            yield Suspect("no_route", name, None, "no route or join for the group")
        refusals = (
            ("relay_drop", state.drops[reason], f"the relay dropped them: {reason}")
            for reason in _REFUSALS
        )
        yield from _counted(name, None, *refusals)

    def _at_node(self, name: str, path: Path, own_drops: int = 0) -> Iterator[Suspect]:
        counters = self.delta.counters[name]
        if is_relay := name in path.relays:
            yield from self._at_relay(name, path)
        bad_headers = counters["IpExtInCsumErrors"]
        bad_datagrams = counters["UdpInCsumErrors"] if is_relay or name == path.receiver else 0
        expired = counters["IpInHdrErrors"] - bad_headers if counters["IcmpOutTimeExcds"] else 0
        relay_drops = 0
        if is_relay and not self.delta.suspended[name] and (relay := self.plan.nodes[name].relay):
            relay_drops = counters["UdpRcvbufErrors"] - own_drops
            for device in (relay.tap, *self.plan.tunnels.queues):
                relay_drops += counters[f"{device}/tx_dropped"] + counters[f"{device}/qdisc_drops"]
            if state := self.delta.relays.get(name):
                relay_drops += sum(state.drops[reason] for reason in _OVERLOAD)
        # Natively routed multicast has a table of its own, which `_on_link` reads.
        unrouted = (
            0 if name in self.delta.routes else sum(counters[counter] for counter in _NO_ROUTES)
        )
        filtered = counters["TcpExtIPReversePathFilter"]
        yield from _counted(
            name,
            None,
            ("bad_checksum", bad_headers + bad_datagrams, "bad checksum"),
            ("rp_filter", filtered, "rp_filter finds no way back to the source"),
            ("ttl", expired, "TTL ran out"),
            ("no_route", unrouted, "no route"),
            ("relay_overflow", relay_drops, "queue overflow at the relay, which could not keep up"),
        )

    def _on_link(self, near: Node, far: Node) -> Iterator[Suspect]:
        ends = near.name, far.name
        out, into = near.towards(far.name).name, far.towards(near.name).name
        counters, drops = self.delta.counters[near.name], self.delta.drops.get(ends, Drops())
        mtu_out, mtu_in = self.delta.mtus[ends], self.delta.mtus[far.name, near.name]
        too_long = counters["IpFragFails"] if mtu_out < max(MTU, self.plan.mtus[1]) else 0
        refused = self.delta.counters[far.name][f"{into}/rx_dropped"] if mtu_in < mtu_out else 0
        if route := self.delta.routes.get(near.name):
            if out not in route.outgoing:
                # A packet that rp_filter drops never makes a route, so that is the cause to name.
                if not counters["TcpExtIPReversePathFilter"]:
                    yield Suspect("no_route", *ends, "no route or join for the group")
            else:
                # The kernel has no counter for it, but nothing else keeps a routed packet back.
                held_back = (route.matched or 0) - route.forwarded.get(out, 0) - too_long
                # Unless the route was not there throughout.
                held_back = 0 if self.has_changed else held_back
                expired = held_back if route.expired is None else route.expired
                if route.expired is None and route.forwarded.get(out) and not self.has_company:
                    # A stream has one TTL, so the daemon must have pruned the branch for a while.
                    words = "no route or join for the group during part of the trial"
                    yield from _counted(*ends, ("no_route", held_back, words))
                else:
                    yield from _counted(near.name, None, ("ttl", expired, "TTL ran out"))
        mtu = min(mtu_out, mtu_in)
        yield from _counted(
            *ends,
            ("mtu", too_long + refused, f"packets are longer than the MTU of {mtu}"),
            ("configured_loss", drops.lost, "configured loss"),
            ("queue_overflow", drops.overflowed + counters[f"{out}/qdisc_drops"], "queue overflow"),
            ("configured_loss", drops.lost_or_overflowed, "configured loss or queue overflow"),
            ("impairer_overrun", drops.overrun, "mcastwire could not keep up"),
        )
        if ends in self.links and (share := self.links[ends].impairment.corrupt):
            likely = max(1, share * counters[f"{out}/tx_packets"])
            words = "configured corruption, beyond what failed a checksum"
            yield Suspect("configured_corruption", *ends, words, _rarely_over(likely), likely)

    def _frames_per_packet(self, tunnel: Tunnel) -> float:
        if tunnel and (relay := self.delta.relays.get(tunnel[0])):
            # To a relay, each fragment is a packet.
            resent_share = relay.counters["resent"] / (relay.counters["datagrams"] or 1)
            if not self.plan.tunnels.in_kernel:
                return len(self.frames) * relay.datagrams_per_packet * (1 + resent_share)
        return len(self.tunnel_frames if tunnel else self.frames)

    def locate(
        self, shortfall: Shortfall, unexplained: int, known: list[Finding], *, has_events: bool
    ) -> Suspect:
        """Finds the steepest fall in the interfaces' packet counts that no known cause covers."""
        path, copies = shortfall.path, self._copies(shortfall.path.sender)
        falls: Counter[str] = Counter()
        arrived = float(shortfall.sent)
        for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True):
            share = copies[near, far] * self._frames_per_packet(tunnel)
            interface = self.plan.nodes[near].towards(far).name
            left = self.delta.counters[near][f"{interface}/tx_packets"] / share
            falls[near] += round(arrived - left)
            arrived = left
        falls[path.receiver] += round(arrived - (shortfall.sent - shortfall.lost))
        for finding in known:
            falls[finding.node] -= finding.packets or 0
        place, fall = falls.most_common(1)[0]
        if self.has_company:
            # What other streams add at one place, they take away at another.
            fall += sum(rise for rise in falls.values() if rise < 0)
        # Shares of a common link and other traffic make the counts inexact, and events useless.
        if fall >= unexplained / 2 and not has_events:
            words = (
                "unexplained: dropped for a reason that no counter gives, such as a firewall rule"
            )
            return Suspect("unknown", place, None, words)
        return Suspect(
            "unknown", path.receiver, None, "unexplained: lost somewhere on the way to it"
        )
