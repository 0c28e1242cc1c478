"""Runs each benchmark, as far as the forwarder has the ability, and records it as one trial."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.measure.mcastperf import SenderStats
from mcastlab.measure.rfc3918.groups import group_metrics
from mcastlab.measure.rfc3918.membership import MembershipTest
from mcastlab.measure.rfc3918.search import SearchResult
from mcastlab.measure.rfc3918.throughput import RateSearch, rate_metrics
from mcastlab.measure.session.context import Observation
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.stream.commands import BESIDE_PORT, Flow, Stream
from mcastlab.measure.stream.testers import Testers
from mcastlab.results import BenchmarkMetric, BenchmarkTrial, Notice, Trial
from mcastlab.results.benchmarks import BenchmarkKind
from mcastlab.spec import limits
from mcastlab.spec.benchmark import MOST_GROUPS, BenchmarkSettings
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.traffic import Traffic

KINDS: tuple[BenchmarkKind, ...] = get_args(BenchmarkKind)
_PROBING_PPS = 500.0
# Of the lossless rate. The lighter loads are for a machine that the first one saturates.
_LOAD_SHARES = (0.5, 0.25, 0.125)
_NO_LOSSLESS_RATE = "There is no lossless rate to take a share of."


def _latency_metrics(trial: Trial, subject: str, suffix: str) -> list[BenchmarkMetric]:
    latencies = [receiver.latency_us for receiver in trial.receivers]
    means = [latency.mean for latency in latencies if latency.mean is not None]
    names = (
        "least latency",
        "mean latency",
        "most latency",
        "spread across receivers",
        "p99 latency",
    )
    values: list[float | None] = [None] * len(names)
    reason: str | None = trial.doubts[0].message if trial.doubts else "A receiver got nothing."
    if trial.is_sound and len(means) == len(latencies):
        reason = None
        values = [
            min(latency.min or 0 for latency in latencies),
            round(sum(means) / len(means), 3),
            max(latency.max or 0 for latency in latencies),
            round(max(means) - min(means), 3),
            max(latency.p99 or 0 for latency in latencies),
        ]
    return [
        BenchmarkMetric(
            name=name + suffix,
            subject=subject,
            unit="µs",
            value=value,
            reason=reason,
            by_machine=not trial.is_sound,
        )
        for name, value in zip(names, values, strict=True)
    ]


def _lacking(reason: str, unit: str, *names: str) -> list[BenchmarkMetric]:
    return [
        BenchmarkMetric(name=name, subject="all receivers", unit=unit, value=None, reason=reason)
        for name in names
    ]


class Suite:
    def __init__(self, runner: Runner, flow: Flow) -> None:
        self._runner, self._context, self._flow = runner, runner.context, flow
        # By payload and settings. Other benchmarks load the network with a share of it.
        self.lossless: dict[tuple[int, BenchmarkSettings], SearchResult] = {}
        self._searched_on: object = None
        self._unused_groups = MOST_GROUPS

    def _forget_outdated_searches(self, kind: BenchmarkKind) -> None:
        """Forgets lossless rates after a change, and for `throughput`, as some changes go unseen."""
        links = self._context.links
        network = links.states(), list(self._context.background), len(links.interventions)
        if kind == "throughput" or network != self._searched_on:
            self.lossless.clear()
        self._searched_on = network

    def _search(self, payload: int, settings: BenchmarkSettings) -> SearchResult:
        if (payload, settings) not in self.lossless:
            self.lossless[payload, settings] = RateSearch(
                self._runner, self._flow, settings, payload
            ).run(is_mixed=False)
        return self.lossless[payload, settings]

    @contextmanager
    def _loaded(self, payload: int, pps: float) -> Iterator[BenchmarkMetric]:
        """Runs a second stream to the same receivers. The metric gets its rate after the block."""
        network = self._context.network
        offered = BenchmarkMetric(name="load", subject=f"{payload} B", unit="packets/s", value=None)
        traffic = Traffic(payload, pps, min(limits.MAX_COUNT, round(pps * limits.MAX_TRIAL_S)))
        self._context.rest()
        self._runner.drop_ageing_members()
        self._runner.wake(self._flow)
        with Testers(network, Stream(network.plan, self._flow, BESIDE_PORT)) as testers:
            testers.start_receivers()
            sender = testers.start_sender(traffic, MAX_TTL, traffic.duration_s)
            testers.unreached(COMMAND_TIMEOUT_S, lambda: None)
            self._context.background.append(
                load := f"{pps:,.0f} packets/s of {payload} B to the same group"
            )
            try:
                yield offered
            finally:
                self._context.background.remove(load)
            sender.process.send_signal(signal.SIGINT)
            (stats,) = testers.results(SenderStats, [sender], COMMAND_TIMEOUT_S)
            offered.value = round(stats.offered_pps or 0.0, 1)

    def _latency(self, payload: int, settings: BenchmarkSettings) -> list[BenchmarkMetric]:
        found, subject = self._search(payload, settings), f"{payload} B"
        pps = min(_PROBING_PPS / self._runner.timeout_scale, (found.best or _PROBING_PPS) / 10)
        traffic = settings.traffic(payload, pps)
        metrics = _latency_metrics(self._runner.trial(self._flow, traffic), subject, "")
        if found.best is None:
            return metrics + _lacking(_NO_LOSSLESS_RATE, "µs", "mean latency under load")
        for share in _LOAD_SHARES:
            with self._loaded(payload, share * found.best) as load:
                trial = self._runner.trial(self._flow, traffic)
            if trial.timing_valid or self._runner.timeout_scale > 1:
                break
        return [*metrics, load, *_latency_metrics(trial, subject, " under load")]

    def _membership(self, suffix: str = "") -> list[BenchmarkMetric]:
        self._unused_groups += limits.MAX_NODES
        return MembershipTest(self._runner, self._flow).run(self._unused_groups, suffix)

    def _join_delay(self, settings: BenchmarkSettings) -> list[BenchmarkMetric]:
        if not self._context.forwarder.follows_joins:
            reason = f"{self._context.forwarder.name} does not follow joins."
            return _lacking(reason, "ms", "join delay", "leave delay")
        payload, metrics = settings.payloads[0], self._membership()
        if (best := self._search(payload, settings).best) is None:
            return metrics + _lacking(_NO_LOSSLESS_RATE, "ms", "join delay under load")
        with self._loaded(payload, _LOAD_SHARES[1] * best) as load:
            loaded = self._membership(" under load")
        return [*metrics, load, *loaded]

    def _metrics_of_payload(
        self, kind: BenchmarkKind, payload: int, settings: BenchmarkSettings
    ) -> list[BenchmarkMetric]:
        if kind == "latency":
            return self._latency(payload, settings)
        if kind == "throughput":
            return rate_metrics(self._search(payload, settings), payload)
        search = RateSearch(self._runner, self._flow, settings, payload)
        return rate_metrics(search.run(is_mixed=True), payload)

    def _metrics(self, kind: BenchmarkKind, settings: BenchmarkSettings) -> list[BenchmarkMetric]:
        is_unicast = self._context.network.plan.mode == "unicast"
        match kind:
            case "mixed" if is_unicast:
                return _lacking("All of its traffic is unicast.", "packets/s", "rate")
            case "throughput" | "mixed" | "latency":
                return [
                    metric
                    for payload in settings.payloads
                    for metric in self._metrics_of_payload(kind, payload, settings)
                ]
            case "join_delay":
                return self._join_delay(settings)
            case "groups" if is_unicast:
                return _lacking("Unicast has no groups.", "groups", "capacity")
        known = self.lossless.get((settings.payloads[0], settings))
        return group_metrics(self._runner, self._flow, settings, known.best if known else None)

    def run(self, kind: BenchmarkKind, settings: BenchmarkSettings) -> BenchmarkTrial:
        recorder, observation = self._context.recorder, Observation(self._context)
        earlier = len(recorder.results.trials)
        self._forget_outdated_searches(kind)
        with recorder.labelling(step_of=kind):
            metrics = self._metrics(kind, settings)
        trial = observation.finish(observation.load()).make_trial(
            BenchmarkTrial,
            id=recorder.next_id(),
            kind=kind,
            metrics=metrics,
            steps=[trial.id for trial in recorder.results.trials[earlier:]],
            valid=True,
            timing_valid=not recorder.results.environment.emulated_cpu,
        )
        if trial.interventions:
            changes = "; ".join(trial.interventions)
            reason = f"The network was changed during the benchmark: {changes}."
            trial.valid = False
            trial.warnings.append(Notice(code="changed_meanwhile", message=reason))
            for metric in trial.metrics:
                metric.value, metric.at_least, metric.reason = None, False, reason
        if not trial.timing_valid:
            message = "The CPU is emulated, so times say nothing of real hardware."
            trial.warnings.append(Notice(code="emulated_cpu", message=message))
        recorder.add_trial(trial)
        return trial
