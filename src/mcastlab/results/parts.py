"""What trials of several kinds have."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from mcastlab.spec.impairment import Impairment
from mcastlab.spec.model import Model, unless_set
from mcastlab.spec.modes import Mode

# The remarks that tell of something that the user named and the lab did not measure.
UNMEASURED = (
    *("silent_group", "silent_sender", "idle_receiver", "flow_limit", "not_udp"),
    *("data_by_unicast", "events_not_reached", "event_without_traffic"),
    *("kill_without_effect", "no_samples", "unmeasured_host"),
)
# The warnings that leave a trial valid.
REMARKS = (
    *("tree_changed", "tree_differs", "slow_route", "routes_changed", "reroute_model"),
    *("unrouted_group", "capture", "no_relay_on_path"),
    *("slow_program", "low_ttl", "ambiguous", "no_member", "other_source", "unwatched"),
    *("unicast", "source_silent", "no_socket", *UNMEASURED),
    "no_second_cpu",
    "unequal_buffers",
)


class Notice(Model):
    code: str
    message: str
    # Of a remark in `UNMEASURED`: the group or the node that it is about.
    subject: str | None = unless_set(None)


class Latency(Model):
    min: float | None = None
    p50: float | None = None
    mean: float | None = None
    p90: float | None = None
    p99: float | None = None
    p999: float | None = None
    max: float | None = None
    trimmed_mean: float | None = None


class Spread(Model):
    """The distribution of some values. Percentiles are without interpolation."""

    count: int
    min: float
    p50: float
    mean: float
    p90: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self | None:
        if not (ordered := sorted(values)):
            return None
        count = len(ordered)
        ranked = {f"p{share}": ordered[-(-count * share // 100) - 1] for share in (50, 90, 99)}
        mean = round(fmean(ordered), 6)
        return cls(count=count, min=ordered[0], mean=mean, max=ordered[-1], **ranked)


class LatencyWithLoss(Model):
    p50: float | None
    p90: float | None
    p99: float | None


class Ipdv(Model):
    min: float | None
    max: float | None
    mean_absolute: float | None


class Clock(Model):
    """How far the receiver's clock was ahead. That has been taken off each latency."""

    offset_us: float
    error_us: float | None
    # Between physical hosts, what the bound rests on: "frames", "chrony" or "ptp".
    source: str | None = None


class ArrivalInterval(Model):
    start_s: float
    goodput_bps: float
    density_pps: float
    smoothed_delay_us: float | None


class Histogram(Model):
    upper_us: list[float] = []
    counts: list[int] = []


class Bins(Model):
    sent: list[int] = []
    received: list[int] = []
    mean_latency_us: list[float | None] = []
    max_latency_us: list[float | None] = []


@dataclass(frozen=True)
class Figures:
    """The headline of one receiver, size or test, for thresholds and tables."""

    subject: str
    goodput_bps: float | None
    loss: float | None
    latency_us: Latency
    is_round_trip: bool = False


class ReceiverStats(Model):
    """What mcastperf reports of one stream at one receiver. A new figure needs only its field here."""

    sent: int
    received: int
    lost: int
    late: int
    duplicates: int
    replicated: int
    reordered: int
    reorder_extent: int
    reorder_late_us: float | None
    corrupt: int | None
    foreign: int | None
    receiver_drops: int | None
    checksum_errors: int | None
    loss_periods: int
    longest_loss_period: int
    loss_period_distance: float | None
    lost_per_group: list[int] = []
    goodput_bps: float | None
    jitter_us: float | None
    jitter_mean_us: float | None
    clock: Clock | None
    latency_us: Latency
    latency_with_loss_us: LatencyWithLoss
    pdv_us: Latency
    ipdv_us: Ipdv
    wait_s: float
    histogram: Histogram = Histogram()
    bins: Bins = Bins()
    intervals: list[ArrivalInterval] = []
    warnings: list[Notice] = []

    @property
    def loss(self) -> float | None:
        return self.lost / self.sent if self.sent else None

    @property
    def clock_was_set(self) -> bool:
        return any(warning.code == "clock_step" for warning in self.warnings)


class _ReceiverPlace(Model):
    name: str
    hops: int


class Reception(ReceiverStats, _ReceiverPlace):
    """A receiver's figures, with its place in the network."""

    def figures(self) -> Figures:
        return Figures(self.name, self.goodput_bps, self.loss, self.latency_us)


class PacingError(Model):
    p50: float
    p99: float
    max: float


class CpuLoad(Model):
    """Shares of the CPUs that the lab may use, from 0 to 1, while the sender ran."""

    cpus: int
    mean: float
    peak: float
    saturated: bool
    # Time for which a CPU quota held the lab's processes back.
    throttled_s: float | None = None
    # Time for which a hypervisor took a CPU away, in pauses long enough to be seen.
    paused_s: float | None = None
    # CPU time that processes outside the lab took.
    outside_s: float | None = None
    # Per daemon, by "node/program": time on a CPU, and time spent waiting for one.
    daemon_cpu_s: dict[str, float] = {}
    daemon_wait_s: dict[str, float] = {}
    # The forwarders and impairers that needed all of one CPU.
    busy_daemons: list[str] = []
    # What it took to send one packet and to forward it to all receivers.
    per_packet_us: float | None = None
    # Why that could not be counted.
    per_packet_note: str | None = None


class LinkState(Model):
    """One direction of a link that is impaired or down."""

    source: str
    target: str
    impairment: Impairment
    down: bool = False


class Event(Model):
    """A change to the network while a trial ran."""

    at_s: float
    kind: str
    # Set for a receiver's or a daemon's.
    node: str | None = None
    # Set for a link's: its two ends.
    link: tuple[str, str] | None = None
    # Set for a join or a leave that names one.
    group: str | None = None
    # Set for `impair`: what that direction of the link does from then on.
    impairment: Impairment | None = None
    message: str


# The fields that trials must share to repeat each other: of any kind, and of the lab's own traffic.
OF_ANY_TRIAL = (
    *("kind", "variant", "forwarder", "plan"),
    *("impairments", "killed", "interventions", "background"),
)
_OF_THE_TRAFFIC = (
    *("sender", "group", "groups", "feeds", "step_of", "ttl", "count", "payload_bytes"),
    *("intended_pps", "client", "servers", "options"),
)


class AnyTrial(Model):
    id: str
    kind: str
    repeat: int = 0
    topology: str
    # Empty only in what an older release stored, until `Results` has read it.
    variant: str = ""
    mode: Mode
    forwarder: str
    # The router that was its rendezvous point, if the forwarder has a use for one.
    rendezvous: str | None = None
    plan: str
    machine: str
    started: str
    valid: bool = False
    timing_valid: bool = False
    warnings: list[Notice] = []
    cpu: CpuLoad
    impairments: list[LinkState] = []
    events: list[Event] = []
    background: list[str] = []
    # The nodes whose forwarder had been killed when it began.
    killed: list[str] = []
    # The messages of those events that a user caused meanwhile, and no topology planned.
    interventions: list[str] = []
    # Which of the command's measurements it belongs to.
    cell: str | None = None
    attempt: int = 1
    # For a trial that is not sound: what disturbed the machine from outside the lab, if anything.
    spoiled_by: str | None = None

    @property
    def is_sound(self) -> bool:
        """Whether both its counts and its timings can be trusted."""
        return self.valid and self.timing_valid

    @property
    def doubts(self) -> list[Notice]:
        """The warnings that say why it is not sound."""
        return [warning for warning in self.warnings if warning.code not in REMARKS]

    def rename_files(self, rename: Callable[[str], str]) -> None:
        """Replaces the name of each of its files in the run's folder."""

    def figures(self) -> list[Figures]:
        raise NotImplementedError

    def conditions(self) -> str:
        """Returns a text that is equal for trials that repeat each other."""
        return self.model_dump_json(include={*OF_ANY_TRIAL, *_OF_THE_TRAFFIC})
