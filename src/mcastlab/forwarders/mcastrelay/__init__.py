"""Overlay multicast: mcastrelay on every peer."""

from collections import Counter

from mcastlab.forwarders.base import KEY_FILE, Forwarder, RelayState, Router, Setup
from mcastlab.forwarders.mcastrelay import residue
from mcastlab.forwarders.mcastrelay.loss import residual_loss
from mcastlab.forwarders.mcastrelay.options import OPTIONS, check_options
from mcastlab.plan.frames import ETHERNET, IPV4, UDP, VXLAN, fragments, pieces
from mcastlab.plan.model import MTU, Node, Plan, Tunnels

# Of mcastrelay's wire format, which docs/relay-protocol.md describes.
_HEADER, _TAG, _RECORD_HEADER, _PIECE_HEADER = 16, 16, 14, 2
_RECOVERY_HEADER = 11


def _daemon(plan: Plan, node: Node, above: str | None) -> list[str]:
    """Returns the command of a peer that first asks the peer `above` to be its parent."""
    if (relay := node.relay) is None or (overlay := plan.overlay) is None:
        return []
    daemon = ["mcastrelay", "--tap", relay.tap, "--listen", relay.listen, "--name", node.name]
    options = plan.options
    daemon += ["--key-file", KEY_FILE] if options["auth"] else ["--no-auth"]
    daemon += ["--tunnel", options["tunnel"]] + ([] if options["packing"] else ["--no-packing"])
    if recover_s := plan.tunnels.resends_for_s:
        daemon += ["--recover", f"{round(recover_s * 1e6)}us"]
    if plan.tunnels.in_kernel:
        daemon += ["--datapath", "kernel"]
    if plan.mtus[0] != MTU:
        daemon += ["--mtu", str(plan.mtus[0])]
    if interval_s := plan.query_interval_s(node.interfaces):
        daemon += ["--query-interval", f"{interval_s}s"]
    if plan.has_measured_tree:
        daemon += ["--fanout", str(overlay.fanout)]
    if above and (other := plan.nodes[above].relay):
        daemon += ["--join" if plan.has_measured_tree else "--parent", other.listen]
    return daemon


def _setup(plan: Plan, node: Node) -> Setup | None:
    if node.relay is None or plan.overlay is None:
        return None
    above = node.relay.parent
    if above and plan.has_measured_tree:
        above = plan.entries[plan.named("sender")[0]]
    return Setup(needs_key=plan.options["auth"], daemon=_daemon(plan, node, above))


def _rejoin(plan: Plan, node: Node) -> list[str]:
    return _daemon(plan, node, node.relay.parent if node.relay else None)


def _tunnel_frames(plan: Plan, packet_bytes: int) -> list[int]:
    if plan.tunnels.in_kernel:
        return fragments(UDP + VXLAN + ETHERNET + packet_bytes, IPV4, plan.mtus[1])
    headers = IPV4 + UDP + _HEADER + _TAG * plan.options["auth"]
    if plan.options["recover"]:
        headers += _RECOVERY_HEADER
    record, room = _RECORD_HEADER + packet_bytes, plan.mtus[0] - headers
    if record > room:
        headers, room = headers + _PIECE_HEADER, room - _PIECE_HEADER
    return pieces(record, headers, room)


def _read_relay(router: Router) -> RelayState | None:
    if (status := router.relay_status()) is None:
        return None
    counters, parent = status["counters"], status["parent"] and status["parent"]["name"]
    resent = counters["resent"]
    neighbours = list(filter(None, [status["parent"], *status["children"]]))
    return RelayState(
        parent=parent,
        neighbours=frozenset(neighbour["name"] for neighbour in neighbours),
        is_stable=status["stable"],
        groups=frozenset(member["group"] for member in status["members"] if member["via"] is None),
        counters=Counter(
            changes=status["changes"],
            packets=counters["forwarded"],
            datagrams=counters["data_sent"]["datagrams"] - resent["datagrams"],
            resent=resent["datagrams"],
            resent_bytes=resent["bytes"],
            recovered=counters["recovered"],
            resends_refused=counters["resends_refused"],
            data_bytes=counters["data_sent"]["bytes"],
            control_datagrams=counters["control_sent"]["datagrams"],
            control_bytes=counters["control_sent"]["bytes"],
        ),
        drops=Counter(status["drops"]),
        round_trips_s={peer["name"]: 2e-6 * peer["delay_us"] for peer in neighbours},
        silences_s={peer["name"]: peer["silent_ms"] / 1e3 for peer in neighbours},
    )


def _tunnels(plan: Plan) -> Tunnels:
    is_in_kernel, recover_s = plan.options["datapath"] == "kernel", plan.options["recover"]
    return Tunnels(
        over_tcp=plan.options["tunnel"] == "tcp",
        in_kernel=is_in_kernel,
        passes_duplicates=is_in_kernel,
        resends_for_s=recover_s,
        notices_loss_within_s=residue.NOTICE * (recover_s or 0),
        # For the network namespace that the relay makes.
        capabilities=("SYS_ADMIN",) if is_in_kernel else (),
    )


FORWARDER = Forwarder(
    name="mcastrelay",
    mode="overlay",
    setup=_setup,
    programs=("mcastrelay",),
    needs=("tap",),
    needs_for=lambda plan: ("vxlan", "nftables_egress") if plan.tunnels.in_kernel else (),
    options=OPTIONS,
    check_options=check_options,
    counters={"data_bytes": "Data in tunnels (B)", "control_bytes": "Control traffic (B)"},
    tunnels=_tunnels,
    residual_loss=residual_loss,
    read_relay=_read_relay,
    tunnel_frames=_tunnel_frames,
    follows_joins=True,
    repairs_itself=True,
    rejoin=_rejoin,
    is_usual=True,
    query_response_s=lambda plan: 2.5,
)
