"""An overlay that is not ours: tinc 1.0 as a switch, on the same tree and bridges as mcastrelay."""

from mcastlab.forwarders import CONFIG_FOLDER, Forwarder, Service, ServiceDaemon
from mcastlab.forwarders.base import AUTH, SOCKET_BYTES, TUNNEL
from mcastlab.plan.frames import ETHERNET, IPV4, UDP, fragments
from mcastlab.plan.model import MTU, Node, Plan, Tunnels

# What tinc adds to a frame.
_NUMBER, _TAG = 4, 16
# Finds an established connection to another peer's port 655.
_HAS_CONNECTION = ["grep", "-q", ":028F 01 ", "/proc/net/tcp"]


def _tinc_name(plan: Plan, node: str) -> str:
    """Numbers a peer, since tinc allows fewer characters in a name than a topology does."""
    return f"peer{list(plan.nodes).index(node)}"


def _config(settings: dict[str, object]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in settings.items())


def _setup(plan: Plan, node: Node) -> Service | None:
    if (relay := node.relay) is None:
        return None
    name = _tinc_name(plan, node.name)
    own: dict[str, object] = {
        "Name": name,
        "Mode": "switch",
        "Interface": relay.tap,
        "AddressFamily": "ipv4",
        "BindToAddress": plan.address(node.name),
        "MaxTimeout": 1,
        "PingInterval": 5,
        "UDPRcvBuf": SOCKET_BYTES,
        "UDPSndBuf": SOCKET_BYTES,
    }
    tunnel: dict[str, object] = {
        # mcastrelay does not encrypt either, and its tag has this length.
        "Cipher": "none",
        "Digest": "sha256" if plan.options["auth"] else "none",
        "MACLength": _TAG if plan.options["auth"] else 0,
        "TCPOnly": "yes" if plan.tunnels.over_tcp else "no",
        # While it probes a path's MTU, for some seconds, tinc sends over TCP whatever is set.
        "PMTUDiscovery": "no",
    }
    files = {f"hosts/{name}": _config(tunnel)}
    if relay.parent:
        parent = own["ConnectTo"] = _tinc_name(plan, relay.parent)
        files[f"hosts/{parent}"] = _config({"Address": plan.address(relay.parent)} | tunnel)
    files["tinc.conf"] = _config(own)
    tincd = ["tincd", "--config", CONFIG_FOLDER]
    daemon = [*tincd, "--no-detach", "--bypass-security", "--pidfile", "/run/tinc.pid"]
    return Service(
        files={f"{CONFIG_FOLDER}/{path}": text for path, text in files.items()},
        # tincd does not start without a key, although these peers do not check each other's.
        commands=[[*tincd, "--generate-keys=1024"]],
        daemons=[ServiceDaemon(daemon, socket_bytes=SOCKET_BYTES)],
        connected=_HAS_CONNECTION if relay.parent else None,
    )


def _tunnel_frames(plan: Plan, packet_bytes: int) -> list[int]:
    """Returns the frames' lengths. tinc sends a packet whole, so IP cuts a long one in two."""
    tag = _TAG if plan.options["auth"] else 0
    return fragments(UDP + _NUMBER + ETHERNET + packet_bytes + tag, IPV4, plan.mtus[1])


def _refuses(plan: Plan) -> str | None:
    if plan.has_measured_tree:
        return "it does not choose its parents. Ask for tree fixed."
    if plan.mtus[1] > MTU:
        return f"it carries no jumbo frames. Keep each mtu to {MTU}."
    return None


FORWARDER = Forwarder(
    name="tinc",
    mode="overlay",
    setup=_setup,
    programs=("tincd",),
    needs=("tap",),
    packages={"tincd": "tinc"},
    options=(TUNNEL, AUTH),
    tunnels=lambda plan: Tunnels(over_tcp=plan.options["tunnel"] == "tcp", passes_duplicates=False),
    refuses=_refuses,
    tunnel_frames=_tunnel_frames,
    repairs_itself=True,
    converges_within_s=30.0,
)
