"""The report's first sentence."""

from collections import Counter
from collections.abc import Sequence
from operator import neg

from mcastlab.analysis.cases import Case, Coverage, worst_loss
from mcastlab.analysis.costs import Cost
from mcastlab.analysis.counting import packets_owed
from mcastlab.analysis.estimates import Estimate
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import by_rank, entries_of
from mcastlab.analysis.variant_trials import VariantTrials
from mcastlab.report.tables.grid import TableCell
from mcastlab.report.tables.variants import (
    MOST_NAMED,
    Opening,
    is_many_times,
    summed_up,
    table_caption,
    table_columns,
    validity_cell,
)
from mcastlab.report.text.numbers import show_estimate, show_latency, show_value
from mcastlab.report.text.phrases import (
    TOO_FEW,
    and_list,
    covered_share,
    rate_words,
    topology_words,
)
from mcastlab.results import AnyTrial, BenchmarkMetric, BenchmarkTrial, Results
from mcastlab.results.metrics import LOSS, MEDIAN, WORST_OUTAGE, Metric
from mcastlab.spec.units import show_share


def _change(variant: str, cost: Cost, base: str = "") -> str:
    """Says how a variant changed latency. `base` is empty if the sentence has named it already."""
    coverage, difference = cost.coverage, cost.difference
    if not difference:
        return f"{TOO_FEW} with {variant}"
    factor = cost.factor
    if not (factor or difference).direction:
        shown = show_estimate(factor, "times") if factor and cost.needs_factor else None
        words = f"not clearly different ({shown or show_latency(difference, signed=True)})"
        link = "than"
    elif factor and (is_many_times(cost) or cost.needs_factor):
        words, link = f"{show_estimate(factor, 'times')} as high", "as"
    elif difference.direction > 0:
        words, link = f"{show_latency(difference)} higher", "than"
    else:
        words, link = f"{show_latency(difference.mapped(neg))} lower", "than"
    against = f" {link} with {base}" if base else ""
    return f"{words} with {variant}{against}{_reach(coverage, 'pairs')}"


def _reach(coverage: Coverage, noun: str = "trials") -> str:
    if not (coverage.set_aside and coverage.is_enough):
        return ""
    rates = "" if coverage.is_complete else rate_words(coverage.lowest_rates(), ", complete up to ")
    return f" (in {covered_share(coverage, noun)}{rates})"


def _shared(measured: dict[str, list[Case]]) -> dict[str, list[Case]]:
    """Returns each variant's cases that all variants measured, and so may stand side by side."""
    uses = Counter(key for cases in measured.values() for key in {case.key for case in cases})
    return {
        name: [case for case in cases if uses[case.key] == len(measured)]
        for name, cases in measured.items()
    }


def _figure_clause(run: VariantTrials, subject: str, metric: Metric) -> str:
    """States a figure for each variant, or for the best and the worst of many."""
    coverages = {name: Coverage(cases, metric) for name, cases in run.cases.items()}
    known = [name for name, coverage in coverages.items() if coverage.is_enough]
    cases, scope = dict(run.cases), ""
    shared = _shared({name: coverages[name].measured for name in known})
    if any(len(shared[name]) < len(coverages[name].measured) for name in known):
        if count := len(shared[known[0]]):
            cases |= shared
            scope = f" (in the {count:,} of {run.case_count:,} cases that each of them measured)"
        else:
            scope = " (in different cases)"

    def figure(name: str) -> str:
        # For counts, the sentence ends with what was set aside.
        reach = _reach(coverages[name]) if metric.is_timing and not scope else ""
        return f"{summed_up(cases[name], metric)} with {name}{reach}"

    def most(name: str) -> float:
        return max(metric.values(Coverage(cases[name], metric).kept_trials), default=0)

    if len(cases) <= MOST_NAMED:
        return f"{subject} was {and_list([figure(name) for name in cases])}{scope}"
    if not known:
        return f"{subject} was {TOO_FEW}"
    ends = [figure(name) for name in dict.fromkeys([min(known, key=most), max(known, key=most)])]
    return f"{subject} was {_best_and_worst(ends, len(known), len(cases))}{scope}"


def _best_and_worst(parts: Sequence[str], known: int, total: int) -> str:
    best = f"{parts[0]} at best, and " if len(parts) > 1 else ""
    return f"{best}{parts[-1]} at worst" + (
        f", of the {known} in {total} variants measured" if known < total else ""
    )


def _latency_clause(run: VariantTrials) -> str:
    base = run.baselines[0]
    costs = {
        other: cost
        for (first, other), cost in run.latency_costs.items()
        if first == base and cost.cases
    }
    if not costs:
        if not any(receiver.received for trial in run.all_trials for receiver in trial.receivers):
            return "no packet arrived"
        return _figure_clause(run, "median latency", MEDIAN)
    means = {name: cost.difference.mean for name, cost in costs.items() if cost.difference}
    if not means:
        has_any = any(cost.coverage.kept for cost in costs.values())
        subject = "too few pairs of trials have" if has_any else "no pair of trials has"
        return f"{subject} valid timings to compare latency"
    if len(costs) == 1:
        return f"median latency was {_change(*next(iter(costs.items())), base)}"
    if len(costs) > MOST_NAMED and len(means) > 1:
        ranked = sorted(means, key=means.__getitem__)
        ends = [_change(name, costs[name]) for name in (ranked[0], ranked[-1])]
        return f"median latency against {base} was {_best_and_worst(ends, len(means), len(costs))}"
    changes = [_change(name, cost) for name, cost in costs.items()]
    return f"median latency against {base} was {and_list(changes)}"


def _loss_clause(run: VariantTrials) -> str:
    trials = run.all_trials
    valid, void = ([trial for trial in trials if trial.valid == wanted] for wanted in (True, False))
    has_enough = [coverage.is_enough for coverage in run.counts.values()]
    if not any(has_enough):
        words = "too few trials are valid to tell loss"
    elif worst_loss(valid) or not all(has_enough):
        words = _figure_clause(run, "loss", LOSS)
    elif not packets_owed(valid):
        words = "no receiver was owed a packet"
    elif void:
        words = "no valid trial lost a packet"
    else:
        words = f"no packet was lost ({summed_up(run.all_cases, LOSS)})"
    if not void:
        return words
    if lossy := sum(bool(worst_loss([trial])) for trial in void):
        which = f"the {len(void):,} trials" if len(void) > 1 else "the one trial"
        which = f"{lossy:,} of {which}" if lossy < len(void) else which
        return f"{words}, but {which} set aside lost up to {show_share(worst_loss(void))}"
    return f"{words}, with {len(void):,} of {len(trials):,} trials set aside"


def _main_clause(run: VariantTrials) -> str:
    if any(WORST_OUTAGE.values(trial for trial in run.all_trials if trial.has_outage_lists)):
        # That is what such a run is about. The table has its latency.
        return _figure_clause(run, "the longest outage", WORST_OUTAGE)
    return _latency_clause(run)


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
    found = collect(
        (f"{metric.subject} on {entry.trial.topology}", (entry.variant, metric))
        for entry in entries_of({"": results}, BenchmarkTrial)
        for metric in entry.trial.metrics
        if entry.trial.kind == "throughput" and metric.name == "rate"
    )
    return {
        subject: {variant: _show_rate(metrics) for variant, metrics in collect(rates).items()}
        for subject, rates in found.items()
    }


def _opening_without_streams(results: Results) -> Opening:
    """Opens a run that has only benchmarks, or tests between nodes."""
    every: list[AnyTrial] = [*results.benchmarks, *results.pair_trials]
    if not every:
        return Opening("No measurement was finished.", {})
    entries = by_rank(entries_of({"": results}, AnyTrial))
    trials = collect((entry.variant, entry.trial) for entry in entries)
    columns = {"Forwarder": {name: TableCell(ran[0].forwarder) for name, ran in trials.items()}}
    # A benchmark judges each of its steps, and is itself valid all but by definition.
    if results.pair_trials or not all(trial.is_sound for trial in every):
        columns["Valid trials"] = {name: validity_cell(ran) for name, ran in trials.items()}
    if not (rates := lossless_rates(results)):
        kinds = and_list(list(dict.fromkeys(trial.kind.replace("_", " ") for trial in every)))
        where = topology_words(trial.topology for trial in every)
        return Opening(f"This run measured {kinds} on {where}, and each has its table.", columns)
    for subject in list(rates)[:MOST_NAMED]:
        cells = {name: TableCell(rates[subject].get(name, "n/a")) for name in trials}
        columns[f"Lossless rate, {subject}"] = cells
    subject, first = next(iter(rates.items()))
    listed = and_list([f"{rate} with {name}" for name, rate in first.items()])
    sentence = f"The highest rate without loss, for {subject}, was {listed}."
    is_bounded = any("at least" in rate for found in rates.values() for rate in found.values())
    caption = "“At least” marks a search that ended at the machine's limit, or at its own."
    return Opening(sentence, columns, caption if is_bounded else "")


def opening(run: VariantTrials) -> Opening:
    if not run.cases:
        return _opening_without_streams(run.results)
    topologies = (
        (run.results.plans[trial.plan].backbone or trial.topology).partition(",")[0]
        for trial in run.all_trials
    )
    sentence = f"On {topology_words(topologies)}, {_main_clause(run)}; {_loss_clause(run)}."
    columns = table_columns(run)
    return Opening(sentence, columns, table_caption(run, columns))
