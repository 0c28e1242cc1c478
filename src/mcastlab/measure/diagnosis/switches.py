"""The faults of snooping switches: memberships that expire, and floods."""

import json
from collections.abc import Collection, Iterator, Mapping

from mcastlab.backends.impairers.links import Direction
from mcastlab.backends.network import Network
from mcastlab.measure.diagnosis.suspects import Suspect
from mcastlab.plan.model import Node
from mcastlab.plan.switches import querier_on
from mcastlab.results import Finding
from mcastlab.spec.units import show_time


def nobody_queries(network: Network, lan: Node, dead: Collection[str] = ()) -> bool:
    """Whether a LAN lacks a querier, once the forwarders of the `dead` nodes have been killed."""
    plan = network.plan
    if querier_on(plan, lan.interfaces[0]):
        return False
    ports = [port for own in lan.interfaces for port in plan.neighbours(lan, own)]
    serving = (port for port in ports if plan.mode == "native" or port.bridge)
    routers = {node.name for node in map(plan.owner, serving) if node.role == "router"}
    return not (network.forwarder.follows_joins and routers - set(dead))


def _member_ports(network: Network, lan: Node, group: str) -> set[str]:
    listing = network.nodes[lan.name].must(["bridge", "-json", "mdb", "show"], logged=False)
    entries = (entry for table in json.loads(listing or "[]") for entry in table.get("mdb", ()))
    return {entry["port"] for entry in entries if entry["grp"] == group}


def forgotten_ports(
    network: Network, group: str, dead: Collection[str], *, sees_other_drops: bool
) -> dict[Direction, Suspect]:
    """Returns the ports at which a packet that goes no further was held back by its switch.

    Where the kernel tells of other drops, that is every port that filters.
    """
    plan, found = network.plan, {}
    for lan in plan.nodes.values():
        if lan.snooping is None or plan.mode == "unicast":
            continue
        is_unasked = nobody_queries(network, lan, dead)
        if is_unasked and lan.snooping.flood:
            continue
        members = set() if sees_other_drops else _member_ports(network, lan, group)
        cause, words = "not_joined", "the switch had no membership for the group there"
        if is_unasked:
            expiry, cause = show_time(lan.snooping.expiry_s), "membership_expired"
            words = f"the membership expired after {expiry}, because nobody queries on this LAN"
        for port in lan.interfaces:
            if port.name not in members and not plan.routers_on(lan, port):
                found[lan.name, port.peer] = Suspect(cause, lan.name, port.peer, words)
    return found


def floods(
    network: Network, unwanted: Mapping[str, int], dead: Collection[str]
) -> Iterator[Finding]:
    """Names each switch that should have kept unwanted packets from its hosts, and could not."""
    plan = network.plan
    for lan in plan.nodes.values():
        if not (lan.snooping and lan.snooping.flood and plan.mode != "unicast"):
            continue
        hit = [port.peer for port in lan.interfaces if unwanted.get(port.peer)]
        if hit and nobody_queries(network, lan, dead):
            packets = sum(unwanted[name] for name in hit)
            yield Finding(
                cause="no_querier",
                node=lan.name,
                packets=packets,
                message=f"{lan.name}: the switch floods, because nobody queries on this LAN "
                f"({packets:,} unwanted packet{'' if packets == 1 else 's'}).",
            )
