"""The report's first sentence."""

from collections.abc import Iterator, Sequence
from operator import neg

from mcastlab.analysis.cases import Case, Coverage, worst_loss
from mcastlab.analysis.costs import Cost
from mcastlab.analysis.counting import packets_owed
from mcastlab.analysis.variant_trials import VariantTrials
from mcastlab.report.tables.variants import (
    MOST_NAMED,
    Opening,
    is_many_times,
    summed_up,
    table_caption,
    table_columns,
)
from mcastlab.report.text.benchmark_opening import opening_without_streams
from mcastlab.report.text.numbers import show_estimate, show_latency
from mcastlab.report.text.phrases import (
    TOO_FEW,
    and_list,
    covered_share,
    rate_words,
    topology_words,
)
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


def _shared(run: VariantTrials, names: Sequence[str], metric: Metric) -> dict[str, list[Case]]:
    """Returns each variant's cases that all variants measured, and so may stand side by side."""
    measured = {name: Coverage(run.cases[name], metric).measured for name in names}
    keys = [{case.key for case in cases} for cases in measured.values()]
    return {
        name: [case for case in cases if all(case.key in measured_keys for measured_keys in keys)]
        for name, cases in measured.items()
    }


def _figure_clause(run: VariantTrials, subject: str, metric: Metric) -> str:
    """States a figure for each variant, or for the best and the worst of many."""
    coverages = {name: Coverage(cases, metric) for name, cases in run.cases.items()}
    known = [name for name, coverage in coverages.items() if coverage.is_enough]
    cases, scope = dict(run.cases), ""
    shared = _shared(run, known, metric)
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
        return max(
            (value for case in cases[name] for value in metric.values(case.trials)), default=0
        )

    if len(cases) <= MOST_NAMED:
        return f"{subject} was {and_list([figure(name) for name in cases])}{scope}"
    if not known:
        return f"{subject} was {TOO_FEW}"
    ends = [figure(name) for name in dict.fromkeys([min(known, key=most), max(known, key=most)])]
    return f"{subject} was {_best_and_worst(ends, len(known), len(cases))}{scope}"


def _best_and_worst(parts: Sequence[str], known: int, total: int) -> str:
    words = (
        f"{parts[0]} at best, and {parts[1]} at worst" if len(parts) > 1 else f"{parts[0]} at worst"
    )
    return words + (f", of the {known} in {total} variants measured" if known < total else "")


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
    coverages = [Coverage(cases, LOSS) for cases in run.cases.values()]
    if not any(coverage.is_enough for coverage in coverages):
        words = "too few trials are valid to tell loss"
    elif worst_loss(valid) or not all(coverage.is_enough for coverage in coverages):
        words = _figure_clause(run, "loss", LOSS)
    elif not packets_owed(valid):
        words = "no receiver was owed a packet"
    elif void:
        words = "no valid trial lost a packet"
    else:
        every = [case for cases in run.cases.values() for case in cases]
        words = f"no packet was lost ({summed_up(every, LOSS)})"
    if not void:
        return words
    if lossy := sum(bool(worst_loss([trial])) for trial in void):
        which = f"the {len(void):,} trials" if len(void) > 1 else "the one trial"
        which = f"{lossy:,} of {which}" if lossy < len(void) else which
        return f"{words}, but {which} set aside lost up to {show_share(worst_loss(void))}"
    return f"{words}, with {len(void):,} of {len(trials):,} trials set aside"


def _clauses(run: VariantTrials) -> Iterator[str]:
    valid = [trial for trial in run.all_trials if trial.valid]
    if any(WORST_OUTAGE.values([trial for trial in valid if trial.has_outage_lists])):
        # That is what such a run is about. The table has its latency.
        yield _figure_clause(run, "the longest outage", WORST_OUTAGE)
    else:
        yield _latency_clause(run)
    yield _loss_clause(run)


def opening(run: VariantTrials) -> Opening:
    if not run.cases:
        return opening_without_streams(run.results)
    topologies = (
        (run.results.plans[trial.plan].backbone or trial.topology).partition(",")[0]
        for trial in run.all_trials
    )
    columns = table_columns(run)
    return Opening(
        f"On {topology_words(topologies)}, {'; '.join(_clauses(run))}.",
        columns,
        table_caption(run, columns),
    )
