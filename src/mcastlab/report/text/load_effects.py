"""Says what the rate did to loss and latency, where the trials show that it did anything."""

from collections.abc import Iterator, Mapping, Sequence

from mcastlab.analysis.cases import Case, Coverage
from mcastlab.analysis.load_effects import RateStep, loss_onsets, steps_to_least_latency
from mcastlab.report.text.numbers import show_estimate, show_value
from mcastlab.report.text.phrases import and_list, with_variant
from mcastlab.results.metrics import CPU, MEDIAN


def loss_onset(variant: str, coverage: Coverage) -> Iterator[str]:
    if parts := [
        f"between {show_value(step.slow.pps)} and {show_value(step.fast.pps)} packets/s "
        f"on {step.fast.place} for {step.fast.payload_bytes} B"
        for step in loss_onsets(coverage.cases)
    ]:
        yield f"{with_variant(variant)}, loss in valid trials began {'; '.join(parts)}."


def latency_fall(variants: Mapping[str, Sequence[Case]]) -> Iterator[str]:
    falls: dict[RateStep, str] = {}
    counts = []
    for variant, cases in variants.items():
        steps = steps_to_least_latency(cases)
        if fallen := [step for step in steps if step.has_fallen(MEDIAN)]:
            falls |= dict.fromkeys(fallen, variant)
            counts.append(f"{len(fallen)} of {len(steps)} sweeps with {variant}")
    if not falls:
        return
    explained = [fall for fall in falls if fall.is_cheaper_unpacked]
    is_explained, are_several = 2 * len(explained) > len(falls), len(falls) > 1
    ranked = sorted(explained if is_explained else falls, key=lambda fall: fall.latency_factor)
    typical = ranked[len(ranked) // 2]
    before, after = (show_estimate(end, MEDIAN.unit) for end in typical.ends(MEDIAN))
    extent = f" in {and_list(counts)}, for example" if are_several else ""
    yield (
        f"Median latency fell by a third or more as the rate rose{extent} with {falls[typical]} on "
        f"{typical.slow.place} for {typical.slow.payload_bytes} B: from {before} at "
        f"{show_value(typical.slow.pps)} packets/s to {after} at {show_value(typical.fast.pps)}."
    )
    if not is_explained:
        yield "These trials do not show why: most have no like fall in CPU time for the same work."
        return
    before, after = (show_estimate(end, CPU.unit) for end in typical.ends(CPU))
    others = f", and likewise in {len(explained)} of the {len(falls)} sweeps" if are_several else ""
    yield (
        f"CPU time per packet fell with it, from {before} to {after}{others}, without packets being "
        "packed together. So this machine does the same work more slowly when packets are far apart, "
        "as a CPU does whose caches go cold in between. The fall is not the network's."
    )
