"""Finds a link's delay or length among its attributes, under the usual names and units."""

import math
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from mcastlab.errors import InputError

Kind = Literal["delay", "round trip", "length"]


def _spellings(units: Mapping[str, float]) -> dict[str, float]:
    return {word: factor for words, factor in units.items() for word in words.split()}


_SECONDS = _spellings(
    {
        "ns nsec nanosecond nanoseconds": 1e-9,
        "us µs μs usec micros microsecond microseconds": 1e-6,
        "ms msec millis millisecond milliseconds": 1e-3,
        "s sec secs second seconds": 1,
        "min": 60,
        "h": 3600,
    }
)
_KILOMETRES = _spellings(
    {
        "m meter meters metre metres": 1e-3,
        "km kms kilometer kilometers kilometre kilometres": 1,
        "mi mile miles": 1.609344,
    }
)
# If a link has several, the first in this order is used.
_WORDS: dict[str, Kind] = {
    **dict.fromkeys(("delay", "latency"), "delay"),
    "rtt": "round trip",
    **dict.fromkeys(("dist", "distance", "length", "len"), "length"),
}
_QUALIFIERS = "link|edge|prop|propagation|one_?way|fiber|fibre|cable|geo|avg|average|mean"
# The longest first, or "distance" would be "dist" in the unit "ance".
_ANY_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_NAME = re.compile(
    rf"(?P<qualifiers>(?:(?:{_QUALIFIERS})_?)*)(?P<word>{_ANY_WORD})(?:_?time)?"
    # "delays" is a plural, and "delay_s" is in seconds.
    r"(?:(?:_in_|_|(?!s$))(?P<unit>[^\W_]+))?"
)
_AMOUNT = re.compile(r"(?P<number>[-+]?[\d.]+(?:e[-+]?\d+)?)\s*(?P<unit>[^\W\d]\S*)?")
# What could be meant as a delay or a length, whether or not it is understood.
_LIKE_DELAY = re.compile(r"delay|latenc|rtt|round_?trip")
_LIKE_LENGTH = re.compile(r"dist(?!r)|length|(^|_)(len|km|miles)($|_)")
# NetJSON and others keep a link's own attributes one level down.
_CONTAINERS = ("properties", "attributes", "data")
_LONGEST_NAME = 80


def with_values(attributes: Mapping[Any, Any], defaults: object = None) -> dict[str, Any]:
    """Returns the attributes that have a value, with `defaults` for the others."""
    found = with_values(defaults) if isinstance(defaults, Mapping) else {}
    nested = (attributes.get(name) for name in _CONTAINERS)
    for level in (*(inner for inner in nested if isinstance(inner, Mapping)), attributes):
        found |= {
            str(name): value
            for name, value in level.items()
            if not (value is None or (isinstance(value, float | str) and _is_blank(value)))
        }
    return found


def _is_blank(value: float | str) -> bool:
    return str(value).strip().lower() in ("", "nan")


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Spells `LinkDelay`, `link-delay` and `Link Delay` as `link_delay`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:_LONGEST_NAME]))
    return "_".join(words).lower()


def _is_of_a_unit(plain: str) -> bool:
    return plain.endswith(("unit", "units"))


def resembles_delay(name: str) -> bool:
    plain = plain_name(name)
    return bool(_LIKE_DELAY.search(plain)) and not _is_of_a_unit(plain)


def resembles_delay_or_length(name: str) -> bool:
    """Whether a link's attribute may be a delay or a length. On a link, `lat` is no latitude."""
    plain = plain_name(name)
    is_alike = _LIKE_DELAY.search(plain) or _LIKE_LENGTH.search(plain) or plain in ("lat", "owd")
    return bool(is_alike) and not _is_of_a_unit(plain)


@dataclass(frozen=True)
class Meaning:
    """What an attribute's name says."""

    kind: Kind
    unit: str | None
    # Of a link's attributes, the one with the lowest rank is used.
    rank: tuple[int, bool, bool]


def _units(kind: Kind) -> dict[str, float]:
    return _KILOMETRES if kind == "length" else _SECONDS


@lru_cache(maxsize=1024)
def meaning(name: str) -> Meaning | None:
    plain = plain_name(name)
    if plain in ("km", "miles"):
        return Meaning("length", plain, (len(_WORDS), False, False))
    if not (found := _NAME.fullmatch(plain)):
        return None
    kind, unit = _WORDS[found["word"]], found["unit"]
    rank = list(_WORDS).index(found["word"]), bool(found["qualifiers"]), unit is None
    return Meaning(kind, unit, rank) if unit is None or unit in _units(kind) else None


@dataclass(frozen=True)
class StatedAmount:
    """A link's delay in seconds, or its length in kilometres."""

    name: str
    kind: Kind
    amount: float
    # Whether nothing gave its unit, so that ms or km was taken.
    lacks_unit: bool


def _declared_unit(name: str, kind: Kind, *holders: Mapping[str, Any]) -> str | None:
    """Looks for `latency_unit`, `LinkDelayUnits` and the like."""
    of_kind = [word for word, meant in _WORDS.items() if (meant == "length") == (kind == "length")]
    for holder in holders:
        declared = {
            re.sub(r"_?units?$", "", plain): unit
            for key, unit in holder.items()
            if _is_of_a_unit(plain := plain_name(key))
        }
        for word in (plain_name(name), *of_kind):
            if word in declared:
                return str(declared[word]).strip()
    return None


def read_stated(
    name: str, meant: Meaning, link: Mapping[str, Any], graph: Mapping[str, Any]
) -> StatedAmount:
    """Parses a link's attribute. Its unit is the value's, the name's, the link's or the graph's."""
    value, is_length = link[name], meant.kind == "length"
    shown = reprlib.repr(value)
    found = _AMOUNT.fullmatch(str(value).strip().lower())
    try:
        number = float(found["number"]) if found else math.nan
    except ValueError:
        number = math.nan
    if not (found and 0 <= number < math.inf):
        raise InputError(f"its {name} {shown} is not a number from 0 up.")
    unit = found["unit"] or meant.unit or _declared_unit(name, meant.kind, link, graph)
    factor = _units(meant.kind).get((unit or ("km" if is_length else "ms")).lower())
    if factor is None:
        wanted = "a length in m, km or mi" if is_length else "a time in ns, us, ms or s"
        shown = shown if found["unit"] else f"{shown}, in the unit {unit!r},"
        raise InputError(f"its {name} {shown} is not {wanted}.")
    return StatedAmount(name, meant.kind, number * factor, lacks_unit=unit is None)
