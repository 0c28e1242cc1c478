"""Extends the table of metrics by the counters that a run's forwarders declared."""

from collections.abc import Iterable
from functools import cache

from mcastlab.analysis.axes import forwarder_axes, free_column
from mcastlab.plan.model import Plan
from mcastlab.results.metrics import METRICS, Metric, Output


@cache
def _counter(name: str, column: str, title: str) -> Metric:
    def read(trial: object) -> float | None:
        counters: dict[str, float | None] = getattr(trial, "counters", {})
        return counters.get(name)

    return Metric(column, title, read, is_timing=False, of_trial=True)


def metrics_of(plans: Iterable[Plan], output: Output) -> list[Metric]:
    """Returns the metrics that one output reports of a run with these plans."""
    listed = list(plans)
    titles = {name: title for plan in listed for name, title in plan.counter_titles.items()}
    options = {axis.name for unit in ("s", "ms") for axis in forwarder_axes(listed, unit)}
    counters = [
        _counter(name, free_column(name, "counter", options), title)
        for name, title in titles.items()
    ]
    return [metric for metric in (*METRICS, *counters) if output in metric.outputs]
