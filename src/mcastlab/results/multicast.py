"""A trial of one stream to every receiver."""

from collections.abc import Callable
from itertools import takewhile
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from mcastlab.results.links import HopLatency, LinkStress, LinkUse
from mcastlab.results.parts import AnyTrial, Figures, PacingError, Reception, Spread
from mcastlab.spec.model import Model
from mcastlab.spec.modes import Routing

# Fewer lost packets in a row are as likely to be a lossy link's.
OUTAGE_PACKETS = 3


class Expected(Model):
    """What the impairments on a receiver's path predict. `note` says why a figure is missing."""

    delay_us: float | None
    loss: float | None
    note: str | None = None


class Outage(Model):
    """Packets lost in a row. Times are the sender's, from its first packet."""

    start_s: float
    duration_s: float
    lost: int
    # From the last event before its end until a packet arrived again. `None` if none did.
    repair_s: float | None


class Receiver(Reception):
    # The most copies of a packet on any link of its path, and that path's delay over the direct one's.
    link_stress: int | float | None
    delay_stretch: float | None
    # The way that its packets were seen to take.
    path: list[str] | None
    hops: int | None  # type: ignore[assignment]
    # Why `path` is `None`, and with it the three figures that rest on it.
    path_note: str | None = None
    # With `--per-hop`: one for each link of `path`.
    hop_latency_us: list[HopLatency] | None = None
    expected: Expected | None = None
    records: str | None = None
    # With or without events. `None` if it was owed nothing.
    longest_outage_s: float | None = None
    # In a trial with events: its outages, their sum, and the repair of the longest.
    outages: list[Outage] | None = None
    outage_s: float | None = None
    repair_s: float | None = None
    # Whether no packet came any more after a failure.
    is_cut_off: bool = False
    # Of its loss: what it missed between its own joins and their first packets.
    join_lost: int | None = None
    # Its real name, in a published graph.
    label: str | None = None
    # The other paths that it was seen to have during the trial, in order.
    later_paths: list[list[str]] = []
    # Packets that reached it while it was no member, or by a link on which it was none.
    unwanted: int | None = None
    # For feeds that ran together: the packets that no feed brought, and how much longer each
    # packet of this feed took than the same of the first.
    lost_on_all: int | None = None
    skew_us: Spread | None = None


class Bystander(Model):
    """An end host that the stream was not meant for."""

    name: str
    # The packets that reached its port. `None` if one of the user's programs had joined there.
    unwanted: int | None


class Reroute(Model):
    """When static routes began to be replaced, and how long the lab took to do so on all nodes."""

    at_s: float
    took_s: float


class RoutingUse(Model):
    method: Routing
    # Set where static routes are planned anew, as a model of an ideal control plane.
    reroute_s: float | None = None
    reroutes: list[Reroute] = []
    # Where a protocol chose them: the way of unicast to each receiver when the trial began.
    chosen: dict[str, list[str]] | None = None


class Survivors(Model):
    """The receivers that did not crash, together."""

    names: list[str]
    sent: int
    lost: int


class ChannelChange(Model):
    receiver: str
    at_s: float
    left: str
    joined: str
    # From the join to the first packet. `None` if none came before the receiver moved on.
    time_ms: float | None


class ChannelChanges(Model):
    # Of those that brought a packet, and how many did not.
    time_ms: Spread | None
    failed: int
    changes: list[ChannelChange]


class Recovery(Model):
    """Datagrams in all tunnels together. A packet counts once in each tunnel that lost it."""

    resent: int
    # They are part of `data_bytes`.
    resent_bytes: int
    recovered: int
    # Given up when their time was spent.
    unrecovered: int
    # Asked for, and not resent because a tunnel had used up its share.
    refused: int


class OverlayUse(Model):
    """All peers together, from just before a trial until just after it.

    It also has each of the forwarder's options, such as `tunnel`.
    """

    model_config = ConfigDict(extra="allow")

    # Each peer's parent at the end. Both are `None` for an overlay whose peers cannot be asked.
    tree: dict[str, str | None] | None
    tree_changed: bool | None
    packets_per_datagram: float | None
    data_bytes: int | None
    control_bytes: int | None
    control_datagrams: int | None
    control_bps: float | None
    # By peer, then by reason.
    drops: dict[str, dict[str, int]]
    recover_s: float | None = None
    # `None` without recovery, and where a relay took its counters with it.
    recovery: Recovery | None = None


class Finding(Model):
    """Where packets stopped, and why."""

    cause: str
    node: str
    # Set if it happened on the link from `node` to this one.
    towards: str | None = None
    packets: int | None = None
    receivers: list[str] = []
    message: str


class Draw(Model):
    """One draw of the plan's random schedules, such as churn."""

    # Trials with the same name had the same times.
    name: str
    # By each node that crashes at random, whether or not it did in this draw.
    mean_downtime_s: dict[str, float] = {}


class Trial(AnyTrial):
    kind: Literal["multicast"] = "multicast"
    sender: str
    group: str
    groups: int = 1
    ttl: int
    payload_bytes: int
    intended_pps: float
    count: int
    offered_pps: float | None
    sent: int
    failed_sends: int
    duration_s: float
    pacing_error_us: PacingError
    convergence_s: float
    # The kind of benchmark that ran it, if one did.
    step_of: str | None = None
    diagnosis: list[Finding] = []
    # Both are `None` where they could not be seen, and `links_note` then says why.
    links: list[LinkUse] | None = None
    link_stress: list[LinkStress] | None = None
    links_note: str | None = None
    # With `--per-hop`: the files of each packet's times, and of each lost packet's last place.
    hop_records: str | None = None
    loss_records: str | None = None
    overlay: OverlayUse | None = None
    # The forwarder's own, as they moved on all nodes together. `None` where a node's is not known.
    counters: dict[str, int | float | None] = {}
    # These two are `None` in what an older release stored.
    routing: RoutingUse | None = None
    bystanders: list[Bystander] | None = None
    # Over the packets that all receivers got: how long after the first the last one did.
    delivery_spread_us: Spread | None = None
    # In a trial with a crash.
    survivors: Survivors | None = None
    # For feeds that ran together: all their senders.
    feeds: list[str] = []
    # A channel ran only because the events of another trial name its group. That has the changes.
    is_channel: bool = False
    channel_changes: ChannelChanges | None = None
    # The ids of the other feeds or channels.
    together: list[str] = []
    # Set where the times of events are drawn at random.
    draw: Draw | None = None
    receivers: list[Receiver] = Field(min_length=1)

    @model_validator(mode="after")
    def _find_longest_outages(self) -> Self:
        for receiver in self.receivers:
            if receiver.longest_outage_s is None and receiver.sent:
                receiver.longest_outage_s = self._longest_outage_s(receiver)
        return self

    def _longest_outage_s(self, receiver: Receiver) -> float:
        if receiver.outages is not None:
            return max((outage.duration_s for outage in receiver.outages), default=0.0)
        # Nobody has gone through its packets, but they left at even gaps.
        is_outage = receiver.longest_loss_period >= OUTAGE_PACKETS
        return round(receiver.longest_loss_period / self.intended_pps, 6) if is_outage else 0.0

    @property
    def has_outage_lists(self) -> bool:
        """Whether receivers list each outage, as they do with events, planned or a user's."""
        return any(receiver.outages is not None for receiver in self.receivers)

    def ended_during(self, outage: Outage) -> bool:
        last_s = min(self.duration_s, (self.sent - 1) / self.intended_pps)
        return outage.repair_s is None and outage.start_s + outage.duration_s >= last_s

    def ended_in_an_outage(self, receiver: Receiver) -> bool:
        """Whether the stream ended in an outage, whose true length is then unknown."""
        longest = max(receiver.outages or (), key=lambda outage: outage.duration_s, default=None)
        slices = zip(reversed(receiver.bins.sent), reversed(receiver.bins.received), strict=True)
        silence = sum(sent for sent, _ in takewhile(lambda counts: not counts[1], slices))
        is_owed_still = any(receiver.bins.sent[-1:])
        return (
            bool(longest and self.ended_during(longest))
            or (is_owed_still and silence >= OUTAGE_PACKETS)
            or receiver.is_cut_off
        )

    def unwanted(self) -> dict[str, int]:
        """Returns the unwanted packets of each end host that has a count."""
        hosts: list[Bystander | Receiver] = [*(self.bystanders or ()), *self.receivers]
        return {host.name: host.unwanted for host in hosts if host.unwanted is not None}

    def receiver(self, name: object) -> Receiver:
        return {receiver.name: receiver for receiver in self.receivers}[str(name)]

    def rename_files(self, rename: Callable[[str], str]) -> None:
        self.hop_records = self.hop_records and rename(self.hop_records)
        self.loss_records = self.loss_records and rename(self.loss_records)
        for receiver in self.receivers:
            receiver.records = receiver.records and rename(receiver.records)

    def figures(self) -> list[Figures]:
        return [receiver.figures() for receiver in self.receivers]
