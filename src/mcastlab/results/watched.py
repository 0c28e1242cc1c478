"""A trial of one flow that a user's program sent. docs/programs.md defines the figures."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field

from mcastlab.results.multicast import Receiver, Trial
from mcastlab.results.parts import OF_ANY_TRIAL, Notice
from mcastlab.spec.model import Model


class Rtp(Model):
    packets: int
    expected: int | None = None
    lost: int | None
    repaired: int | None = None
    duplicates: int
    reordered: int
    restarts: int
    strays: int
    ssrcs: list[int]
    payload_types: list[int]
    clock_rate: int | None
    jitter_us: float | None
    jitter_mean_us: float | None
    jitter_max_us: float | None


class Pid(Model):
    pid: int
    packets: int
    continuity_errors: int


class TransportStream(Model):
    packet_bytes: int = 188
    continuity_errors: int | None
    transport_errors: int | None
    sync_errors: int | None = None
    pids: list[Pid] | None
    delay_factor_ms: float | None
    media_loss_rate: float | None
    media_loss_rate_max: float | None


class Content(Model):
    """What the flow's payload showed at one place, as `mcastperf inspect` would tell it."""

    peak_1ms_bps: float | None = None
    peak_100ms_bps: float | None = None
    rtp: Rtp | None = None
    ts: TransportStream | None = None
    content_warnings: list[Notice] = []

    def why_rtp_loss_is_unknown(self) -> str:
        """Returns the reason, which is empty if the loss is known or the flow is not RTP."""
        codes = ("rtp_wrap", "rtp_jump", "rtp_sources")
        return " ".join(notice.message for notice in self.content_warnings if notice.code in codes)


class Silence(Model):
    """A time in which the source sent nothing, from the flow's first packet."""

    start_s: float
    duration_s: float


class WatchedReceiver(Receiver, Content):
    """A receiver of a program's flow. What its socket dropped was delivered, and is not lost."""

    # Packets that came, and may be another with the same bytes. No timing rests on them.
    ambiguous: int
    # Packets of which it is not even known whether they came. They are not among `sent`.
    uncountable: int
    # Received packets for which the host had no socket. `None` in what an older release stored.
    no_socket: int | None = None


class WatchedTrial(Trial, Content):
    """One flow of a user's program. `payload_bytes` and both rates are the flow's means."""

    kind: Literal["watched"] = "watched"  # type: ignore[assignment]
    # Only the program knows these two.
    pacing_error_us: None = None  # type: ignore[assignment]
    failed_sends: None = None  # type: ignore[assignment]
    source: str
    port: int
    least_payload_bytes: int
    most_payload_bytes: int
    # When the first packet left, after the watch began. Its events count from that packet.
    began_s: float
    # Whether the lab itself held the receivers' memberships.
    joined: bool
    # When the middle packet of each of a receiver's `bins` left.
    bin_times_s: list[float]
    # Whether another flow of its sender to its group has ten times its packets, as beside RTCP.
    is_side_flow: bool = False
    # The 100 longest. `None` in what an older release stored.
    silences: list[Silence] | None = None
    # The file of its departures.
    records: str | None = None
    receivers: list[WatchedReceiver] = Field(min_length=1)  # type: ignore[assignment]

    def receiver(self, name: object) -> WatchedReceiver:
        return {receiver.name: receiver for receiver in self.receivers}[str(name)]

    def rename_files(self, rename: Callable[[str], str]) -> None:
        super().rename_files(rename)
        self.records = self.records and rename(self.records)

    def conditions(self) -> str:
        return self.model_dump_json(include={*OF_ANY_TRIAL, "sender", "group", "port", "joined"})
