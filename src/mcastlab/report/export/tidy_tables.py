"""The report's CSV tables, tidy: one observation a row, and one variable a column."""

from collections.abc import Iterator, Mapping

from mcastlab.analysis import axes
from mcastlab.analysis.differences import WHOLE, Difference
from mcastlab.analysis.estimates import OF_RECEIVERS, OF_TRIALS, QUANTITIES, Quantity
from mcastlab.analysis.scenarios import Column, Scenario, columns_of, columns_of_kind
from mcastlab.results import BenchmarkTrial, Results, Trial

Row = dict[str, object]
# What a row is of, and its estimate. The conditions' own columns follow.
_FIRST_OF_MEANS = (
    *("run", "topology", "conditions", "variant", "receiver", "hops", "quantity"),
    *("mean", "ci95_low", "ci95_high", "ci95_margin", "is_bound", "trials", "valid_trials"),
)


def _estimated(quantity: Quantity, trials: list[Trial], receiver: str | None) -> Row:
    if not (estimate := quantity.estimate(trials, receiver)):
        return {"quantity": quantity.name, "valid_trials": 0}
    numbers = {
        "mean": estimate.mean,
        "ci95_margin": estimate.margin,
        "ci95_low": estimate.low,
        "ci95_high": estimate.high,
    }
    return {
        "quantity": quantity.name,
        "valid_trials": estimate.count,
        "is_bound": estimate.is_bound,
        **{name: value and float(f"{value:.9g}") for name, value in numbers.items()},
    }


def _means_of(
    column: Column[Trial], trials: list[Trial], known_axes: list[axes.Axis]
) -> Iterator[Row]:
    """A quantity that none of the trials has gets no row, unless it is one of the usual."""
    common: Row = dict.fromkeys(_FIRST_OF_MEANS) | axes.values_of(
        column.trial, column.plan, known_axes
    )
    common |= {"run": column.run, "conditions": column.conditions_name}
    common |= {"variant": column.trial.variant, "trials": len(trials)}
    common |= {"port": getattr(column.trial, "port", None), "count": column.trial.count}
    heard = [receiver for trial in trials for receiver in trial.receivers]
    known = [
        quantity
        for quantity in OF_RECEIVERS
        if quantity in QUANTITIES or any(quantity.read(each) is not None for each in heard)
    ]
    for receiver in column.trial.receivers:
        own = common | {"receiver": receiver.name, "hops": receiver.hops}
        yield from (own | _estimated(quantity, trials, receiver.name) for quantity in known)
    common["receiver"] = WHOLE
    # Under names of their own, so that one quantity's rows never count a receiver twice.
    for quantity in QUANTITIES:
        yield common | _estimated(quantity, trials, None) | {"quantity": f"overall_{quantity.name}"}
    for quantity in OF_TRIALS:
        if any(quantity.value(trial) is not None for trial in trials):
            yield common | _estimated(quantity, trials, None)


def mean_rows(found: list[Scenario]) -> Iterator[Row]:
    known_axes = axes.all_axes(plan for scenario in found for plan in scenario.plans)
    for section in (section for scenario in found for section in scenario.sections):
        for variant, column in {column.variant: column for column in section.columns}.items():
            yield from _means_of(column, section.variants[variant], known_axes)


def condition_rows(runs: Mapping[str, Results]) -> Iterator[Row]:
    named = {column.conditions_name: column.conditions for column in columns_of(runs)}
    for name, conditions in named.items():
        for aspect in conditions:
            yield {"conditions": name, "setting": aspect.name, "detail": aspect.detail}


def link_rows(runs: Mapping[str, Results]) -> Iterator[Row]:
    """Each direction that is impaired or down, under each condition."""
    trials = {(each.trial.topology, each.conditions_name): each.trial for each in columns_of(runs)}
    for (topology, name), trial in trials.items():
        for link in trial.impairments:
            common = {"topology": topology, "conditions": name}
            yield common | link.model_dump(exclude={"impairment"}) | dict(link.impairment)


def benchmark_rows(runs: Mapping[str, Results]) -> Iterator[Row]:
    plans = (plan for run in runs.values() for plan in run.plans.values())
    known_axes = [*axes.LINK_AXES.values(), *axes.variant_axes(plans)]
    for column in columns_of_kind(runs, BenchmarkTrial):
        trial = column.trial
        common = {"run": column.run, "trial": trial.id, "conditions": column.conditions_name}
        common |= trial.model_dump(
            include={"kind", "topology", "variant", "mode", "forwarder", "timing_valid"}
        )
        settings = axes.values_of(trial, column.plan, known_axes)
        yield from (common | metric.model_dump() | settings for metric in trial.metrics)


def outage_rows(runs: Mapping[str, Results]) -> Iterator[Row]:
    for name, run in runs.items():
        for trial in run.multicast_trials:
            common = {"run": name, "trial": trial.id} | trial.model_dump(
                include={"topology", "variant", "mode", "valid"}
            )
            for receiver in trial.receivers:
                yield from (
                    common | {"receiver": receiver.name} | outage.model_dump()
                    for outage in receiver.outages or []
                )


def _of_trial(run: str, trial: Trial) -> Row:
    return {"run": run, "trial": trial.id} | trial.model_dump(
        include={"topology", "variant", "valid", "timing_valid"}
    )


def bystander_rows(runs: Mapping[str, Results]) -> Iterator[Row]:
    for name, run in runs.items():
        for trial in run.multicast_trials:
            for host in trial.bystanders or ():
                yield _of_trial(name, trial) | {"group": trial.group} | host.model_dump()


def channel_change_rows(runs: Mapping[str, Results]) -> Iterator[Row]:
    for name, run in runs.items():
        for trial in run.multicast_trials:
            for change in trial.channel_changes.changes if trial.channel_changes else ():
                yield _of_trial(name, trial) | change.model_dump()


def difference_row(difference: Difference) -> Row:
    return {
        **{name: getattr(difference, name) for name in ("scenario", "traffic", "mode", "receiver")},
        "quantity": difference.quantity.name,
        "first_variant": difference.variants[0],
        "other_variant": difference.variants[1],
        **dict(
            zip(
                ("first_run", "other_run", "first", "other"),
                (*difference.runs, *difference.means),
                strict=True,
            )
        ),
        "noise": difference.noise,
        "flagged": difference.is_flagged,
    }
