"""The highest rate at which every receiver gets every packet, alone and mixed with unicast."""

from mcastlab.backends.pipes import Conversation
from mcastlab.measure.mcastperf import SenderStats
from mcastlab.measure.rfc3918.search import Failure, SearchResult, highest
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.stream.commands import BESIDE_PORT, Flow, Stream
from mcastlab.measure.stream.testers import Testers
from mcastlab.results import BenchmarkMetric, Trial
from mcastlab.results.parts import ReceiverStats
from mcastlab.spec import units
from mcastlab.spec.benchmark import BenchmarkSettings
from mcastlab.spec.limits import MAX_TTL

_START_PPS, _LEAST_PPS = 2000.0, 10.0
# A stream that takes this much longer to arrive than to leave has been filling a queue.
_STRETCH = 0.02


def judge(trial: Trial, tolerance: float) -> Failure | None:
    if not trial.valid:
        return Failure(trial.doubts[0].message, by_machine=True)
    worst = max(trial.receivers, key=lambda receiver: receiver.loss or 0)
    if (worst.loss or 0) > tolerance:
        where = f" {trial.diagnosis[0].message}" if trial.diagnosis else ""
        return Failure(
            f"{worst.name} lost {units.show_share(worst.loss)}.{where}", by_machine=False
        )
    jitter_s = 2 * sum(
        link.impairment.jitter_s + link.impairment.delay_s * bool(link.impairment.reorder)
        for link in trial.impairments
    )
    longest_s = trial.sent / (trial.offered_pps or trial.intended_pps) * (1 + _STRETCH) + jitter_s
    for receiver in trial.receivers:
        bits = 8 * trial.payload_bytes * receiver.received
        if receiver.goodput_bps and bits / receiver.goodput_bps > longest_s:
            reason = f"A queue on the way to {receiver.name} was growing."
            return Failure(reason, by_machine=not trial.timing_valid)
    return None


def _judge_unicast(
    sender_stats: SenderStats,
    receiver_stats: dict[str, ReceiverStats],
    trial: Trial,
    tolerance: float,
) -> Failure | None:
    for warnings in (sender_stats.warnings, *(stats.warnings for stats in receiver_stats.values())):
        if warnings:
            return Failure(warnings[0].message, by_machine=True)
    for name, stats in receiver_stats.items():
        if stats.lost > tolerance * stats.sent:
            reason = f"{name} lost {stats.lost:,} unicast packets."
            return Failure(reason, by_machine=not trial.timing_valid)
    return None


class RateSearch:
    def __init__(
        self, runner: Runner, flow: Flow, settings: BenchmarkSettings, payload: int
    ) -> None:
        self._runner, self._flow, self._settings, self._payload = runner, flow, settings, payload
        self._receivers = len(runner.context.network.plan.named("receiver"))

    def _alone(self, pps: float) -> Failure | None:
        trial = self._runner.trial(self._flow, self._settings.traffic(self._payload, pps))
        return judge(trial, self._settings.tolerance)

    def _mixed(self, pps: float) -> Failure | None:
        return self._runner.context.retrying(lambda: self._attempt_mixed(pps))

    def _attempt_mixed(self, pps: float) -> Failure | None:
        """Sends half the packets to the group, and shares half among the receivers by unicast."""
        network, settings = self._runner.context.network, self._settings
        beside = self._runner.conditions(
            self._flow, settings.traffic(self._payload, pps / 2 / self._receivers)
        )
        with Testers(
            network, Stream(network.plan, self._flow, BESIDE_PORT, by_unicast=True)
        ) as testers:
            testers.start_receivers(lambda name: beside.waiting(name).arguments())
            senders: list[Conversation] = []
            trial = self._runner.attempt(
                self._flow,
                settings.traffic(self._payload, pps / 2),
                beside=lambda: senders.append(
                    testers.start_sender(beside.traffic, MAX_TTL, beside.time_limit_s)
                ),
            )
            (sender_stats,) = testers.results(SenderStats, senders, 2 * beside.time_limit_s)
            testers.tell_sent(sender_stats)
            receiver_stats = testers.receiver_stats(10 * beside.longest_delay_s)
        return judge(trial, settings.tolerance) or _judge_unicast(
            sender_stats, receiver_stats, trial, settings.tolerance
        )

    def run(self, *, is_mixed: bool) -> SearchResult:
        settings = self._settings
        idle = self._runner.conditions(self._flow, settings.traffic(self._payload, _LEAST_PPS))
        # A short trial might pass by luck.
        expected = max(idle.predictor.expect(path).loss or 0 for path in idle.paths.values())
        if expected > settings.tolerance:
            reason = f"The links are set to lose {units.show_share(expected)} at any rate. Give a tolerance above that."
            return SearchResult(None, Failure(reason, by_machine=False))
        most = min(
            settings.max_pps,
            self._runner.context.network.most_records / self._receivers / settings.duration_s,
        )
        start = _START_PPS / self._runner.timeout_scale**2
        return highest(self._mixed if is_mixed else self._alone, start, _LEAST_PPS, most)


def rate_metrics(found: SearchResult, payload: int) -> list[BenchmarkMetric]:
    at_least = found.best is not None and (found.failure is None or found.failure.by_machine)
    reason = found.failure.reason if found.failure else "The search went no higher."
    return [
        BenchmarkMetric(
            name=name,
            subject=f"{payload} B",
            unit=unit,
            value=found.best and round(found.best * factor, 3),
            at_least=at_least,
            reason=reason,
            by_machine=bool(found.failure and found.failure.by_machine),
        )
        for name, unit, factor in (("rate", "packets/s", 1), ("goodput", "Mbit/s", payload * 8e-6))
    ]
