"""The table of the variants, with which the report opens."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcastlab.analysis.cases import Case, Coverage, flattened, placements_of, worst_loss
from mcastlab.analysis.costs import Cost
from mcastlab.analysis.estimates import estimate_of
from mcastlab.analysis.variant_trials import VariantTrials
from mcastlab.report.tables.grid import TableCell
from mcastlab.report.text.numbers import show_estimate, show_latency, show_value, span, span_us
from mcastlab.report.text.phrases import TOO_FEW, covered_share, range_words
from mcastlab.results import AnyTrial
from mcastlab.results.metrics import (
    CHANNEL_CHANGE,
    LOSS,
    MEAN_STRETCH,
    MEDIAN,
    MOST_STRESS,
    WORST_OUTAGE,
    Metric,
    is_above_one,
)
from mcastlab.spec.units import show_share

# A sentence names no more variants than this.
MOST_NAMED = 3
# Where every case has at least this factor, the factor says more than the difference.
_MANY_TIMES = 1.5
_BOUND_ASSUMES = (
    "Where no packet was lost, “under” gives the exact one-sided 95 % bound. It allows for the "
    "links' bursts and for churn, and otherwise assumes that packets are lost independently."
)


@dataclass(frozen=True)
class Opening:
    sentence: str
    # By heading, then by variant.
    columns: dict[str, dict[str, TableCell]]
    caption: str = ""

    @property
    def variants(self) -> list[str]:
        return list(next(iter(self.columns.values()), ()))


def _show_span(values: Sequence[float], metric: Metric) -> str:
    if metric.unit == "µs":
        return span_us(values)
    if (metric is WORST_OUTAGE and len(values) > 1) or not (metric.is_timing or min(values)):
        return f"up to {show_value(max(values), metric.unit)}" if max(values) else "none"
    return span(values, metric.unit)


def summed_up(cases: Sequence[Case], metric: Metric) -> str:
    """Formats the estimate of one case, or the range of several cases' estimates."""
    coverage = Coverage(cases, metric)
    if not coverage.is_enough:
        return TOO_FEW
    estimates = [estimate for case in cases if (estimate := estimate_of(metric, case.trials))]
    if not estimates:
        return "n/a"
    if all(estimate.is_bound for estimate in estimates):
        return show_estimate(max(estimates, key=lambda bound: bound.high or 0), metric.unit)
    is_open = metric is WORST_OUTAGE and any(
        trial.ended_in_an_outage(receiver)
        for trial in coverage.kept_trials
        for receiver in trial.receivers
    )
    means = [estimate.mean for estimate in estimates]
    if is_open:
        # Its length is then that of the rest of the trial, and no property of the network.
        return f"{span(means, metric.unit)} or more (a trial ended first)"
    if len(means) > 1 or not means[0]:
        return _show_span(means, metric)
    only = estimates[0]
    return show_latency(only) if metric is MEDIAN else show_estimate(only, metric.unit)


def _cell(cases: Sequence[Case], metric: Metric) -> TableCell:
    aside = flattened(Coverage(cases, metric).set_aside)
    values = metric.values(aside, valid=False)
    shown = values and _show_span(values, metric)
    if values and not any(values):
        shown = show_value(0, metric.unit)
    elif values and metric is LOSS:
        shown = f"up to {show_share(worst_loss(aside))} at a receiver"
    return TableCell(summed_up(cases, metric), note=f"set aside: {shown}" if shown else "")


def validity_cell(trials: Sequence[AnyTrial], lacking: int = 0) -> TableCell:
    """Counts the valid trials. `lacking` is the number of cases that only other variants ran."""
    valid, timed = sum(trial.valid for trial in trials), sum(trial.is_sound for trial in trials)
    notes = [f"{timed:,} for timings"] if timed < valid else []
    if lacking:
        notes.append(f"{lacking:,} cases not run" if lacking > 1 else "one case not run")
    return TableCell(f"{valid:,} of {len(trials):,}", note=", ".join(notes))


def _cost_cell(cost: Cost | None) -> TableCell:
    if not (cost and cost.cases):
        return TableCell("not compared" if cost else "baseline")
    if not cost.difference:
        return TableCell(TOO_FEW)
    share = f"in {covered_share(cost.coverage, 'pairs')}" if cost.coverage.set_aside else ""
    difference = show_latency(cost.difference, signed=True)
    if cost.factor and (is_many_times(cost) or cost.needs_factor):
        note = f"{difference}, {share}" if share else difference
        return TableCell(show_estimate(cost.factor, "times"), note=note)
    return TableCell(difference, note=share)


def is_many_times(cost: Cost) -> bool:
    return bool(cost.factor) and min(cost.factors_by_case) >= _MANY_TIMES


def _has_other_than(run: VariantTrials, metric: Metric, usual: float | None) -> bool:
    values = (metric.value(trial) for trial in run.all_trials)
    return any(value not in (None, usual) for value in values)


def table_columns(run: VariantTrials) -> dict[str, dict[str, TableCell]]:
    def column(metric: Metric) -> dict[str, TableCell]:
        return {name: _cell(cases, metric) for name, cases in run.cases.items()}

    def validity(cases: Sequence[Case]) -> TableCell:
        trials = [trial for case in cases for trial in case.trials]
        return validity_cell(trials, lacking=run.case_count - len({case.key for case in cases}))

    columns = {
        "Valid trials": {name: validity(cases) for name, cases in run.cases.items()},
        LOSS.label: column(LOSS),
        MEDIAN.label: column(MEDIAN),
    }
    if run.latency_costs:
        base = run.baselines[0]
        costs = {name: _cost_cell(run.latency_costs.get((base, name))) for name in run.cases}
        columns[f"Latency against {base}"] = costs
    if _has_other_than(run, WORST_OUTAGE, 0):
        columns["Longest outage"] = column(WORST_OUTAGE)
    # Where stress and stretch are 1 for all, that follows from the topology, and is no finding.
    is_shown = {
        CHANNEL_CHANGE: _has_other_than(run, CHANNEL_CHANGE, None),
        MOST_STRESS: any(is_above_one(MOST_STRESS.value(trial)) for trial in run.all_trials),
        MEAN_STRETCH: _has_other_than(run, MEAN_STRETCH, 1),
    }
    return columns | {metric.label: column(metric) for metric in is_shown if is_shown[metric]}


def table_caption(run: VariantTrials, columns: dict[str, dict[str, TableCell]]) -> str:
    count = run.case_count
    has_repeats = any(len(case.repeats) > 1 for case in run.all_cases)
    places = {(scenario.topology, scenario.conditions) for scenario in run.scenarios}
    conditions = {conditions for _, conditions in places}
    is_varied = len(places) > len({topology for topology, _ in places})
    under = f", under {len(conditions)} sets of conditions" if is_varied else ""
    extent = range_words(run.all_trials)
    said = [f"Measured on {extent}{under}. Loss and latency are means over the receivers."]
    if count > 1:
        said.append(
            f"One network with one traffic is a case, and there are {count:,}. A range or a bound "
            "holds over the valid ones."
        )
        if any(cost.difference for cost in run.latency_costs.values()):
            said.append("A difference is the mean over them, and a factor the geometric mean.")
    drawn = placements_of(run.all_cases)
    if len(drawn) > 1:
        said.append(
            f"Intervals are at 95 %. In one over cases, each of the {len(drawn):,} sampled "
            "placements counts once, however often it was repeated."
        )
    elif has_repeats:
        said.append("Intervals are at 95 %, over trials.")
    elif any(
        cost.needs_factor or (cost.difference and cost.difference.margin)
        for cost in run.latency_costs.values()
    ):
        said.append(
            "No case was repeated, so the 95 % intervals come from the spread of the cases."
        )
    else:
        said.append("No trial was repeated, so there are no intervals.")
    if len(drawn) == 1:
        said.append("The figures hold for this one placement of receivers and peers on the graph.")
    if any(cell.text.startswith("under") for cell in columns[LOSS.label].values()):
        said.append(_BOUND_ASSUMES)
    return " ".join(said)
