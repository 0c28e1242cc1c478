"""Assertions on trials, for your own tests. A failure says where the packets stopped, and why."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from mcastlab.analysis.verdict import criteria
from mcastlab.analysis.verdict.bounds import Bound, in_unit
from mcastlab.analysis.verdict.checking import Judgement, judge
from mcastlab.errors import InputError, choose
from mcastlab.results import Latency, Trial
from mcastlab.results.checks import verdict_of
from mcastlab.spec import units
from mcastlab.spec.thresholds import packet_count


class _Watch(Protocol):
    @property
    def trials(self) -> Sequence[Trial]: ...


Trials = Trial | Sequence[Trial] | _Watch
Names = Iterable[object] | None


def _listed(given: Trials) -> Sequence[Trial]:
    if isinstance(given, Trial):
        return [given]
    trials = getattr(given, "trials", given)
    if not (isinstance(trials, Sequence) and all(isinstance(each, Trial) for each in trials)):
        raise InputError("an assertion takes a multicast trial, a list of them, or a watch.")
    return trials


def _chosen(names: Names, known: Collection[str], what: str) -> list[str] | None:
    if names is None:
        return None
    several = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not several:
        raise InputError(f"no {what} is named, so there is nothing to check.")
    return [choose(f"each {what}", str(name), known) for name in several]


def _explain(trial: Trial, faults: Sequence[Judgement]) -> list[str]:
    heading = f"trial {trial.id} ({trial.topology}, {trial.mode} by {trial.forwarder})"
    is_void = faults[0].bound.doubt(trial) is not None
    subjects = {fault.subject for fault in faults}
    return [
        heading + (" is not valid:" if is_void else ":"),
        *(f"  {fault.subject}: {fault.words}" for fault in faults),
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
    if verdict_of([each.outcome for each in judgements], is_complete=True) == "passed":
        return
    faults = [each for each in judgements if each.outcome != "met"]
    lines = [fault.words for fault in faults if fault.trial is None]
    for trial in trials:
        if own := [fault for fault in faults if fault.trial is trial]:
            lines += _explain(trial, own)
    raise AssertionError("\n".join(lines))


def _assert_at_receivers(given: Trials, bound: Bound, names: Names) -> None:
    """Without names, each receiver that has not crashed must have been owed a packet."""
    __tracebackhide__ = True
    trials = _listed(given)
    known = list(dict.fromkeys(each.name for trial in trials for each in trial.receivers))
    crashed = {event.node for trial in trials for event in trial.events if event.kind == "crash"}
    only = _chosen(names, known, "receiver") if trials else None
    required = only or [name for name in known if name not in crashed]
    _assert(trials, replace(bound, only=only, required=required))


def _seconds(time: str | None, per_second: float = 1) -> float | None:
    return None if time is None else in_unit(units.seconds(time), per_second)


def assert_delivered(trial: Trials, receivers: Names = None) -> None:
    """Every packet came, once and intact."""
    __tracebackhide__ = True
    _assert_at_receivers(trial, Bound(criteria.DELIVERY, most=0), receivers)


def assert_loss(
    trial: Trials, *, at_most: str = "100%", at_least: str = "0%", receivers: Names = None
) -> None:
    __tracebackhide__ = True
    bound = Bound(criteria.LOSS, units.fraction(at_most), units.fraction(at_least))
    _assert_at_receivers(trial, bound, receivers)


def assert_latency(
    trial: Trials,
    *,
    at_most: str | None = None,
    at_least: str = "0s",
    of: str = "p99",
    receivers: Names = None,
) -> None:
    """`of` is a field of `latency_us`, such as "p50" or "max"."""
    __tracebackhide__ = True
    criterion = criteria.latency(choose("of", of, Latency.model_fields))
    bound = Bound(criterion, _seconds(at_most, 1e6), _seconds(at_least, 1e6))
    _assert_at_receivers(trial, bound, receivers)


def assert_outage(
    trial: Trials, *, at_most: str | None = None, at_least: str = "0s", receivers: Names = None
) -> None:
    """Bounds each receiver's longest outage."""
    __tracebackhide__ = True
    bound = Bound(criteria.OUTAGE, _seconds(at_most), _seconds(at_least))
    _assert_at_receivers(trial, bound, receivers)


def assert_unwanted(trial: Trials, *, at_most: int = 0, hosts: Names = None) -> None:
    """Bounds the packets that reached each end host while it was no member."""
    __tracebackhide__ = True
    trials = _listed(trial)
    known = {figure.subject for each in trials for figure in criteria.UNWANTED.read(each) or ()}
    only = _chosen(hosts, sorted(known), "end host") if trials else None
    _assert(trials, Bound(criteria.UNWANTED, packet_count(at_most), only=only))
