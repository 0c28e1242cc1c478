"""The settings of RFC 3918's benchmarks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from mcastlab.errors import Problems
from mcastlab.spec import units
from mcastlab.spec.traffic import Traffic

MOST_GROUPS = 8192


@dataclass(frozen=True)
class BenchmarkSettings:
    payloads: tuple[int, ...]
    duration_s: float
    max_pps: float
    tolerance: float
    max_groups: int

    @classmethod
    def of(
        cls,
        payload: int | Iterable[int] = (32, 512, 1024),
        duration: str = "2s",
        max_pps: float = 1_000_000,
        tolerance: str = "0%",
        max_groups: int = 256,
    ) -> Self:
        problems, seconds, share = Problems(), 0.0, 0.0
        payloads = tuple(map(units.plain, dict.fromkeys(units.as_list(payload))))
        max_groups = units.plain(max_groups)
        for size in payloads or (0,):
            with problems.catching():
                seconds = Traffic.of(size, max_pps, duration=duration).duration_s
        with problems.catching("tolerance"):
            share = units.fraction(tolerance)
        if not (type(max_groups) is int and 1 <= max_groups <= MOST_GROUPS):
            problems.add(f"the most groups must be from 1 to {MOST_GROUPS:,}, not {max_groups!r}.")
        problems.raise_if_any()
        return cls(payloads, seconds, max_pps, share, max_groups)

    def traffic(self, payload: int, pps: float) -> Traffic:
        return Traffic.of(payload, round(pps, 2), max(2, round(pps * self.duration_s)))
