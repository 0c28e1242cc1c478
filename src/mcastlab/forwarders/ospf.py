"""Unicast routes from FRR's OSPF, below any forwarder."""

import re
from dataclasses import replace
from functools import partial

from mcastlab.forwarders.base import Forwarder, ProtocolState, Router, Service, ServiceDaemon
from mcastlab.plan.metrics import ospf_costs
from mcastlab.plan.model import Interface, Node, Plan, Timers
from mcastlab.plan.routing import INTERFACE_LINE
from mcastlab.system.programs import FRR

# scripts/mcastlab-frr knows this folder and the names of its files.
FOLDER = "/run/frr"
# An emulated CPU takes many seconds to start a daemon.
_STARTING_S = 300.0
# Daemons that run only for a user's lines that need them.
_ON_DEMAND = {
    # For any line: from FRR 9 on, vtysh takes a static route whether or not it runs.
    "staticd": "",
    "bfdd": r"(?!description|[!#])(.*\s)?bfd\b",
    "pimd": r"(no\s+)?(ip\s+(pim|igmp|msdp)|router\s+pim)\b",
    "pim6d": r"(no\s+)?(ipv6\s+(pim|mld)|router\s+pim6)\b",
}
_ENABLING_PIM = {"pimd": "ip pim", "pim6d": "ipv6 pim"}
_ADJACENT = re.compile(r"\s(Full|2-Way|Twoway)/")


def daemon(name: str, *, forwards: bool = False) -> ServiceDaemon:
    return ServiceDaemon(
        [FRR, name], [FRR, "ready", name], _STARTING_S, name=name, forwards=forwards
    )


def block(heading: str, *lines: str | None) -> str:
    return "".join([f"{heading}\n", *(f" {line}\n" for line in lines if line), "exit\n"])


def _devices(plan: Plan, node: Node) -> list[tuple[Interface, list[str]]]:
    """Returns a port and the routers for each device, which on a peer bridges several ports."""
    by_device: dict[str, tuple[Interface, list[str]]] = {}
    for port in node.interfaces:
        routers = plan.routers_on(node, port)
        known = by_device.get(port.device, (port, []))
        by_device[port.device] = (known[0] if known[1] else port), known[1] + routers
    return list(by_device.values())


def _config(plan: Plan, node: Node, timers: Timers, *, is_ipv6: bool) -> str:
    ends = (frozenset((link.a, link.b)) for link in plan.links)
    costs = dict(zip(ends, ospf_costs(plan.links), strict=True))
    name, word = ("ospf6", "ipv6 ospf6") if is_ipv6 else ("ospf", "ip ospf")
    pace = [
        f"{word} hello-interval {timers.ospf_hello_s:g}",
        f"{word} dead-interval {timers.ospf_dead_s}",
    ]
    if timers.ospf_hello_s < 1:
        pace = [f"{word} dead-interval minimal hello-multiplier {1 / timers.ospf_hello_s:g}"]
        if is_ipv6:
            pace = [f"{word} hello-interval 1", f"{word} dead-interval {timers.pim_hold_s}"]
    haste = ["timers throttle spf 0 50 500", "timers lsa min-arrival 0"]
    if not is_ipv6:
        haste.append("timers throttle lsa all 0")
    text = block(
        f"router {name}",
        f"{name} router-id {plan.address(node.name)}",
        # A stream's path must be one that can be told.
        "maximum-paths 1",
        *(() if timers.are_standard else haste),
    )
    text += block("interface lo", f"{word} area 0")
    for port, routers in _devices(plan, node):
        text += block(
            f"interface {port.device}",
            f"{word} cost {costs[frozenset((node.name, port.peer))]}",
            f"{word} network point-to-point" if port.peer in routers else None,
            *((*pace, f"{word} mtu-ignore") if routers else [f"{word} passive"]),
            f"{word} retransmit-interval 2" if routers and not timers.are_standard else None,
            f"{word} area 0",
        )
    return text


def _config_on_demand(name: str, node: Node) -> str:
    """Turns PIM on for each interface in the user's lines, which it would otherwise refuse."""
    if name not in _ENABLING_PIM:
        return ""
    headings = dict.fromkeys(filter(INTERFACE_LINE.match, node.frr_lines))
    # Given an empty file, the daemon would look for the host's.
    return "!\n" + "".join(block(heading, _ENABLING_PIM[name]) for heading in headings)


def _service(forwarder: Forwarder, plan: Plan, node: Node) -> Service | None:
    above = forwarder.service(plan, node)
    if node.role != "router" or plan.timers is None:
        return above
    configs = {"zebra": "", "ospfd": _config(plan, node, plan.timers, is_ipv6=False)}
    if plan.has_ipv6:
        configs["ospf6d"] = _config(plan, node, plan.timers, is_ipv6=True)
    above = above or Service()
    for name, needing in _ON_DEMAND.items():
        is_the_forwarders = any(declared.name == name for declared in above.daemons)
        if not is_the_forwarders and any(re.match(needing, line) for line in node.frr_lines):
            configs[name] = _config_on_demand(name, node)
    files = {f"{name}.conf": text for name, text in configs.items()} | {
        "mcastlab": "",
        "group": "root:x:0:\nfrrvty:x:0:root\n",
        "vtysh.conf": f"username root nopassword\nhostname {node.name}\n",
    }
    daemons = [*map(daemon, configs), *above.daemons]
    if node.frr_lines:
        files["own.conf"] = "".join(f"{line}\n" for line in node.frr_lines)
        last = max(place for place, started in enumerate(daemons) if started.argv[0] == FRR)
        daemons[last] = replace(daemons[last], then=[[FRR, "configure", f"{FOLDER}/own.conf"]])
    return replace(
        above,
        folders=[FOLDER, *above.folders],
        files={f"{FOLDER}/{name}": text for name, text in files.items()} | above.files,
        daemons=daemons,
    )


def _read_protocols(
    forwarder: Forwarder, router: Router, plan: Plan, node: Node, source: str, group: str
) -> ProtocolState:
    state = ProtocolState()
    if forwarder.read_protocols:
        state = forwarder.read_protocols(router, plan, node, source, group)
    asked = {"ospfd": ("OSPF", "show ip ospf neighbor")}
    if plan.has_ipv6:
        asked["ospf6d"] = ("OSPFv3", "show ipv6 ospf6 neighbor")
    for name, (protocol, command) in asked.items():
        if (answer := router.ask_vty(f"{FOLDER}/{name}.vty", [command])) is None:
            state = replace(state, silent=(*state.silent, name))
            continue
        # The table's columns are the same in every version, and the keys of its JSON are not.
        rows = [row for row in answer[0].splitlines() if _ADJACENT.search(row)]
        for port in node.interfaces:
            here = [row for row in rows if re.search(rf"\s{re.escape(port.device)}[:\[]", row)]
            # Until a LAN has elected its designated router, nobody on it exchanges routes.
            met = {row.split()[0] for row in here} if any("Full/" in row for row in here) else set()
            for other in plan.routers_on(node, port):
                if plan.address(other) not in met:
                    state.absent.setdefault(port.name, []).insert(0, (protocol, other))
    return state


def over_ospf(forwarder: Forwarder) -> Forwarder:
    """Returns the forwarder, on routers that also run zebra and ospfd."""
    return replace(
        forwarder,
        setup=partial(_service, forwarder),
        programs=tuple(dict.fromkeys((*forwarder.programs, FRR))),
        read_protocols=partial(_read_protocols, forwarder),
        self_test=forwarder.self_test or (lambda plan: [FRR, "has"]),
    )
