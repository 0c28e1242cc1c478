"""Phrases that several of a report's sentences share."""

from collections.abc import Iterable, Sequence

from mcastlab.analysis.cases import Case, Coverage
from mcastlab.report.text.numbers import show_value, span
from mcastlab.results import Trial, WatchedTrial
from mcastlab.results.labels import listing, traffic_of, upper_first
from mcastlab.spec.modes import MODES

TOO_FEW = "not measurable here"


def sentences(*parts: object) -> str:
    """Joins the parts that are not empty."""
    return " ".join(str(part) for part in parts if part)


def capitalised(text: str) -> str:
    """Capitalises a mode that begins a sentence. A name that the user gave stays as it is."""
    return upper_first(text) if text.split()[0] in MODES else text


def with_variant(variant: str) -> str:
    return f"In {variant} mode" if variant in MODES else f"With {variant}"


def rate_words(cases: Iterable[Case], lead: str = "") -> str:
    """Names the highest rate of the cases. Programs' flows have none, and give an empty text."""
    top = max((case.pps or 0 for case in cases), default=0)
    return f"{lead}{show_value(top)} packets/s" if top else ""


def topology_words(topologies: Iterable[str]) -> str:
    names = list(dict.fromkeys(topologies))
    return and_list(sorted(names)) if len(names) <= 4 else f"{len(names)} topologies"


def and_list(words: Sequence[str]) -> str:
    return f"{listing(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def range_words(trials: Sequence[Trial]) -> str:
    """Names the topologies and the traffic of some trials."""
    own = [trial for trial in trials if not isinstance(trial, WatchedTrial)]
    flows = {traffic_of(trial) for trial in trials if isinstance(trial, WatchedTrial)}
    traffic = sorted(flows) if len(flows) <= 2 else [f"{len(flows)} flows"]
    if own:
        payloads = span((trial.payload_bytes for trial in own), "B")
        traffic.append(f"{payloads} at {span((trial.intended_pps for trial in own), 'packets/s')}")
    return f"{topology_words(trial.topology for trial in trials)}, with {and_list(traffic)}"


def covered_share(coverage: Coverage, noun: str = "trials") -> str:
    """Returns "39 of 75 cases", or "4 of 6 trials" where no whole case is missing."""
    kept, cases = len(coverage.kept), coverage.cases
    total = kept + len(coverage.set_aside)
    if len(cases) > 1 and not coverage.is_complete:
        of_cases = f"{len(coverage.measured):,} of {len(cases):,} cases"
        has_repeats = any(len(case.repeats) > 1 for case in cases)
        return f"{kept:,} of {total:,} {noun}, enough for {of_cases}" if has_repeats else of_cases
    if coverage.set_aside:
        return f"{kept:,} of {total:,} {noun}"
    return f"{total:,} {noun}" if total > 1 else f"one {noun.removesuffix('s')}"


def covered_range(coverage: Coverage, noun: str = "trials") -> str:
    """Returns `covered_share`, with the rates that the measured cases reach."""
    share, rates = covered_share(coverage, noun), {case.pps for case in coverage.cases}
    if coverage.is_complete or not coverage.is_enough or len(rates) == 1:
        return share
    lowest = coverage.lowest_rates()
    if not lowest:
        return f"{share}{rate_words(coverage.measured, ', up to ')}"
    above = [case for case in coverage.measured if case not in lowest]
    reach = rate_words(above, " up to ").removesuffix(" packets/s")
    more = f", and {len(above):,} more{reach}" if above else ""
    return f"{share} (all{rate_words(lowest, ' up to ')}{more})"
