"""A running lab at one moment. docs/view.md defines the figures. What is not known is `None`."""

from mcastlab.results.parts import Latency, LinkState
from mcastlab.spec.model import Model


class Rate(Model):
    """A mean over the snapshot's interval."""

    pps: float
    bps: float


class LiveLink(LinkState):
    """One direction of a link, with all frames that cross it."""

    # Of what arrived at its far end: the rate, and the frames since the lab was built.
    rate: Rate | None
    frames: int | None
    # In the interval: the frames that it dropped, as a share of those and the ones that arrived.
    loss: float | None


class LivePath(Model):
    sender: str
    receiver: str
    # Set where PIM routes, which has a tree for each group.
    group: str | None = None
    # `None` if there is no route, or if it crosses a link that is down or a killed forwarder.
    nodes: list[str] | None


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
    paths: list[LivePath]
    # The parent of each relay that answers. `None` for an overlay whose peers cannot be asked.
    parents: dict[str, str | None] | None
    killed: list[str]
    senders: list[LiveSender]
    receivers: list[LiveReceiver]

    def link(self, source: object, target: object) -> LiveLink:
        return {(link.source, link.target): link for link in self.links}[str(source), str(target)]

    def receiver(self, name: object) -> LiveReceiver:
        return {receiver.name: receiver for receiver in self.receivers}[str(name)]
