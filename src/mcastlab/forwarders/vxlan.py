"""The kernel's VXLAN with head-end replication: each peer sends a copy to every other peer."""

from collections.abc import Callable

from mcastlab.forwarders import CONFIG_FOLDER, Forwarder, Service, Tunnels
from mcastlab.plan import linux
from mcastlab.plan.frames import ETHERNET, IPV4, UDP, VXLAN, fragments
from mcastlab.plan.model import MTU, Node, Plan

# What VXLAN puts around an IP packet.
OVERHEAD = IPV4 + UDP + VXLAN + ETHERNET
_PORT, _NETWORK_ID = 4789, 1
_DEVICE, _NEAR_END, _FAR_END = "vxlan0", "splice0", "splice1"


def inner_mtu(plan: Plan) -> int:
    """Returns the length of the longest IP packet that an end host may send into the overlay."""
    return max(MTU, plan.mtus[1])


def _splice(near_end: str, mtu: int) -> tuple[list[str], list[str]]:
    """Returns the lines for `ip` and for `tc` that put a veth pair in front of the VXLAN device."""
    links = [
        f"link add {near_end} up mtu {mtu} type veth peer name {_FAR_END} mtu {mtu}",
        f"link set {_FAR_END} up",
    ]
    filters = []
    for source, target in ((_FAR_END, _DEVICE), (_DEVICE, _FAR_END)):
        filters += [
            f"qdisc add dev {source} clsact",
            f"filter add dev {source} ingress protocol all u32 match u32 0 0 "
            f"action mirred egress redirect dev {target}",
        ]
    return links, filters


def flooding_service(plan: Plan, node: Node, address_of: Callable[[str], str]) -> Service | None:
    """Returns the service that floods a peer's frames to all other peers.

    `address_of` gives the address at which each peer's tunnels end.
    """
    if (relay := node.relay) is None:
        return None
    port, links, filters = _DEVICE, list[str](), list[str]()
    if not relay.bridge:
        # The peer's own programs use the TAP's name. VXLAN itself would lower their path MTU.
        links, filters = _splice(relay.tap, inner_mtu(plan))
        links = [f"link del {relay.tap}", *links, *linux.routing_script(plan, node, relay.tap)]
    elif plan.has_ipv6:
        # As a bridge's own port, VXLAN drops each IPv6 packet that it would have to fragment.
        port = _NEAR_END
        links, filters = _splice(port, inner_mtu(plan))
    # Without `dev`, the kernel allows an MTU that takes whole frames, and fragments the outer packet.
    links.append(
        f"link add {_DEVICE} up mtu {inner_mtu(plan)} type vxlan id {_NETWORK_ID} dstport {_PORT} "
        f"local {address_of(node.name)} udpcsum"
    )
    if relay.bridge:
        links += [
            f"link set {port} master {relay.bridge}",
            f"link set {port} type bridge_slave flood off learning off",
        ]
    # Each `append` to the all-zero address adds one more peer to flood to.
    flood_list = [
        f"fdb append 00:00:00:00:00:00 dev {_DEVICE} dst {address_of(peer)}"
        for peer in plan.parents()
        if peer != node.name
    ]
    scripts = {"ip": links, "tc": filters, "bridge": flood_list}
    paths = {program: f"{CONFIG_FOLDER}/vxlan.{program}" for program in scripts if scripts[program]}
    return Service(
        files={path: "\n".join(scripts[program]) + "\n" for program, path in paths.items()},
        commands=[[program, "-batch", path] for program, path in paths.items()],
        undo=[["ip", "link", "set", _DEVICE, "down"]],
        redo=[["ip", "link", "set", _DEVICE, "up"]],
    )


def _tunnel_frames(plan: Plan, packet_bytes: int) -> list[int]:
    return fragments(UDP + VXLAN + ETHERNET + packet_bytes, IPV4, plan.mtus[1])


FORWARDER = Forwarder(
    name="vxlan",
    mode="overlay",
    setup=lambda plan, node: flooding_service(plan, node, plan.address),
    needs=("tap", "vxlan"),
    tree="mesh",
    tunnels=lambda plan: Tunnels(in_kernel=True, passes_duplicates=True),
    tunnel_frames=_tunnel_frames,
)
