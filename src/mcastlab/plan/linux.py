"""A planned node as Linux settings: sysctls, and scripts for `ip -batch` and `bridge -batch`."""

from collections.abc import Mapping

from mcastlab.plan import switches
from mcastlab.plan.model import MTU, Interface, Node, Plan, is_ipv6
from mcastlab.spec.topology import END_HOSTS

# Enough to ride out a pause of half a second at the quick profile's rates.
TAP_QUEUE = 4096
_FRAGMENT_BYTES = str(256 << 20)
# Or fragments that jitter has parted, or that follow many lost ones, would be dropped too.
REASSEMBLY = {
    "net/ipv4/ipfrag_max_dist": "0",
    "net/ipv4/ipfrag_high_thresh": _FRAGMENT_BYTES,
    "net/ipv6/ip6frag_high_thresh": _FRAGMENT_BYTES,
}
_LINUX_TTL = 64


def is_end_host(node: Node) -> bool:
    return node.role in END_HOSTS


def sysctls(plan: Plan, node: Node) -> dict[str, str]:
    """Returns a node's settings by path below /proc/sys. Set them before adding links.

    An end host keeps Linux's own limits, so that a user's program meets them as it would elsewhere.
    """
    forwards = str(int(node.role == "router"))
    settings = {
        "net/ipv4/ip_forward": forwards,
        # Or a TCP connection would start with the window and round trip that an earlier test left.
        "net/ipv4/tcp_no_metrics_save": "1",
        # Where Docker has loaded br_netfilter, each bridged frame would pay for a firewall.
        "net/bridge/bridge-nf-call-iptables": "0",
        "net/bridge/bridge-nf-call-ip6tables": "0",
    }
    if not is_end_host(node):
        # A routing daemon joins its protocol's groups on every interface, with one socket.
        settings |= {"net/ipv4/igmp_max_memberships": "1024", **REASSEMBLY}
    raises_ttl = not is_end_host(node) or len(plan.named("router")) >= _LINUX_TTL
    if raises_ttl:
        settings["net/ipv4/ip_default_ttl"] = "255"
    for scope in ("all", "default"):
        # A new namespace inherits rp_filter, which drops multicast that comes by TAP or pimreg.
        for name in ("rp_filter", "send_redirects", "accept_redirects"):
            settings[f"net/ipv4/conf/{scope}/{name}"] = "0"
        ipv6 = {"disable_ipv6": "1"} if scope == "default" else {}
        if plan.has_ipv6 and (node.role != "lan" or node.snooping):
            ipv6 = {"disable_ipv6": "0", "forwarding": forwards, "keep_addr_on_down": "1"}
            ipv6 |= dict.fromkeys(("accept_dad", "accept_ra", "router_solicitations"), "0")
            ipv6 |= {"hop_limit": "255"} if raises_ttl else {}
        settings |= {f"net/ipv6/conf/{scope}/{name}": value for name, value in ipv6.items()}
    return settings


def by_dotted_names(settings: Mapping[str, str]) -> dict[str, str]:
    return {path.replace("/", "."): value for path, value in settings.items()}


def settings_by_kind(plan: Plan) -> dict[str, dict[str, str]]:
    """Returns the values that replace Linux's own, by kind of node, as results store them."""
    found: dict[str, dict[str, str]] = {}
    for node in plan.nodes.values():
        kind = "end_hosts" if is_end_host(node) else "switches" if node.role == "lan" else "routers"
        found.setdefault(kind, {}).update(by_dotted_names(sysctls(plan, node)))
        if node.relay:
            found["peers"] = {"txqueuelen": str(TAP_QUEUE)}
    return found


def _address_commands(interface: Interface) -> list[str]:
    addresses = interface.addresses.each() if interface.addresses else []
    return [
        f"address replace {address}/{64 if is_ipv6(address) else 24} dev {interface.device}"
        for address in addresses
    ]


def ip_script(plan: Plan, node: Node) -> list[str]:
    """Returns the script for a node whose interfaces exist and are still down."""
    script = ["link set lo up"]
    if node.role == "router" and node.addresses:
        script += [f"address add {address} dev lo" for address in node.addresses.each()]
    for bridge in {interface.bridge for interface in node.interfaces if interface.bridge}:
        script += [*switches.bridge_commands(plan, node, bridge), f"link set {bridge} up"]
    if relay := node.relay:
        jumbo = f" mtu {plan.mtus[1]}" if plan.mtus[1] > MTU else ""
        script += [
            f"tuntap add {relay.tap} mode tap",
            f"link set {relay.tap} txqueuelen {TAP_QUEUE}{jumbo} up",
        ]
        if relay.bridge:
            script += [
                f"link set {relay.tap} master {relay.bridge}",
                f"link set {relay.tap} type bridge_slave flood off learning off",
            ]
    for interface in node.interfaces:
        master = f" master {interface.bridge}" if interface.bridge else ""
        mtu = f" mtu {interface.mtu}" if interface.mtu != MTU else ""
        script.append(f"link set dev {interface.name}{mtu}{master} up")
        script += [*switches.port_commands(plan, node, interface), *_address_commands(interface)]
    return script + routing_script(plan, node)


def routing_script(plan: Plan, node: Node, only_device: str | None = None) -> list[str]:
    """Returns the script for neighbours and routes, which a device loses when it goes down."""
    script = []
    for interface in node.interfaces:
        if interface.addresses and only_device in (None, interface.device):
            # Static, because a lost ARP packet would stall unicast and tunnels, but not multicast.
            script += [
                f"neighbour replace {address} lladdr {other.mac} dev {interface.device} nud permanent"
                for other in plan.neighbours(node, interface)
                for address in (other.addresses.each() if other.addresses else [])
            ]
    for route in node.routes:
        if only_device in (None, route.device):
            script.append(f"route replace {route.to} via {route.via} dev {route.device}")
    if (device := node.multicast_device) and node.addresses and only_device in (None, device):
        script.append(f"route replace 224.0.0.0/4 dev {device} src {node.addresses.ipv4}")
        if node.addresses.ipv6:
            script.append(f"route replace multicast ff00::/8 dev {device} table local metric 1")
    return script


def bridge_script(plan: Plan, node: Node) -> list[str]:
    """Returns a bridge's static entries. Without them it would flood frames for silent hosts."""
    return [
        f"fdb replace {other.mac} dev {interface.name} master static"
        for interface in node.interfaces
        if interface.bridge
        for other in plan.neighbours(node, interface)
    ]
