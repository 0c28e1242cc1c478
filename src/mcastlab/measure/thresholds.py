"""Holds a trial against the thresholds. A figure that is not valid meets none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from mcastlab.results import AnyTrial, BenchmarkTrial, Check, Figures, Metric, Trial, WatchedTrial
from mcastlab.results.run import CheckedMetric
from mcastlab.spec import units
from mcastlab.spec.thresholds import Thresholds

Outcome = Literal["met", "missed", "not_valid"]


@dataclass(frozen=True)
class Quantity:
    stored_as: CheckedMetric
    title: str
    show: Callable[[float], str]
    # The benchmark that has it, the name of its metric there, and that metric's unit in ours.
    benchmark: str | None = None
    metric: str | None = None
    scale: float = 1
    is_a_minimum: bool = False


_LOSS = Quantity("loss", "loss", units.show_share, "groups", "loss", scale=0.01)
_P99 = Quantity(
    "p99_us", "p99 latency", lambda us: units.show_time(us / 1e6), "latency", "p99 latency"
)
_RATE = Quantity(
    "pps", "the lossless rate", "{:,.0f} packets/s".format, "throughput", "rate", is_a_minimum=True
)
_JOIN = Quantity(
    "join_delay_ms", "join delay", lambda ms: units.show_time(ms / 1e3), "join_delay", "join delay"
)
_OUTAGE = Quantity("outage_s", "the longest outage", units.show_time)
_UNWANTED = Quantity("unwanted", "the number of unwanted packets", "{:,.0f}".format)
_CHANGE = Quantity(
    "channel_change_ms", "the slowest channel change", lambda ms: units.show_time(ms / 1e3)
)


def limits_of(thresholds: Thresholds) -> dict[Quantity, float]:
    """The thresholds that are set, each in the unit in which it is stored."""
    given = {
        _LOSS: thresholds.max_loss,
        _P99: thresholds.max_p99_s and round(thresholds.max_p99_s * 1e6, 3),
        _RATE: thresholds.min_pps,
        _JOIN: thresholds.max_join_delay_s and round(thresholds.max_join_delay_s * 1e3, 6),
        _OUTAGE: thresholds.max_outage_s,
        _UNWANTED: thresholds.max_unwanted,
        _CHANGE: thresholds.max_channel_change_s
        and round(thresholds.max_channel_change_s * 1e3, 6),
    }
    return {quantity: limit for quantity, limit in given.items() if limit is not None}


def _compare(quantity: Quantity, value: float, limit: float) -> tuple[Outcome, str]:
    is_missed = value < limit if quantity.is_a_minimum else value > limit
    side = "under" if quantity.is_a_minimum else "over"
    words = f"{quantity.show(value)} is {side if is_missed else 'within'} the limit of {quantity.show(limit)}"
    return "missed" if is_missed else "met", words


def _not_valid(trial: AnyTrial) -> tuple[Outcome, str]:
    reasons = ", ".join(warning.code for warning in trial.doubts)
    return "not_valid", f"rests on a trial that is not valid ({reasons})"


def _only_at_least(quantity: Quantity, value: float, reason: str) -> tuple[Outcome, str]:
    return "not_valid", f"is only known to be at least {quantity.show(value)} ({reason})"


def _judge_figures(
    trial: AnyTrial, figures: Figures, quantity: Quantity, limit: float
) -> tuple[float | None, Outcome, str]:
    value = figures.loss if quantity is _LOSS else figures.latency_us.p99
    # Latency at a load that was not offered says nothing either, so it needs valid counts too.
    if not (trial.valid if quantity is _LOSS else trial.is_sound):
        return value, *_not_valid(trial)
    if value is None:
        return None, "missed", "is unknown, because nothing arrived or this test has no such figure"
    return value, *_compare(quantity, value, limit)


def _judge_metric(
    trial: BenchmarkTrial, metric: Metric, quantity: Quantity, limit: float
) -> tuple[float | None, Outcome, str]:
    reason = (metric.reason or "").rstrip(".")
    if metric.value is None:
        return None, "not_valid", f"is unknown ({reason})"
    value = metric.value * quantity.scale
    if quantity is _JOIN and not trial.is_sound:
        return value, *_not_valid(trial)
    outcome, words = _compare(quantity, value, limit)
    if outcome == "missed" and metric.at_least:
        return value, *_only_at_least(quantity, value, reason)
    return value, outcome, words


def _of_a_stream(trial: Trial, quantity: Quantity) -> Iterator[tuple[str, float | None]]:
    """Each subject's figure. `None` is one that has no end."""
    if quantity is _OUTAGE:
        owed = (receiver for receiver in trial.receivers if receiver.sent)
        yield from ((receiver.name, trial.longest_outage_s(receiver)) for receiver in owed)
    elif quantity is _UNWANTED:
        yield from trial.unwanted().items()
    elif quantity is _CHANGE and trial.channel_changes:
        times_ms: dict[str, list[float | None]] = {}
        for change in trial.channel_changes.changes:
            times_ms.setdefault(change.receiver, []).append(change.time_ms)
        for name, each in times_ms.items():
            yield name, None if None in each else max(time_ms or 0 for time_ms in each)


def _judge_stream(
    trial: Trial, subject: str, value: float | None, quantity: Quantity, limit: float
) -> tuple[float | None, Outcome, str]:
    if not (trial.is_sound if quantity is _CHANGE else trial.valid):
        return value, *_not_valid(trial)
    if value is None:
        return None, "missed", "never brought a packet"
    outcome, words = _compare(quantity, value, limit)
    if (
        quantity is _OUTAGE
        and outcome == "met"
        and trial.ended_in_an_outage(trial.receiver(subject))
    ):
        return value, *_only_at_least(quantity, value, "the trial ended first")
    return value, outcome, words


def _verdicts(
    trial: AnyTrial, limits: dict[Quantity, float]
) -> Iterator[tuple[str, Quantity, tuple[float | None, Outcome, str]]]:
    if isinstance(trial, BenchmarkTrial):
        for quantity, limit in limits.items():
            if trial.kind == quantity.benchmark:
                # One that could not run at all has only a metric that says why.
                metrics = [metric for metric in trial.metrics if metric.name == quantity.metric]
                for metric in metrics or [trial.metrics[0].model_copy(update={"value": None})]:
                    yield metric.subject, quantity, _judge_metric(trial, metric, quantity, limit)
    # A benchmark's steps go on until they fail.
    elif not (isinstance(trial, Trial) and trial.step_of):
        is_partial = isinstance(trial, WatchedTrial) or bool(trial.events)
        receivers = trial.receivers if isinstance(trial, Trial) and is_partial else []
        owed_nothing = {receiver.name for receiver in receivers if not receiver.sent}
        # A flow that nobody was owed must not meet a threshold for lack of a check.
        if len(owed_nothing) == len(receivers) and isinstance(trial, WatchedTrial):
            owed_nothing.clear()
        for figures in (each for each in trial.figures() if each.subject not in owed_nothing):
            for quantity in filter(limits.__contains__, (_LOSS, _P99)):
                yield (
                    figures.subject,
                    quantity,
                    _judge_figures(trial, figures, quantity, limits[quantity]),
                )
        if isinstance(trial, Trial):
            for quantity, limit in limits.items():
                for subject, value in _of_a_stream(trial, quantity):
                    yield subject, quantity, _judge_stream(trial, subject, value, quantity, limit)


def check_thresholds(trial: AnyTrial, thresholds: Thresholds) -> list[Check]:
    limits = limits_of(thresholds)
    return [
        Check(
            trial=trial.id,
            receiver=subject,
            metric=quantity.stored_as,
            limit=limits[quantity],
            value=value,
            outcome=outcome,
            message=f"trial {trial.id} ({trial.variant or trial.mode}), {subject}: {quantity.title} {words}.",
        )
        for subject, quantity, (value, outcome, words) in _verdicts(trial, limits)
    ]
