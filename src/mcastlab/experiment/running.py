"""The one loop, which runs batches, and an estimate of how long the rest will take."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext

from mcastlab.experiment.job import Job
from mcastlab.experiment.model import Batch, Benchmarks, Cell, Multicast, Programs, Together, Work
from mcastlab.lab import Lab
from mcastlab.plan.events import channels
from mcastlab.results import StoredTrial
from mcastlab.results.recorder import Recorder
from mcastlab.spec.variant import Variant

# What a trial takes beyond its traffic, until that has been measured.
_FIRST_GUESS_S, _GUESS_WEIGHT = 0.5, 5


def perform(work: Work, lab: Lab) -> Iterator[StoredTrial]:
    """Does one piece of work on a live lab, and yields its trials."""
    match work:
        case Multicast(sender, traffic):
            earlier = len(lab.results.trials)
            lab.measure(
                payload=traffic.payload_bytes,
                pps=traffic.intended_pps,
                count=traffic.count,
                sender=sender,
            )
            # With those of its channels.
            yield from lab.results.trials[earlier:]
        case Together(traffic):
            yield from lab.measure_together(
                payload=traffic.payload_bytes, pps=traffic.intended_pps, count=traffic.count
            )
        case Programs(apps, duration, groups, join):
            yield from lab.run_apps(*apps, duration=duration, groups=groups, join=join)
        case Benchmarks(kinds, keywords):
            for kind in kinds:
                yield lab.benchmark(kind, **keywords)
        case _:
            yield from lab.test(work)


def _run_cell(
    cell: Cell, lab: Lab, recorder: Recorder, labels: Mapping[str, object]
) -> Iterator[StoredTrial]:
    has_many_trials = not isinstance(cell.work, Multicast) or bool(channels(lab.plan.events))
    if has_many_trials:
        recorder.results.open_cell = cell.key
    lab.context.draws.choose_next(cell.draw)
    with recorder.labelling(**labels):
        yield from perform(cell.work, lab)
    if has_many_trials:
        recorder.results.open_cell = None
        recorder.save()


def run_batch(
    job: Job,
    batch: Batch,
    recorder: Recorder,
    when_up: Callable[[Lab, Variant], None] = lambda lab, variant: None,
    **listeners: Callable[[str], None],
) -> Iterator[StoredTrial]:
    """Yields each trial once it is stored. The steps of a benchmark are not yielded."""
    for run in batch.variant_runs:
        with (
            job.lab(run, recorder, **listeners) as lab,
            lab.background(batch.background) if batch.background else nullcontext(),
        ):
            when_up(lab, run.variant)
            for cell in run.cells:
                # A run without a digest is added to, and not resumed, so its keys would recur.
                labels: dict[str, object] = {"cell": cell.key} if recorder.results.digest else {}
                if recorder.results.study:
                    labels["repeat"] = batch.repeat
                yield from _run_cell(cell, lab, recorder, labels)


class Countdown:
    def __init__(
        self, batches: list[Batch], total: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._left = {cell.key: cell.duration_s for batch in batches for cell in batch.cells}
        self._total, self._clock, self._start = total, clock, clock()
        self._left_s = sum(self._left.values())
        # Each trial's traffic, with the first guess on top: foreseen, and so far.
        self._foreseen_s = self._spent_s = 0.0

    def finish(self, cell: str | None) -> None:
        # A cell of several trials ends with its first.
        if (duration_s := self._left.pop(cell or "", None)) is None:
            return
        self._left_s -= duration_s
        self._foreseen_s += duration_s + _FIRST_GUESS_S
        self._spent_s = self._clock() - self._start

    def seconds_left(self) -> float:
        pace = (self._spent_s + _GUESS_WEIGHT) / (self._foreseen_s + _GUESS_WEIGHT)
        return max(0.0, pace * (self._left_s + _FIRST_GUESS_S * len(self._left)))

    def __str__(self) -> str:
        seconds = self.seconds_left()
        left = f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"
        return f"[{self._total - len(self._left)}/{self._total}, {left} left]"
