"""Static routes in the kernel's own multicast routing table, as in the thesis."""

from mcastlab.forwarders.base import CONFIG_FOLDER, Forwarder, Setup
from mcastlab.forwarders.kernel_table import read_route
from mcastlab.plan.model import Node, Plan

# smcroute takes no route without a way out, so those that end here lead to a bridge with no port.
_SINK = "sink0"


def _setup(plan: Plan, node: Node) -> Setup | None:
    if node.role != "router":
        return None
    has_no_end = all(route.outgoing for route in node.multicast_routes) and node.multicast_routes
    sinks = [] if has_no_end and not plan.routes_can_change else [_SINK]
    lines = [
        f"phyint {name} enable"
        for name in (*(interface.name for interface in node.interfaces), *sinks)
    ]
    for group in plan.routed_groups():
        for route in node.multicast_routes:
            source = f" source {route.source.like(group)}" if route.source else ""
            outgoing = " ".join(route.outgoing or sinks)
            lines.append(f"mroute from {route.incoming}{source} group {group} to {outgoing}")
    path = f"{CONFIG_FOLDER}/smcroute.conf"
    return Setup(
        files={path: "\n".join(lines) + "\n"},
        commands=[["ip", "link", "add", name, "up", "type", "bridge"] for name in sinks],
        daemon=["smcrouted", "-n", "-N", "-f", path],
    )


FORWARDER = Forwarder(
    name="smcroute",
    mode="native",
    setup=_setup,
    programs=("smcrouted",),
    packages={"smcrouted": "smcroute"},
    version_flags={"smcrouted": "-v"},
    needs=("multicast_routing",),
    needs_for_ipv6=("multicast_routing_ipv6",),
    read_route=read_route,
    reloads=True,
    is_usual=True,
    substitute="nftables",
)
