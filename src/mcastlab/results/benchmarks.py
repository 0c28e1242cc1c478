"""The outcome of one of RFC 3918's benchmarks, which rests on several multicast trials."""

from typing import Literal

from mcastlab.results.parts import AnyTrial, Figures
from mcastlab.spec.model import Model

BenchmarkKind = Literal["throughput", "mixed", "latency", "join_delay", "groups"]


class BenchmarkMetric(Model):
    name: str
    # What it is of: a payload, a receiver or a number of groups.
    subject: str
    unit: str
    value: float | None
    # The search ended at the machine's limit or at its own, and not at the network's.
    at_least: bool = False
    # Why there is no value, or why it is only a bound.
    reason: str | None = None
    # Whether that reason lies in the machine, and not in the network or the settings.
    by_machine: bool = False


class BenchmarkTrial(AnyTrial):
    kind: BenchmarkKind
    metrics: list[BenchmarkMetric]
    # The ids of the multicast trials that it ran.
    steps: list[str] = []

    def metric(self, name: str, subject: str | None = None) -> BenchmarkMetric:
        return next(
            metric
            for metric in self.metrics
            if metric.name == name and subject in (None, metric.subject)
        )

    def figures(self) -> list[Figures]:
        return []
