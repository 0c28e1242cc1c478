"""The ways to deliver a stream, and the overlay's choices."""

from typing import Literal, get_args

Mode = Literal["native", "overlay", "unicast"]
MODES: tuple[Mode, ...] = get_args(Mode)
# Users do not ask for the last two by name: a function makes "custom", and a forwarder "mesh".
Tree = Literal["fixed", "measured", "star", "mst", "spt", "delaunay", "custom", "mesh"]
TREES: tuple[Tree, ...] = get_args(Tree)[:-2]
TREES_WITH_FANOUT: tuple[Tree, ...] = ("measured", "spt", "custom")
# For an overlay that has no choice of tree.
Shape = Literal["star", "mesh"]
TREE_OPTIONS = ("tree", "fanout")
Routing = Literal["hops", "delay", "ospf"]
ROUTINGS: tuple[Routing, ...] = get_args(Routing)
# The keywords of a topology that a run or a variant may override.
ROUTING_OPTIONS = ("routing", "reroute", "timers")
