"""VXLAN inside WireGuard, which alone could route a group to one peer only."""

from dataclasses import replace
from ipaddress import IPv4Network

from mcastlab.forwarders import (
    CONFIG_FOLDER,
    KEY_FILE,
    Forwarder,
    Option,
    Service,
    ServiceDaemon,
    Tunnels,
    vxlan,
)
from mcastlab.forwarders.base import SOCKET_BYTES
from mcastlab.plan.frames import IPV4, UDP, fragments
from mcastlab.plan.linux import TAP_QUEUE
from mcastlab.plan.model import Node, Plan

_DEVICE = "wg0"
_CONFIG_FILE = f"{CONFIG_FOLDER}/{_DEVICE}.conf"
_SCRIPT_FILE = f"{CONFIG_FOLDER}/write-{_DEVICE}-conf"
_INNER_NETWORK = IPv4Network("100.64.0.0/16")
_PORT, _KEEPALIVE_S = 51820, 25
_HEADER, _TAG, _BLOCK = 16, 16, 16

# Every peer has the run's secret, so each can work out the others' public keys.
_SCRIPT = f"""\
set -eu
umask 077
head=$(sha256sum <{KEY_FILE} | cut -c 1-19)
tail=$(sha256sum <{KEY_FILE} | cut -c 20-38)
# Hexadecimal digits are valid base64, and 42 of them with "A=" make 32 bytes.
private_key() {{ echo "$head$1${{tail}}A="; }}
own() {{
    printf '[Interface]\\nListenPort = {_PORT}\\nPrivateKey = '
    private_key "$1"
}}
peer() {{
    printf '[Peer]\\nEndpoint = %s:{_PORT}\\nAllowedIPs = %s/32\\n' "$2" "$3"
    printf 'PersistentKeepalive = %s\\nPublicKey = ' "$4"
    private_key "$1" | wg pubkey
}}
exec >{_CONFIG_FILE}
"""


def _device_mtu(plan: Plan) -> int:
    """Returns the MTU with which each frame is encrypted once, and only then fragmented."""
    return vxlan.inner_mtu(plan) + vxlan.OVERHEAD


def _has_cycles(plan: Plan) -> bool:
    return len(plan.links) >= len(plan.nodes)


def _pin_source(address: str) -> list[str]:
    """Returns the command that makes a peer's tunnels start from its own address.

    WireGuard cannot bind, and its peers answer to whichever port's address a packet came from.
    In a network with cycles, the route to that address may be another than the planned one.
    """
    chain = f"type filter hook output priority 0; udp sport {_PORT} ip saddr set {address};"
    return ["nft", f"table ip wireguard {{ chain source {{ {chain} }}; }}"]


def _tunnel_service(plan: Plan, node: Node, make_device: list[str]) -> Service | None:
    """Returns the service that makes the device and its configuration, with VXLAN on top."""
    senders_first = [*(plan.entries[name] for name in plan.named("sender")), *plan.parents()]
    numbers = {peer: number for number, peer in enumerate(dict.fromkeys(senders_first), 1)}

    def inner_address(peer: str) -> str:
        return str(_INNER_NETWORK[numbers[peer]])

    if (flooding := vxlan.flooding_service(plan, node, inner_address)) is None:
        return None
    calls = [f"own {numbers[node.name]:04x}"]
    for peer, number in numbers.items():
        # Only one end keeps a tunnel alive, because two handshakes that cross both fail for 5 s.
        keepalive = _KEEPALIVE_S if number < numbers[node.name] else "off"
        if peer != node.name:
            calls.append(
                f"peer {number:04x} {plan.address(peer)} {inner_address(peer)} {keepalive}"
            )
    own_address = f"{inner_address(node.name)}/{_INNER_NETWORK.prefixlen}"
    return Service(
        files={_SCRIPT_FILE: _SCRIPT + "".join(f"{call}\n" for call in calls), **flooding.files},
        needs_key=True,
        commands=[
            ["sh", _SCRIPT_FILE],
            *([_pin_source(plan.address(node.name))] if _has_cycles(plan) else []),
            make_device,
            ["ip", "address", "add", own_address, "dev", _DEVICE],
            # While the device is down, a default route would carry VXLAN in the clear.
            ["ip", "route", "add", "blackhole", str(_INNER_NETWORK), "metric", "1"],
            *flooding.commands,
        ],
    )


def _kernel_setup(plan: Plan, node: Node) -> Service | None:
    make_device = ["ip", "link", "add", _DEVICE, "mtu", str(_device_mtu(plan)), "type", "wireguard"]
    if (service := _tunnel_service(plan, node, make_device)) is None:
        return None
    up = ["ip", "link", "set", _DEVICE, "up"]
    return replace(
        service,
        commands=[*service.commands, ["wg", "setconf", _DEVICE, _CONFIG_FILE], up],
        undo=[["ip", "link", "set", _DEVICE, "down"]],
        redo=[up],
    )


def _go_setup(plan: Plan, node: Node) -> Service | None:
    # A persistent device keeps its address while the daemon is dead.
    make_device = ["ip", "tuntap", "add", _DEVICE, "mode", "tun"]
    if (service := _tunnel_service(plan, node, make_device)) is None:
        return None
    up = ["ip", "link", "set", _DEVICE, "txqueuelen", str(TAP_QUEUE), "up"]
    daemon = ServiceDaemon(
        ["env", "WG_PROCESS_FOREGROUND=1", "wireguard-go", _DEVICE],
        name="wireguard-go",
        # It reopens its sockets when it is configured, so that must precede their larger buffers.
        ready=["wg", "setconf", _DEVICE, _CONFIG_FILE],
        socket_bytes=SOCKET_BYTES,
        # It sets an MTU of its own whenever it starts.
        then=[["ip", "link", "set", _DEVICE, "mtu", str(_device_mtu(plan))]],
    )
    # If wg found the dead daemon's socket, it might delete the new one's in its place.
    redo = [["rm", "-f", f"/run/wireguard/{_DEVICE}.sock"]]
    return replace(service, commands=[*service.commands, up], daemons=[daemon], redo=redo)


def _go_refuses(plan: Plan) -> str | None:
    if containers := [name for name in plan.parents() if plan.nodes[name].container]:
        return f"the lab cannot configure wireguard-go in a container, and {containers[0]} is one."
    return None


def _tunnel_frames(plan: Plan, packet_bytes: int) -> list[int]:
    """WireGuard pads what it encrypts to whole blocks, but not beyond its MTU."""
    plain = vxlan.OVERHEAD + packet_bytes
    padded = min(plain + -plain % _BLOCK, _device_mtu(plan))
    return fragments(UDP + _HEADER + padded + _TAG, IPV4, plan.mtus[1])


_IMPLEMENTATION = Option(
    "implementation",
    ("auto", "kernel", "go"),
    default="auto",
    help="whose WireGuard; auto takes the kernel's, and else wireguard-go as its substitute",
    title="WireGuard",
)
_KERNEL = Forwarder(
    name="wireguard",
    mode="overlay",
    setup=_kernel_setup,
    programs=("wg", "nft"),
    needs=("tap", "vxlan", "wireguard"),
    needs_for=lambda plan: ("nftables_egress",) if _has_cycles(plan) else (),
    packages={"wg": "wireguard-tools", "wireguard-go": "wireguard-go"},
    options=(_IMPLEMENTATION,),
    tree="mesh",
    tunnels=lambda plan: Tunnels(passes_duplicates=False, queues=(_DEVICE,)),
    tunnel_frames=_tunnel_frames,
    repairs_itself=True,
    uses_kernel_threads=True,
    converges_within_s=30.0,
)
_GO = replace(
    _KERNEL,
    setup=_go_setup,
    programs=("wg", "nft", "wireguard-go"),
    needs=("tap", "vxlan"),
    refuses=_go_refuses,
    uses_kernel_threads=False,
    title="wireguard-go",
    caveat="It runs in user space, and Debian 12's is of 2022, before its offloads.",
)
_BY_OPTION = {"auto": replace(_KERNEL, substitute=_GO), "kernel": _KERNEL, "go": _GO}

FORWARDER = replace(
    _BY_OPTION["auto"],
    programs=_GO.programs,
    implementation=lambda plan: _BY_OPTION[str(plan.options["implementation"])],
)
