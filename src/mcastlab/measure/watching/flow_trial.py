"""Makes the trial of one watched flow."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, cast

from mcastlab.measure.diagnosis.counters import Reading
from mcastlab.measure.evaluate.assembly import StreamConditions, assemble
from mcastlab.measure.evaluate.outages import UnpacedAnalysis
from mcastlab.measure.evaluate.validity import Circumstances
from mcastlab.measure.stream.records import Record, clock_was_set, delivery_spread, read_records
from mcastlab.measure.watching import notices
from mcastlab.measure.watching.matching import (
    FlowFiles,
    certain_records,
    certain_timings,
    read_departures_s,
)
from mcastlab.measure.watching.memberships import Memberships
from mcastlab.measure.watching.silences import find_silences, silence_notices
from mcastlab.measure.watching.sockets import SocketDrops
from mcastlab.measure.watching.taps import Tap
from mcastlab.measure.watching.watched_stream import WatchedStream
from mcastlab.results import (
    OUTAGE_PACKETS,
    Bystander,
    Clock,
    Content,
    Event,
    Notice,
    Reroute,
    WatchedReceiver,
    WatchedTrial,
)
from mcastlab.spec.event import ON_MEMBERS
from mcastlab.spec.traffic import Traffic

_SIDE_FLOW_FACTOR = 10
_OF_EVENTS = ("gaps", "outages", "outage_s", "join_lost", "repair_s", "is_cut_off")


@dataclass(frozen=True)
class Findings:
    """What a watch has gathered. Times count from when it began."""

    taps: Mapping[str, Tap]
    sockets: Mapping[str, SocketDrops]
    memberships: Mapping[str, Memberships]
    # By group: the receivers that the lab kept out of it at first. `None` if programs do the joining.
    absent: Mapping[str, frozenset[str]] | None
    main_group: str
    duration_s: float
    fields: Mapping[str, Any]
    seen: Circumstances
    reroutes: Sequence[Reroute]


def _content(tally: Any) -> dict[str, Any]:
    if not (found := tally and tally["content"]):
        return {}
    return dict(Content.model_validate(found | {"content_warnings": found["warnings"]}))


def _why_loss_is_unknown(conditions: StreamConditions, least_bytes: int) -> str | None:
    """The prediction is for packets of the longest length, at even gaps."""
    has_parts = len(conditions.predictor.frames(is_in_tunnel=True)) > 1
    if has_parts and least_bytes < conditions.traffic.payload_bytes:
        return "Packets differ in length, and the long ones travel in parts that are lost apart."
    if conditions.plan.tunnels.resends_for_s:
        return "What recovery leaves is known only for packets at even gaps."
    return None


class FlowTrial:
    def __init__(
        self, findings: Findings, course: WatchedStream, files: FlowFiles, matched: Any
    ) -> None:
        self._findings, self._course, self._files, self._matched = findings, course, files, matched
        self._key, self._sender = files.key, course.flow.sender
        self._departed = findings.taps[self._sender].departures()[self._key]
        self._start_ns = matched["first_ns"]
        self._began_s = (self._start_ns - findings.memberships[self._sender].began_ns) / 1e9
        self._departures_s = read_departures_s(files.paths[self._sender], self._start_ns)
        sent, span_s = matched["sent"], self._departures_s[-1]
        self._offered_pps = round((sent - 1) / span_s, 3) if span_s > 0 else None
        self._pps = self._offered_pps or sent / findings.duration_s
        self._absent, self._events = self._membership_events()
        # A draw without any event has no outage, which counts in their mean too.
        self._reports_outages = bool(self._events or findings.fields["draw"])
        plan = course.conditions.plan
        self._analysis = UnpacedAnalysis(
            self._start_ns,
            self._pps,
            self._events,
            self._absent,
            plan.parents(),
            self._departures_s,
        )
        self._silences = find_silences(self._departures_s, findings.duration_s - self._began_s)

    def _membership_events(self) -> tuple[frozenset[str], list[Event]]:
        """The receivers that began outside the group, and the events from the first packet's time."""
        findings, group = self._findings, self._key.group
        events = [
            each
            for each in findings.fields["events"]
            if each.kind not in ON_MEMBERS or (each.group or findings.main_group) == group
        ]
        if findings.absent is not None:
            absent = set(findings.absent[group])
        else:
            absent, happened = set(), list(events)
            for name in self._course.conditions.paths:
                was_member, changes = findings.memberships[name].changes(self._key, happened)
                # A program that was there for the whole flow has had no event that matters.
                while changes and changes[0].at_s < self._began_s:
                    was_member = changes.pop(0).kind == "join"
                absent |= set() if was_member else {name}
                last_s = (
                    self._began_s
                    + self._departures_s[-1]
                    + self._course.reach(name, happened).likely_s
                )
                events += [change for change in changes if change.at_s <= last_s]
        moved = (
            each.model_copy(update={"at_s": round(each.at_s - self._began_s, 6)}) for each in events
        )
        return frozenset(absent), sorted(moved, key=lambda event: event.at_s)

    def _own_changes(self, name: str) -> list[Event]:
        return [
            each
            for each in self._events
            if each.node == name and each.kind in (*ON_MEMBERS, "crash")
        ]

    def _came_unwanted(self, name: str, arrivals_s: Sequence[float]) -> int:
        changes = self._own_changes(name)
        bounds = [0, *(bisect_right(arrivals_s, each.at_s) for each in changes), len(arrivals_s)]
        states = [name not in self._absent, *(each.kind == "join" for each in changes)]
        return sum(
            end - start
            for (start, end), is_member in zip(pairwise(bounds), states, strict=True)
            if not is_member
        )

    def _go_through(
        self, name: str, heard: Mapping[str, Any], records: Sequence[Record]
    ) -> dict[str, Any]:
        """The figures that rest on single packets."""
        figures = self._analysis.account(name, heard, records)
        if figures["sent"]:
            durations_s = (each.duration_s for each in figures["outages"])
            figures["longest_outage_s"] = max(durations_s, default=0)
        if heard["clock"] is None or clock_was_set(heard):
            figures["unwanted"] = None if self._own_changes(name) or name in self._absent else 0
        else:
            arrivals_s = sorted((record.received_ns - self._start_ns) / 1e9 for record in records)
            figures["unwanted"] = self._came_unwanted(name, arrivals_s)
        return (
            figures
            if self._reports_outages
            else {field: value for field, value in figures.items() if field not in _OF_EVENTS}
        )

    def _hear(self, name: str, heard: dict[str, Any]) -> dict[str, Any]:
        path = self._files.paths[name]
        tally = self._findings.taps[name].arrivals(self._key).get(self._course.device(name))
        damaged = tally["checksum_errors"] if tally else 0
        heard |= {"corrupt": None, "receiver_drops": None}
        heard["checksum_errors"] = None if damaged and self._departed["is_clipped"] else damaged
        # Nobody has sorted or rounded these records, and the trial itself warns of a clock's error.
        heard["warnings"] = [each for each in heard["warnings"] if each["code"] == "clock_step"]
        figures = heard | {"unwanted": 0}
        if (
            self._reports_outages
            or name in self._absent
            or heard["uncountable"]
            or heard["longest_loss_period"] >= OUTAGE_PACKETS
        ):
            figures = self._go_through(name, heard, read_records(path))
        if heard["uncertain"] and figures["received"]:
            owed = self._analysis.owed(name, heard)
            records = [record for record in certain_records(heard, path) if owed[record.seq]]
            timings = certain_timings(heard | {"received": figures["received"]}, records)
            figures |= timings | {"bins": figures["bins"] | timings["bins"]}
        counts = figures["unwanted"], self._matched["strays"].get(name, 0)
        figures["unwanted"] = None if None in counts else sum(counts)
        return (
            figures
            | _content(tally)
            | {"ambiguous": len(heard["uncertain"]), "uncountable": len(heard["uncountable"])}
        )

    def _socket_drops(self, name: str) -> int | None:
        tap = self._findings.taps[name]
        drops = self._findings.sockets[name].of(self._key, tap.arrived())
        # They may be of packets that left just before the watch, or just after it.
        if drops is None or (drops and self._departed["is_clipped"]):
            return None
        # A socket counts what fails its checksum too.
        return max(
            0, drops - sum(each["checksum_errors"] for each in tap.arrivals(self._key).values())
        )

    def _has_another_member(self, name: str) -> bool:
        """Whether a program held the group while timed events had the lab out of it."""
        steps = [(each.at_s + self._began_s, each.kind) for each in self._own_changes(name)]
        steps = [
            (0, "leave" if name in self._absent else "join"),
            *steps,
            (self._findings.duration_s, ""),
        ]
        return self._findings.absent is not None and any(
            kind == "leave" and self._findings.memberships[name].overlaps(self._key, start_s, end_s)
            for (start_s, kind), (end_s, _) in pairwise(steps)
        )

    def _dropped_by_host(self, name: str, heard: Mapping[str, Any]) -> int:
        """At least so many reached its port, and no transport protocol."""
        missing = int(heard["received"]) - self._course.growth.counters[name]["IpInDelivers"]
        # Around a join or a leave, a few are in doubt.
        return missing if missing > (heard["received"] / 2 if self._own_changes(name) else 0) else 0

    def _counters(self) -> Reading:
        """The counters' growth, without what cannot be this flow's."""
        growth, paths = deepcopy(self._course.growth), self._course.conditions.paths
        for name in paths:
            own = self._findings.sockets[name].in_all(self._findings.taps[name].arrived())
            growth.counters[name]["UdpRcvbufErrors"] -= own
        later = (path for each in self._course.paths.later().values() for path in each)
        if self._matched["ttl"] > max(path.hops for path in (*paths.values(), *later)):
            growth.routes = {
                name: replace(route, expired=0) for name, route in growth.routes.items()
            }
            for counters in growth.counters.values():
                counters["IcmpOutTimeExcds"] = 0
        return growth

    def _bystanders(self) -> list[Bystander]:
        memberships, strays = self._findings.memberships, self._matched["strays"]
        return [
            Bystander(
                name=name,
                unwanted=None if memberships[name].ever(self._key) else strays.get(name, 0),
            )
            for name in self._course.conditions.plan.named("host")
        ]

    def _notices(self, heard: Mapping[str, Any], drops: Mapping[str, int | None]) -> list[Notice]:
        findings, conditions = self._findings, self._course.conditions
        down = [ends for ends, state in conditions.links.items() if state.down]
        on_port = {name: findings.sockets[name].on_port(self._key.port) for name in heard}
        return [
            *(fault for name in (self._sender, *heard) for fault in findings.taps[name].faults()),
            *notices.of_the_sender(
                conditions.plan,
                list(conditions.paths.values()),
                self._key,
                self._matched["ttl"],
                self._events,
                down,
            ),
            *notices.of_the_receivers(heard),
            *notices.of_the_hosts(
                {name: self._dropped_by_host(name, heard[name]) for name in heard},
                list(filter(self._has_another_member, heard)),
            ),
            *notices.of_the_sockets(drops, on_port),
            *silence_notices(self._sender, self._matched["sent"], self._silences),
        ]

    def _is_side_flow(self) -> bool:
        flows = self._findings.taps[self._sender].departures().items()
        most = max(tally["packets"] for key, tally in flows if key.group == self._key.group)
        return bool(most >= _SIDE_FLOW_FACTOR * self._departed["packets"])

    def _as_sent(self, bins: Sequence[int]) -> dict[str, Any]:
        matched, middles = (
            self._matched,
            ((start + end - 1) // 2 for start, end in pairwise(accumulate([0, *bins]))),
        )
        return _content(self._departed) | {
            "source": self._key.source,
            "port": self._key.port,
            "sent": matched["sent"],
            "payload_bytes": round(matched["bytes"] / matched["sent"]),
            "least_payload_bytes": matched["least_bytes"],
            "most_payload_bytes": matched["most_bytes"],
            "intended_pps": self._pps,
            "offered_pps": self._offered_pps,
            "duration_s": round(self._departures_s[-1], 6),
            "began_s": round(self._began_s, 6),
            "joined": self._findings.absent is not None,
            "bin_times_s": [round(self._departures_s[middle], 6) for middle in middles],
        }

    def make(self, clocks: Mapping[str, Clock], convergence_s: float) -> WatchedTrial:
        findings, course, matched = self._findings, self._course, self._matched
        raw = matched["receivers"]
        is_certain = not any(each["uncertain"] or each["uncountable"] for each in raw.values())
        spread = (
            delivery_spread({name: self._files.paths[name] for name in raw}, raw)
            if is_certain
            else None
        )
        sent = self._as_sent(next(iter(raw.values()))["bins"]["sent"])
        heard = {
            name: self._hear(name, each) | ({"clock": clocks[name]} if name in clocks else {})
            for name, each in raw.items()
        }
        drops = {name: self._socket_drops(name) for name in heard}
        traffic = Traffic(matched["most_bytes"], self._pps, matched["sent"])
        conditions = replace(course.conditions, traffic=traffic, ttl=matched["ttl"])
        own = {
            "id": self._files.trial_id,
            "cpu": findings.fields["cpu"].model_copy(),
            "events": self._events,
            "convergence_s": convergence_s,
            "routing": course.paths.routing(findings.reroutes, self._began_s),
            "bystanders": self._bystanders(),
            "delivery_spread_us": spread,
            "silences": self._silences,
            "is_side_flow": self._is_side_flow(),
            "warnings": self._notices(heard, drops),
        }
        made = assemble(
            conditions,
            sent,
            heard,
            self._counters(),
            findings.seen,
            course.paths.graph,
            course.paths.later(),
            (WatchedTrial, WatchedReceiver),
            **{**findings.fields, **own},
        )
        trial = cast(WatchedTrial, made)
        doubt = _why_loss_is_unknown(conditions, matched["least_bytes"])
        for receiver in trial.receivers:
            # Only now, because a tester's drops are part of its loss, and void its trial.
            receiver.receiver_drops = drops[receiver.name]
            # No loss and the loss of all hold for packets of any length and pace.
            if doubt and (expected := receiver.expected) and expected.loss not in (None, 0, 1):
                receiver.expected = expected.model_copy(update={"loss": None, "note": doubt})
        return trial
