"""What was seen of one flow, by the nodes' names: its links, and each receiver's paths and stops."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from mcastlab.measure.observe.sightings import (
    FlowCount,
    ReceiverCount,
    Sightings,
    StopCount,
    WayCount,
)
from mcastlab.plan.model import Path, Plan
from mcastlab.results import OUTAGE_PACKETS, LinkUse
from mcastlab.results.labels import listing

# A way that fewer of a receiver's packets took is a stray's, such as that of a first packet under PIM.
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Stop:
    """Where packets that a receiver lacks were last seen on the way to it."""

    node: str
    # The next node on the way, unless `node` is the receiver.
    towards: str | None = None
    # Whether they had entered the link to that node.
    is_on_link: bool = False
    # The peers of the tunnel in which they were, or else of that which they were to enter.
    tunnel: tuple[str, str] | None = None
    was_in_tunnel: bool = False
    # The kernel's and mcastwire's, such as "NETFILTER_DROP in nf_hook_slow".
    reasons: tuple[str, ...] = ()
    had_last_ttl: bool = False
    # The longest IP packet that carried them, if that was to cross the next link as it was.
    longest: int = 0
    # Whether they got to the receiver's port, so that only the receiver knows whether they are lost.
    has_arrived: bool = False
    # Whether their way from `node` on could not be followed.
    is_astray: bool = False


class StopRun(NamedTuple):
    """Packets in a row that had one stop."""

    numbers: range
    stop: Stop


@dataclass
class SeenPath:
    path: Path
    packets: int
    # One for each of its links.
    steps: Sequence[WayCount]


@dataclass
class SeenReceiver:
    arrived: int
    # In the order of their first use.
    paths: list[SeenPath]
    stops: list[tuple[Stop, int]]
    # The number after that of the last packet that was seen to set out for it.
    next_number: int


def _stop(count: StopCount, names: Sequence[str], reasons: Sequence[str]) -> Stop:
    return Stop(
        node=names[count.node],
        towards=None if count.towards is None else names[count.towards],
        tunnel=(names[count.tunnel[0]], names[count.tunnel[1]]) if count.tunnel else None,
        reasons=tuple(reasons[number] for number in count.reasons),
        is_on_link=count.is_on_link,
        was_in_tunnel=count.was_in_tunnel,
        had_last_ttl=count.had_last_ttl,
        longest=count.longest,
        has_arrived=count.has_arrived,
        is_astray=count.is_astray,
    )


def _path(plan: Plan, names: Sequence[str], steps: Sequence[WayCount]) -> Path:
    nodes = [names[steps[0].source], *(names[step.target] for step in steps)]
    tunnels = [step.tunnel for step in steps if step.tunnel and step.tunnel[1] == step.target]
    peers = [tunnels[0][0], *(far for _, far in tunnels)] if tunnels and plan.overlay else []
    return Path(
        sender=nodes[0],
        receiver=nodes[-1],
        nodes=nodes,
        hops=sum(plan.nodes[name].role == "router" for name in nodes),
        relays=[names[peer] for peer in peers],
    )


def _paths(
    plan: Plan, names: Sequence[str], flow: FlowCount, receiver: ReceiverCount
) -> list[SeenPath]:
    """Returns a receiver's paths. Ways over the same nodes are one, whatever their tunnels run on."""
    found: dict[tuple[str, ...], SeenPath] = {}
    most: dict[tuple[str, ...], int] = defaultdict(int)
    for use in receiver.ways:
        steps, way = list[WayCount](), use.way
        while way:
            steps.insert(0, flow.ways[way - 1])
            way = steps[0].before
        if flow.unexplained_at and any(step.tunnel for step in steps):
            continue
        path = _path(plan, names, steps)
        known = found.setdefault(key := tuple(path.nodes), SeenPath(path, 0, steps))
        known.packets += use.packets
        if use.packets > most[key]:
            known.path, known.steps, most[key] = path, steps, use.packets
    least = max(OUTAGE_PACKETS, _LEAST_SHARE * receiver.arrived)
    usual = [seen for seen in found.values() if seen.packets >= least]
    return usual or sorted(found.values(), key=lambda seen: seen.packets)[-1:]


def puzzling_peers(plan: Plan, sightings: Sightings) -> list[str]:
    """Returns the peers whose own messages look like packets, unless the overlay is a known one."""
    names, is_known = list(plan.nodes), plan.tunnels.follow_the_plan
    return (
        []
        if is_known or not sightings.tunnels
        else [names[own] for own in sightings.tunnels.puzzling]
    )


@dataclass
class SeenFlow:
    """One flow. A stream by unicast is one too, although each receiver has packets of its own."""

    # `None` where they could not be seen, and `note` then says why.
    links: list[LinkUse] | None = None
    note: str | None = None
    # Whether some packets went on unseen. A stop on a link is then sure only if it has a reason.
    has_missed: bool = False
    # Whether the note is only about copies that no receiver needed, so that all stops are sure.
    doubts_only_copies: bool = False
    # Empty if nothing at all could be seen.
    receivers: dict[str, SeenReceiver] = field(default_factory=dict)
    counts: Sequence[FlowCount] = ()
    # The number that the trial gives to the first packet that was seen.
    first_number: int = 0
    # Reads, by receiver, which packets had which stop. That can be as long as the stream.
    read_runs: Callable[[], Mapping[str, Sequence[StopRun]]] = dict

    @classmethod
    def of(cls, plan: Plan, counts: Sequence[FlowCount], sightings: Sightings) -> Self:
        seen, names, reasons = cls(counts=counts), list(plan.nodes), sightings.reasons
        links: dict[tuple[int, int], LinkUse] = {}
        for flow in counts:
            for link in flow.links:
                use = links.setdefault(
                    (link.source, link.target),
                    LinkUse(
                        source=names[link.source],
                        target=names[link.target],
                        packets=0,
                        bytes=0,
                        lost=0,
                    ),
                )
                use.packets += link.packets
                use.bytes += link.bytes
                use.lost += link.lost
            for receiver in flow.receivers:
                stops = [(_stop(stop, names, reasons), stop.packets) for stop in receiver.stops]
                paths = _paths(plan, names, flow, receiver)
                seen.receivers[names[receiver.node]] = SeenReceiver(
                    receiver.arrived, paths, stops, flow.next_number
                )
        if unexplained := [names[peer] for flow in counts for peer in flow.unexplained_at]:
            seen.note = (
                f"The datagrams that reached {listing(unexplained)} could not be matched with the "
                "packets that came out there, as when an overlay compresses them."
            )
        elif puzzling := puzzling_peers(plan, sightings):
            seen.note = f"Of some datagrams from {listing(puzzling)}, it cannot be told whether they carry packets."
        elif any(flow.has_gaps for flow in counts):
            seen._note_missed()
        elif sightings.tunnels and sightings.tunnels.mixing:
            peers = listing([names[peer] for peer in sightings.tunnels.mixing])
            seen.note = (
                f"Of some further copies from {peers}, it cannot be told which packets they are."
            )
            seen.doubts_only_copies = True
        else:
            seen.links = list(links.values())
        return seen

    @property
    def obstacle(self) -> str | None:
        """Why some losses may have no place."""
        return None if self.doubts_only_copies else self.note

    def _note_missed(self) -> None:
        self.links, self.has_missed, self.doubts_only_copies = None, True, False
        self.note = self.note or "The observer missed some packets."

    def check(self, received: Mapping[str, int], slack: int) -> None:
        """Gives the links up if a receiver counted more packets than were seen to reach it."""
        if any(received.get(name, 0) > own.arrived + slack for name, own in self.receivers.items()):
            self._note_missed()

    def add_hidden_drops(self, dropping: Collection[tuple[str, str]], *, by_unicast: bool) -> None:
        """Counts the packets that stopped ahead of these links' qdiscs as lost on the links."""
        most: Counter[tuple[tuple[str, str], object]] = Counter()
        for name, receiver in self.receivers.items():
            own: Counter[tuple[tuple[str, str], object]] = Counter()
            for stop, packets in receiver.stops:
                if stop.towards and (stop.node, stop.towards) in dropping and not stop.is_on_link:
                    own[(stop.node, stop.towards), name if by_unicast else stop.tunnel] += packets
            most |= own
        known = {(link.source, link.target): link for link in self.links or ()}
        for ((source, target), _), packets in most.items() if self.links else ():
            nothing = LinkUse(source=source, target=target, packets=0, bytes=0, lost=0)
            link = known.setdefault((source, target), nothing)
            like = link if link.packets else next(iter(known.values()))
            link.bytes += round(packets * like.bytes / max(1, like.packets))
            link.packets, link.lost = link.packets + packets, link.lost + packets
        self.links = self.links and list(known.values())

    def paths(self, receiver: str, *, has_changed: bool) -> list[SeenPath]:
        """Returns a receiver's paths: first its own, which after a change is that at the start."""
        paths = self.receivers[receiver].paths if receiver in self.receivers else []
        if has_changed or not paths:
            return paths
        usual = max(paths, key=lambda seen: seen.packets)
        return [usual, *(seen for seen in paths if seen is not usual)]

    def why_no_path(self, receiver: str) -> str:
        if self.note:
            return self.note
        if receiver in self.receivers and self.receivers[receiver].arrived:
            return "No packet could be followed all the way."
        return "No packet reached it."
