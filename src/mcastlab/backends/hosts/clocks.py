"""How far one host's clock is ahead of another's, between bounds that assume nothing of the links."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcastlab.results import Clock


@dataclass(frozen=True)
class ClockReport:
    """What is known of one node's clock, from before a stream until after it."""

    # Nodes that share a clock have equal values here.
    clock: str
    # By neighbour: the most that this clock was ahead of that one's.
    most_ahead_ns: Mapping[str, int]
    # What chrony or PTP say of it.
    disciplines: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Offset:
    least_ns: int
    most_ns: int
    source: str | None

    @property
    def middle_ns(self) -> int:
        return (self.least_ns + self.most_ns) // 2

    def as_clock(self) -> Clock:
        error_us = (self.most_ns - self.least_ns) / 2e3
        return Clock(offset_us=self.middle_ns / 1e3, error_us=error_us, source=self.source)


def _by_frames(reference: str, reports: Mapping[str, ClockReport]) -> dict[str, Offset]:
    """Returns each clock's narrowest bound, given that no frame arrives before it has left."""
    known: dict[str, Offset] = {}
    nearest = [(0, reports[reference].clock, 0, 0)]
    while nearest:
        _, clock, least, most = heapq.heappop(nearest)
        if clock in known:
            continue
        known[clock] = Offset(least, most, "frames" if known else None)
        for near in (name for name, report in reports.items() if report.clock == clock):
            for far, behind in reports[near].most_ahead_ns.items():
                ahead = reports[far].most_ahead_ns.get(near) if far in reports else None
                if ahead is not None and ahead >= -behind:
                    bounds = least - behind, most + ahead
                    heapq.heappush(nearest, (bounds[1] - bounds[0], reports[far].clock, *bounds))
    return known


def _by_daemons(one: ClockReport, other: ClockReport) -> list[Offset]:
    found = []
    for ours in one.disciplines:
        for theirs in (claim for claim in other.disciplines if claim["source"] == ours["source"]):
            references = {ours["reference"], theirs["reference"]}
            # Two chronys that each are their own reference know nothing of each other.
            if references != {"own"} if ours["source"] == "chrony" else len(references) == 1:
                error_ns = ours["error_ns"] + theirs["error_ns"]
                found.append(Offset(-error_ns, error_ns, ours["source"]))
    return found


def _narrowed(best: Offset | None, claim: Offset) -> Offset | None:
    if best is None:
        return claim
    least, most = max(claim.least_ns, best.least_ns), min(claim.most_ns, best.most_ns)
    # A daemon that the frames prove wrong is not believed.
    if least > most or (least, most) == (best.least_ns, best.most_ns):
        return best
    return Offset(least, most, claim.source)


def offsets_from(reference: str, reports: Mapping[str, ClockReport]) -> dict[str, Offset]:
    """Returns how far each node's clock is ahead of the `reference` node's, where that is bounded."""
    by_frames, offsets = _by_frames(reference, reports), {}
    for name, report in reports.items():
        best = by_frames.get(report.clock)
        for claim in _by_daemons(reports[reference], report):
            best = _narrowed(best, claim)
        if best:
            offsets[name] = best
    return offsets
