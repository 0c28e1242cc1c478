"""The plan, as the emulator reads it and as results store it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from ipaddress import ip_address, ip_network
from itertools import pairwise
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, model_validator

from mcastlab.errors import InputError, suggestion
from mcastlab.spec.container import Container
from mcastlab.spec.event import TimedEvent
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.model import Model, unless_set
from mcastlab.spec.modes import Mode, Routing, Tree
from mcastlab.spec.options import OptionLabel
from mcastlab.spec.random_schedules import RandomSchedule
from mcastlab.spec.topology import Role

MTU = 1500
FRAME_BYTES = MTU + 14
_TREE_WORDS = {
    "star": "a star",
    "mst": "a minimum spanning tree",
    "spt": "a shortest-path tree",
    "delaunay": "a Delaunay tree",
    "mesh": "a full mesh",
    "custom": "the tree of {}",
}
_parse_range = cache(ip_network)


def is_ipv6(address: str) -> bool:
    return ":" in address


def is_source_specific(group: str) -> bool:
    """Whether a group lies in 232.0.0.0/8 or ff3x::/32 (RFC 4607).

    The rest of ff3x::/16 holds groups that are made from a unicast prefix, for any source (RFC 3306).
    """
    address = ip_address(group)
    if is_ipv6(group):
        return address.packed[1] >> 4 == 3 and address.packed[2:4] == b"\0\0"
    return address in ip_network("232.0.0.0/8")


class Addresses(Model):
    ipv4: str
    ipv6: str | None = None

    def like(self, other: str) -> str:
        """The address of the same family as `other`."""
        return self.ipv6 if self.ipv6 and is_ipv6(other) else self.ipv4

    def each(self) -> list[str]:
        return [self.ipv4, self.ipv6] if self.ipv6 else [self.ipv4]


class Interface(Model):
    name: str
    # The node at the cable's other end.
    peer: str
    mac: str
    subnet: int
    # A /24 and a /64. A LAN's ports have none.
    addresses: Addresses | None = None
    bridge: str | None = None
    mtu: int = unless_set(MTU)

    @property
    def device(self) -> str:
        """The device that has the interface's addresses and routes."""
        return self.bridge or self.name


class Route(Model):
    to: str
    via: str
    device: str


class MulticastRoute(Model):
    """A route for each of the plan's groups. One without a source is for all other sources."""

    source: Addresses | None
    incoming: str
    outgoing: list[str]


class Relay(Model):
    tap: str
    listen: str
    # In a measured tree, only a guess until the peers have chosen.
    parent: str | None
    bridge: str | None = None


class Tunnels(Model):
    """What an overlay's tunnels do, as its forwarder declares for the options in force."""

    over_tcp: bool = False
    # Whether the kernel copies the packets, within the sender's system call.
    in_kernel: bool = False
    # Whether a packet that a link has duplicated leaves a tunnel twice. `None` if not known.
    passes_duplicates: bool | None = None
    # For how long a tunnel resends what it lost, and how long it may take to notice a loss.
    resends_for_s: float | None = None
    notices_loss_within_s: float = 0.0
    # Whether each packet is known to cross each tunnel of the plan's paths once, and no other.
    follow_the_plan: bool = True
    # The devices besides the TAP in whose queues packets wait for a daemon.
    queues: tuple[str, ...] = ()
    # What a peer's container needs beyond NET_ADMIN.
    capabilities: tuple[str, ...] = ()


class Overlay(Model):
    # An earlier release stored mcastrelay's options here. They are kept, and read from `options`.
    model_config = ConfigDict(extra="allow")

    tree: Tree = "fixed"
    fanout: int = 4
    # For a custom tree: the name of the user's function.
    tree_function: str | None = unless_set(None)

    @property
    def tree_words(self) -> str:
        """The tree's name in a sentence."""
        return _TREE_WORDS.get(self.tree, f"a {self.tree} tree").format(self.tree_function)


class Snooping(Model):
    """How a LAN follows IGMP and MLD."""

    querier: bool = True
    fast_leave: bool = False
    # Whether it floods while it hears no querier.
    flood: bool = True
    # How long a membership lasts without a report. The default is that of RFC 3376.
    expiry_s: float = 260.0
    # How long hosts may take to answer a query. The switch floods that long after the first.
    response_s: ClassVar[float] = 1.0

    @property
    def query_interval_s(self) -> int:
        """Short enough for a membership to outlast one lost query."""
        return min(125, int((self.expiry_s - self.response_s) / 2))


class Timers(Model):
    """FRR's timers, in seconds."""

    # As the user gave it: "fast", "standard", or a time.
    name: str
    ospf_hello_s: float
    ospf_dead_s: int
    # PIM and OSPF for IPv6 count only whole seconds.
    pim_hello_s: int
    pim_hold_s: int
    pim_join_s: int

    @property
    def are_standard(self) -> bool:
        return self.name == "standard"

    def __str__(self) -> str:
        return (
            f"OSPF says hello every {self.ospf_hello_s:g} s and gives a neighbour up after "
            f"{self.ospf_dead_s} s; PIM does so after {self.pim_hello_s} s and {self.pim_hold_s} s"
        )


class Node(Model):
    name: str
    role: Role
    # A router's is on its loopback, so that traffic to it takes the shortest path. A LAN has none.
    addresses: Addresses | None = None
    interfaces: list[Interface] = []
    routes: list[Route] = []
    multicast_routes: list[MulticastRoute] = []
    # Where programs join and send if they name no interface.
    multicast_device: str | None = None
    relay: Relay | None = None
    container: Container | None = None
    snooping: Snooping | None = unless_set(None)
    # What the user adds to a router's FRR configuration.
    frr_lines: list[str] = unless_set([])
    # From a published graph: the real name, and longitude and latitude.
    label: str | None = unless_set(None)
    position: tuple[float, float] | None = unless_set(None)

    def towards(self, peer: str) -> Interface:
        return next(interface for interface in self.interfaces if interface.peer == peer)


class Link(Model):
    a: str
    b: str
    forward: Impairment
    backward: Impairment
    cost: int | None = unless_set(None)
    mtu: int = unless_set(MTU)


def by_direction(links: Sequence[Link]) -> dict[tuple[str, str], Impairment]:
    """Returns the impairment that each direction of each link starts with."""
    forward = {(link.a, link.b): link.forward for link in links}
    return forward | {(link.b, link.a): link.backward for link in links}


class Path(Model):
    sender: str
    receiver: str
    # Every node passed, with both ends and with LANs. An overlay may pass one twice.
    nodes: list[str]
    hops: int
    relays: list[str] = []

    def links(self) -> list[tuple[str, str]]:
        return list(pairwise(self.nodes))

    def tunnels(self) -> list[tuple[str, str] | None]:
        """For each link: the relays at the two ends of the tunnel that crosses it, if one does."""
        found, passed = [], 0
        for name in self.nodes[:-1]:
            passed += passed < len(self.relays) and name == self.relays[passed]
            is_between = 0 < passed < len(self.relays)
            found.append((self.relays[passed - 1], self.relays[passed]) if is_between else None)
        return found


class Rendezvous(Model):
    router: str
    address: str


class Plan(Model):
    topology: str
    mode: Mode
    groups: list[str]
    nodes: dict[str, Node]
    links: list[Link]
    paths: list[Path]
    rendezvous: Rendezvous | None = None
    overlay: Overlay | None = None
    # The peer through which each end host reaches the overlay.
    entries: dict[str, str] = {}
    # With the first draw of `schedules`. `drawn_events` gives those of another.
    events: list[TimedEvent] = []
    schedules: list[RandomSchedule] = unless_set([])
    # Static routers forward these too.
    group_ranges: list[str] = unless_set([])
    routing: Routing = unless_set("hops")
    # How long after a link has changed the static routes are planned anew.
    reroute_s: float | None = unless_set(None)
    timers: Timers | None = unless_set(None)
    # The published graph that it was made of, and what had to be assumed of that.
    backbone: str | None = unless_set(None)
    notes: list[str] = unless_set([])
    # The rest comes from the forwarder: the options in force, and the titles of its counters.
    options: dict[str, Any] = unless_set({})
    option_labels: dict[str, OptionLabel] = unless_set({})
    counter_titles: dict[str, str] = unless_set({})
    tunnels: Tunnels = unless_set(Tunnels())

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        mentioned = {end for link in self.links for end in (link.a, link.b)}
        mentioned |= {parent for parent in self.parents().values() if parent}
        if mentioned != self.nodes.keys() or not self.named("sender"):
            raise ValueError("its nodes and its links do not match")
        if self.options.keys() != self.option_labels.keys():
            raise ValueError("its options and their labels do not match")
        return self

    def named(self, role: Role) -> list[str]:
        return [node.name for node in self.nodes.values() if node.role == role]

    @property
    def has_events(self) -> bool:
        """Whether any draw may have an event."""
        return bool(self.events or self.schedules)

    def has_forwarder_on(self, name: str) -> bool:
        node = self.nodes[name]
        return node.role == "router" if self.mode == "native" else node.relay is not None

    @property
    def has_ipv6(self) -> bool:
        return any(map(is_ipv6, self.groups))

    @property
    def has_snooping(self) -> bool:
        return any(node.snooping for node in self.nodes.values())

    @property
    def routes_can_change(self) -> bool:
        return self.routing == "ospf" or self.reroute_s is not None

    @cached_property
    def mtus(self) -> tuple[int, int]:
        """The least and the largest MTU of all links."""
        sizes = [link.mtu for link in self.links] or [MTU]
        return min(sizes), max(sizes)

    @property
    def frame_bytes(self) -> int:
        """The longest Ethernet frame on any link."""
        return FRAME_BYTES + max(0, self.mtus[1] - MTU)

    def sending_mtu(self, name: str) -> int:
        """The longest multicast packet that leaves an end host whole. A TAP takes what any link does."""
        node = self.nodes[name]
        return max(MTU, self.mtus[1]) if node.relay else node.interfaces[0].mtu

    def _is_in_a_range(self, group: str) -> bool:
        return any(ip_address(group) in _parse_range(block) for block in self.group_ranges)

    def has_group(self, group: str) -> bool:
        return group in self.groups or self._is_in_a_range(group)

    def routed_groups(self) -> list[str]:
        """Returns the groups that lie in no range, and then the ranges."""
        alone = [group for group in self.groups if not self._is_in_a_range(group)]
        return alone + self.group_ranges

    @property
    def has_measured_tree(self) -> bool:
        return bool(self.overlay and self.overlay.tree == "measured")

    @property
    def is_mesh(self) -> bool:
        """Whether each peer sends straight to every other."""
        return bool(self.overlay and self.overlay.tree == "mesh")

    @property
    def has_own_overlay(self) -> bool:
        return any(
            node.relay and node.container and node.container.overlay for node in self.nodes.values()
        )

    def node(self, name: object) -> Node:
        if str(name) not in self.nodes:
            raise InputError(
                f"{self.topology} has no node {str(name)!r}.{suggestion(name, self.nodes)}"
            )
        return self.nodes[str(name)]

    def address(self, name: str, like: str = "") -> str:
        """A node's address, of the same family as `like`."""
        if (addresses := self.node(name).addresses) is None:
            raise InputError(f"{name} is a LAN, which has no address.")
        return addresses.like(like)

    def parents(self) -> dict[str, str | None]:
        return {name: node.relay.parent for name, node in self.nodes.items() if node.relay}

    def children(self, name: str) -> list[str]:
        return [child for child, parent in self.parents().items() if parent == name]

    def stored_options(self) -> dict[str, Any]:
        """The forwarder's options, by their names with units."""
        labels = self.option_labels
        return {labels[name].stored_name(name): value for name, value in self.options.items()}

    def paths_from(self, sender: str) -> list[Path]:
        return [path for path in self.paths if path.sender == sender]

    def port(self, path: Path) -> Interface:
        """The receiver's interface that a path ends on."""
        return self.nodes[path.receiver].towards(path.nodes[-2])

    def link_stress(self, sender: str) -> Counter[tuple[str, str]]:
        """How many copies of each packet are to cross each link, on the paths to receivers."""
        # Native multicast crosses a link once, an overlay once per tunnel, unicast once per receiver.
        streams = dict.fromkeys(
            (ends, path.receiver if self.mode == "unicast" else tunnel)
            for path in self.paths
            if path.sender == sender
            for ends, tunnel in zip(path.links(), path.tunnels(), strict=True)
        )
        return Counter(ends for ends, _ in streams)

    def impairments(self) -> dict[tuple[str, str], Impairment]:
        return by_direction(self.links)

    @cached_property
    def _subnets(self) -> dict[int, list[Interface]]:
        members: dict[int, list[Interface]] = {}
        for node in self.nodes.values():
            for interface in node.interfaces:
                if interface.addresses:
                    members.setdefault(interface.subnet, []).append(interface)
        return members

    def neighbours(self, node: Node, interface: Interface) -> list[Interface]:
        """The addressed interfaces that a frame sent from this one can reach."""
        if node.role != "lan":
            members = self._subnets[interface.subnet]
            return [other for other in members if other.mac != interface.mac]
        found, pending = [], [(node.name, interface.peer)]
        for near, far in pending:
            if self.nodes[far].role == "lan":
                pending += [(far, on.peer) for on in self.nodes[far].interfaces if on.peer != near]
            else:
                found.append(self.nodes[far].towards(near))
        return found

    @cached_property
    def _owners(self) -> dict[str, Node]:
        return {port.mac: node for node in self.nodes.values() for port in node.interfaces}

    def owner(self, interface: Interface) -> Node:
        return self.nodes[self._owners[interface.mac].name]

    def routers_on(self, node: Node, interface: Interface) -> list[str]:
        """The other routers that a frame sent from this interface can reach."""
        owners = map(self.owner, self.neighbours(node, interface))
        return [owner.name for owner in owners if owner.role == "router"]

    def switches_on(self, interface: Interface) -> list[Node]:
        """The snooping LANs of an interface's subnet."""
        snooping = (node for node in self.nodes.values() if node.snooping)
        return [lan for lan in snooping if lan.interfaces[0].subnet == interface.subnet]

    def query_interval_s(self, interfaces: Iterable[Interface]) -> int | None:
        """How often a querier on those interfaces must ask, for the sake of snooping switches."""
        switches = (lan.snooping for port in interfaces for lan in self.switches_on(port))
        return min((switch.query_interval_s for switch in switches if switch), default=None)
