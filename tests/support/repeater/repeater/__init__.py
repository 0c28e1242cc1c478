"""An overlay in which each peer sends every frame to every other, several times over."""

import json
from pathlib import Path

from mcastlab.forwarders import Forwarder, Option, Setup

DAEMON = Path(__file__).with_name("repeaterd.py")


def setup(plan, node):
    if node.relay is None:
        return None
    others = [plan.address(peer) for peer in plan.parents() if peer != node.name]
    own = [f"--copies={plan.options['copies']}", node.relay.tap, plan.address(node.name)]
    return Setup(daemon=["python3", "-IS", DAEMON, *own, *others])


def read_counters(node):
    counts = json.loads(node.must(["cat", "/run/counts.json"], logged=False))
    return {"datagrams": sum(counts["sent"].values())}


FORWARDER = Forwarder(
    name="repeater",
    mode="overlay",
    setup=setup,
    needs=("tap",),
    tree="mesh",
    options=[Option("copies", int, default=1, limits=(1, 9), help="how often a frame is sent")],
    counters={"datagrams": "Datagrams sent"},
    read_counters=read_counters,
    converges_within_s=30,
)
