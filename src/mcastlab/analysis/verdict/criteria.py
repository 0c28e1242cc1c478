"""The figures that a threshold can bound, and how each is read from a trial."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mcastlab.results import AnyTrial, BenchmarkTrial, Receiver, Trial, WatchedTrial
from mcastlab.results.checks import CheckedMetric
from mcastlab.results.failures import harms, is_failure
from mcastlab.spec import units


@dataclass(frozen=True)
class SubjectFigure:
    """The figure of one receiver, host, size or test."""

    subject: str
    value: float | None
    # Why there is no value, or why the true one may be larger.
    reason: str = ""
    is_at_least: bool = False
    perhaps_up_to: float = 0
    # Whether the machine is to blame for that.
    by_machine: bool = False
    # What to say of a miss, where the value alone would not do.
    fault: str = ""


# `None` for a kind of trial that has no such figure. A receiver that was owed nothing has none.
Figures = list[SubjectFigure] | None


@dataclass(frozen=True)
class Criterion:
    stored_as: CheckedMetric
    title: str
    show: Callable[[float], str]
    read_trial: Callable[[AnyTrial], Figures] = lambda trial: None
    is_timing: bool = False
    # The benchmark that has it, the name of its metric there, and that metric's unit in ours.
    benchmark: str | None = None
    metric: str = ""
    scale: float = 1

    def read(self, trial: AnyTrial) -> Figures:
        if isinstance(trial, BenchmarkTrial):
            return self._read_benchmark(trial) if trial.kind == self.benchmark else None
        # A benchmark's steps go on until they fail.
        return None if isinstance(trial, Trial) and trial.step_of else self.read_trial(trial)

    def _read_benchmark(self, trial: BenchmarkTrial) -> Figures:
        names = (self.metric, f"{self.metric} under load")
        # One that could not run at all has only a metric that says why.
        stand_in = trial.metrics[0].model_copy(update={"name": self.metric, "value": None})
        return [
            SubjectFigure(
                metric.subject + metric.name.removeprefix(self.metric),
                None if metric.value is None else metric.value * self.scale,
                (metric.reason or "").rstrip("."),
                is_at_least=metric.at_least,
                by_machine=metric.by_machine,
            )
            for metric in [each for each in trial.metrics if each.name in names] or [stand_in]
        ]


def _owed(trial: Trial) -> list[Receiver]:
    return [receiver for receiver in trial.receivers if receiver.sent]


def _loss(trial: AnyTrial) -> Figures:
    if isinstance(trial, Trial):
        return [SubjectFigure(receiver.name, receiver.loss) for receiver in _owed(trial)]
    return [SubjectFigure(each.subject, each.loss, "nothing was sent") for each in trial.figures()]


def _latency(field: str, trial: AnyTrial) -> Figures:
    latencies = (
        {receiver.name: receiver.latency_us for receiver in _owed(trial)}
        if isinstance(trial, Trial)
        else {each.subject: each.latency_us for each in trial.figures()}
    )
    return [
        SubjectFigure(subject, getattr(latency, field), "too few packets arrived and were timed")
        for subject, latency in latencies.items()
    ]


def _faulty_packets(trial: AnyTrial) -> Figures:
    def figure(receiver: Receiver) -> SubjectFigure:
        counts = {name: getattr(receiver, name) or 0 for name in ("lost", "duplicates", "corrupt")}
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        fault = f"{listed} of {receiver.sent:,}"
        return SubjectFigure(receiver.name, sum(counts.values()), fault=fault)

    return list(map(figure, _owed(trial))) if isinstance(trial, Trial) else None


def _untimed_failure_s(trial: Trial, receiver: Receiver) -> float:
    """How long a failure may have lasted that cost too few packets to be an outage."""
    gap_s = 1 / trial.intended_pps
    lengths_s = [end_s - event.at_s for event, end_s in harms(trial.events) if is_failure(event)]
    if lengths_s and receiver.longest_loss_period:
        return min(max(lengths_s), receiver.longest_loss_period * gap_s)
    return max((length_s for length_s in lengths_s if length_s < gap_s), default=0)


def _outage(trial: Trial, receiver: Receiver) -> SubjectFigure:
    name, longest_s = receiver.name, receiver.longest_outage_s
    if isinstance(trial, WatchedTrial) and trial.is_side_flow and not longest_s:
        # The large flow beside it times each failure far better than its one or two lost packets.
        return SubjectFigure(name, longest_s)
    if trial.ended_in_an_outage(receiver) or not receiver.received:
        return SubjectFigure(name, longest_s, "it had not ended with the trial", is_at_least=True)
    if longest_s:
        return SubjectFigure(name, longest_s)
    reason = "the stream is too slow to time this failure"
    return SubjectFigure(name, longest_s, reason, perhaps_up_to=_untimed_failure_s(trial, receiver))


def _outages(trial: AnyTrial) -> Figures:
    return [_outage(trial, each) for each in _owed(trial)] if isinstance(trial, Trial) else None


def _unwanted(trial: AnyTrial) -> Figures:
    if not isinstance(trial, Trial):
        return None
    if trial.bystanders is None:
        return [SubjectFigure("all hosts", None, "the release that stored it counted none")]
    joined = "a program had joined there, so make that host a receiver"
    doubtful = "they cannot be told from those that it was owed"
    return [
        *(SubjectFigure(host.name, host.unwanted, joined) for host in trial.bystanders),
        *(SubjectFigure(host.name, host.unwanted, doubtful) for host in trial.receivers),
    ]


def _slowest_changes(trial: AnyTrial) -> Figures:
    if not isinstance(trial, Trial):
        return None
    slowest: dict[str, SubjectFigure] = {}
    changes = trial.channel_changes.changes if trial.channel_changes else []
    for change in sorted(changes, key=lambda each: (each.time_ms is None, each.time_ms)):
        reason = f"the change to {change.joined} brought no packet"
        slowest[change.receiver] = SubjectFigure(change.receiver, change.time_ms, reason)
    return sorted(slowest.values(), key=lambda figure: figure.subject)


def _show_ms(time_ms: float) -> str:
    return units.show_time(time_ms / 1e3)


def latency(field: str) -> Criterion:
    """`field` is one of `latency_us`."""
    return Criterion(
        "p99_us",
        f"{field} latency",
        lambda time_us: units.show_time(time_us / 1e6),
        partial(_latency, field),
        is_timing=True,
        benchmark="latency",
        metric=f"{field} latency",
    )


LOSS = Criterion(
    "loss", "loss", units.show_share, _loss, benchmark="groups", metric="loss", scale=0.01
)
P99 = latency("p99")
DELIVERY = Criterion("loss", "delivery", "{:,.0f}".format, _faulty_packets)
OUTAGE = Criterion("outage_s", "the longest outage", units.show_time, _outages)
UNWANTED = Criterion("unwanted", "the number of unwanted packets", "{:,.0f}".format, _unwanted)
CHANNEL_CHANGE = Criterion(
    "channel_change_ms", "the slowest channel change", _show_ms, _slowest_changes, is_timing=True
)
RATE = Criterion(
    "pps", "the lossless rate", "{:,.0f} packets/s".format, benchmark="throughput", metric="rate"
)
JOIN_DELAY = Criterion(
    "join_delay_ms",
    "join delay",
    _show_ms,
    is_timing=True,
    benchmark="join_delay",
    metric="join delay",
)
