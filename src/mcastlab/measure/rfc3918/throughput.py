"""The highest rate at which every receiver gets every packet, alone and mixed with unicast."""

from typing import Any

from mcastlab.measure.rfc3918.search import Failure, Found, highest
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.stream.commands import BESIDE_PORT, Flow, Stream
from mcastlab.measure.stream.testers import Testers
from mcastlab.results import BenchmarkMetric, Trial
from mcastlab.spec import units
from mcastlab.spec.benchmark import BenchmarkSettings
from mcastlab.spec.limits import MAX_TTL

_START_PPS, _LEAST_PPS = 2000.0, 10.0
# A stream that takes this much longer to arrive than to leave has been filling a queue.
_STRETCH = 0.02


def judge(trial: Trial, tolerance: float) -> Failure | None:
    if not trial.valid:
        return Failure(trial.doubts[0].message, is_the_machines=True)
    worst = max(trial.receivers, key=lambda receiver: receiver.loss or 0)
    if (worst.loss or 0) > tolerance:
        where = f" {trial.diagnosis[0].message}" if trial.diagnosis else ""
        return Failure(
            f"{worst.name} lost {units.show_share(worst.loss)}.{where}", is_the_machines=False
        )
    jitter_s = 2 * sum(
        link.impairment.jitter_s + link.impairment.delay_s * bool(link.impairment.reorder)
        for link in trial.impairments
    )
    sending_s = trial.sent / (trial.offered_pps or trial.intended_pps)
    for receiver in trial.receivers:
        if (
            receiver.goodput_bps
            and 8 * trial.payload_bytes * receiver.received / receiver.goodput_bps
            > sending_s * (1 + _STRETCH) + jitter_s
        ):
            return Failure(
                f"A queue on the way to {receiver.name} was growing.",
                is_the_machines=not trial.timing_valid,
            )
    return None


def _judge_unicast(
    sent: Any, heard: dict[str, Any], trial: Trial, tolerance: float
) -> Failure | None:
    if warnings := [
        *sent["warnings"],
        *(warning for each in heard.values() for warning in each["warnings"]),
    ]:
        return Failure(warnings[0]["message"], is_the_machines=True)
    for name, counts in heard.items():
        if counts["lost"] > tolerance * counts["sent"]:
            return Failure(
                f"{name} lost {counts['lost']:,} unicast packets.",
                is_the_machines=not trial.timing_valid,
            )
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
        """Half the packets go to the group, and half are shared among the receivers by unicast."""
        network, settings = self._runner.context.network, self._settings
        beside = self._runner.conditions(
            self._flow, settings.traffic(self._payload, pps / 2 / self._receivers)
        )
        with Testers(
            network, Stream(network.plan, self._flow, BESIDE_PORT, by_unicast=True)
        ) as testers:
            testers.start_receivers(beside.waiting_arguments)
            senders: list[Any] = []
            trial = self._runner.attempt(
                self._flow,
                settings.traffic(self._payload, pps / 2),
                beside=lambda: senders.append(
                    testers.start_sender(beside.traffic, MAX_TTL, beside.time_limit_s)
                ),
            )
            (sent,) = testers.results(senders, 2 * beside.time_limit_s)
            heard = testers.conclude(sent, 10 * beside.longest_delay_s)
        return judge(trial, settings.tolerance) or _judge_unicast(
            sent, heard, trial, settings.tolerance
        )

    def run(self, *, is_mixed: bool) -> Found:
        settings = self._settings
        idle = self._runner.conditions(self._flow, settings.traffic(self._payload, _LEAST_PPS))
        # A short trial might pass by luck.
        expected = max(idle.predictor.expect(path).loss or 0 for path in idle.paths.values())
        if expected > settings.tolerance:
            reason = f"The links are set to lose {units.show_share(expected)} at any rate. Give a tolerance above that."
            return Found(None, Failure(reason, is_the_machines=False))
        most = min(
            settings.max_pps,
            self._runner.context.network.most_records / self._receivers / settings.duration_s,
        )
        start = _START_PPS / self._runner.timeout_scale**2
        return highest(self._mixed if is_mixed else self._alone, start, _LEAST_PPS, most)


def rate_metrics(found: Found, payload: int) -> list[BenchmarkMetric]:
    at_least = found.best is not None and (found.failure is None or found.failure.is_the_machines)
    reason = found.failure.reason if found.failure else "The search went no higher."
    return [
        BenchmarkMetric(
            name=name,
            subject=f"{payload} B",
            unit=unit,
            value=found.best and round(found.best * factor, 3),
            at_least=at_least,
            reason=reason,
            by_machine=bool(found.failure and found.failure.is_the_machines),
        )
        for name, unit, factor in (("rate", "packets/s", 1), ("goodput", "Mbit/s", payload * 8e-6))
    ]
