"""How the limit of a threshold is written, parsed and shown. results/metrics.py has the thresholds."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real

from mcastlab.errors import InputError
from mcastlab.spec import units

# The limits that a user has set, by keys such as "max_loss". Each is in the unit of its checks.
Thresholds = dict[str, float]


@dataclass(frozen=True)
class LimitUnit:
    """The kind of value that a threshold takes, such as a time."""

    metavar: str
    # From what a user wrote to the number that a check stores.
    parse: Callable[[object], float]
    show: Callable[[float], str]
    schema: Mapping[str, object]


def _time(per_second: float) -> LimitUnit:
    return LimitUnit(
        "TIME",
        lambda given: round(units.seconds(given) * per_second, 6),
        lambda value: units.show_time(value / per_second),
        {"type": "string", "pattern": units.TIME_PATTERN},
    )


def _rate(bps_per_unit: float) -> LimitUnit:
    return LimitUnit(
        "RATE",
        lambda given: units.bits_per_second(given) / bps_per_unit,
        lambda value: units.show_rate(value * bps_per_unit),
        {"type": "string", "pattern": units.RATE_PATTERN},
    )


def _number_parser(expected: str, is_allowed: Callable[[float], bool]) -> Callable[[object], float]:
    """Returns a parser of a finite number, which a flag or a YAML file gives as text."""

    def parse(given: object) -> float:
        if isinstance(given, str):
            with suppress(ValueError):
                given = units.plain(float(given))
        if isinstance(given, Real) and not isinstance(given, bool):
            with suppress(OverflowError):
                if math.isfinite(number := float(given)) and is_allowed(number):
                    return number
        raise InputError(f"give {expected}, not {given!r}.")

    return parse


_count = _number_parser("a number of packets from 0 up", lambda n: n >= 0 and n.is_integer())
_number = _number_parser("a number from 0 up", lambda number: number >= 0)
_pps = _number_parser("packets per second above 0", lambda pps: pps > 0)

SHARE = LimitUnit(
    "PERCENT", units.fraction, units.show_share, {"type": "string", "pattern": units.SHARE_PATTERN}
)
_PERCENT = replace(
    SHARE,
    parse=lambda given: round(100 * units.fraction(given), 12),
    show=lambda percent: units.show_share(percent / 100),
)
PACKETS = LimitUnit("N", _count, "{:,.0f}".format, {"type": "integer", "minimum": 0})
NUMBER = LimitUnit("N", _number, "{:,.6g}".format, {"type": "number", "minimum": 0})
# By a metric's unit. One that is not listed takes a `NUMBER`.
LIMIT_UNITS = {
    "s": _time(1),
    "ms": _time(1e3),
    "µs": _time(1e6),
    "%": _PERCENT,
    "bit/s": _rate(1),
    "Mbit/s": _rate(1e6),
    "packets/s": LimitUnit("N", _pps, "{:,.0f} packets/s".format, NUMBER.schema),
}
