"""Checks how a network is to be routed: by what, how soon after a failure, and with which timers."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from mcastlab.errors import InputError, InputWarning, Problems, choose, suggestion
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Node, Timers
from mcastlab.spec import units
from mcastlab.spec.modes import ROUTINGS, Routing
from mcastlab.spec.topology import Topology

_MAX_REROUTE_S, _MAX_SILENCE_S = 60, 120
_NEIGHBOUR = re.compile(r"\{([^{}]*)\}")
INTERFACE_LINE = re.compile(r"int\w*\s+(\S+)")


@dataclass
class RoutingSettings:
    routing: Routing = "hops"
    reroute_s: float | None = None
    timers: Timers | None = None


def _timers(given: object) -> Timers:
    if given == "standard":
        # RFC 2328, appendix C.3, and RFC 7761, section 4.11.
        return Timers(
            name="standard",
            ospf_hello_s=10,
            ospf_dead_s=40,
            pim_hello_s=30,
            pim_hold_s=105,
            pim_join_s=60,
        )
    try:
        silence_s = 1.0 if given == "fast" else units.seconds(given)
    except InputError:
        silence_s = 0
    if not (1 <= silence_s <= _MAX_SILENCE_S and silence_s % 1 == 0):
        raise InputError(
            f"timers must be fast, standard, or whole seconds from 1s to {_MAX_SILENCE_S}s, not {given!r}."
        )
    dead_s = int(silence_s)
    return Timers(
        name="fast" if dead_s == 1 else f"{dead_s}s",
        ospf_hello_s=0.25 if dead_s == 1 else max(1, dead_s // 4),
        ospf_dead_s=dead_s,
        pim_hello_s=max(1, dead_s // 4),
        pim_hold_s=max(3, dead_s),
        pim_join_s=5,
    )


def check_routing(
    topology: Topology, asked: Mapping[str, object], problems: Problems
) -> RoutingSettings:
    """Returns the checked settings. The run's, in `asked`, override the topology's."""
    settings = RoutingSettings()
    with problems.catching():
        routing = asked.get("routing") or topology.routing
        settings.routing = choose("routing", str(routing), ROUTINGS)
    with problems.catching():
        timers = _timers(asked.get("timers") or topology.timers)
        settings.timers = timers if settings.routing == "ospf" else None
    reroute = asked.get("reroute") or topology.reroute
    if reroute in (None, "never"):
        return settings
    with problems.catching("reroute"):
        if (reroute_s := units.seconds(reroute)) > _MAX_REROUTE_S:
            raise InputError(f"{reroute} is past the limit of {_MAX_REROUTE_S} s.")
        if settings.routing != "ospf":
            settings.reroute_s = reroute_s
        elif asked.get("reroute") or topology.routing == "ospf":
            raise InputError("it is for static routes. OSPF finds its own way around a failure.")
    return settings


def check_router_lines(
    topology: Topology, graph: Graph, routing: Routing, problems: Problems
) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {}
    for index, (router, text) in enumerate(topology.router_lines):
        with topology.origin.of("router_lines", index).blamed(problems, f"configure {router}"):
            if graph.roles.get(router) != "router":
                hint = suggestion(router, graph.named("router"))
                raise InputError(f"there is no such router.{hint}")
            if not (isinstance(text, str) and "".join(text.split()).isprintable()):
                raise InputError(f"{text!r} is no line of text.")
            for name in _NEIGHBOUR.findall(text):
                if name not in (linked := graph.neighbours(router)):
                    raise InputError(f"it has no link to {name!r}.{suggestion(name, linked)}")
            lines.setdefault(router, []).extend(filter(None, map(str.strip, text.splitlines())))
    if not lines or routing == "ospf":
        return lines
    message = f"the lines for {', '.join(lines)} are FRR's, and have no effect with static routes."
    if topology.routing == "ospf":
        # The user has asked for this network without FRR, to compare it.
        warnings.warn(message, InputWarning, stacklevel=1)
    elif topology.routing in ROUTINGS:
        with topology.origin.of("router_lines", 0).blamed(problems, "configure"):
            raise InputError(f"{message} Give the topology routing by ospf.")
    return {}


def _check_interface(node: Node, line: str) -> None:
    """Refuses a line for an interface that does not exist, which FRR would silently accept."""
    if node.container or not (named := INTERFACE_LINE.match(line)):
        return
    known = {"lo", "pimreg", "pim6reg", *([node.relay.tap] if node.relay else [])}
    known.update(name for port in node.interfaces for name in (port.name, port.device))
    if named[1] not in known:
        peers = [port.peer for port in node.interfaces]
        example = named[1] if named[1] in peers else peers[0]
        raise InputError(
            f"configure {node.name}: it has no interface {named[1]}. "
            f"Name one by its neighbour, as in: interface {{{example}}}"
        )


def with_interfaces(node: Node, lines: list[str]) -> list[str]:
    filled = [_NEIGHBOUR.sub(lambda found: node.towards(found[1]).device, line) for line in lines]
    for line in filled:
        _check_interface(node, line)
    return filled
