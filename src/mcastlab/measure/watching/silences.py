"""Times in which a program that had been sending a flow sent nothing."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from mcastlab.results import Notice, WatchedTrial
from mcastlab.results.watched import Silence
from mcastlab.spec import units

# With fewer packets a flow's pace is too uncertain for a remark.
_LEAST_PACKETS = 20
_USUAL_GAPS = 10
# At the end it takes longer, since a program needs time to exit.
_LEAST_S, _LEAST_AT_THE_END_S = 0.25, 1.5
_MOST_STORED = 100


def find_silences(departures_s: Sequence[float], watched_until_s: float) -> list[Silence]:
    if len(departures_s) < 2:
        return []
    long_s = _USUAL_GAPS * median(later - earlier for earlier, later in pairwise(departures_s))
    least_s = max(_LEAST_S, long_s)
    spans = [(start, end) for start, end in pairwise(departures_s) if end - start > least_s]
    if watched_until_s - departures_s[-1] > max(_LEAST_AT_THE_END_S, long_s):
        spans.append((departures_s[-1], watched_until_s))
    longest = sorted(spans, key=lambda span: span[0] - span[1])[:_MOST_STORED]
    return [
        Silence(start_s=round(start, 6), duration_s=round(end - start, 6))
        for start, end in sorted(longest)
    ]


def silence_notices(sender: str, sent: int, silences: Sequence[Silence]) -> Iterator[Notice]:
    if silences and sent >= _LEAST_PACKETS:
        longest = max(silences, key=lambda silence: silence.duration_s)
        others = f", the longest of {len(silences):,} silences" if len(silences) > 1 else ""
        yield Notice(
            code="source_silent",
            message=f"{sender} fell silent for {units.show_time(round(longest.duration_s, 2))}, "
            f"{longest.start_s:.2f} s after its first packet{others}. "
            "What is not sent is no loss and no outage.",
        )


def sending_times(trial: WatchedTrial) -> Iterator[tuple[float, float]]:
    """Yields the start and end of each time between a flow's silences, from the watch's start."""
    start_s = trial.began_s
    for silence in trial.silences or ():
        yield start_s, trial.began_s + silence.start_s
        start_s = trial.began_s + silence.start_s + silence.duration_s
    if start_s <= (end_s := trial.began_s + trial.duration_s):
        yield start_s, end_s
