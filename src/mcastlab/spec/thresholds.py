"""The limits that a user sets on a run's figures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mcastlab.errors import InputError, Problems, choose
from mcastlab.spec import units


@dataclass(frozen=True)
class Thresholds:
    max_loss: float | None = None
    max_p99_s: float | None = None
    # Only multicast trials have these.
    max_outage_s: float | None = None
    max_unwanted: int | None = None
    max_channel_change_s: float | None = None
    # Only benchmarks have these.
    min_pps: float | None = None
    max_join_delay_s: float | None = None


def packet_count(given: object) -> int:
    if not (type(count := units.plain(given)) is int and count >= 0):
        raise InputError(f"give a number of packets from 0 up, not {given!r}.")
    return count


# What a study writes: the field that it sets, and how it is read.
STUDY_THRESHOLDS: dict[str, tuple[str, Callable[[object], float]]] = {
    "max_loss": ("max_loss", units.fraction),
    "max_p99": ("max_p99_s", units.seconds),
    "max_outage": ("max_outage_s", units.seconds),
    "max_unwanted": ("max_unwanted", packet_count),
    "max_channel_change": ("max_channel_change_s", units.seconds),
}


def parse_thresholds(given: object) -> dict[str, Any]:
    """Fields of `Thresholds`, from what a study declares."""
    if not isinstance(given, Mapping):
        raise InputError('thresholds is a dictionary, such as {"max_loss": "0.1%"}.')
    problems, fields = Problems(), {}
    for name, value in given.items():
        with problems.catching(str(name)):
            field, parse = STUDY_THRESHOLDS[choose("a threshold", name, STUDY_THRESHOLDS)]
            fields[field] = None if value is None else parse(value)
    problems.raise_if_any()
    return fields
