"""Reads the kernel's multicast routing table, which smcroute, pimd and FRR fill."""

import sys
from dataclasses import replace
from ipaddress import ip_address

from mcastlab.forwarders.base import Router, RouteState
from mcastlab.plan.model import is_ipv6


def _as_printed(address: str) -> str:
    parsed = ip_address(address)
    if is_ipv6(address):
        return parsed.exploded
    return f"{int.from_bytes(parsed.packed, sys.byteorder):08X}"


def _as_written(printed: str) -> str:
    packed = printed if ":" in printed else int(printed, 16).to_bytes(4, sys.byteorder)
    return str(ip_address(packed))


def read_route(router: Router, source: str, group: str) -> RouteState:
    prefix = "ip6_mr" if is_ipv6(group) else "ip_mr"
    vifs, routes = (
        [line.split() for line in router.read_net(f"{prefix}_{table}").splitlines()[1:]]
        for table in ("vif", "cache")
    )
    names = {vif[0]: vif[1] for vif in vifs}
    # An entry without a way out is all that the kernel knows of a stream that nothing routes.
    ending = frozenset((_as_written(row[1]), _as_written(row[0])) for row in routes if not row[6:])
    state = RouteState(unrouted=ending)
    for route_group, origin, incoming, _, _, _, *outgoing in routes:
        if (route_group, origin) == (_as_printed(group), _as_printed(source)):
            return replace(
                state,
                outgoing=frozenset(names.get(entry.partition(":")[0], "") for entry in outgoing),
                incoming=names.get(incoming),
            )
    return state
