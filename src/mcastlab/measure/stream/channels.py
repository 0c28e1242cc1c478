"""Channel changes: how long after joining one group in place of another the first packet came."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from mcastlab.measure.stream.records import PacketRecord
from mcastlab.plan.events import Join
from mcastlab.results import ChannelChange, ChannelChanges, Spread
from mcastlab.spec.event import TimedEvent


def changes_to(
    group: str,
    left: dict[Join, str],
    orders: Sequence[TimedEvent | None],
    times_ns: Sequence[int],
    records: Sequence[PacketRecord],
) -> Iterator[ChannelChange]:
    """Yields one receiver's changes to a group, from its leaves and joins and their times."""
    arrivals_ns = [*sorted(record.received_ns for record in records), math.inf]
    for event, (joined_ns, gone_ns) in zip(orders, pairwise([*times_ns, math.inf]), strict=True):
        if (
            event
            and event.action == "join"
            and (key := (event.nodes[0], event.at_s, event.group)) in left
        ):
            first_ns = arrivals_ns[bisect_left(arrivals_ns, joined_ns)]
            yield ChannelChange(
                receiver=event.nodes[0],
                at_s=event.at_s,
                left=left[key],
                joined=group,
                time_ms=(first_ns - joined_ns) / 1e6 if first_ns < gone_ns else None,
            )


def summarise(changes: Iterable[ChannelChange]) -> ChannelChanges | None:
    if not (listed := sorted(changes, key=lambda change: change.at_s)):
        return None
    times_ms = [change.time_ms for change in listed if change.time_ms is not None]
    return ChannelChanges(
        time_ms=Spread.of(times_ms), failed=len(listed) - len(times_ms), changes=listed
    )
