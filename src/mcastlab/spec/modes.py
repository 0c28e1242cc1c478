"""The ways to deliver a stream, and the overlay's choices."""

from typing import Literal, get_args

Mode = Literal["native", "overlay", "unicast"]
MODES: tuple[Mode, ...] = get_args(Mode)
# Users do not ask for "custom" by name: they give a function.
Tree = Literal["fixed", "measured", "star", "mst", "spt", "delaunay", "custom"]
TREES: tuple[Tree, ...] = tuple(tree for tree in get_args(Tree) if tree != "custom")
TREES_WITH_FANOUT: tuple[Tree, ...] = ("measured", "spt", "custom")
Tunnel = Literal["udp", "tcp"]
TUNNELS: tuple[Tunnel, ...] = get_args(Tunnel)
Datapath = Literal["user", "kernel"]
DATAPATHS: tuple[Datapath, ...] = get_args(Datapath)
OVERLAY_OPTIONS = ("tree", "fanout", "tunnel", "packing", "auth", "recover", "datapath")
Routing = Literal["hops", "delay", "ospf"]
ROUTINGS: tuple[Routing, ...] = get_args(Routing)
# The keywords of a topology that a run or a variant may override.
ROUTING_OPTIONS = ("routing", "reroute", "timers")
