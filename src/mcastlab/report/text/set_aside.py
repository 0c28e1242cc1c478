"""The trials that enter no conclusion: why not, and what they showed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mcastlab.analysis.cases import worst_loss
from mcastlab.analysis.scenarios import variants_of
from mcastlab.report.text.numbers import show_value, span_us
from mcastlab.report.text.phrases import and_list, range_words
from mcastlab.results import AnyTrial, Results, Trial
from mcastlab.results.labels import listing, traffic_of
from mcastlab.results.metrics import MEDIAN, WORST_OUTAGE
from mcastlab.spec.units import show_share

_REASONS = {
    "sender_short": "the sender fell short of its rate",
    "loss_under_saturation": "loss while the CPUs were saturated",
    "cpu_saturated": "the CPUs were saturated",
    "cpu_paused": "a hypervisor paused a CPU",
    "second_cpu": "forwarding needed a second CPU",
    "emulated_cpu": "the CPU was emulated",
    "uneven_pacing": "packets left late",
    "impairer_late": "the impairer was late",
}


def _reason(trial: AnyTrial) -> str:
    code = trial.doubts[0].code if trial.doubts else "unknown"
    return _REASONS.get(code, code.replace("_", " "))


def _counted(results: Results) -> list[tuple[str, AnyTrial]]:
    # A search goes on until it fails, so its steps that are not valid are no news.
    entries = variants_of({"": results})
    return [(name, trial) for _, name, trial in entries if not getattr(trial, "step_of", None)]


def _spoiled(results: Results) -> list[AnyTrial]:
    return [trial for trial in results.superseded if trial.spoiled_by]


def loss_words(trials: Sequence[Trial]) -> str:
    loss = worst_loss(trials)
    if not loss:
        return "no loss"
    worst = max(trials, key=lambda trial: worst_loss([trial]))
    which = f" ({worst.variant}, trial {worst.id})" if len(trials) > 1 else ""
    return f"up to {show_share(loss)} loss at a receiver{which}"


def latency_words(trials: Sequence[Trial]) -> str:
    known = [value for trial in trials if (value := MEDIAN.value(trial)) is not None]
    return f"a median latency of {span_us(known)}" if known else "no latency"


def _showed(trials: Sequence[AnyTrial]) -> str:
    streams = [trial for trial in trials if isinstance(trial, Trial)]
    if not streams:
        return ""
    figures = [latency_words(streams)]
    if void := [trial for trial in streams if not trial.valid]:
        figures.insert(0, loss_words(void))
        if outage_s := max(WORST_OUTAGE.value(trial) or 0 for trial in void):
            figures.append(f"an outage of up to {show_value(outage_s, 's')}")
    subject = "They" if len(trials) > 1 else "It"
    return f" {subject} ran on {range_words(streams)}, and showed {and_list(figures)}."


def _which(doubted: Sequence[tuple[str, AnyTrial]], total: int) -> str:
    if len(doubted) == 1:
        return f"trial {doubted[0][1].id} ({doubted[0][0]})"
    variants = Counter(name for name, _ in doubted).most_common()
    listed = listing(f"{count} {name}" if len(variants) > 1 else name for name, count in variants)
    return f"{len(doubted):,} of {total:,} trials ({listed})"


def _why(trials: Sequence[AnyTrial]) -> str:
    reasons = Counter(map(_reason, trials)).most_common()
    return and_list(
        [f"{reason} ({count})" if len(reasons) > 1 else reason for reason, count in reasons]
    )


def set_aside_words(results: Results) -> Iterator[str]:
    counted = _counted(results)
    for words, valid in (("Neither counts nor timings hold", False), ("Only counts hold", True)):
        doubted = [entry for entry in counted if entry[1].valid == valid and not entry[1].is_sound]
        if trials := [trial for _, trial in doubted]:
            yield f"{words} in {_which(doubted, len(counted))}: {_why(trials)}.{_showed(trials)}"
    codes = {warning.code for _, trial in counted for warning in trial.warnings}
    if "loss_under_saturation" in codes:
        yield (
            "Loss on a saturated machine is itself a reason to set a trial aside, so the valid "
            "trials cannot show what overload does."
        )
    if spoiled := _spoiled(results):
        streams = [trial for trial in spoiled if isinstance(trial, Trial)]
        showed = f", with {loss_words(streams)}" if streams else ""
        yield (
            f"The machine spoiled {len(spoiled):,} of the attempts "
            f"({listing((trial.id for trial in spoiled), 3)}){showed}. "
            f"A trial was tried again up to {results.retries} times, and the last attempt counts."
        )


def set_aside_rows(results: Results) -> Iterator[tuple[list[str], list[str]]]:
    """Yields the rows of the page's table: each trial's texts, and its figures."""
    doubted = (pair for pair in _counted(results) if not pair[1].is_sound)
    rows = [
        (name, trial, "timings" if trial.valid else "counts and timings")
        for name, trial in sorted(doubted, key=lambda pair: pair[1].valid)
    ]
    rows += [(trial.variant, trial, "tried again") for trial in _spoiled(results)]
    for name, trial, part in rows:
        if isinstance(trial, Trial):
            texts = [trial.id, name, f"{trial.topology}, {traffic_of(trial)}", part, _reason(trial)]
            loss, latency = show_share(worst_loss([trial])), show_value(MEDIAN.value(trial))
            yield texts, [show_value(trial.offered_pps), loss, latency]
