"""What a trial sends."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from mcastlab.errors import InputError, Problems
from mcastlab.spec import limits, units

DEFAULT_PAYLOAD = 512
DEFAULT_PPS = 1000.0
DEFAULT_DURATION_S = 2.0


def _check(name: str, value: Any, least: float, most: float, *, whole: bool) -> None:
    is_number = isinstance(value, Real)
    if not (is_number and least <= value <= most) or (whole and value % 1):
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {least:,} to {most:,}, not {value!r}.")


@dataclass(frozen=True)
class Traffic:
    payload_bytes: int
    intended_pps: float
    count: int

    @property
    def duration_s(self) -> float:
        return self.count / self.intended_pps

    @classmethod
    def of(
        cls,
        payload: float | None = None,
        pps: float | None = None,
        count: float | None = None,
        load: str | None = None,
        duration: str | None = None,
    ) -> Self:
        """Checks a trial's keywords. `load` may stand for `pps`, and `duration` for `count`."""
        problems = Problems()
        if pps is not None and load is not None:
            problems.add("give pps or load, not both.")
        if count is not None and duration is not None:
            problems.add("give count or duration, not both.")
        payload = DEFAULT_PAYLOAD if payload is None else payload
        load_bps, duration_s = None, DEFAULT_DURATION_S
        with problems.catching():
            _check("payload", payload, *limits.PAYLOAD_BYTES, whole=True)
        with problems.catching():
            if pps is not None:
                _check("pps", pps, *limits.PPS, whole=False)
        with problems.catching():
            if count is not None:
                _check("count", count, 1, limits.MAX_COUNT, whole=True)
        with problems.catching("load"):
            load_bps = None if load is None else units.bits_per_second(load)
        with problems.catching("duration"):
            duration_s = duration_s if duration is None else units.seconds(duration)
        problems.raise_if_any()

        if load_bps is not None:
            pps = load_bps / 8 / payload
            _check(f"the packets/s of load {load}", pps, *limits.PPS, whole=False)
        pps = DEFAULT_PPS if pps is None else pps
        if count is None:
            count = max(round(pps * duration_s), 1 if duration_s else 0)
            _check("the count that the duration gives", count, 1, limits.MAX_COUNT, whole=True)
        if count / pps > limits.MAX_TRIAL_S:
            raise InputError(f"{count:,.0f} packets at {pps:g} a second is past the limit of 24 h.")
        return cls(int(payload), float(pps), int(count))

    def __str__(self) -> str:
        return f"{self.count:,} packets of {self.payload_bytes} B at {self.intended_pps:,.7g}/s"
