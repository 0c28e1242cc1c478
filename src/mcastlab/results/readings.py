"""Reads the figures that a threshold bounds, where a stored field alone would not tell the truth."""

from dataclasses import dataclass

from mcastlab.results import AnyTrial, BenchmarkTrial, Receiver, Trial, WatchedTrial
from mcastlab.results.failures import harms, is_failure
from mcastlab.results.parts import Figures


@dataclass(frozen=True)
class Readout:
    """The figure of one receiver, host, size or test."""

    subject: str
    value: float | None
    # Why there is no value, or why the true one may be larger.
    reason: str = ""
    is_at_least: bool = False
    perhaps_up_to: float = 0
    # Whether the machine is to blame for the missing or inexact value.
    by_machine: bool = False
    # What to say of a miss, where the value alone would not do.
    fault: str = ""


@dataclass(frozen=True)
class InBenchmark:
    """Where a benchmark has a threshold's figure."""

    kind: str
    name: str
    # The benchmark's unit in that of the threshold.
    scale: float = 1

    def read(self, trial: BenchmarkTrial) -> list[Readout]:
        names = (self.name, f"{self.name} under load")
        # A benchmark that could not run at all has only a figure that says why.
        stand_in = trial.metrics[0].model_copy(update={"name": self.name, "value": None})
        return [
            Readout(
                figure.subject + figure.name.removeprefix(self.name),
                None if figure.value is None else figure.value * self.scale,
                (figure.reason or "").rstrip("."),
                is_at_least=figure.at_least,
                by_machine=figure.by_machine,
            )
            for figure in [found for found in trial.metrics if found.name in names] or [stand_in]
        ]


def owed_receivers(trial: Trial) -> list[Receiver]:
    """Returns the receivers that were owed a packet. The others have no figure."""
    return [receiver for receiver in trial.receivers if receiver.sent]


def _figures(trial: AnyTrial) -> list[Figures]:
    if isinstance(trial, Trial):
        return [receiver.figures() for receiver in owed_receivers(trial)]
    return trial.figures()


def losses(trial: AnyTrial) -> list[Readout]:
    return [Readout(part.subject, part.loss, "nothing was sent") for part in _figures(trial)]


def latencies(field: str, trial: AnyTrial) -> list[Readout]:
    """Reads one field of `latency_us`, such as "p99"."""
    why = "too few packets arrived and were timed"
    return [Readout(part.subject, getattr(part.latency_us, field), why) for part in _figures(trial)]


def faulty_packets(trial: Trial) -> list[Readout]:
    """Counts the packets that did not come once and intact."""

    def reading(receiver: Receiver) -> Readout:
        counts = {name: getattr(receiver, name) or 0 for name in ("lost", "duplicates", "corrupt")}
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        return Readout(receiver.name, sum(counts.values()), fault=f"{listed} of {receiver.sent:,}")

    return list(map(reading, owed_receivers(trial)))


def _untimed_failure_s(trial: Trial, receiver: Receiver) -> float:
    """Returns how long a failure may have lasted that cost too few packets to be an outage."""
    gap_s = 1 / trial.intended_pps
    lengths_s = [end_s - event.at_s for event, end_s in harms(trial.events) if is_failure(event)]
    if lengths_s and receiver.longest_loss_period:
        return min(max(lengths_s), receiver.longest_loss_period * gap_s)
    return max((length_s for length_s in lengths_s if length_s < gap_s), default=0)


def _longest_outage(trial: Trial, receiver: Receiver) -> Readout:
    name, longest_s = receiver.name, receiver.longest_outage_s
    if isinstance(trial, WatchedTrial) and trial.is_side_flow and not longest_s:
        # The large flow beside it times each failure far better than its one or two lost packets.
        return Readout(name, longest_s)
    if trial.ended_in_an_outage(receiver) or not receiver.received:
        return Readout(name, longest_s, "it had not ended with the trial", is_at_least=True)
    if longest_s:
        return Readout(name, longest_s)
    reason = "the stream is too slow to time this failure"
    return Readout(name, longest_s, reason, perhaps_up_to=_untimed_failure_s(trial, receiver))


def longest_outages(trial: Trial) -> list[Readout]:
    return [_longest_outage(trial, receiver) for receiver in owed_receivers(trial)]


def unwanted_packets(trial: Trial) -> list[Readout]:
    if trial.bystanders is None:
        return [Readout("all hosts", None, "the release that stored it counted none")]
    joined = "a program had joined there, so make that host a receiver"
    doubtful = "they cannot be told from those that it was owed"
    return [
        *(Readout(host.name, host.unwanted, joined) for host in trial.bystanders),
        *(Readout(host.name, host.unwanted, doubtful) for host in trial.receivers),
    ]


def slowest_changes(trial: Trial) -> list[Readout]:
    """Reads each receiver's slowest channel change. One that brought no packet is the slowest."""
    slowest: dict[str, Readout] = {}
    changes = trial.channel_changes.changes if trial.channel_changes else []
    for change in sorted(changes, key=lambda change: (change.time_ms is None, change.time_ms)):
        reason = f"the change to {change.joined} brought no packet"
        slowest[change.receiver] = Readout(change.receiver, change.time_ms, reason)
    return sorted(slowest.values(), key=lambda reading: reading.subject)
