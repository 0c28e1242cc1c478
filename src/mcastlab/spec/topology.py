"""A network as its user declares it. Planning checks it, and reports all its errors at once."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from mcastlab.spec.modes import Routing, Tree
from mcastlab.spec.origin import Origin
from mcastlab.spec.schedules import Declared, Scheduling
from mcastlab.spec.trees import TreeRule
from mcastlab.spec.units import as_list

Role = Literal["sender", "receiver", "host", "router", "lan"]
END_HOSTS: tuple[Role, ...] = ("sender", "receiver", "host")
DEFAULT_GROUP = "224.1.2.3"
NODE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")


@dataclass(frozen=True)
class NodeRef:
    name: str
    role: Role
    peer: bool

    def __str__(self) -> str:
        return str(self.name)


@dataclass(frozen=True)
class LinkSettings:
    source: str
    target: str
    one_way: bool
    settings: dict[str, object]


@dataclass(frozen=True)
class Site:
    """What a published graph says of a node."""

    label: str
    # Longitude and latitude.
    position: tuple[float, float] | None


class Topology(Scheduling):
    """Nodes and links. Wherever a node is wanted, its name will do."""

    def __init__(
        self,
        name: str,
        *,
        groups: Iterable[str] = (DEFAULT_GROUP,),
        rendezvous: NodeRef | str | None = None,
        tree: Tree | TreeRule = "fixed",
        routing: Routing = "hops",
        reroute: str | None = None,
        timers: str = "fast",
    ) -> None:
        """Static routers forward only `groups`, which may be ranges. Trials use the first.

        `rendezvous` is PIM's rendezvous point: by default the router next to the first sender.
        With a "measured" `tree`, overlay peers choose their own parents, by delay. It may also
        name a rule, or be a function that takes `Peers` and returns each one's parent.
        With `reroute`, static routes are planned anew that long after a link changes.
        `timers` are FRR's: "fast", "standard", or how long a silent neighbour is waited for.
        """
        self.routing, self.reroute, self.timers = routing, reroute, timers
        self.tree = tree
        self.rendezvous = rendezvous
        self.name = name
        self.groups = as_list(groups)
        self.nodes: list[NodeRef] = []
        self.links: list[tuple[str, str]] = []
        self.impairments: list[LinkSettings] = []
        self.events: list[Declared] = []
        self.containers: dict[str, dict[str, object]] = {}
        self.apps: list[tuple[str, Sequence[str] | str]] = []
        self.link_options: dict[tuple[str, str], dict[str, object]] = {}
        self.switches: dict[str, dict[str, object]] = {}
        self.router_lines: list[tuple[str, object]] = []
        # Only for one made from a graph: that graph's name, its nodes, and what was assumed.
        self.backbone: str | None = None
        self.sites: dict[str, Site] = {}
        self.notes: list[str] = []
        self.origin = Origin()

    @staticmethod
    def from_graph(
        graph: Any,
        *,
        sender: object,
        receivers: object = "all",
        peers: object = "routers",
        seed: int = 0,
        name: str | None = None,
    ) -> "Topology":
        """Makes routers of the nodes of a NetworkX graph, of node-link data, or of a graph's file.

        `receivers` is "all", a list of nodes, or the size of a sample that `seed` draws.
        `peers` is "routers", "hosts", or those routers as a list or a sample's size.
        """
        # NetworkX takes longer to import than a small lab takes to start.
        from mcastlab.spec.backbones.placing import make_topology

        return make_topology(graph, sender, receivers, peers, seed, name)

    def _add(self, name: str, role: Role, peer: bool) -> NodeRef:
        self.nodes.append(NodeRef(name, role, peer))
        return self.nodes[-1]

    def sender(self, name: str, *, peer: bool = False) -> NodeRef:
        """Adds an end host that sends the test stream. A `peer` runs the overlay daemon itself."""
        return self._add(name, "sender", peer)

    def receiver(self, name: str, *, peer: bool = False) -> NodeRef:
        """Adds an end host at which every trial is measured."""
        return self._add(name, "receiver", peer)

    def host(self, name: str, *, peer: bool = False) -> NodeRef:
        """Adds an end host that trials leave alone, for your own programs."""
        return self._add(name, "host", peer)

    def router(self, name: str, *, peer: bool = True) -> NodeRef:
        """Adds a router. One that is no `peer` forwards only unicast in overlay mode."""
        return self._add(name, "router", peer)

    def lan(
        self,
        name: str,
        *members: NodeRef | str,
        snooping: bool = False,
        querier: bool | None = None,
        fast_leave: bool | None = None,
        flood: bool | None = None,
        expiry: str | None = None,
    ) -> NodeRef:
        """Adds a shared segment. `link` adds members too, with impairments if wanted, and trunks.

        With `snooping` the LAN is a switch that follows IGMP and MLD. The switch is its own
        `querier`, unless told otherwise, and forgets a silent member after `expiry`. While nobody
        queries, the switch floods, or with `flood=False` goes on filtering.
        """
        lan = self._add(name, "lan", peer=False)
        options = {"querier": querier, "fast_leave": fast_leave, "flood": flood, "expiry": expiry}
        given = {option: value for option, value in options.items() if value is not None}
        if snooping is not False or given:
            self.switches[str(name)] = {"snooping": snooping, **given}
        for member in members:
            self.link(lan, member)
        return lan

    def link(
        self,
        one: NodeRef | str,
        other: NodeRef | str,
        *,
        cost: int | None = None,
        mtu: int | None = None,
        **impairments: object,
    ) -> None:
        """Cables two nodes. Impairments such as delay="10ms" apply to each direction.

        Routing by delay and OSPF go by `cost` where there is one. A cost of 1 stands for 1 ms.
        """
        self.links.append((str(one), str(other)))
        self.link_options[self.links[-1]] = {"cost": cost, "mtu": mtu}
        if impairments:
            self.impair(one, other, one_way=False, **impairments)

    def chain(self, *nodes: NodeRef | str, **impairments: Any) -> None:
        """Links each node to the next, with the keywords of `link`."""
        for one, other in pairwise(nodes):
            self.link(one, other, **impairments)

    def impair(
        self,
        source: NodeRef | str,
        target: NodeRef | str,
        *,
        one_way: bool = False,
        **settings: object,
    ) -> None:
        """Changes a link's impairments, or only those from source to target. The rest is kept."""
        self.impairments.append(LinkSettings(str(source), str(target), one_way, settings))

    def configure(self, router: NodeRef | str, *lines: str) -> None:
        """Adds lines to a router's FRR configuration. {NAME} is its interface towards that node."""
        self.router_lines += [(str(router), line) for line in lines]

    def app(self, node: NodeRef | str, command: Sequence[str] | str) -> None:
        """Declares a program of your own, which `run` starts and measures in place of the tester."""
        self.apps.append((str(node), command))

    def container(
        self,
        node: NodeRef | str,
        image: str,
        *,
        command: Sequence[str] | str | None = None,
        environment: Mapping[str, object] | None = None,
        volumes: Sequence[str] | None = None,
        cpus: float | None = None,
        memory: str | None = None,
        capabilities: Sequence[str] | None = None,
        overlay: bool = False,
    ) -> None:
        """Makes a node a container of your own image, whose command starts once its network is up.

        With `overlay`, that command is the node's overlay daemon, in place of mcastrelay.
        """
        self.containers[str(node)] = {
            "image": image,
            "command": command,
            "environment": environment,
            "volumes": volumes,
            "cpus": cpus,
            "memory": memory,
            "capabilities": capabilities,
            "overlay": overlay,
        }
