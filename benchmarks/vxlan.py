"""Kernel VXLAN as a forwarder, on the same tree and the same bridges as mcastrelay."""

from mcastlab.forwarders.base import Forwarder, Setup
from mcastlab.plan.model import Node, Plan


def _neighbours(plan: Plan, name: str) -> list[str]:
    parents = plan.parents()
    return [other for other in parents if parents[other] == name or other == parents[name]]


def _vxlan(plan: Plan, node: Node) -> Setup | None:
    """A device for each tunnel, flooded to by a bridge."""
    if (relay := node.relay) is None:
        return None
    bridge, peers = relay.bridge or "flood", list(plan.parents())
    script = [] if relay.bridge else [f"link add {bridge} up type bridge mcast_snooping 0"]
    for other in _neighbours(plan, node.name):
        network = 1 + peers.index(node.name if other == relay.parent else other)
        ends = f"local {plan.address(node.name)} remote {plan.address(other)} dstport 4789 ttl 64"
        script += [
            f"link add vx{network} up master {bridge} type vxlan id {network} {ends} nolearning"
        ]
    return Setup(commands=[["ip", *line.split()] for line in script])


VXLAN = Forwarder("vxlan", "overlay", _vxlan)
