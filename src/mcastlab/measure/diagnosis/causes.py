"""Why packets went no further than where they were last seen: by the kernel's word, or by counters."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from mcastlab.backends.impairers.base import Drops
from mcastlab.backends.impairers.links import Direction
from mcastlab.forwarders.base import Forwarder
from mcastlab.measure.diagnosis import reasons
from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.diagnosis.protocols import explain_missing_route
from mcastlab.measure.diagnosis.suspects import Shortfall, Suspect
from mcastlab.measure.observe.seen_flow import Stop
from mcastlab.measure.observe.sightings import Abilities
from mcastlab.plan.model import Plan
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.units import show_time

_NO_ROUTES = ("IpExtInNoRoutes", "IpInNoRoutes", "IpOutNoRoutes")
# Of a relay's reasons: those of overload that no kernel counter has, and other faults.
_OVERLOAD = ("queue_limit", "slow_peer")
_REFUSALS = ("too_old", "forged", "malformed", "send_failed", "tap_failed")
# What a tunnel that recovers has lost to these, it has given up.
_RECOVERABLE = ("configured_loss", "configured_corruption", "queue_overflow", "bad_checksum")
# A veth takes frames that are this much over its MTU.
_VLAN_TAG = 4
_AFTER_A_FIREWALL = (
    *("ttl", "rp_filter", "mtu", "no_route", "not_joined", "membership_expired"),
    *("queue_overflow", "configured_loss"),
)
_OVERFLOW_AT_PEER = "queue overflow at the relay, which could not keep up"


def _counted(stop: Stop, towards: str | None, *counts: tuple[str, float, str]) -> Iterator[Suspect]:
    for cause, count, words in counts:
        if count > 0:
            # A datagram that is dropped takes all the packets that were packed in it along.
            yield Suspect(cause, stop.node, towards, words, math.inf if stop.tunnel else count)


@dataclass(frozen=True)
class Causes:
    """What the observer and the counters say of one stream's stops."""

    plan: Plan
    forwarder: Forwarder
    group: str
    delta: CounterReading
    abilities: Abilities
    # Each direction's impairments, from that at the start on.
    impairments: Mapping[Direction, Sequence[Impairment]]
    # The nodes whose forwarder had been killed before the stream began.
    dead: Collection[str]
    has_netem: bool
    has_firewall: Callable[[str], bool] = lambda name: False

    def sure(self, stop: Stop) -> Suspect | None:
        """Returns the cause that the packets themselves show, or that was given as they were dropped."""
        node, towards = stop.node, stop.towards
        if reasons.LOST_BY_MCASTWIRE in reasons.names(stop.reasons):
            return self._unless_recovering(
                stop, Suspect("configured_loss", node, towards, "configured loss")
            )
        cause, words = reasons.known_cause(stop.reasons) or (None, "")
        is_overlays_own = self.plan.tunnels.in_kernel and self.plan.nodes[node].relay
        if cause and cause not in ("mtu", "no_route") and not (is_overlays_own and stop.tunnel):
            place = towards if stop.is_on_link else None
            return self._unless_recovering(stop, Suspect(cause, node, place, words))
        if stop.had_last_ttl and self.plan.nodes[node].role == "router":
            return Suspect("ttl", node, None, "TTL ran out")
        counters = self.delta.counters[node]
        was_refused = stop.is_on_link or counters["IpFragFails"] or counters["IpInTooBigErrors"]
        if towards:
            mtu_out, mtu_in = self.delta.mtus[node, towards], self.delta.mtus[towards, node]
            fits = mtu_in + _VLAN_TAG if stop.is_on_link else mtu_out
            if cause == "mtu" or (stop.longest > fits and was_refused):
                words = f"packets are longer than the MTU of {min(mtu_out, mtu_in)}"
                return Suspect("mtu", node, towards, words)
        return None

    def counted(self, stop: Stop) -> Iterator[Suspect]:
        """Yields the causes whose counters moved at a stop, each with the most that it can explain."""
        if stop.towards and (stop.is_on_link or not self.abilities.sees_ahead_of_queues):
            yield from (self._unless_recovering(stop, own) for own in self._on_link(stop))
        if not stop.is_on_link:
            yield from (self._unless_recovering(stop, own) for own in self._in_node(stop))

    def _unless_recovering(self, stop: Stop, suspect: Suspect) -> Suspect:
        within_s = self.plan.tunnels.resends_for_s
        if not (within_s and stop.tunnel and suspect.cause in _RECOVERABLE):
            return suspect
        words = f"{suspect.words}, not recovered in {show_time(within_s)}"
        if (relay := self.delta.relays.get(stop.tunnel[0])) and relay.counters["resends_refused"]:
            words += " while resending was at its limit"
        return replace(suspect, cause="unrecovered", words=words)

    def _on_link(self, stop: Stop) -> Iterator[Suspect]:
        assert stop.towards
        ends, given = (stop.node, stop.towards), reasons.names(stop.reasons)
        port = self.plan.nodes[stop.node].towards(stop.towards).name
        drops, settings = self.delta.drops.get(ends, Drops()), self.impairments.get(ends, ())
        by_own_qdisc = self.delta.counters[stop.node][f"{port}/qdisc_drops"]
        if not (stop.is_on_link or self.has_netem):
            # What reaches mcastwire is seen to leave.
            drops, settings = Drops(), ()
        lost, overflowed = drops.lost, drops.overflowed + by_own_qdisc
        by_a_queue = any(map(reasons.is_of_a_queue, given))
        overrun = 0 if self.abilities.tells_of_drops and not by_a_queue else drops.overrun
        if self.has_netem and self.abilities.tells_of_drops and lost and drops.overflowed:
            # netem drops what it loses as it is enqueued, and what overflows as that is passed on.
            is_lost = by_a_queue and not any("dequeue" in reason for reason in stop.reasons)
            lost, overflowed = (lost, 0) if is_lost else (0, overflowed)
        elif not self.has_netem and all(
            own.rate_bps or own.corrupt for own in settings if own.loss
        ):
            # On such a link mcastwire tells of each frame that it loses.
            lost = 0
        if lost and overflowed:
            lost, overflowed, drops = 0, 0, replace(drops, lost_or_overflowed=lost + overflowed)
        yield from _counted(
            stop,
            stop.towards,
            ("impairer_overrun", overrun if by_a_queue else 0, "mcastwire could not keep up"),
            ("configured_loss", lost, "configured loss"),
            ("queue_overflow", overflowed, "queue overflow"),
            ("unknown", drops.lost_or_overflowed, "configured loss or queue overflow"),
            ("impairer_overrun", drops.overrun, "mcastwire could not keep up"),
        )
        if stop.is_on_link and any(own.corrupt for own in settings):
            yield Suspect("configured_corruption", *ends, "configured corruption")

    def _in_node(self, stop: Stop) -> Iterator[Suspect]:
        name, given = stop.node, reasons.names(stop.reasons)
        counters, relay = self.delta.counters[name], self.plan.nodes[name].relay
        if relay and stop.tunnel and name in stop.tunnel and not self.delta.suspended[name]:
            is_full = any(own in reasons.FULL_SOCKET or reasons.is_of_a_queue(own) for own in given)
            overflows: float = math.inf if is_full else 0
            overflows += counters["UdpRcvbufErrors"] if stop.was_in_tunnel else 0
            for device in (relay.tap, *self.plan.tunnels.queues):
                overflows += counters[f"{device}/tx_dropped"] + counters[f"{device}/qdisc_drops"]
            state = self.delta.relays.get(name)
            drops = state.drops if state else {}
            overflows += sum(drops.get(reason, 0) for reason in _OVERLOAD)
            yield from _counted(
                stop,
                None,
                ("relay_overflow", overflows, _OVERFLOW_AT_PEER),
                *(
                    ("relay_drop", drops.get(reason, 0), f"the relay dropped them: {reason}")
                    for reason in _REFUSALS
                ),
            )
        has_socket = stop.towards is None or (stop.tunnel and stop.tunnel[1] == name)
        damaged = counters["IpExtInCsumErrors"] + (counters["UdpInCsumErrors"] if has_socket else 0)
        filtered = 0 if self.abilities.tells_of_drops else counters["TcpExtIPReversePathFilter"]
        yield from _counted(
            stop,
            None,
            ("bad_checksum", damaged, "bad checksum"),
            ("rp_filter", filtered, "rp_filter finds no way back to the source"),
        )

    def at_receiver(self, shortfall: Shortfall) -> list[Suspect]:
        """Returns what the receiver itself counted, packet by packet."""
        own = (
            ("slow_receiver", shortfall.receiver_drops, "slow receiver: its own socket overflowed"),
            ("late", shortfall.late, "came after the waiting time"),
            ("corrupt", shortfall.corrupt, "the payload was changed on the way"),
        )
        return list(_counted(Stop(shortfall.receiver), None, *own))

    def corrupting(self, stop: Stop, shortfall: Shortfall) -> Suspect | None:
        """Returns the last link before a stop that corrupts packets, if there is one."""
        found = None
        for near, far in shortfall.paths[0].links():
            if near == stop.node:
                break
            if any(own.corrupt for own in self.impairments.get((near, far), ())):
                found = Suspect("configured_corruption", near, far, "configured corruption")
        return found

    def dead_daemon(self, stop: Stop) -> Suspect | None:
        """Returns the forwarder that was to take the packets next, if it did not run."""
        takers = [stop.node] if self.plan.mode == "native" or not stop.was_in_tunnel else []
        for name in filter(self.plan.has_forwarder_on, [*takers, *(stop.tunnel or ())[1:]]):
            whose = "its" if name == stop.node else f"{name}'s"
            if stop.is_on_link or (name != stop.node and stop.was_in_tunnel):
                continue
            if name in self.dead:
                return Suspect("dead_daemon", stop.node, None, f"{whose} forwarder had been killed")
            for daemon in self.delta.suspended[name]:
                words = f"dead daemon: {whose} {daemon} is suspended"
                return Suspect("dead_daemon", stop.node, None, words)
        return None

    def standing(self, stop: Stop, shortfall: Shortfall) -> Suspect | None:
        """Returns the state of the network that holds packets back at a stop."""
        node, towards = self.plan.nodes[stop.node], stop.towards
        if towards and {(node.name, towards), (towards, node.name)} & self.delta.down:
            return Suspect("link_down", node.name, towards, "the link is down")
        if stop.is_on_link or stop.is_astray:
            return None
        if towards and not stop.tunnel and (held := self.delta.forgotten.get((node.name, towards))):
            return held
        if node.relay and not (stop.tunnel and node.name not in stop.tunnel):
            return self.lost_tunnel(stop, shortfall) or self._at_peer(stop, shortfall)
        return self._at_router(stop, shortfall) if towards and node.role != "lan" else None

    def lost_tunnel(self, stop: Stop, shortfall: Shortfall) -> Suspect | None:
        """Returns the tunnel by which a peer was to pass packets on, if the peer had lost it."""
        relays, name = self.delta.relays, stop.node
        onward = dict(pairwise(shortfall.paths[0].relays)).get(name)
        if stop.is_on_link or not (onward and name in relays):
            return None
        if onward not in relays[name].neighbours:
            return Suspect("no_route", name, None, f"no tunnel to {onward}")
        if onward in relays and all(relays[end].counters["changes"] for end in (name, onward)):
            words = f"its tunnel to {onward} was down for part of the trial"
            return Suspect("no_route", name, None, words)
        return None

    def _at_peer(self, stop: Stop, shortfall: Shortfall) -> Suspect | None:
        relays, name, path = self.delta.relays, stop.node, shortfall.paths[0]
        if name not in relays:
            return None
        last = relays.get(path.relays[-1]) if path.relays else None
        if last and self.group not in last.groups:
            words = f"{path.relays[-1]} knows of no member of the group"
            return Suspect("not_joined", name, None, words)
        if stop.was_in_tunnel and relays[name].drops["unrecovered"]:
            return Suspect("unrecovered", name, None, "resent too late")
        return None

    def _at_router(self, stop: Stop, shortfall: Shortfall) -> Suspect | None:
        assert stop.towards
        name, counters = stop.node, self.delta.counters[stop.node]
        is_silent = self.abilities.tells_of_drops and not reasons.in_kernels_words(stop.reasons)
        if self.plan.mode != "native" or stop.tunnel or self.plan.nodes[name].role != "router":
            is_unrouted = sum(counters[counter] for counter in _NO_ROUTES)
            return Suspect("no_route", name, None, "no route") if is_unrouted else None
        route = self.delta.routes.get(name)
        is_missing = (
            route and self.plan.nodes[name].towards(stop.towards).name not in route.outgoing
        )
        # A kernel that tells of its drops has told of every other way to lose a packet in a router.
        if not (is_missing or is_silent or (route and self.forwarder.follows_joins)):
            return None
        if hint := explain_missing_route(self.plan, shortfall.paths[0], self.delta.protocols):
            there = "" if hint.node == name else f"at {hint.node}, "
            return Suspect(hint.cause, name, stop.towards, f"no route or join: {there}{hint.words}")
        when = "" if is_missing or not route else " during part of the trial"
        return Suspect("no_route", name, stop.towards, f"no route or join for the group{when}")

    def unless_firewall(self, stop: Stop, suspect: Suspect) -> Suspect:
        """Gives up a cause that was worked out, where a firewall may have got the packets first."""
        is_in_doubt = not (self.abilities.tells_of_drops or stop.is_on_link or stop.is_astray)
        if is_in_doubt and suspect.cause in _AFTER_A_FIREWALL and self.has_firewall(stop.node):
            words = f"{suspect.words}, or its firewall dropped them first"
            return replace(suspect, cause="unknown", towards=None, words=words)
        return suspect

    def last_resort(self, stop: Stop, unseen: str | None) -> Suspect:
        if unseen:
            words = f"lost on the way to it, at a place that is not known. {unseen.rstrip('.')}"
            return Suspect("unknown", stop.node, None, words)
        if known := reasons.known_cause(stop.reasons):
            return Suspect(known[0], stop.node, None, known[1])
        if stop.is_astray:
            words = "the overlay took them in here, and none was seen on a way to the receiver"
        elif stop.tunnel and stop.node in stop.tunnel and not stop.is_on_link:
            words = "the overlay had them here, and did not pass them on"
        else:
            words = "lost on this link" if stop.is_on_link else "last seen here"
            words += ", for a reason that no counter gives"
        words = reasons.in_kernels_words(stop.reasons) or words
        return Suspect("unknown", stop.node, stop.towards if stop.is_on_link else None, words)
