"""How many groups get through, and how well a fixed load does as they grow in number."""

from dataclasses import replace
from ipaddress import ip_address
from itertools import count, takewhile

from mcastlab.errors import LabError
from mcastlab.measure.rfc3918.search import Failure, highest
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.stream.commands import Flow
from mcastlab.results import BenchmarkMetric
from mcastlab.spec.benchmark import BenchmarkSettings

_PPS = 2000.0


def consecutive(first: str, number: int) -> list[str]:
    return [str(ip_address(first) + index) for index in range(number)]


def _forwarding(
    runner: Runner, flow: Flow, settings: BenchmarkSettings, pps: float
) -> list[BenchmarkMetric]:
    trial = runner.trial(flow, settings.traffic(settings.payloads[0], pps))
    worst = max(trial.receivers, key=lambda receiver: receiver.lost)
    median = max(receiver.latency_us.p50 or 0 for receiver in trial.receivers) or None
    rate = worst.received / worst.sent * (trial.offered_pps or pps)
    figures = (
        ("forwarding rate", "packets/s", rate, trial.valid),
        ("loss", "%", 100 * (worst.loss or 0), trial.valid),
        ("median latency", "µs", median, trial.is_sound),
    )
    subject = f"{flow.groups:,} groups" if flow.groups > 1 else "1 group"
    return [
        BenchmarkMetric(
            name=name,
            subject=subject,
            unit=unit,
            value=value if is_sound else None,
            reason=None if is_sound else trial.doubts[0].message,
            by_machine=not is_sound,
        )
        for name, unit, value, is_sound in figures
    ]


def group_metrics(
    runner: Runner, flow: Flow, settings: BenchmarkSettings, lossless_pps: float | None
) -> list[BenchmarkMetric]:
    """Finds the most groups, and loads several numbers of them with half the lossless rate."""
    plan, most = runner.context.network.plan, settings.max_groups
    if not runner.context.forwarder.follows_joins:
        most = len(list(takewhile(plan.groups.__contains__, consecutive(flow.group, most))))

    def attempt(groups: float) -> Failure | None:
        try:
            runner.probe(replace(flow, groups=int(groups)))
        except LabError as error:
            runner.context.network.check_daemons()
            return Failure(str(error).partition("\n")[0], by_machine=False)
        finally:
            runner.leave(replace(flow, groups=int(groups)))
        return None

    found = highest(attempt, 1, 1, most, whole=True)
    reason = found.failure.reason if found.failure else "No more were tried."
    metrics = [
        BenchmarkMetric(
            name="capacity",
            subject="all receivers",
            unit="groups",
            value=found.best or 0,
            at_least=not found.failure,
            reason=reason,
        )
    ]
    pps = (
        lossless_pps / 2 if lossless_pps else min(settings.max_pps, _PPS / runner.timeout_scale**2)
    )
    if capacity := int(found.best or 0):
        fewer = takewhile(lambda groups: groups < capacity, (4**power for power in count()))
        for groups in (*fewer, capacity):
            metrics += _forwarding(runner, replace(flow, groups=groups), settings, pps)
            runner.leave(replace(flow, groups=groups))
    return metrics
