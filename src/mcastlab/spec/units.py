"""Quantities as users write them, and as they are shown. A unit is always required."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

from mcastlab.errors import InputError

# Python writes a small number as 1e-05.
_NUMBER = r"(?:[0-9]{1,15}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2})?"
_SECONDS = {
    "us": "1e-6",
    "µs": "1e-6",
    "μs": "1e-6",
    "ms": "1e-3",
    "s": "1",
    "min": "60",
    "h": "3600",
}
_BITS = {
    prefix + unit: factor
    for prefix, factor in {"": "1", "k": "1e3", "m": "1e6", "g": "1e9"}.items()
    for unit in ("bit", "bit/s")
}
# For JSON Schemas, with which editors check a quantity's form.
_QUANTITY_PATTERN = r"^\s*[0-9.][0-9.eE+-]*\s*({unit})\s*$"
TIME_PATTERN = _QUANTITY_PATTERN.format(unit="[uUµμmM]?[sS]|min|MIN|[hH]")
SHARE_PATTERN = _QUANTITY_PATTERN.format(unit="%")
RATE_PATTERN = _QUANTITY_PATTERN.format(unit="[kKmMgG]?[bB]([iI][tT](/s)?|ps|/s)")


def _quantity(text: object, units: dict[str, str], expected: str) -> float:
    found = re.fullmatch(rf"\s*({_NUMBER})\s*(\S+)\s*", str(text))
    if not found or found[2].lower() not in units:
        raise InputError(f"{text!r} is not {expected}.")
    return float(Decimal(found[1]) * Decimal(units[found[2].lower()]))


def seconds(text: object) -> float:
    return _quantity(
        text, _SECONDS, "a time with its unit (us, ms, s, min, h), such as 10ms or 0.5s"
    )


def bits_per_second(text: object) -> float:
    # "Mbps" counts only in that spelling: tc reads "mbps" as megabytes, and "MBps" means megabytes.
    spelt_out = re.sub(r"(?<![mg])b(ps|/s)\s*$", "bit", str(text))
    try:
        return _quantity(spelt_out, _BITS, "a rate")
    except InputError:
        raise InputError(
            f"{text!r} is not a rate with its unit (bit, kbit, mbit, gbit), such as 2.5mbit or 2.5Mbps."
        ) from None


def plain(value: Any) -> Any:
    """Returns a whole number, such as pandas' 512.0, as an `int`, and any other value unchanged."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return int(value) if is_number and value % 1 == 0 else value


def as_list(value: Any) -> list[Any]:
    """Returns the items of a keyword for which one item will do. Text is one item."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def check_whole(name: str, value: object, least: int, most: int) -> int:
    """Returns a keyword's value as an `int`. Raises unless it is a whole number in that range."""
    if not (type(number := plain(value)) is int and least <= number <= most):
        raise InputError(
            f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}."
        )
    return number


def whole_number(text: str) -> int:
    """Parses a flag's whole number, which a script may have written as 512.0."""
    with suppress(ValueError):
        return int(text)
    if not (number := float(text)).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(number)


def fraction(text: object) -> float:
    value = _quantity(text, {"%": "0.01"}, "a percentage with its sign, such as 0.5%")
    if value > 1:
        raise InputError(f"{text!r} is more than 100%.")
    return value


def show_time(value_s: float) -> str:
    unit, factor = ("s", 1.0) if value_s >= 1 else ("ms", 1e3) if value_s >= 1e-3 else ("µs", 1e6)
    return f"{value_s * factor:.6g} {unit}"


def show_rate(bps: float) -> str:
    unit, factor = ("Mbit/s", 1e6) if bps >= 1e6 else ("kbit/s", 1e3)
    return f"{bps / factor:.5g} {unit}"


def show_share(value: float | None) -> str:
    """Formats a percentage, never rounding some loss to none, or nearly all to all."""
    if value is None:
        return "n/a"
    if 0.999 < value < 1:
        return ">99.9 %"
    if 0 < value < 1e-8:
        return "<0.000001 %"
    return f"{Decimal(f'{value * 100:.3g}'):f} %"


def first_few(names: Iterable[str], most: int = 6) -> str:
    """Lists the first few names, and counts the rest."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def show_number(value: float | None, decimals: int = 0) -> str:
    return "n/a" if value is None else f"{value:,.{decimals}f}"
