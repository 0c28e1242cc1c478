"""Trials between a client and servers. Their own fields are those that the tester prints."""

from collections.abc import Callable
from typing import Literal

from mcastlab.results.parts import AnyTrial, Figures, Histogram, Latency, PacingError, Reception
from mcastlab.spec.model import Model


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


class PairTrial(AnyTrial):
    client: str
    servers: list[str]
    options: list[str]
    # The files that the tester wrote into the run's folder.
    files: list[str] = []

    def rename_files(self, rename: Callable[[str], str]) -> None:
        self.files = list(map(rename, self.files))

    @property
    def title(self) -> str:
        return " ".join([self.kind, f"{self.client}-{','.join(self.servers)}", *self.options])

    def most_lost(self) -> int:
        """Returns the packets, requests, frames or connections that the worst receiver lost."""
        raise NotImplementedError


class TcpRates(Model):
    send_bps: float | None = None
    receive_bps: float | None = None
    rtt_us: Latency = Latency()


class TcpCounts(Model):
    completed: int
    network_errors: int
    data_errors: int
    interrupted: int


class TcpInterval(TcpRates, TcpCounts):
    start_s: float
    end_s: float
    in_flight: int
    streams: list[TcpRates]


class TcpPath(Model):
    mtu: int
    mss: int
    local_window_bytes: int
    remote_window_bytes: int


class TcpTrial(PairTrial, TcpRates, TcpCounts):
    kind: Literal["tcp"] = "tcp"
    pattern: str
    verified: bool
    rate_bps: float | None
    block_bytes: list[int]
    path: TcpPath | None
    duration_s: float
    goodput_bps: float
    sent_bytes: int
    received_bytes: int
    retransmits: int
    most_in_flight: int
    cpu_share: float
    intervals: list[TcpInterval]

    def most_lost(self) -> int:
        return self.network_errors + self.data_errors

    def figures(self) -> list[Figures]:
        failed = self.most_lost()
        loss = _share(failed, failed + self.completed + self.interrupted)
        return [Figures("connections", self.goodput_bps, loss, self.rtt_us, is_round_trip=True)]


class Acknowledged(Model):
    receiver: str
    acknowledged: int
    rtt_us: Latency


class UdpTrial(PairTrial):
    kind: Literal["udp"] = "udp"
    payload_bytes: int
    intended_pps: float | None
    offered_pps: float | None
    poisson: bool
    gso: bool
    sent: int
    failed_sends: int
    duration_s: float
    pacing_error_us: PacingError | None
    convergence_s: float
    acknowledgements: list[Acknowledged]
    receivers: list[Reception]

    def most_lost(self) -> int:
        return max((receiver.lost for receiver in self.receivers), default=0)

    def figures(self) -> list[Figures]:
        return [receiver.figures() for receiver in self.receivers]


class RequestCase(Model):
    protocol: str
    bytes: int | None
    url: str | None
    sent: int
    answered: int
    lost: int
    network_errors: int
    data_errors: int
    rtt_us: Latency
    first_byte_us: Latency
    histogram: Histogram

    @property
    def loss(self) -> float | None:
        return _share(self.sent - self.answered, self.sent)

    @property
    def title(self) -> str:
        return self.protocol if self.bytes is None else f"{self.protocol} {self.bytes} B"


class RequestTrial(PairTrial):
    kind: Literal["rtt", "http"]
    reconnect: bool
    seed: int
    cases: list[RequestCase]

    def most_lost(self) -> int:
        return sum(case.sent - case.answered for case in self.cases)

    def figures(self) -> list[Figures]:
        return [
            Figures(case.title, None, case.loss, case.rtt_us, is_round_trip=True)
            for case in self.cases
        ]


class Frames(Model):
    completed: int
    dropped: int
    repeated: int
    errors: int
    received_bytes: int


class FrameInterval(Frames):
    start_s: float
    end_s: float
    bps: float | None
    streams: int


class MediaConnection(Frames):
    id: str | None
    goodput_bps: float
    unsent_frames: int
    receiver_drops: int
    pdv_us: Latency
    pacing_error_us: PacingError | None
    result: str


class StreamTrial(PairTrial, Frames):
    kind: Literal["stream"] = "stream"
    rate_bps: float
    frame_rate: float
    buffer_depth_s: float
    frame_bytes: int
    frames_per_stream: int
    bytes_per_stream: int
    goodput_bps: float | None
    successful_connections: int
    network_errors: int
    intervals: list[FrameInterval]
    connections: list[MediaConnection]

    def most_lost(self) -> int:
        return self.dropped

    def figures(self) -> list[Figures]:
        loss = _share(self.dropped, self.dropped + self.completed)
        return [Figures("frames", self.goodput_bps, loss, Latency())]


class Iperf3Interval(Model):
    start_s: float
    end_s: float
    goodput_bps: float


class Iperf3Trial(PairTrial):
    """A test as iperf3's receiving end saw it. The kernels counted `packets` and `lost`."""

    kind: Literal["iperf3"] = "iperf3"
    protocol: str
    duration_s: float
    goodput_bps: float
    retransmits: int | None
    packets: int | None
    lost: int | None
    jitter_us: float | None
    cpu_share: float
    intervals: list[Iperf3Interval]

    def most_lost(self) -> int:
        return self.lost or 0

    def figures(self) -> list[Figures]:
        loss = None if self.lost is None else _share(self.lost, self.packets or 0)
        return [Figures(self.protocol, self.goodput_bps, loss, Latency())]
