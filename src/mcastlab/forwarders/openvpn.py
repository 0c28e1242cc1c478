"""OpenVPN 2.6 on TAP devices: the root is the server, and repeats each frame to every client."""

from mcastlab.forwarders import CONFIG_FOLDER, KEY_FILE, Forwarder, Service, ServiceDaemon, Tunnels
from mcastlab.forwarders.base import SOCKET_BYTES, TUNNEL
from mcastlab.plan.frames import ETHERNET, IPV4, UDP, fragments, pieces
from mcastlab.plan.linux import TAP_QUEUE
from mcastlab.plan.model import MTU, Node, Plan

_PORT = 1194
_TCP = 32
# Of a data packet: its opcode with the peer's id, its number, and the tag of AES-GCM.
_HEADER, _NUMBER, _TAG = 4, 4, 16
# What precedes each packet in a TCP stream.
_LENGTH = 2

# Ed25519 signs without randomness, so each peer makes the same authority from the run's secret.
_CERTIFICATES_SCRIPT = f"""\
set -eu
umask 077
cd {CONFIG_FOLDER}
# The fixed start of a key in PKCS #8, then hexadecimal digits, which are valid base64.
printf -- '-----%s PRIVATE KEY-----\\n%s\\n' \\
    BEGIN "MC4CAQAwBQYDK2VwBCIEIA$(sha256sum <{KEY_FILE} | cut -c 1-42)" END '' >key.pem
: >issued
echo 01 >serial
openssl req -config authority.conf -new -key key.pem -subj /CN=authority -out request.pem
# Valid at any time, because the clocks of physical hosts may differ.
sign() {{
    openssl ca -config authority.conf -batch -notext -in request.pem -keyfile key.pem \\
        -startdate 19700101000000Z -enddate 99991231235959Z "$@"
}}
sign -selfsign -out authority.pem
sign -cert authority.pem -subj "/CN=$1" -out peer.pem
"""
_AUTHORITY_CONFIG = """\
[req]
distinguished_name = names
[ca]
default_ca = authority
[authority]
database = issued
serial = serial
new_certs_dir = .
default_md = default
policy = names
[names]
commonName = supplied
"""


def _config(plan: Plan, node: Node, tap: str, server: str | None) -> list[str]:
    """Returns the lines of a client's configuration, or without a `server` those of the server."""
    lines = [
        f"cd {CONFIG_FOLDER}",
        f"dev {tap}",
        "dev-type tap",
        "persist-tun",
        f"tun-mtu {max(MTU, plan.mtus[1])}",
        f"local {plan.address(node.name)}",
        "ca authority.pem",
        "cert peer.pem",
        "key key.pem",
        "data-ciphers AES-256-GCM",
        f"rcvbuf {SOCKET_BYTES}",
        f"sndbuf {SOCKET_BYTES}",
        # The usual 10 s and 60 s would outlast any trial that restarts a peer.
        "keepalive 1 5",
        "connect-retry 1 1",
        "tls-timeout 1",
    ]
    if plan.tunnels.over_tcp:
        lines += [f"proto tcp4-{'client' if server else 'server'}", "socket-flags TCP_NODELAY"]
    else:
        # By default it drops a packet that 64 others have overtaken.
        lines += ["proto udp4", "fast-io", f"replay-window {TAP_QUEUE}"]
    if server:
        return [*lines, "client", "lport 0", f"remote {plan.address(server)} {_PORT}"]
    return [
        *lines,
        *("mode server", "tls-server", "dh none", f"lport {_PORT}", "client-to-client"),
        f"max-clients {max(1024, 2 * len(plan.parents()))}",
        # How many frames may wait for a client, by default 256, and 64 over TCP.
        f"bcast-buffers {TAP_QUEUE}",
        f"tcp-queue-limit {TAP_QUEUE}",
    ]


def _setup(plan: Plan, node: Node) -> Service | None:
    if (relay := node.relay) is None:
        return None
    script, config = f"{CONFIG_FOLDER}/make-certificates", f"{CONFIG_FOLDER}/openvpn.conf"
    socket_bytes = None if plan.tunnels.over_tcp else SOCKET_BYTES
    return Service(
        files={
            script: _CERTIFICATES_SCRIPT,
            f"{CONFIG_FOLDER}/authority.conf": _AUTHORITY_CONFIG,
            config: "\n".join(_config(plan, node, relay.tap, relay.parent)) + "\n",
        },
        needs_key=True,
        commands=[["sh", script, plan.address(node.name)]],
        daemons=[ServiceDaemon(["openvpn", "--config", config], socket_bytes=socket_bytes)],
        # A client opens its TAP only when the server has accepted it.
        connected=["grep", "-q", "1", f"/sys/class/net/{relay.tap}/carrier"],
    )


def _tunnel_frames(plan: Plan, packet_bytes: int) -> list[int]:
    """Returns the frames' lengths. OpenVPN sends a packet whole, and IP or TCP cuts it."""
    sealed = _HEADER + _NUMBER + _TAG + ETHERNET + packet_bytes
    if not plan.tunnels.over_tcp:
        return fragments(UDP + sealed, IPV4, plan.mtus[1])
    return pieces(_LENGTH + sealed, IPV4 + _TCP, room=plan.mtus[0] - IPV4 - _TCP)


FORWARDER = Forwarder(
    name="openvpn",
    mode="overlay",
    setup=_setup,
    programs=("openvpn", "openssl"),
    needs=("tap",),
    packages={"openvpn": "openvpn", "openssl": "openssl"},
    version_flags={"openssl": "version"},
    options=(TUNNEL,),
    tree="star",
    tunnels=lambda plan: Tunnels(over_tcp=plan.options["tunnel"] == "tcp", passes_duplicates=False),
    tunnel_frames=_tunnel_frames,
    repairs_itself=True,
    converges_within_s=30.0,
)
