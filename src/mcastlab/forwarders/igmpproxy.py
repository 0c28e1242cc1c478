"""igmpproxy 0.3, as in home gateways: each router repeats its hosts' joins towards the senders."""

from mcastlab.forwarders import CONFIG_FOLDER, Forwarder, Service, ServiceDaemon
from mcastlab.forwarders.kernel_table import read_route
from mcastlab.plan.model import MulticastRoute, Node, Plan

# Both are compiled into it.
_MOST_SOURCES = 4
_IGNORED_GROUP = "239.255.255.250"


def _senders_routes(node: Node) -> list[MulticastRoute]:
    return [route for route in node.multicast_routes if route.source]


def _setup(plan: Plan, node: Node) -> Service | None:
    if not (routes := _senders_routes(node)):
        return None
    upstream, path = routes[0].incoming, f"{CONFIG_FOLDER}/igmpproxy.conf"
    # Any interface off the senders' trees could make a loop or a second copy.
    downstream = dict.fromkeys(name for route in routes for name in route.outgoing)
    lines = [
        "quickleave",
        # Without altnet it ignores each source that is not on the upstream link itself.
        f"phyint {upstream} upstream altnet 0.0.0.0/0",
        *(f"phyint {name} downstream" for name in downstream),
    ]
    # A join that came before the daemon listens would not be repeated for 10 s or more.
    ready = ["grep", "-qF", upstream, "/proc/net/ip_mr_vif"]
    return Service(
        files={path: "\n".join(lines) + "\n"},
        daemons=[ServiceDaemon(["igmpproxy", "-d", path], ready=ready)],
    )


def _refuses_router(node: Node) -> str | None:
    upstream = {route.incoming for route in _senders_routes(node)}
    if len(upstream) > 1:
        sides = " and from ".join(port.peer for port in node.interfaces if port.name in upstream)
        return (
            f"a router has one upstream interface, but {node.name} gets streams from {sides}. "
            "Put all senders on one LAN, or use --router pimd."
        )
    return None


def _late_joiner(plan: Plan) -> str | None:
    """Returns a receiver that is no member of some group when a trial begins."""
    first_actions: dict[tuple[str, str], str] = {}
    for event in plan.events:
        if event.action in ("join", "leave"):
            first_actions.setdefault((event.nodes[0], event.group or plan.groups[0]), event.action)
    return next((name for (name, _), action in first_actions.items() if action == "join"), None)


def _refuses(plan: Plan) -> str | None:
    if plan.has_ipv6:
        return "it routes IPv4 only. Use an IPv4 group, or --router smcroute."
    if _IGNORED_GROUP in plan.groups:
        return f"it ignores {_IGNORED_GROUP}, the group of SSDP. Use another group."
    if len(plan.named("sender")) > _MOST_SOURCES:
        return f"it keeps at most {_MOST_SOURCES} sources of a group. Use fewer senders."
    if plan.routes_can_change:
        return "its upstream interface is fixed. Leave out reroute, or use --router frr."
    if name := _late_joiner(plan):
        return (
            f"it is slow to prune, so the lab's own probe would open the way for {name}, "
            "whose join would seem instant. Time joins with mcastlab bench, or use --router pimd."
        )
    return next(filter(None, map(_refuses_router, plan.nodes.values())), None)


FORWARDER = Forwarder(
    name="igmpproxy",
    mode="native",
    setup=_setup,
    programs=("igmpproxy",),
    needs=("multicast_routing",),
    packages={"igmpproxy": "igmpproxy"},
    version_flags={"igmpproxy": "-h"},
    refuses=_refuses,
    read_route=read_route,
    follows_joins=True,
    # After a restart it learns of members from its first query, and a lost one from the next.
    converges_within_s=60.0,
)
