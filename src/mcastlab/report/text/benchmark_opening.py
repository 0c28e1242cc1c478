"""The opening of a run that has only benchmarks, or tests between nodes."""

from collections.abc import Sequence

from mcastlab.analysis.estimates import Estimate
from mcastlab.analysis.scenarios import variant_ranks, variants_of
from mcastlab.report.tables.grid import TableCell
from mcastlab.report.tables.variants import MOST_NAMED, Opening, validity_cell
from mcastlab.report.text.numbers import show_estimate, show_value
from mcastlab.report.text.phrases import TOO_FEW, and_list, topology_words
from mcastlab.results import AnyTrial, BenchmarkMetric, BenchmarkTrial, Results


def _show_rate(metrics: Sequence[BenchmarkMetric]) -> str:
    values = [metric.value for metric in metrics if metric.value is not None]
    estimate = Estimate.of(values)
    if not (estimate and len(values) == len(metrics)):
        return TOO_FEW
    if any(metric.at_least for metric in metrics):
        return f"at least {show_value(min(values), metrics[0].unit)}"
    return show_estimate(estimate.within(0), metrics[0].unit)


def lossless_rates(results: Results) -> dict[str, dict[str, str]]:
    """Returns what the throughput benchmarks found, by payload and place, and then by variant."""
    grouped: dict[str, dict[str, list[BenchmarkMetric]]] = {}
    for _, variant, trial in variants_of({"": results}):
        if isinstance(trial, BenchmarkTrial) and trial.kind == "throughput":
            for metric in trial.metrics:
                if metric.name == "rate":
                    subject = f"{metric.subject} on {trial.topology}"
                    grouped.setdefault(subject, {}).setdefault(variant, []).append(metric)
    return {
        subject: {variant: _show_rate(metrics) for variant, metrics in variants.items()}
        for subject, variants in grouped.items()
    }


def opening_without_streams(results: Results) -> Opening:
    own: list[AnyTrial] = [*results.benchmarks, *results.pair_trials]
    if not own:
        return Opening("No measurement was finished.", {})
    ids = {trial.id for trial in own}
    trials: dict[str, list[AnyTrial]] = {name: [] for name in variant_ranks({"": results})}
    for _, name, trial in variants_of({"": results}):
        if trial.id in ids:
            trials[name].append(trial)
    trials = {name: ran for name, ran in trials.items() if ran}
    columns = {"Forwarder": {name: TableCell(ran[0].forwarder) for name, ran in trials.items()}}
    # A benchmark judges each of its steps, and is itself valid all but by definition.
    if results.pair_trials or not all(trial.is_sound for trial in own):
        columns["Valid trials"] = {name: validity_cell(ran) for name, ran in trials.items()}
    rates = lossless_rates(results)
    for subject in list(rates)[:MOST_NAMED]:
        cells = {name: TableCell(rates[subject].get(name, "n/a")) for name in trials}
        columns[f"Lossless rate, {subject}"] = cells
    if rates:
        subject, first = next(iter(rates.items()))
        listed = and_list([f"{rate} with {name}" for name, rate in first.items()])
        is_bounded = any(
            "at least" in rate for by_variant in rates.values() for rate in by_variant.values()
        )
        caption = "“At least” marks a search that ended at the machine's limit, or at its own."
        return Opening(
            f"The highest rate without loss, for {subject}, was {listed}.",
            columns,
            caption if is_bounded else "",
        )
    kinds = and_list(list(dict.fromkeys(trial.kind.replace("_", " ") for trial in own)))
    where = topology_words(trial.topology for trial in own)
    return Opening(f"This run measured {kinds} on {where}, and each has its table.", columns)
