"""Groups items by a key."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def collect(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """Returns the values of each key. Keys and values keep the order in which they came."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def group_by(items: Iterable[V], key: Callable[[V], Hashable]) -> list[list[V]]:
    """Returns the groups of items that have equal keys, in the order in which they came."""
    return list(collect((key(item), item) for item in items).values())
