"""The flows on a live network, observed for as long as somebody asks for snapshots."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import NamedTuple

from mcastlab.backends.impairers.links import Direction
from mcastlab.errors import LabError
from mcastlab.measure.evaluate.waiting import WAIT_S, longest_hold_s
from mcastlab.measure.mcastperf import parse
from mcastlab.measure.observe.flow_observer import FlowObserver
from mcastlab.measure.observe.seen_flow import SeenFlow
from mcastlab.measure.observe.sight import describe_session, why_unseen
from mcastlab.measure.observe.sightings import FlowCount, Sightings
from mcastlab.measure.session.context import LabContext
from mcastlab.plan.model import Plan
from mcastlab.results.snapshot import FlowOnLink, LiveFlow, LivePath, Rate

# Rates go back at least this far where they can, so that callers do not shorten each other's.
LEAST_INTERVAL_S = 0.8
# A mean over longer than this says nothing of the present.
MOST_INTERVAL_S = 15.0
# What daemons and a busy machine may add to a packet's way.
_SLACK_S = 0.3
_TOO_EARLY = "No packet has been followed to its end yet."


class _Flow(NamedTuple):
    figures: LiveFlow
    # One for each port.
    parts: list[SeenFlow]


@dataclass(frozen=True)
class FlowReading:
    """The flows of one interval, or else the reason why they were not seen."""

    note: str | None = None
    seen: list[_Flow] = field(default_factory=list)
    interval_s: float | None = None
    lag_s: float | None = None

    @property
    def flows(self) -> list[LiveFlow] | None:
        return None if self.note else [flow.figures for flow in self.seen]

    def paths(self, plan: Plan, members: Mapping[str, Collection[str]]) -> Iterator[LivePath]:
        """Yields the ways to each receiver, of the groups that it has joined or that reach it."""
        by_sender = defaultdict(list)
        for flow in self.seen:
            by_sender[flow.figures.sender].append(flow)
        for planned in plan.paths:
            sender, receiver = planned.sender, planned.receiver
            own = [
                flow
                for flow in by_sender[sender]
                if flow.figures.arriving_pps.get(receiver)
                or receiver in members.get(flow.figures.group, ())
            ]
            for flow in own:
                yield from _paths(flow, receiver)
            if not own:
                idle = "It is no member." if by_sender[sender] else "Nothing was sent."
                yield LivePath(sender=sender, receiver=receiver, nodes=None, note=self.note or idle)


def _paths(flow: _Flow, receiver: str) -> Iterator[LivePath]:
    none = LivePath(
        sender=flow.figures.sender, receiver=receiver, group=flow.figures.group, nodes=None
    )
    seen = (way for part in flow.parts for way in part.paths(receiver, has_changed=True))
    ways = dict.fromkeys(tuple(way.path.nodes) for way in seen)
    yield from (none.model_copy(update={"nodes": list(nodes)}) for nodes in ways)
    if not ways:
        fullest = max(flow.parts, key=lambda part: part.receivers[receiver].arrived)
        yield none.model_copy(update={"note": fullest.why_no_path(receiver)})


def _flow(plan: Plan, counts: Sequence[FlowCount], sightings: Sightings, seconds: float) -> _Flow:
    """Adds up all that one sender sent to one group."""
    names, whole, arrived = list(plan.nodes), SeenFlow.of(plan, counts, sightings), Counter[str]()
    for count in counts:
        arrived.update({names[receiver.node]: receiver.arrived for receiver in count.receivers})
    links = [
        FlowOnLink(
            source=link.source,
            target=link.target,
            rate=Rate.of(link.packets, link.bytes, seconds),
            loss=link.lost / link.packets if link.packets else None,
        )
        for link in whole.links or ()
    ]
    figures = LiveFlow(
        sender=names[counts[0].sender],
        group=counts[0].destination,
        pps=round(sum(count.packets for count in counts) / seconds, 3),
        arriving_pps={name: round(packets / seconds, 3) for name, packets in arrived.items()},
        links=None if whole.note else links,
        links_note=whole.note,
    )
    return _Flow(figures, [SeenFlow.of(plan, [count], sightings) for count in counts])


def _reading(plan: Plan, sightings: Sightings, lag_s: float) -> FlowReading:
    seconds = (sightings.until_ns - sightings.from_ns) / 1e9
    if (note := why_unseen(sightings)) or seconds <= 0:
        return FlowReading(note or _TOO_EARLY)
    by_group = defaultdict(list)
    for count in sightings.flows:
        by_group[count.destination, count.sender].append(count)
    seen = [_flow(plan, by_group[key], sightings, seconds) for key in sorted(by_group)]
    return FlowReading(None, seen, round(seconds, 6), round(lag_s, 6))


class LiveFlows:
    """Has an observer of its own, which costs each packet some µs and so ends when nobody asks."""

    def __init__(self, context: LabContext, timeout_scale: int) -> None:
        self._slack_s = _SLACK_S * timeout_scale
        self._context, self._plan = context, context.network.plan
        self._lock, self._scope = threading.Lock(), ExitStack()
        self._observer: FlowObserver | None = None
        self._idle_timer: threading.Timer | None = None
        self._latest, self._is_closed = FlowReading(_TOO_EARLY), False
        # On the monotonic clock: the end of the last reading's interval, and that reading's time.
        self._covered_until_s = self._read_at_s = 0.0
        # How long packets are waited for, and until when some may still need that long.
        self._hold_s = self._holds_until_s = 0.0

    def _longest_way_s(self, rates: Mapping[Direction, Rate | None], interval_s: float) -> float:
        """Returns the longest that a packet can now be under way."""
        plan, impairments = self._plan, dict(self._context.links.impairments)

        def on_link_s(ends: Direction) -> float:
            impairment, rate = impairments[ends], rates.get(ends)
            if impairment.rate_bps and rate and rate.bps < impairment.rate_bps / 2:
                # Its queue has not stood, so nothing waited behind more than the link carried.
                carried_bytes = round(rate.bps * interval_s / 8) + plan.frame_bytes
                full_bytes = (impairment.queue_packets + 1) * plan.frame_bytes
                return impairment.time_to_pass_s(min(carried_bytes, full_bytes))
            return longest_hold_s([ends], impairments, plan.frame_bytes)

        tunnels = plan.tunnels
        is_fixed = tunnels.follow_the_plan and not (
            plan.routes_can_change or plan.has_measured_tree
        )
        ways = [path.links() for path in plan.paths] if is_fixed else [list(impairments)]
        times_s = {ends: on_link_s(ends) for ends in impairments}
        longest_s = max(sum(times_s[ends] for ends in way) for way in ways)
        resending_s = WAIT_S if tunnels.over_tcp else tunnels.resends_for_s or 0
        return longest_s + resending_s + self._slack_s

    def _begin(self) -> None:
        # Trials that run meanwhile say that their packets were captured.
        self._scope.enter_context(self._context.capturing_beside())
        self._observer = self._scope.enter_context(closing(FlowObserver(self._context.network)))
        session = describe_session(self._context, self._plan.paths, self._hold_s)
        self._observer.begin(session | {"groups": None})
        self._covered_until_s = self._read_at_s = time.monotonic()

    def _peek(self, observer: FlowObserver, now_s: float) -> None:
        is_long_enough = now_s - self._hold_s - self._covered_until_s >= LEAST_INTERVAL_S / 2
        if now_s - self._read_at_s >= LEAST_INTERVAL_S and is_long_enough:
            observer.ask({"hold": self._hold_s})
            self._latest = _reading(
                self._plan, parse(Sightings, observer.ask("peek")), self._hold_s
            )
            self._read_at_s, self._covered_until_s = now_s, now_s - self._hold_s
        elif now_s - self._read_at_s > 2 * LEAST_INTERVAL_S:
            self._latest = FlowReading(_TOO_EARLY)

    def _why_none(self) -> str | None:
        if self._is_closed:
            return "The lab is being taken down."
        if self._plan.mode == "unicast":
            return "In unicast mode there are no groups to follow."
        if next(iter(self._context.network.nodes.values())).outside.network_inode() is None:
            return "On physical hosts, flows are seen only in trials."
        return None

    def read(self, rates: Mapping[Direction, Rate | None], interval_s: float) -> FlowReading:
        """Returns the latest flows. `rates` are the links' own over `interval_s`, of all frames."""
        with self._lock:
            try:
                if note := self._why_none():
                    return FlowReading(note)
                now_s, needed_s = time.monotonic(), self._longest_way_s(rates, interval_s)
                # Without rates every queue counts as full, which says nothing of later packets.
                if needed_s >= self._hold_s or now_s > self._holds_until_s:
                    self._hold_s = needed_s
                    self._holds_until_s = now_s + (needed_s if interval_s else 0)
                if self._observer:
                    self._peek(self._observer, now_s)
                else:
                    self._begin()
            except BaseException as error:
                # An answer may still be under way.
                self._stop()
                if not isinstance(error, LabError | OSError):
                    raise
                return FlowReading(f"The observer failed: {str(error).splitlines()[0]}")
            self._restart_timer()
            return self._latest

    def _restart_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = threading.Timer(MOST_INTERVAL_S, self._stop_if_idle)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _stop_if_idle(self) -> None:
        with self._lock:
            if threading.current_thread() is self._idle_timer:
                self._stop()

    def _stop(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._observer, self._idle_timer, self._latest = None, None, FlowReading(_TOO_EARLY)
        self._scope.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stop()
