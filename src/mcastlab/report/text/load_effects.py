"""What the rate did to loss and latency, where the trials show that it did anything."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mcastlab.analysis.cases import Case, Coverage, and_list
from mcastlab.analysis.estimates import CPU, MEDIAN, PACKING, Estimate, Quantity, show_value
from mcastlab.analysis.variant_trials import under
from mcastlab.results import Trial, WatchedTrial

# A smaller fall may be the drift between two trials, which reaches a quarter.
_FALLEN = 2 / 3
# With more packets in a datagram than this, a packet is less work than it was.
_UNPACKED = 1.2


def _is_steady(trial: Trial) -> bool:
    return not (trial.events or trial.draw or trial.background or isinstance(trial, WatchedTrial))


def _should_lose_nothing(trial: Trial) -> bool:
    # What recovery leaves of a link's loss may be unknown, and is still not the load's doing.
    is_recovering = bool(trial.overlay and trial.overlay.recover_s)
    return all(each.expected and not each.expected.loss for each in trial.receivers) and not (
        is_recovering and any(link.impairment.loss for link in trial.impairments)
    )


def _series(cases: Sequence[Case]) -> list[list[Case]]:
    """Cases that differ only in their rate, from the lowest up."""
    grouped: dict[tuple[str, int], list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.pps or 0):
        if all(map(_is_steady, case.trials)):
            grouped.setdefault((case.place, case.payload_bytes), []).append(case)
    return [series for series in grouped.values() if series[1:]]


def loss_onset(variant: str, cases: Sequence[Case]) -> Iterator[str]:
    """Tells of loss that no setting explains, at a rate above one that had none."""
    onsets: dict[int, list[tuple[Case, Case]]] = {}
    for series in _series(cases):
        clean = None
        for case in series:
            valid = [trial for trial in case.trials if trial.valid and _should_lose_nothing(trial)]
            if any(receiver.lost for trial in valid for receiver in trial.receivers):
                if clean:
                    onsets.setdefault(case.payload_bytes, []).append((clean, case))
                break
            clean = case if valid else clean
    firsts = (min(onsets[size], key=lambda ends: ends[1].pps or 0) for size in sorted(onsets))
    if parts := [
        f"between {show_value(clean.pps)} and {show_value(lossy.pps)} packets/s "
        f"on {lossy.place} for {lossy.payload_bytes} B"
        for clean, lossy in firsts
    ]:
        yield f"{under(variant)}, loss in valid trials began {'; '.join(parts)}."


def _has_fallen(before: Estimate | None, after: Estimate | None) -> bool:
    if not (before and after and 0 < after.mean <= _FALLEN * before.mean):
        return False
    return before.low is None or after.high is None or after.high < before.low


@dataclass(frozen=True)
class _Fall:
    """From a series' lowest rate to the one with the least latency."""

    variant: str
    slow: Case
    fast: Case

    def ends(self, quantity: Quantity) -> tuple[Estimate | None, Estimate | None]:
        return quantity.estimate(self.slow.trials), quantity.estimate(self.fast.trials)

    @property
    def is_cheaper_unpacked(self) -> bool:
        """Whether a packet also took less CPU time, though it was no less work."""
        packing = self.ends(PACKING)[1]
        return _has_fallen(*self.ends(CPU)) and not (packing and packing.mean > _UNPACKED)


def _latency_us(case: Case) -> float:
    estimate = MEDIAN.estimate(case.trials)
    return estimate.mean if estimate else 0


def latency_fall(variants: Mapping[str, Sequence[Case]]) -> Iterator[str]:
    falls, counts = [], []
    for variant, cases in variants.items():
        timed = [case for case in Coverage(cases, MEDIAN).measured if _latency_us(case) > 0]
        steps = [_Fall(variant, slow, min(rest, key=_latency_us)) for slow, *rest in _series(timed)]
        if fallen := [step for step in steps if _has_fallen(*step.ends(MEDIAN))]:
            falls += fallen
            counts.append(f"{len(fallen)} of {len(steps)} sweeps with {variant}")
    if not falls:
        return
    explained = [fall for fall in falls if fall.is_cheaper_unpacked]
    is_explained = 2 * len(explained) > len(falls)
    ranked = sorted(
        explained if is_explained else falls,
        key=lambda fall: _latency_us(fall.fast) / _latency_us(fall.slow),
    )
    typical = ranked[len(ranked) // 2]
    before, after = map(MEDIAN.show, typical.ends(MEDIAN))
    extent = f" in {and_list(counts)}, for example" if falls[1:] else ""
    yield (
        f"Median latency fell by a third or more as the rate rose{extent} with {typical.variant} on "
        f"{typical.slow.place} for {typical.slow.payload_bytes} B: from {before} at "
        f"{show_value(typical.slow.pps)} packets/s to {after} at {show_value(typical.fast.pps)}."
    )
    if not is_explained:
        yield "These trials do not show why: most have no like fall in CPU time for the same work."
        return
    before, after = map(CPU.show, typical.ends(CPU))
    others = f", and likewise in {len(explained)} of the {len(falls)} sweeps" if falls[1:] else ""
    yield (
        f"CPU time per packet fell with it, from {before} to {after}{others}, without packets being "
        "packed together. So this machine does the same work more slowly when packets are far apart, "
        "as a CPU does whose caches go cold in between. The fall is not the network's."
    )
