"""Assertions on a trial, for your own tests. A failure says where the packets stopped, and why."""

import math
from collections.abc import Iterable

from mcastlab.errors import InputError, choose
from mcastlab.results import Latency, Receiver, Trial
from mcastlab.spec import units

Names = Iterable[object] | None


def _receivers(trial: Trial, names: Names) -> list[Receiver]:
    known = [receiver.name for receiver in trial.receivers]
    wanted = known if names is None else names if isinstance(names, list | tuple | set) else [names]
    return [trial.receiver(choose("each receiver", str(name), known)) for name in wanted]


def _conclude(trial: Trial, faults: dict[str, str], *, needs_timing: bool = False) -> None:
    """A figure that is not valid meets no assertion."""
    __tracebackhide__ = True
    is_sound = trial.valid and (trial.timing_valid or not needs_timing)
    if is_sound and not faults:
        return
    lines = [
        f"trial {trial.id} ({trial.topology}, {trial.mode} by {trial.forwarder})"
        + (" is not valid" if not is_sound else "")
        + ":"
    ]
    lines += [f"{name}: {fault}" for name, fault in faults.items()]
    lines += [
        f"diagnosis: {finding.message}"
        for finding in trial.diagnosis
        if faults.keys() & set(finding.receivers) or not finding.receivers
    ]
    lines += [f"warning: {warning.message}" for warning in trial.warnings]
    raise AssertionError("\n  ".join(lines))


def assert_delivered(trial: Trial, receivers: Names = None) -> None:
    """Every packet came, once and intact."""
    __tracebackhide__ = True
    counted = ("lost", "duplicates", "corrupt")
    crashed = {event.node for event in trial.events if event.kind == "crash"}
    faults = {
        receiver.name: ", ".join(
            f"{getattr(receiver, name):,} {name}" for name in counted if getattr(receiver, name)
        )
        + f" of {receiver.sent:,}"
        for receiver in _receivers(trial, receivers)
        if (not receiver.sent and receiver.name not in crashed)
        or any(getattr(receiver, name) for name in counted)
    }
    _conclude(trial, faults)


def assert_loss(
    trial: Trial, *, at_most: str = "100%", at_least: str = "0%", receivers: Names = None
) -> None:
    __tracebackhide__ = True
    least, most = units.fraction(at_least), units.fraction(at_most)
    faults = {
        receiver.name: f"lost {units.show_share(receiver.loss)}, not from {at_least} to {at_most}"
        for receiver in _receivers(trial, receivers)
        if receiver.loss is None or not least <= receiver.loss <= most
    }
    _conclude(trial, faults)


def assert_latency(
    trial: Trial,
    *,
    at_most: str = "24h",
    at_least: str = "0s",
    of: str = "p99",
    receivers: Names = None,
) -> None:
    """`of` is a field of `latency_us`, such as "p50" or "max"."""
    __tracebackhide__ = True
    least, most = units.seconds(at_least) * 1e6, units.seconds(at_most) * 1e6
    values = {
        receiver.name: getattr(receiver.latency_us, choose("of", of, Latency.model_fields))
        for receiver in _receivers(trial, receivers)
    }
    faults = {
        name: f"{of} latency is {units.show_number(value, 1)} µs, not from {at_least} to {at_most}"
        for name, value in values.items()
        if value is None or not least <= value <= most
    }
    _conclude(trial, faults, needs_timing=True)


def assert_outage(
    trial: Trial, *, at_most: str | None = None, at_least: str = "0s", receivers: Names = None
) -> None:
    """Bounds each receiver's longest outage, which is 0 s if it never lost three packets in a row."""
    __tracebackhide__ = True
    least, most = units.seconds(at_least), math.inf if at_most is None else units.seconds(at_most)
    wanted = f"{at_least} or more" if at_most is None else f"from {at_least} to {at_most}"
    faults = {}
    for receiver in _receivers(trial, receivers):
        if not least <= (outage_s := trial.longest_outage_s(receiver)) <= most:
            faults[receiver.name] = (
                f"its longest outage is {units.show_time(outage_s)}, not {wanted}"
            )
        elif at_most is not None and trial.ended_in_an_outage(receiver):
            faults[receiver.name] = "its outage had not ended with the trial"
    _conclude(trial, faults)


def assert_unwanted(trial: Trial, *, at_most: int = 0, hosts: Names = None) -> None:
    """Bounds the packets that reached each end host while it was no member."""
    __tracebackhide__ = True
    if trial.bystanders is None:
        raise InputError(f"trial {trial.id} is from a release that counted no unwanted packets.")
    counts = trial.unwanted()
    wanted = (
        counts if hosts is None else hosts if isinstance(hosts, list | tuple | set) else [hosts]
    )
    names = [choose("each host with a count", str(name), counts) for name in wanted]
    faults = {
        name: f"{counts[name]:,} unwanted packets, not at most {at_most:,}"
        for name in names
        if counts[name] > at_most
    }
    _conclude(trial, faults)
