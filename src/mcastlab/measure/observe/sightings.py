"""What `mcastperf observe` answers, as typed models. It knows a node by its place in the plan."""

from pydantic import RootModel

from mcastlab.results import Spread
from mcastlab.spec.model import Model


class Abilities(Model):
    """What the observer can see on its machine."""

    tells_of_drops: bool
    # Whether a frame is seen to leave before a qdisc, or a link that is down, can drop it.
    sees_ahead_of_queues: bool
    # Why packet sockets stand in for BPF, if they do.
    obstacle: str | None


class LinkCount(Model):
    source: int
    target: int
    packets: int
    bytes: int
    lost: int


class WayCount(Model):
    """The last link of a way from the sender, and the packets that came out of it."""

    # The way up to that link. Ways are numbered from 1, and 0 is the sender itself.
    before: int
    source: int
    target: int
    tunnel: tuple[int, int] | None
    is_tcp: bool
    packets: int
    frames: int
    bytes: int
    # The packets of which more than one copy had been sent to the tunnel's far peer.
    spared: int
    in_node_us: Spread | None
    on_link_us: Spread | None
    so_far_us: Spread | None


class WayUse(Model):
    way: int
    packets: int


class StopCount(Model):
    """Has the fields of `seen_flow.Stop`, with numbers for its nodes and reasons."""

    node: int
    towards: int | None
    is_on_link: bool
    tunnel: tuple[int, int] | None
    was_in_tunnel: bool
    reasons: list[int]
    had_last_ttl: bool
    longest: int
    has_arrived: bool
    is_astray: bool
    packets: int


class ReceiverCount(Model):
    node: int
    arrived: int
    # In the order of their first use.
    ways: list[WayUse]
    stops: list[StopCount]


class FlowCount(Model):
    flow: int
    sender: int
    source: str
    # For the tester's multicast, the unspecified address.
    destination: str
    port: int
    packets: int
    # Whether some packet has passed a port unseen.
    has_gaps: bool
    # The number after that of the last packet that was seen, and when the first was.
    next_number: int
    first_ns: int
    links: list[LinkCount]
    # The peers at which more packets came out than the datagrams that reached them seem to hold.
    unexplained_at: list[int]
    ways: list[WayCount]
    receivers: list[ReceiverCount]


class TunnelTraffic(Model):
    """The payload of all datagrams between peers."""

    data_bytes: int
    data_datagrams: int
    # The packets in those.
    carried: float
    control_bytes: int
    control_datagrams: int
    # Whether TCP carried packets. A peer's own messages may then share their segments.
    has_streams: bool
    # The peers that sent what may as well be packets as their own messages.
    puzzling: list[int]
    # Those that sent further copies which may be of other packets.
    mixing: list[int]


class Outcome(Model):
    # The kernel's names for the reasons of drops, by their numbers.
    reasons: list[str]
    missed: int
    failure: str | None
    past_limit: int = 0


class Sightings(Outcome):
    flows: list[FlowCount]
    tunnels: TunnelTraffic | None
    # The figures are of the packets that were sent in this time.
    from_ns: int
    until_ns: int


class Runs(RootModel[list[tuple[int, int, int, int]]], defer_build=True):
    """Packets in a row with one stop: the receiver, its stop's place, the first number, the count."""
