"""The answer, computed from the data. Each claim says what it covers, and what was set aside."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcastlab.analysis.cases import Case, Coverage, flattened, worst_loss
from mcastlab.analysis.costs import Cost
from mcastlab.analysis.counting import packets_owed
from mcastlab.analysis.pooling import mean_over_cases
from mcastlab.analysis.variant_trials import VariantTrials
from mcastlab.report.tables.variants import Opening, summed_up
from mcastlab.report.text.load_effects import latency_fall, loss_onset
from mcastlab.report.text.numbers import show_estimate, show_latency, show_value, span
from mcastlab.report.text.opening import lossless_rates, opening
from mcastlab.report.text.phrases import capitalised, covered_range, covered_share, with_variant
from mcastlab.report.text.set_aside import loss_words, set_aside_words
from mcastlab.results import Results
from mcastlab.results.labels import listing, upper_first
from mcastlab.results.metrics import (
    CONTROL_KBPS,
    CPU,
    LOSS,
    MOST_STRESS,
    MOST_STRETCH,
    WORST_OUTAGE,
    is_above_one,
)
from mcastlab.results.multicast import OUTAGE_PACKETS
from mcastlab.spec import units


@dataclass(frozen=True)
class Answer:
    opening: Opening
    # Sentences by their topic.
    details: dict[str, list[str]]


def _latency_cost(base: str, other: str, cost: Cost) -> str:
    if not cost.cases:
        return (
            f"No trials of {other} and {base} share their network, conditions and traffic, "
            "so the two are not compared."
        )
    coverage, aside = cost.coverage, cost.factors_set_aside
    if cost.difference:
        factor = f", to {show_estimate(cost.factor, 'times')} its value" if cost.factor else ""
        words = (
            f"Against {base}, {other} changed median latency by "
            f"{show_latency(cost.difference, signed=True)}{factor}, in {covered_range(coverage, 'pairs')}."
        )
        if len(cost.factors_by_case) > 1:
            words += f" In single cases the factor was {span(cost.factors_by_case)}."
    elif coverage.is_enough:
        words = (
            f"No receiver got a packet from both {base} and {other}, so latency is not compared."
        )
    elif not coverage.kept:
        words = f"No pair of trials of {other} and {base} has valid timings."
    else:
        words = f"Too few timings are valid to compare {other} with {base}: {covered_share(coverage, 'pairs')}."
    return words + (f" In the pairs set aside, the factor was {span(aside)}." if aside else "")


def _cpu_cost(base: str, other: str, cases: Sequence[Case]) -> Iterator[str]:
    # What the kernel forwards after an impairer's delay is not counted.
    plain = [case for case in cases if not any(trial.impairments for trial in case.trials)]
    cost = Cost(plain, CPU)
    if cost.factor:
        where = "" if len(plain) == len(cases) else " on links without impairments"
        pairs, aside = sum(len(case.repeats) for case in plain), cost.factors_set_aside
        if cost.factor.count < pairs:
            where += f", in {cost.factor.count:,} of {pairs:,} pairs"
        yield capitalised(
            f"{other} took {show_estimate(cost.factor, 'times')} the CPU time per packet of {base}{where}"
            + (f" ({span(aside, 'times')} in those set aside)." if aside else ".")
        )
    elif Coverage(cases, CPU).is_enough:
        yield (
            "CPU time is compared only for the lab's own tester, "
            "with one stream on links without impairments."
        )


def _control(variant: str, coverage: Coverage) -> Iterator[str]:
    # Streams that ran together all carry the same count, which is one observation.
    cases = [case for case in coverage.cases if case.measurement == case.trials[0].id]
    counted = Coverage(cases, CONTROL_KBPS)
    if not counted.is_enough:
        return
    if kbps := mean_over_cases((CONTROL_KBPS.values(case.trials) for case in cases), cases):
        rate = show_estimate(kbps.within(0), "kbit/s")
        yield capitalised(f"{variant} sent {rate} of control traffic{_in_valid(counted)}.")
    elif cases[0].trials[0].mode == "overlay":
        yield capitalised(f"{variant} gave no count of its control traffic.")


def _in_valid(coverage: Coverage) -> str:
    """Says so if a claim rests on only some of the trials."""
    return f", in {covered_share(coverage)}" if coverage.set_aside else ""


def _delivery(variant: str, coverage: Coverage) -> Iterator[str]:
    cases, valid = coverage.cases, coverage.kept_trials
    if not valid:
        yield f"{with_variant(variant)}, no trial is valid."
        return
    if not coverage.is_enough:
        yield f"{with_variant(variant)}, too few trials are valid to tell loss: {covered_share(coverage)}."
        return
    receivers = [
        (case, receiver)
        for case in cases
        for trial in flattened(case.kept(LOSS))
        for receiver in trial.receivers
    ]
    sent = sum(receiver.sent for _, receiver in receivers)
    lost = sum(receiver.lost for _, receiver in receivers)
    if not sent:
        yield f"{with_variant(variant)}, no receiver was owed a packet."
    elif not lost:
        in_each = " in each case" if len(cases) > 1 else ""
        yield capitalised(
            f"{variant} lost none of the {packets_owed(valid):,} packets sent, which is "
            f"{summed_up(cases, LOSS)}{in_each}, in {covered_range(coverage)}."
        )
    else:
        case, worst = max(receivers, key=lambda entry: entry[1].loss or 0)
        where = f" with {case.traffic}" if len({other.traffic for other in cases}) > 1 else ""
        where += f" ({case.place})" if len({other.place for other in cases}) > 1 else ""
        most = f" The most in one trial was {units.show_share(worst.loss)}, at {worst.name}{where}."
        yield capitalised(
            f"{variant} lost {lost:,} of the {sent:,} packets owed to receivers, "
            f"in {covered_range(coverage)}.{most if len(receivers) > 1 else ''}"
        )


def _loss_cost(base: str, other: str, cases: Sequence[Case]) -> Iterator[str]:
    cost = Cost(cases, LOSS)
    difference = cost.difference
    if difference and difference.margin and worst_loss(cost.coverage.kept_trials):
        yield (
            f"Against {base}, {other} changed loss by "
            f"{show_estimate(difference, 'percentage points', signed=True)}, "
            f"in {covered_share(cost.coverage, 'pairs')}."
        )


def _outages(run: VariantTrials) -> Iterator[str]:
    with_events = [trial for trial in run.all_trials if trial.has_outage_lists]
    if not any(map(WORST_OUTAGE.value, with_events)):
        if with_events := [trial for trial in with_events if trial.valid]:
            shortest_s = OUTAGE_PACKETS / min(trial.intended_pps for trial in with_events)
            yield (
                f"In trials with events, no receiver lost {OUTAGE_PACKETS} packets in a row while it "
                f"was a member. An outage under about {show_value(1e3 * shortest_s, 'ms')} may not show."
            )
        return
    for name, coverage in run.counts.items():
        yield from _longest_outage(name, coverage)


def _longest_outage(variant: str, coverage: Coverage) -> Iterator[str]:
    """Tells of a variant's longest outage. If it had none, the table says so."""
    outages = [
        (trial, receiver.name, outage)
        for trial in coverage.kept_trials
        for receiver in trial.receivers
        for outage in receiver.outages or ()
    ]
    if not outages:
        return
    trial, name, longest = max(outages, key=lambda entry: entry[2].duration_s)
    end = ""
    if trial.ended_during(longest):
        end = " and had not ended with the trial"
    elif longest.repair_s is not None:
        end = f" and ended {show_value(longest.repair_s, 's')} after the last event before that"
    yield (
        f"{with_variant(variant)}{_in_valid(coverage)}, the longest single outage, at {name} in trial "
        f"{trial.id}, lasted {show_value(longest.duration_s, 's')}{end}."
    )


def _detours(variant: str, coverage: Coverage) -> Iterator[str]:
    stress = max(MOST_STRESS.values(coverage.kept_trials), default=1)
    stretch = max(MOST_STRETCH.values(coverage.kept_trials), default=1)
    parts = (
        [f"put up to {show_value(stress)} copies of a packet on a link"]
        if is_above_one(stress)
        else []
    )
    if is_above_one(stretch):
        parts.append(f"stretched a receiver's delay up to {show_value(stretch, 'times')}")
    if parts:
        yield f"{with_variant(variant)}, the paths {' and '.join(parts)}{_in_valid(coverage)}."


def _side_flows(run: VariantTrials) -> Iterator[str]:
    for traffic, trials in run.side_flows.items():
        yield (
            f"{upper_first(traffic)} has too few packets ({span(trial.sent for trial in trials)}) to enter "
            f"these figures beside the others. It showed {loss_words(trials)}."
        )


def _throughputs(results: Results) -> Iterator[str]:
    for subject, rates in lossless_rates(results).items():
        listed = "; ".join(f"{rate} with {variant}" for variant, rate in rates.items())
        yield f"For {subject}, the highest rate without loss at any receiver was {listed}."


def _slow_routes(results: Results) -> Iterator[str]:
    """Warns once for each topology of slow routes, which bear on every comparison of latency."""
    said = {
        trial.topology: warning.message
        for trial in results.multicast_trials
        for warning in trial.warnings
        if warning.code == "slow_route"
    }
    for topology, message in said.items():
        yield f"On {topology}, {message[0].lower()}{message[1:]}"


def _assumptions(results: Results) -> Iterator[str]:
    """Tells what was assumed of a graph, and which rerouting is only a model."""
    plans = results.plans
    yield from dict.fromkeys(
        f"{plan.backbone}: {note}" for plan in plans.values() for note in plan.notes
    )
    modelled = {
        trial.variant: reroute_s
        for trial in results.multicast_trials
        if trial.events and (reroute_s := plans[trial.plan].reroute_s) is not None
    }
    if modelled:
        times = listing(dict.fromkeys(map(units.show_time, modelled.values())))
        yield (
            f"For {listing(modelled)}, rerouting is a model of an ideal control plane: static routes "
            f"are planned anew {times} after a link changes. It says nothing of any real protocol."
        )


def _packets_at_hosts(
    variant: str, coverage: Coverage, what: str, counts: Iterable[tuple[str, int | None]]
) -> Iterator[str]:
    """Tells of packets counted by host, if there are any. `what` has a place for their sum."""
    if counted := [(count, name) for name, count in counts if count]:
        words = what.format(f"{sum(count for count, _ in counted):,} packets")
        yield f"{with_variant(variant)}, {words}{_in_valid(coverage)}, the most at {max(counted)[1]}."


def _unwanted(variant: str, coverage: Coverage) -> Iterator[str]:
    counts = (count for trial in coverage.kept_trials for count in trial.unwanted().items())
    return _packets_at_hosts(variant, coverage, "{} reached hosts that were no members", counts)


def _slow_programs(variant: str, coverage: Coverage) -> Iterator[str]:
    receivers = (receiver for trial in coverage.kept_trials for receiver in trial.receivers)
    counts = ((receiver.name, receiver.receiver_drops) for receiver in receivers)
    what = "programs were too slow for {} that the network had delivered"
    return _packets_at_hosts(variant, coverage, what, counts)


def answer(results: Results) -> Answer:
    run = VariantTrials(results)

    def of_variants(tell: Callable[[str, Coverage], Iterator[str]]) -> list[str]:
        return [words for name, coverage in run.counts.items() for words in tell(name, coverage)]

    def of_pairs(tell: Callable[[str, str, Sequence[Case]], Iterator[str]]) -> list[str]:
        costs = run.latency_costs.items()
        return [words for names, cost in costs for words in tell(*names, cost.cases)]

    details = {
        "Outages": list(_outages(run)),
        "Latency": [_latency_cost(*names, cost) for names, cost in run.latency_costs.items()],
        "Loss": [*of_variants(_delivery), *of_pairs(_loss_cost), *of_variants(_slow_programs)],
        "Load": [*of_variants(loss_onset), *latency_fall(run.cases)],
        "Overhead": [
            *dict.fromkeys(of_pairs(_cpu_cost)),
            *of_variants(_control),
            *of_variants(_detours),
            *of_variants(_unwanted),
        ],
        # Without streams, the opening has them.
        "Throughput": list(_throughputs(results)) if run.cases else [],
        "Set aside": [*set_aside_words(results), *_side_flows(run)],
        "Assumed": [*_slow_routes(results), *_assumptions(results)],
    }
    return Answer(opening(run), {topic: said for topic, said in details.items() if said})


def conclusions(results: Results) -> list[str]:
    """Returns the answer as sentences, the opening one first."""
    found = answer(results)
    return [found.opening.sentence, *(words for topic in found.details.values() for words in topic)]
