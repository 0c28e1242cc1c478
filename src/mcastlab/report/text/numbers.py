"""Formats figures and estimates, with no more digits than they deserve."""

import math
from collections.abc import Iterable

from mcastlab.analysis.estimates import Estimate
from mcastlab.results import BenchmarkMetric

UNKNOWN = "n/a"
# From here on, a time is easier to read in ms.
_MANY_US = 10_000
_ROUNDING = 1e-9
_MOST_FURTHER_DIGITS = 6


def _decimals(value: float, digits: int) -> int:
    """Returns the decimal places that leave a value so many significant digits."""
    return digits - 1 - math.floor(math.log10(abs(value)))


def _fixed(value: float, decimals: int, sign: str = "") -> str:
    return f"{round(value, decimals):{sign}z,.{max(0, decimals)}f}"


def show_value(value: float | None, unit: str = "") -> str:
    """Formats a figure that has no interval: three significant digits, and all before the point."""
    if value is None:
        return UNKNOWN
    is_whole = abs(value - round(value)) <= _ROUNDING * abs(value)
    text = _fixed(value, 0 if is_whole else max(0, _decimals(value, 3)))
    return f"{text} {unit}" if unit else text


def show_estimate(estimate: Estimate | None, unit: str = "", *, signed: bool = False) -> str:
    """Formats an estimate, as "127 ± 15 µs", "0.2 (0.0 to 0.9) %" or "under 1.5 %"."""
    if estimate is None:
        return UNKNOWN
    sign, unit = "+" if signed else "", f" {unit}" if unit else ""
    margin = estimate.margin or 0
    if estimate.is_bound:
        decimals = _decimals(margin, 2)
        rounded_up = math.ceil(round(margin * 10**decimals, 6)) / 10**decimals
        return f"under {_fixed(rounded_up, _decimals(rounded_up, 2))}{unit}"
    if estimate.low is None or estimate.high is None or margin <= _ROUNDING * abs(estimate.mean):
        return (sign if estimate.mean > 0 else "") + show_value(estimate.mean) + unit
    # The margin keeps one digit, or two where the first is 1 or 2.
    decimals = _decimals(margin / 3, 1)
    if estimate.mean:
        # Some loss is never rounded to none. A difference may be, if it is tiny beside its margin.
        least = _decimals(estimate.mean, 1)
        decimals = max(decimals, min(least, decimals + 1) if signed else least)
    is_even = math.isclose(
        estimate.mean - estimate.low, estimate.high - estimate.mean, rel_tol=1e-6
    )
    # Rounding must not make the interval tell another verdict.
    fewest = decimals
    for decimals in range(fewest, fewest + _MOST_FURTHER_DIGITS + 1):
        middle, half = round(estimate.mean, decimals), round(margin, decimals)
        ends = (middle - half, middle + half) if is_even else (estimate.low, estimate.high)
        if estimate.side_of(*(round(end, decimals) for end in ends)) == estimate.direction:
            break
    mean = _fixed(estimate.mean, decimals, sign)
    if is_even:
        return f"{mean} ± {_fixed(margin, decimals)}{unit}"
    low, high = (_fixed(end, decimals, sign) for end in (estimate.low, estimate.high))
    return f"{mean} ({low} to {high}){unit}"


def show_latency(estimate: Estimate, *, signed: bool = False) -> str:
    if abs(estimate.mean) < _MANY_US:
        return show_estimate(estimate, "µs", signed=signed)
    return show_estimate(estimate.mapped(lambda us: us / 1e3), "ms", signed=signed)


def span(values: Iterable[float], unit: str = "") -> str:
    """Formats the range from the least value to the most."""
    ordered = sorted(values)
    ends = dict.fromkeys(map(show_value, (ordered[0], ordered[-1])))
    return f"{' to '.join(ends)} {unit}".rstrip()


def span_us(values: Iterable[float]) -> str:
    """Formats a range of times, in ms where that is easier to read."""
    ordered = sorted(values)
    if ordered[-1] < _MANY_US:
        return span(ordered, "µs")
    if ordered[0] < 1e3:
        return f"{show_value(ordered[0], 'µs')} to {show_value(ordered[-1] / 1e3, 'ms')}"
    return span((value / 1e3 for value in ordered), "ms")


def show_benchmark_metric(metric: BenchmarkMetric) -> str:
    bound = "at least " if metric.at_least and metric.value is not None else ""
    return bound + show_value(metric.value, metric.unit)
