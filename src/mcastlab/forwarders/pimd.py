"""PIM-SM by pimd 2.3: real IGMP joins, a static rendezvous point, and source-specific groups."""

from mcastlab.forwarders.base import CONFIG_FOLDER, Forwarder, Setup
from mcastlab.forwarders.kernel_table import read_route
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Node, Plan, is_source_specific

# pimd's own.
_QUERY_INTERVAL_S = 12


def unreachable_rendezvous(plan: Plan) -> str | None:
    """Returns the reason to refuse a plan in which a router cannot reach the rendezvous point."""
    if plan.rendezvous is None or all(map(is_source_specific, plan.groups)):
        return None
    graph, router = Graph.of(plan), plan.rendezvous.router
    if apart := [name for name in plan.named("router") if not graph.path(router, name)]:
        return f"{apart[0]} has no route to the rendezvous point. Use groups in 232.0.0.0/8."
    return None


def _refuses(plan: Plan) -> str | None:
    if plan.has_ipv6:
        return "it routes IPv4 only. Use an IPv4 group, or --router smcroute."
    return unreachable_rendezvous(plan)


def _setup(plan: Plan, node: Node) -> Setup | None:
    if node.role != "router" or plan.rendezvous is None:
        return None
    lines = [
        *(f"phyint {interface.name} enable igmpv3" for interface in node.interfaces),
        f"rp-address {plan.rendezvous.address} 224.0.0.0/4",
        # By default the switch to the source's tree may come 100 s in, in the middle of a trial.
        "spt-threshold packets 0 interval 5",
    ]
    if interval_s := plan.query_interval_s(node.interfaces):
        lines.append(f"igmp-query-interval {min(_QUERY_INTERVAL_S, interval_s)}")
    path = f"{CONFIG_FOLDER}/pimd.conf"
    return Setup(
        files={path: "\n".join(lines) + "\n"}, daemon=["pimd", "--foreground", "--config", path]
    )


FORWARDER = Forwarder(
    name="pimd",
    mode="native",
    setup=_setup,
    programs=("pimd",),
    packages={"pimd": "pimd"},
    needs=("multicast_routing", "pim"),
    refuses=_refuses,
    read_route=read_route,
    chooses_routes=True,
    uses_rendezvous=True,
    follows_joins=True,
    converges_within_s=150.0,
    keeps_idle_routes_s=4.0,
)
