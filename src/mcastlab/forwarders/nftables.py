"""Static routes as nftables rules, for kernels without multicast routing.

Packets are still copied in the kernel, and `dup` lowers their TTL as a router does.
"""

import re

from mcastlab.forwarders.base import CONFIG_FOLDER, Forwarder, Router, RouteState, Setup
from mcastlab.plan.model import Node, Plan, is_ipv6

TABLE = "mcastlab"


# Routable groups, and how many that no rule forwards are remembered.
_ROUTABLE = {"ip": "ip daddr 224.0.1.0-239.255.255.255", "ip6": "ip6 daddr ff00::/8 @nh,204,4 > 2"}
_MOST_UNROUTED = 64


def _table(family: str, groups: list[str], node: Node) -> str:
    ttl = "ip ttl" if family == "ip" else "ip6 hoplimit"
    rules = [f"{ttl} <= 1 accept"]
    for route in node.multicast_routes:
        source = f"{family} saddr {route.source.like(groups[0])} " if route.source else ""
        copies = "".join(f'dup to {family} daddr device "{name}" ' for name in route.outgoing)
        rules.append(f'{source}iifname "{route.incoming}" {copies}accept')
        if source:
            rules.append(f"{source}accept")
    body = "".join(f"    {rule}\n" for rule in rules)
    address = "ipv4_addr" if family == "ip" else "ipv6_addr"
    return (
        # Loaded again, it replaces its rules in one step.
        f"table {family} {TABLE}\nflush table {family} {TABLE}\n"
        f"table {family} {TABLE} {{\n"
        f"  set unrouted {{\n    type {address} . {address}; size {_MOST_UNROUTED}; flags dynamic\n  }}\n"
        f"  chain routes {{\n{body}  }}\n"
        "  chain prerouting {\n"
        "    type filter hook prerouting priority 100\n"
        f"    {family} daddr {{ {', '.join(groups)} }} goto routes\n"
        f"    {_ROUTABLE[family]} add @unrouted {{ {family} saddr . {family} daddr }}\n"
        "  }\n}\n"
    )


def _setup(plan: Plan, node: Node) -> Setup | None:
    if node.role != "router":
        return None
    ruleset, undo = "", []
    for family in ("ip", "ip6"):
        routed = plan.routed_groups()
        if groups := [group for group in routed if is_ipv6(group) == (family == "ip6")]:
            ruleset += _table(family, groups, node)
            undo.append(["nft", "delete", "table", family, TABLE])
    path = f"{CONFIG_FOLDER}/routes.nft"
    return Setup(files={path: ruleset}, commands=[["nft", "-f", path]], undo=undo)


def _read_route(router: Router, source: str, group: str) -> RouteState:
    family = "ip6" if is_ipv6(group) else "ip"
    ruleset = router.must(["nft", "list", "ruleset", family], logged=False)
    table = re.search(rf"^table {family} {TABLE} {{$.*?^}}", ruleset, re.MULTILINE | re.DOTALL)
    text = table[0] if table else ""
    rule = re.search(rf"saddr {re.escape(source)} iifname .*", text)
    unrouted = re.search(r"set unrouted {[^}]*elements = {([^}]*)}", text)
    return RouteState(
        unrouted=frozenset(re.findall(r"([\w.:]+) \. ([\w.:]+)", unrouted[1] if unrouted else "")),
        outgoing=frozenset(re.findall(r'device "([^"]+)"', rule[0] if rule else "")),
    )


FORWARDER = Forwarder(
    name="nftables",
    mode="native",
    setup=_setup,
    programs=("nft",),
    needs=("nftables",),
    read_route=_read_route,
    reloads=True,
)
