"""The report's CSV tables, tidy: one observation a row, and one variable a column."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict

from mcastlab.analysis import axes
from mcastlab.analysis.counters import metrics_of
from mcastlab.analysis.differences import WHOLE, Difference
from mcastlab.analysis.estimates import estimate_of
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Scenario, TrialEntry, entries_of, sections_of, seen_hops
from mcastlab.report.export.csv_text import csv_text
from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.report.study_findings import StudyFindings
from mcastlab.results import AnyTrial, BenchmarkTrial, Results, Spread, Trial
from mcastlab.results.metrics import MEANS, USUAL, Metric

CsvRow = dict[str, object]
PARTIAL_SUMMARY = "tables/summary.csv"
# What a row is of, and its estimate. The conditions' own columns follow.
_FIRST_OF_MEANS = (
    *("run", "topology", "conditions", "variant", "receiver", "hops", "quantity"),
    *("mean", "ci95_low", "ci95_high", "ci95_margin", "is_bound", "trials", "valid_trials"),
)


def _estimated(metric: Metric, trials: list[Trial], receiver: str | None) -> CsvRow:
    if not (estimate := estimate_of(metric, trials, receiver)):
        return {"quantity": metric.name, "valid_trials": 0}
    numbers = {
        "mean": estimate.mean,
        "ci95_margin": estimate.margin,
        "ci95_low": estimate.low,
        "ci95_high": estimate.high,
    }
    return {
        "quantity": metric.name,
        "valid_trials": estimate.count,
        "is_bound": estimate.is_bound,
        **{name: value and float(f"{value:.9g}") for name, value in numbers.items()},
    }


def _means_of(
    entry: TrialEntry[Trial], trials: list[Trial], known_axes: list[axes.Axis], shown: list[Metric]
) -> Iterator[CsvRow]:
    """Yields one variant's means. A metric that no trial has gets no row, unless it is `USUAL`."""
    common: CsvRow = dict.fromkeys(_FIRST_OF_MEANS)
    common |= axes.values_of(entry.trial, entry.plan, known_axes)
    common |= {"run": entry.run, "conditions": entry.conditions_name}
    common |= {"variant": entry.trial.variant, "trials": len(trials)}
    common |= {"port": getattr(entry.trial, "port", None), "count": entry.trial.count}
    known = [
        metric
        for metric in shown
        if metric in USUAL or any(metric.value(trial) is not None for trial in trials)
    ]
    at_receivers = [metric for metric in known if not metric.of_trial]
    hops = seen_hops(trials)
    for receiver in entry.trial.receivers:
        own = common | {"receiver": receiver.name, "hops": hops[receiver.name]}
        yield from (own | _estimated(metric, trials, receiver.name) for metric in at_receivers)
    common["receiver"] = WHOLE
    # Under names of their own, so that one metric's rows never count a receiver twice.
    for metric in USUAL:
        yield common | _estimated(metric, trials, None) | {"quantity": f"overall_{metric.name}"}
    yield from (common | _estimated(metric, trials, None) for metric in known if metric.of_trial)


def mean_rows(scenarios: list[Scenario]) -> Iterator[CsvRow]:
    plans = [plan for scenario in scenarios for plan in scenario.plans]
    known_axes, shown = axes.all_axes(plans), metrics_of(plans, MEANS)
    for section in sections_of(scenarios):
        for variant, entry in {entry.variant: entry for entry in section.entries}.items():
            yield from _means_of(entry, section.variants[variant], known_axes, shown)


def condition_rows(runs: Mapping[str, Results]) -> Iterator[CsvRow]:
    named = {entry.conditions_name: entry.conditions for entry in entries_of(runs, AnyTrial)}
    for name, conditions in named.items():
        for aspect in conditions:
            yield {"conditions": name, "setting": aspect.name, "detail": aspect.detail}


def link_rows(runs: Mapping[str, Results]) -> Iterator[CsvRow]:
    """Yields each direction that is impaired or down, under each condition."""
    trials = {
        (entry.trial.topology, entry.conditions_name): entry.trial
        for entry in entries_of(runs, AnyTrial)
    }
    for (topology, name), trial in trials.items():
        for link in trial.impairments:
            common = {"topology": topology, "conditions": name}
            yield common | link.model_dump(exclude={"impairment"}) | dict(link.impairment)


def benchmark_rows(runs: Mapping[str, Results]) -> Iterator[CsvRow]:
    plans = (plan for run in runs.values() for plan in run.plans.values())
    known_axes = [*axes.LINK_AXES.values(), *axes.variant_axes(plans)]
    for entry in entries_of(runs, BenchmarkTrial):
        trial = entry.trial
        common = {"run": entry.run, "trial": trial.id, "conditions": entry.conditions_name}
        common |= trial.model_dump(
            include={"kind", "topology", "variant", "mode", "forwarder", "timing_valid"}
        )
        settings = axes.values_of(trial, entry.plan, known_axes)
        yield from (common | metric.model_dump() | settings for metric in trial.metrics)


def _outages(trial: Trial) -> Iterator[CsvRow]:
    for receiver in trial.receivers:
        yield from ({"receiver": receiver.name} | dict(outage) for outage in receiver.outages or ())


def _bystanders(trial: Trial) -> Iterator[CsvRow]:
    return map(dict, trial.bystanders or ())


def _changes(trial: Trial) -> Iterator[CsvRow]:
    return map(dict, trial.channel_changes.changes if trial.channel_changes else ())


def _link_use(trial: Trial) -> Iterator[CsvRow]:
    copies = {(link.source, link.target): link.copies for link in trial.link_stress or ()}
    for link in trial.links or ():
        loss = link.lost / link.packets if link.packets else None
        yield dict(link) | {"loss": loss, "copies": copies.get((link.source, link.target))}


def _hop_latencies(trial: Trial) -> Iterator[CsvRow]:
    for receiver in trial.receivers:
        for number, hop in enumerate(receiver.hop_latency_us or (), 1):
            place = {"receiver": receiver.name, "hop": number}
            place |= {"source": hop.source, "target": hop.target}
            for part in ("in_node", "on_link", "so_far"):
                spread = getattr(hop, f"{part}_us")
                figures = {
                    name if name == "count" else f"{name}_us": getattr(spread, name, None)
                    for name in Spread.model_fields
                }
                yield place | {"part": part} | figures


def _of_trials(
    runs: Mapping[str, Results], rows_of: Callable[[Trial], Iterable[CsvRow]], *fields: str
) -> Iterator[CsvRow]:
    """Yields each multicast trial's rows, after the columns that name the trial and its `fields`."""
    for name, run in runs.items():
        for trial in run.multicast_trials:
            common = {field: getattr(trial, field) for field in ("topology", "variant", *fields)}
            yield from ({"run": name, "trial": trial.id, **common, **row} for row in rows_of(trial))


def _difference_row(difference: Difference) -> CsvRow:
    return {
        **{name: getattr(difference, name) for name in ("scenario", "traffic", "mode", "receiver")},
        "quantity": difference.metric.name,
        **dict(zip(("first_variant", "other_variant"), difference.variants, strict=True)),
        **dict(zip(("first_run", "other_run"), difference.runs, strict=True)),
        **dict(zip(("first", "other"), difference.means, strict=True)),
        "noise": difference.noise,
        "flagged": difference.is_flagged,
    }


def csv_tables(
    runs: Mapping[str, Results],
    scenarios: list[Scenario],
    differences: Iterable[Difference],
    findings: Mapping[str, StudyFindings],
) -> dict[str, str]:
    """Returns the text of each table that has a row, by its path."""
    tables: dict[str, Iterable[CsvRow]] = {
        "means": mean_rows(scenarios),
        "conditions": condition_rows(runs),
        "links": link_rows(runs),
        "link_use": _of_trials(runs, _link_use, "valid", "sender", "group", "sent"),
        "hop_latency": _of_trials(runs, _hop_latencies, "valid", "timing_valid"),
        "benchmarks": benchmark_rows(runs),
        "outages": _of_trials(runs, _outages, "mode", "valid"),
        "bystanders": _of_trials(runs, _bystanders, "valid", "timing_valid", "group"),
        "channel_changes": _of_trials(runs, _changes, "valid", "timing_valid"),
        "differences": map(_difference_row, differences),
        **collect(
            (found.name, {"run": run, **asdict(verdict)})
            for run, found in findings.items()
            for verdict in found.verdicts
        ),
    }
    filled = ((name, list(rows)) for name, rows in tables.items())
    files = {f"tables/{name}.csv": csv_text(list(rows[0]), rows) for name, rows in filled if rows}
    run, *others = runs.values()
    if run.status == "running" and not others:
        # Its own summary.csv may lack the last trials, and a live run may still write there.
        files[PARTIAL_SUMMARY] = SummaryTable(run.plans).text(run.trials)
    return files
