"""A LAN's snooping, as the settings of a Linux bridge."""

from mcastlab.plan.model import Interface, Node, Plan

_NEVER_S = 86_400
# This address loses each election of an MLD querier to a router.
_QUERIER_ADDRESS = "fe80::ffff:ffff:ffff:ffff"


def querier_on(plan: Plan, interface: Interface) -> str | None:
    """Returns the one switch that queries on an interface's subnet. Two would silence each other."""
    willing = (lan for lan in plan.switches_on(interface) if lan.snooping and lan.snooping.querier)
    return next((lan.name for lan in willing), None)


def bridge_commands(plan: Plan, node: Node, bridge: str) -> list[str]:
    """Returns the lines for `ip -batch` that make a node's bridge."""
    if (snooping := node.snooping) is None:
        # By default it would flood at first, and begin to filter in the middle of a trial.
        return [f"link add {bridge} type bridge mcast_snooping 0"]
    is_querier = querier_on(plan, node.interfaces[0]) == node.name
    # Linux floods unless it knows of a querier. One that never asks keeps it filtering.
    is_mute = not (is_querier or snooping.flood)
    interval_s = _NEVER_S if is_mute else plan.query_interval_s(node.interfaces[:1]) or 0
    silence_s = snooping.expiry_s - (1.5 * snooping.response_s if is_querier else 0)
    times_s = {
        "query_interval": interval_s,
        "startup_query_interval": interval_s,
        "query_response_interval": snooping.response_s,
        "membership_interval": snooping.expiry_s,
        # How long another querier may be silent. This one takes over before memberships expire.
        "querier_interval": _NEVER_S if is_mute else silence_s,
    }
    settings = " ".join(f"mcast_{name} {round(100 * time_s)}" for name, time_s in times_s.items())
    versions = "mcast_igmp_version 3" + (" mcast_mld_version 2" if plan.has_ipv6 else "")
    script = [
        f"link add {bridge} type bridge mcast_snooping 1 mcast_router 0 {versions} {settings}"
    ]
    if plan.has_ipv6:
        script.append(f"link set {bridge} addrgenmode none")
        script.append(f"address add {_QUERIER_ADDRESS}/64 dev {bridge} nodad")
    if is_querier or is_mute:
        # Only now, because it floods for the response time that is in force when it begins.
        script.append(f"link set {bridge} type bridge mcast_querier 1")
    return script


def port_commands(plan: Plan, node: Node, port: Interface) -> list[str]:
    if node.snooping is None:
        return []
    # Static routers send no queries by which a switch could find them.
    towards_a_router = bool(plan.routers_on(node, port))
    # Behind a trunk, others may still be members.
    is_fast = node.snooping.fast_leave and plan.nodes[port.peer].role != "lan"
    return [
        f"link set dev {port.name} type bridge_slave mcast_router {2 if towards_a_router else 0} "
        f"fastleave {'on' if is_fast else 'off'}"
    ]
