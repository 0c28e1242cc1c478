"""Assertions on trials, for your own tests. A failure says where the packets stopped, and why.

Each threshold has one: `--max-channel-change` has `assert_channel_change`, which takes the
arguments of `assert_outage`.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from mcastlab.analysis.verdict import Bound, Judgement, judge
from mcastlab.errors import InputError, choose
from mcastlab.report.text.checks import judgement_words
from mcastlab.results import Latency, Trial, metrics, readings
from mcastlab.results.checks import verdict_of
from mcastlab.results.thresholds import TRIAL_CRITERIA, Criterion
from mcastlab.spec.thresholds import PACKETS
from mcastlab.spec.units import as_list


class _HasTrials(Protocol):
    @property
    def trials(self) -> Sequence[Trial]: ...


Trials = Trial | Sequence[Trial] | _HasTrials
Names = Iterable[object] | None
_DELIVERY = Criterion(
    metrics.LOSS,
    metrics.Threshold("max_faulty", "delivery", unit=PACKETS, read=readings.faulty_packets),
)


def _listed(given: Trials) -> Sequence[Trial]:
    if isinstance(given, Trial):
        return [given]
    trials = getattr(given, "trials", given)
    if not (isinstance(trials, Sequence) and all(isinstance(trial, Trial) for trial in trials)):
        raise InputError("an assertion takes a multicast trial, a list of them, or a watch.")
    return trials


def _chosen(names: Names, known: Collection[str], what: str) -> list[str] | None:
    if names is None:
        return None
    if not (several := as_list(names)):
        raise InputError(f"no {what} is named, so there is nothing to check.")
    return [choose(f"each {what}", str(name), known) for name in several]


def _explain(trial: Trial, faults: Sequence[Judgement]) -> list[str]:
    heading = f"trial {trial.id} ({trial.topology}, {trial.mode} by {trial.forwarder})"
    is_void = faults[0].bound.doubt(trial) is not None
    subjects = {fault.reading.subject for fault in faults}
    return [
        heading + (" is not valid:" if is_void else ":"),
        *(f"  {fault.reading.subject}: {judgement_words(fault)}" for fault in faults),
        *(
            f"  diagnosis: {finding.message}"
            for finding in trial.diagnosis
            if subjects & set(finding.receivers) or not finding.receivers
        ),
        *(f"  warning: {warning.message}" for warning in trial.warnings),
    ]


def _assert(trials: Sequence[Trial], bound: Bound) -> None:
    __tracebackhide__ = True
    judgements = judge(trials, [bound])
    if verdict_of([judgement.outcome for judgement in judgements], is_complete=True) == "passed":
        return
    faults = [judgement for judgement in judgements if judgement.outcome != "met"]
    lines = [judgement_words(fault) for fault in faults if fault.trial is None]
    for trial in trials:
        if own := [fault for fault in faults if fault.trial is trial]:
            lines += _explain(trial, own)
    raise AssertionError("\n".join(lines))


def _assert_within(
    criterion: Criterion,
    trial: Trials,
    *,
    at_most: object = None,
    at_least: object = None,
    receivers: Names = None,
) -> None:
    """Bounds a figure. Without names, each receiver that has not crashed must have the figure."""
    __tracebackhide__ = True
    ends = (None if end is None else criterion.unit.parse(end) for end in (at_most, at_least))
    bound, trials = Bound(criterion, next(ends), next(ends)), _listed(trial)
    known = list(dict.fromkeys(receiver.name for one in trials for receiver in one.receivers))
    crashed = {event.node for one in trials for event in one.events if event.kind == "crash"}
    only = _chosen(receivers, known, "receiver") if trials else None
    if only and criterion.metric.of_trial:
        raise InputError(f"{criterion.title} is of the whole network, not of a receiver.")
    # A receiver need not have changed its channel.
    is_of_all = not (criterion.metric.of_trial or criterion.metric is metrics.SLOWEST_CHANGE)
    required = only or [name for name in known if is_of_all and name not in crashed]
    _assert(trials, replace(bound, only=only, required=required))


def assert_delivered(trial: Trials, receivers: Names = None) -> None:
    """Asserts that every packet came, once and intact."""
    __tracebackhide__ = True
    _assert_within(_DELIVERY, trial, at_most=0, receivers=receivers)


def assert_loss(
    trial: Trials, *, at_most: str = "100%", at_least: str = "0%", receivers: Names = None
) -> None:
    """Bounds each receiver's loss."""
    __tracebackhide__ = True
    criterion = TRIAL_CRITERIA["max_loss"]
    _assert_within(criterion, trial, at_most=at_most, at_least=at_least, receivers=receivers)


def assert_latency(
    trial: Trials,
    *,
    at_most: str | None = None,
    at_least: str = "0s",
    of: str = "p99",
    receivers: Names = None,
) -> None:
    """Bounds each receiver's latency. `of` is a field of `latency_us`, such as "p50" or "max"."""
    __tracebackhide__ = True
    field = choose("of", of, Latency.model_fields)
    criterion = Criterion(metrics.BY_NAME[f"latency_{field}_us"], metrics.latency_threshold(field))
    _assert_within(criterion, trial, at_most=at_most, at_least=at_least, receivers=receivers)


def assert_outage(
    trial: Trials, *, at_most: str | None = None, at_least: str = "0s", receivers: Names = None
) -> None:
    """Bounds each receiver's longest outage."""
    __tracebackhide__ = True
    criterion = TRIAL_CRITERIA["max_outage"]
    _assert_within(criterion, trial, at_most=at_most, at_least=at_least, receivers=receivers)


def assert_unwanted(trial: Trials, *, at_most: int = 0, hosts: Names = None) -> None:
    """Bounds the packets that reached each end host while it was no member."""
    __tracebackhide__ = True
    trials, criterion = _listed(trial), TRIAL_CRITERIA["max_unwanted"]
    known = {reading.subject for one in trials for reading in criterion.read(one) or ()}
    only = _chosen(hosts, sorted(known), "end host") if trials else None
    _assert(trials, Bound(criterion, criterion.unit.parse(at_most), only=only))


def __getattr__(name: str) -> Callable[..., None]:
    """Makes the assertion of a threshold that has none above."""
    for key, criterion in TRIAL_CRITERIA.items():
        if name == f"assert_{key.partition('_')[2]}":
            return partial(_assert_within, criterion)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
