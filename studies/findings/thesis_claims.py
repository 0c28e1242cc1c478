"""Each finding of the thesis's section 3.3, beside what a run of the study measured."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from mcastlab.analysis.cases import (
    Case,
    Coverage,
    Repeat,
    cases_of,
    flattened,
    is_enough,
    paired_cases,
    worst_loss,
)
from mcastlab.analysis.costs import Cost
from mcastlab.analysis.counting import loss_range
from mcastlab.analysis.estimates import Estimate, estimate_of
from mcastlab.analysis.pooling import mean_over_cases, with_counted_loss
from mcastlab.analysis.scenarios import scenarios, variant_ranks, variants_of
from mcastlab.report.study_findings import ClaimVerdict, StudyFindings
from mcastlab.report.text.numbers import show_estimate, show_value
from mcastlab.report.text.phrases import TOO_FEW, and_list, covered_range, range_words, rate_words
from mcastlab.report.text.set_aside import latency_words, loss_words
from mcastlab.results import Results, Trial
from mcastlab.results.metrics import LOSS, MEDIAN, Metric
from mcastlab.spec.catalog import load
from mcastlab.spec.profiles import thesis_rows
from mcastlab.spec.units import show_share

CHAINS, TREES = ("chain_a", "chain_b", "chain_c"), ("tree_d", "tree_e")
# The thesis does not say what it found acceptable.
_ACCEPTABLE_LOSS, _ACCEPTABLE_US = 0.01, 10_000
# Of all cases, for a finding about them in general to hold.
_MOST = 0.9

Cases = Sequence[Case]


@dataclass(frozen=True)
class Claim:
    """A test of a statement, whose verdict reaches only as far as the cases that were measured."""

    cases: Sequence[Case]
    # It says which trials are valid for the claim.
    metric: Metric
    # Of some of the cases. `None` if they cannot tell.
    holds: Callable[[Sequence[Case]], bool | None]
    # What the valid trials showed. Asked only if there are enough.
    figures: Callable[[], str]
    # The outcome that no further case could overturn: one loss refutes "it never loses".
    final: bool | None = None
    # Whether a case's interval is narrow enough to bear the statement out.
    can_confirm: Callable[[Case], bool] = lambda case: True

    def verdict(self) -> str:
        coverage = Coverage(self.cases, self.metric)
        outcome = self.holds(self.cases) if coverage.is_enough else None
        if outcome is None:
            return TOO_FEW
        if outcome and not all(map(self.can_confirm, coverage.measured)):
            telling, total = sum(map(self.can_confirm, coverage.measured)), len(self.cases)
            is_told = is_enough(telling, total)
            return f"confirmed in {telling} of {total} cases" if is_told else TOO_FEW
        word = "confirmed" if outcome else "not confirmed"
        if coverage.is_complete or outcome == self.final:
            return word
        lowest, whole = coverage.lowest_rates(), coverage.whole_topologies()
        for part in sorted((lowest, whole), key=len, reverse=True):
            if is_enough(len(part), len(self.cases)) and self.holds(part) == outcome:
                if part is lowest:
                    return word + rate_words(part, " up to ")
                return f"{word} on {and_list(sorted({case.topology for case in part}))}"
        return TOO_FEW

    def measured(self) -> str:
        coverage = Coverage(self.cases, self.metric)
        if not coverage.is_enough:
            return f"Too few cases were measured: {len(coverage.measured)} of {len(self.cases)}."
        every = "both cases" if len(self.cases) == 2 else f"all {len(self.cases)} cases"
        reach = every if coverage.is_complete else covered_range(coverage)
        return f"{self.figures()} That covers {reach}."

    def set_aside(self) -> str:
        trials = flattened(Coverage(self.cases, self.metric).set_aside)
        void = [trial for trial in trials if not self.metric.is_valid_in(trial)]
        said = []
        if void:
            showed = loss_words(void)
            if self.metric.is_timing:
                showed = f"{latency_words(void)}, and {showed}"
            count = f"{len(void)} trials" if len(void) > 1 else f"Trial {void[0].id}"
            said.append(f"{count} on {range_words(void)}: {showed}.")
        if missing := sum(not case.repeats for case in self.cases):
            said.append(f"{missing} of the {len(self.cases)} cases never ran.")
        return " ".join(said)


def _first_variants(results: Results) -> dict[str, str]:
    """Returns the first variant of each mode, since the thesis compares only two things."""
    modes = {name: trial.mode for _, name, trial in variants_of({"": results})}
    return {modes[name]: name for name in reversed(variant_ranks({"": results}))}


def _is_plain(trial: Trial) -> bool:
    return trial.kind == "multicast" and not (trial.impairments or trial.background or trial.events)


class _Grid:
    """The thesis's cases by its own labels. One that this run lacks is there, with no trials."""

    def __init__(self, results: Results) -> None:
        found, firsts = scenarios({"": results}), _first_variants(results)
        native, overlay = (firsts.get(mode, "") for mode in ("native", "overlay"))
        sides = {
            "native": cases_of(found, native),
            "overlay": cases_of(found, overlay),
            "pairs": paired_cases(found, native, overlay),
        }
        self._cases = {
            (side, case.topology, case.payload_bytes, case.pps): case
            for side, cases in sides.items()
            for case in cases
            if all(map(_is_plain, case.trials))
        }

    def select(
        self,
        side: str,
        payload: int | None = None,
        loads: tuple[float, float] = (0, 100),
        among: tuple[str, ...] = CHAINS + TREES,
    ) -> list[Case]:
        return [
            self._cases.get((side, name, row.payload_bytes, row.intended_pps))
            or Case(name, name, "", row.payload_bytes, row.intended_pps, [])
            for name in among
            for (size, load), row in thesis_rows().items()
            if payload in (None, size) and loads[0] <= load <= loads[1]
        ]


def _kept(cases: Cases, metric: Metric) -> list[Repeat]:
    return Coverage(cases, metric).kept


def _worst(cases: Cases) -> float:
    return worst_loss(flattened(_kept(cases, LOSS)))


def _latency_us(trial: Trial) -> float:
    return MEDIAN.value(trial) or 0


def _loss_figures(cases: Cases) -> str:
    if worst := _worst(cases):
        return f"Up to {show_share(worst)} loss at a receiver."
    widest = max(_bounds(cases), key=_high, default=None)
    return f"No loss, which is {show_estimate(widest, LOSS.unit)} in each case."


def _bounds(cases: Cases) -> list[Estimate]:
    estimates = (estimate_of(LOSS, flattened(case.kept(LOSS))) for case in cases)
    return [estimate for estimate in estimates if estimate and estimate.is_bound]


def _high(estimate: Estimate) -> float:
    return estimate.high or 0


def _rules_out(limit: float, case: Case) -> bool:
    """Whether the case has packets enough to put each receiver's loss under the limit."""
    trials = flattened(case.kept(LOSS))
    names = {receiver.name for trial in trials for receiver in trial.receivers}
    return all(
        max(_high(loss), loss_range(loss.mean, trials, name)[1]) < 100 * limit
        for name in names
        if (loss := estimate_of(LOSS, trials, name))
    )


def _loss_against(cases: Cases, limit: float) -> str:
    short = sum(not _rules_out(limit, case) for case in cases) if _worst(cases) < limit else 0
    caveat = f" {short} of them have too few packets to rule out {show_share(limit)}."
    return _loss_figures(cases) + (caveat if short else "")


def _loses_under(cases: Cases, limit: float) -> Claim:
    return Claim(
        cases,
        LOSS,
        lambda some: _worst(some) < limit,
        lambda: _loss_against(cases, limit),
        final=False,
        can_confirm=partial(_rules_out, limit),
    )


def _loss_reaches(cases: Cases, least: float) -> Claim:
    return Claim(
        cases, LOSS, lambda some: _worst(some) >= least, lambda: _loss_figures(cases), final=True
    )


def _is_acceptable(cases: Cases) -> Claim:
    def slowest_us(some: Cases) -> float:
        return max(map(_latency_us, flattened(_kept(some, MEDIAN))))

    return Claim(
        cases,
        MEDIAN,
        lambda some: _worst(some) < _ACCEPTABLE_LOSS and slowest_us(some) < _ACCEPTABLE_US,
        lambda: (
            f"{_loss_against(cases, _ACCEPTABLE_LOSS)} "
            f"Median latency up to {show_value(slowest_us(cases), 'µs')}. "
            "We take under 1 % and 10 ms as acceptable."
        ),
        final=False,
        can_confirm=partial(_rules_out, _ACCEPTABLE_LOSS),
    )


def _count(pairs: list[Repeat], test: Callable[[Trial, Trial], bool]) -> int:
    return sum(test(*pair) for pair in pairs)


def _is_slower(native: Trial, overlay: Trial) -> bool:
    return _latency_us(overlay) > _latency_us(native)


def _overlay_is_slower(cases: Cases) -> Claim:
    def holds(some: Cases) -> bool:
        pairs, factor = _kept(some, MEDIAN), Cost(some).factor
        is_clear = bool(factor and factor.direction > 0)
        return is_clear and _count(pairs, _is_slower) >= _MOST * len(pairs)

    def figures() -> str:
        pairs, factor = _kept(cases, MEDIAN), Cost(cases).factor
        by = f", with {show_estimate(factor, 'times')} the median latency" if factor else ""
        return f"Slower in {_count(pairs, _is_slower)} of {len(pairs)} pairs{by}."

    return Claim(cases, MEDIAN, holds, figures)


def _loses_more(native: Trial, overlay: Trial) -> bool:
    return (LOSS.value(overlay) or 0) > (LOSS.value(native) or 0)


def _overlay_loses_more(cases: Cases) -> Claim:
    def holds(some: Cases) -> bool:
        pairs, more = _kept(some, LOSS), Cost(some, LOSS).difference
        is_clear = bool(more and more.direction > 0)
        return is_clear and _count(pairs, _loses_more) >= (1 - _MOST) * len(pairs)

    def figures() -> str:
        if not _worst(cases):
            return "Neither lost a packet."
        pairs, more = _kept(cases, LOSS), Cost(cases, LOSS).difference
        by = (
            f", and by {show_estimate(more, 'percentage points', signed=True)} over all"
            if more
            else ""
        )
        return f"More in {_count(pairs, _loses_more)} of {len(pairs)} pairs{by}."

    return Claim(cases, LOSS, holds, figures)


def _native_is_better(cases: Cases) -> Claim:
    def better(some: Cases) -> int:
        return _count(
            _kept(some, MEDIAN),
            lambda native, overlay: (
                _is_slower(native, overlay) and not _loses_more(overlay, native)
            ),
        )

    return Claim(
        cases,
        MEDIAN,
        lambda some: better(some) >= _MOST * len(_kept(some, MEDIAN)),
        lambda: (
            f"Faster, and with no more loss, in {better(cases)} of {len(_kept(cases, MEDIAN))} pairs."
        ),
    )


def _loss_is_higher(higher: Cases, lower: Cases, words: tuple[str, str]) -> Claim:
    def mean_loss(side: Cases) -> Estimate | None:
        estimate = mean_over_cases((LOSS.values(case.trials) for case in side), side)
        if not (estimate and Coverage(side, LOSS).is_enough):
            return None
        return with_counted_loss(estimate, side, [1]).within(0, 100)

    def holds(some: Cases) -> bool | None:
        one, other = (
            mean_loss([case for case in some if case in side]) for side in (higher, lower)
        )
        if not (one and other) or one.low is None or other.high is None:
            return None
        return one.low > other.high

    def side_words(side: Cases) -> str:
        if not (estimate := mean_loss(side)):
            return TOO_FEW
        is_bound = not estimate.mean and estimate.high is not None
        return show_estimate(replace(estimate, is_bound=is_bound), LOSS.unit)

    def figures() -> str:
        if not _worst([*higher, *lower]):
            return _loss_figures([*higher, *lower])
        one, other = map(side_words, (higher, lower))
        return f"Mean loss is {one} {words[0]}, and {other} {words[1]}."

    return Claim([*higher, *lower], LOSS, holds, figures)


def _least_us(trial: Trial) -> float:
    return trial.receivers[0].latency_us.min or 0


@cache
def _length(chain: str) -> int:
    """Returns the routers of a built-in chain: what was set, and so known in every trial."""
    return sum(node.role == "router" for node in load(chain).nodes)


def _slope_us(chains: Repeat, latency_us: Callable[[Trial], float]) -> float:
    near, _, far = chains
    routers = _length(far.topology) - _length(near.topology)
    return (latency_us(far) - latency_us(near)) / routers


def _is_straight(chains: Repeat, latency_us: Callable[[Trial], float]) -> bool:
    least, between, most = map(latency_us, chains)
    routers = _length(chains[1].topology) - _length(chains[0].topology)
    on_line = least + _slope_us(chains, latency_us) * routers
    return least < between < most and abs(on_line - between) < between / 4


def _latency_is_linear(chains: Sequence[Cases]) -> Claim:
    """Tests the claim on cases that each have one traffic on all three chains."""
    rows = [
        replace(row[0], repeats=list(zip(*(case.trials for case in row), strict=False)))
        for row in zip(*chains, strict=True)
    ]

    def straight(some: Cases, latency_us: Callable[[Trial], float]) -> int:
        return sum(_is_straight(repeat, latency_us) for repeat in _kept(some, MEDIAN))

    def holds(some: Cases) -> bool | None:
        half = len(_kept(some, MEDIAN)) / 2
        if straight(some, _latency_us) > half:
            return True
        # A machine that slows down for some minutes moves the medians more than the least.
        return None if straight(some, _least_us) > half else False

    def line_words(latency_us: Callable[[Trial], float]) -> str:
        slope = mean_over_cases(
            [_slope_us(repeat, latency_us) for repeat in row.kept(MEDIAN)] for row in rows
        )
        return (
            f"in {straight(rows, latency_us)} of {len(_kept(rows, MEDIAN))} sets of trials, "
            f"at {show_estimate(slope, MEDIAN.unit)} a router"
        )

    def figures() -> str:
        words = f"The three chains lie within a quarter of a rising line {line_words(_latency_us)}."
        if holds(rows) is None:
            words += (
                f" Their least latencies do {line_words(_least_us)}. The chains ran at different "
                "times, so a drift of the machine's speed may hide the line in the medians."
            )
        return words

    return Claim(rows, MEDIAN, holds, figures)


def _claims(grid: _Grid) -> Iterator[tuple[str, Claim | None]]:
    select = grid.select
    yield "The overlay has the higher latency.", _overlay_is_slower(select("pairs"))
    yield "The overlay loses more packets.", _overlay_loses_more(select("pairs"))
    yield "Native multicast loses under 0.2 % everywhere.", _loses_under(select("native"), 0.002)
    yield (
        "Native loss of 32 B packets grows with the load.",
        _loss_is_higher(
            select("native", 32, (24, 100)),
            select("native", 32, (0, 10)),
            ("from 24.8 Mbit/s up", "below"),
        ),
    )
    yield (
        "Native loss is higher below 10 Mbit/s than above.",
        _loss_is_higher(
            select("native", loads=(0, 9)), select("native", loads=(11, 100)), ("below", "above")
        ),
    )
    yield (
        "Native latency is as expected: linear in the number of routers.",
        _latency_is_linear([select("native", among=(name,)) for name in CHAINS]),
    )
    yield (
        "The overlay loses up to 90 % of 32 B packets at 24.8 Mbit/s.",
        _loss_reaches(select("overlay", 32, (24, 25)), 0.45),
    )
    yield (
        "Its loss of 512 B packets rises markedly from 49.6 Mbit/s.",
        _loss_reaches(select("overlay", 512, (49, 100)), 0.01),
    )
    yield (
        "In chains it loses under 1 % of 1024 B packets.",
        _loses_under(select("overlay", 1024, among=CHAINS), 0.01),
    )
    yield (
        "In trees it loses up to 90 % of them at 75.2 Mbit/s.",
        _loss_reaches(select("overlay", 1024, (75, 76), TREES), 0.45),
    )
    yield "Its latency comes from queuing that suits short hops badly.", None
    yield (
        "Native multicast does better over the range of payloads and loads.",
        _native_is_better(select("pairs")),
    )
    yield (
        "In chains the overlay is acceptable for 1024 B at 49.6 to 75.2 Mbit/s.",
        _is_acceptable(select("overlay", 1024, (49, 76), CHAINS)),
    )
    yield (
        "In trees it is acceptable for small packets at a low load.",
        _is_acceptable(select("overlay", 32, (0, 5), TREES)),
    )


def _what_differs(results: Results) -> str:
    firsts = _first_variants(results)
    native, overlay = (
        next(
            (
                trial.forwarder
                for _, name, trial in variants_of({"": results})
                if name == firsts.get(mode)
            ),
            "nothing",
        )
        for mode in ("native", "overlay")
    )
    return (
        f"The overlay is {overlay}, where the thesis had the Multicast Middleware. Links are virtual and have no "
        f"wire time, and all nodes share {results.environment.cpus} CPUs, where it had seven computers on 100 Mbit/s "
        f"Ethernet and a hardware tester. Native packets are forwarded by {native}, where it had smcroute 0.92. "
        "Its latency is a mean, and ours the median, as in the opening. Payloads and loads "
        "in its findings are its own labels."
    )


def findings(results: Results) -> StudyFindings:
    """Returns a verdict on each of the thesis's claims."""
    not_ours = (
        "That concerns the thesis's own overlay. The study “delays” tries ours on longer hops."
    )
    verdicts = [
        ClaimVerdict(words, claim.verdict(), claim.measured(), claim.set_aside())
        if claim
        else ClaimVerdict(words, TOO_FEW, not_ours)
        for words, claim in _claims(_Grid(results))
    ]
    title, source = "The thesis's findings", "Bettosini (2008), section 3.3"
    return StudyFindings("thesis", title, source, verdicts, _what_differs(results))
