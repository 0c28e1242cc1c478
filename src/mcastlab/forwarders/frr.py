"""PIM-SM and SSM by FRR's pimd and pim6d, over routes from its OSPF."""

import json
from dataclasses import replace
from typing import Any

from mcastlab.forwarders.base import Forwarder, ProtocolState, Router, Service
from mcastlab.forwarders.kernel_table import read_route
from mcastlab.forwarders.ospf import FOLDER, block, daemon
from mcastlab.forwarders.pimd import unreachable_rendezvous
from mcastlab.plan.model import Interface, Node, Plan, Timers, is_ipv6
from mcastlab.spec.limits import MAX_ROUTER_PORTS
from mcastlab.system.programs import FRR

# By daemon: the word that begins its commands, the hosts' protocol, and all of its groups.
_FAMILIES = {"pimd": ("ip", "igmp", "224.0.0.0/4"), "pim6d": ("ipv6", "mld", "ff00::/8")}


def _daemons(plan: Plan) -> dict[str, str]:
    """Returns each daemon that the plan needs, with one of its groups."""
    return {"pim6d" if is_ipv6(group) else "pimd": group for group in plan.groups}


def _response_s(plan: Plan) -> float:
    return 10.0 if plan.timers and plan.timers.are_standard else 1.0


def _query_interval_s(plan: Plan, node: Node, port: Interface, timers: Timers) -> int:
    interval_s = plan.query_interval_s([port]) or 125
    if plan.routers_on(node, port) and not timers.are_standard:
        # A new designated router acts on no member until that reports again, which takes a query.
        interval_s = min(interval_s, timers.pim_hold_s // 2)
    return max(2, interval_s)


def _interface(plan: Plan, node: Node, port: Interface, name: str, timers: Timers) -> str:
    family, hosts, _ = _FAMILIES[name]
    lines = [f"{family} pim", f"{family} pim hello {timers.pim_hello_s} {timers.pim_hold_s}"]
    if len(plan.neighbours(node, port)) > len(plan.routers_on(node, port)):
        interval_s = _query_interval_s(plan, node, port, timers)
        # In tenths of a second, and less than the interval.
        response = round(10 * min(_response_s(plan), interval_s / 2))
        lines += [
            f"{family} {hosts}",
            f"{family} {hosts} query-max-response-time {response}",
            f"{family} {hosts} query-interval {interval_s}",
        ]
    return block(f"interface {port.name}", *lines)


def _setup(plan: Plan, node: Node) -> Service | None:
    if node.role != "router" or plan.rendezvous is None or plan.timers is None:
        return None
    files = {}
    for name, group in _daemons(plan).items():
        family, _, every_group = _FAMILIES[name]
        # Its loopback stays reachable whichever link fails.
        meeting = plan.address(plan.rendezvous.router, like=group)
        own = [f"rp {meeting} {every_group}", f"join-prune-interval {plan.timers.pim_join_s}"]
        ports = "".join(_interface(plan, node, port, name, plan.timers) for port in node.interfaces)
        if node.name == plan.rendezvous.router:
            ports += block("interface lo", f"{family} pim")
        files[f"{FOLDER}/{name}.conf"] = ports + "".join(f"{family} pim {line}\n" for line in own)
        files[f"{FOLDER}/{name}-10.conf"] = ports + block(f"router {name[:-1]}", *own)
    return Service(files=files, daemons=[daemon(name, forwards=True) for name in _daemons(plan)])


def _refuses(plan: Plan) -> str | None:
    if plan.rendezvous and len(plan.nodes[plan.rendezvous.router].interfaces) == MAX_ROUTER_PORTS:
        return f"a rendezvous point has at most {MAX_ROUTER_PORTS - 1} links. Name another."
    return unreachable_rendezvous(plan)


def _parsed(text: str) -> dict[str, Any]:
    return json.loads(text) if text.lstrip().startswith("{") else {}


def _read_protocols(
    router: Router, plan: Plan, node: Node, source: str, group: str
) -> ProtocolState:
    state = ProtocolState()
    for name, example in _daemons(plan).items():
        family, hosts, _ = _FAMILIES[name]
        asked = ("pim neighbor json", "pim interface json", f"{hosts} groups")
        commands = [f"show {family} {words}" for words in asked]
        if (answers := router.ask_vty(f"{FOLDER}/{name}.vty", commands)) is None:
            state = replace(state, silent=(*state.silent, name))
            continue
        neighbours, interfaces = map(_parsed, answers[:2])
        for port in node.interfaces:
            routers, met = plan.routers_on(node, port), neighbours.get(port.name, {})
            if len(met) < len(routers):
                # pim6d knows its neighbours only by their link-local addresses.
                known = {
                    plan.owner(other).name
                    for other in plan.neighbours(node, port)
                    if other.addresses and other.addresses.ipv4 in met
                }
                lacking = [("PIM", other) for other in routers if other not in known]
                state.absent.setdefault(port.name, []).extend(lacking)
        if is_ipv6(example) == is_ipv6(group):
            rows = [row.split() for row in answers[2].splitlines()]
            ports = {port.name for port in node.interfaces}
            state = replace(
                state,
                members=frozenset(
                    word for row in rows if group in row for word in ports & set(row)
                ),
                designated=frozenset(
                    port
                    for port, facts in interfaces.items()
                    if facts.get("pimDesignatedRouterLocal")
                ),
            )
    return state


FORWARDER = Forwarder(
    name="frr",
    mode="native",
    setup=_setup,
    programs=(FRR,),
    needs=("multicast_routing", "pim"),
    needs_for_ipv6=("multicast_routing_ipv6",),
    refuses=_refuses,
    read_route=read_route,
    chooses_routes=True,
    uses_rendezvous=True,
    read_protocols=_read_protocols,
    self_test=lambda plan: [FRR, "has", "pim6d" if plan.has_ipv6 else "pimd"],
    query_response_s=_response_s,
    follows_joins=True,
    repairs_itself=True,
    converges_within_s=70.0,
    # It keeps them for 210 s.
    keeps_idle_routes_s=120.0,
)
