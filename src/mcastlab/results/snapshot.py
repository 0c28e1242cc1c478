"""A running lab at one moment. docs/view.md defines the figures. What is not known is `None`."""

from typing import Self

from mcastlab.results.parts import Latency, LinkState
from mcastlab.spec.model import Model


class Rate(Model):
    """A mean over the snapshot's interval."""

    pps: float
    bps: float

    @classmethod
    def of(cls, packets: int, octets: int, seconds: float) -> Self:
        return cls(pps=round(packets / seconds, 3), bps=round(8 * octets / seconds, 3))


class LiveLink(LinkState):
    """One direction of a link, with all frames that cross it."""

    # Of what arrived at its far end: the rate, and the frames since the lab was built.
    rate: Rate | None
    frames: int | None
    # In the interval: the frames that it dropped, as a share of those and the ones that arrived.
    loss: float | None


class FlowOnLink(Model):
    """One direction of a link that carried a flow."""

    source: str
    target: str
    # Of the copies that entered it, plain or in a tunnel: their rate, and the share that it lost.
    rate: Rate
    loss: float | None


class LiveFlow(Model):
    """All that one node sends to one group."""

    sender: str
    group: str
    pps: float
    # By receiver: the packets that reached its port, each counted once.
    arriving_pps: dict[str, float]
    # `None` where they could not be seen, and `links_note` then says why.
    links: list[FlowOnLink] | None
    links_note: str | None = None

    def link(self, source: object, target: object) -> FlowOnLink:
        by_ends = {(link.source, link.target): link for link in self.links or ()}
        return by_ends[str(source), str(target)]


class LiveGroup(Model):
    group: str
    # The end hosts whose kernel has joined it.
    members: list[str]


class LivePath(Model):
    """A way that packets were seen to take."""

    sender: str
    receiver: str
    # `None` if no flow of the sender's is known to concern the receiver.
    group: str | None = None
    # `None` if none was seen, and `note` then says why.
    nodes: list[str] | None
    note: str | None = None


class LatestTrial(Model):
    """What the last finished trial with some receiver measured there."""

    id: str
    sender: str
    group: str
    valid: bool
    timing_valid: bool
    sent: int
    lost: int
    loss: float | None
    latency_us: Latency


class LiveSender(Model):
    name: str
    # IP packets of any program: multicast, or all of them in unicast mode.
    rate: Rate | None


class LiveReceiver(LiveSender):
    latest_trial: LatestTrial | None


class Snapshot(Model):
    taken: str
    # What rates and losses are means over. The first snapshot has none, nor one after a long pause.
    interval_s: float | None
    forwarder: str
    links: list[LiveLink]
    # `None` where they could not be seen, and `flows_note` then says why.
    flows: list[LiveFlow] | None
    flows_note: str | None
    # Flows and paths are of the packets sent in an interval of this length, which ended so long ago.
    flows_interval_s: float | None
    flows_lag_s: float | None
    groups: list[LiveGroup]
    paths: list[LivePath]
    # The parent of each relay that answers. `None` for an overlay whose peers cannot be asked.
    parents: dict[str, str | None] | None
    killed: list[str]
    senders: list[LiveSender]
    receivers: list[LiveReceiver]

    def link(self, source: object, target: object) -> LiveLink:
        return {(link.source, link.target): link for link in self.links}[str(source), str(target)]

    def flow(self, sender: object, group: str) -> LiveFlow | None:
        """Returns `None` unless the sender was seen to send to the group."""
        by_key = {(flow.sender, flow.group): flow for flow in self.flows or ()}
        return by_key.get((str(sender), group))

    def members(self, group: str) -> list[str]:
        return next((known.members for known in self.groups if known.group == group), [])

    def receiver(self, name: object) -> LiveReceiver:
        return {receiver.name: receiver for receiver in self.receivers}[str(name)]
