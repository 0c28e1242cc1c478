"""Accounts for each lost packet of each receiver: by an event, by a counter, or as unexplained."""

from collections.abc import Iterator, Sequence

from mcastlab.measure.diagnosis import events as by_events
from mcastlab.measure.diagnosis.causes import CounterEvidence
from mcastlab.measure.diagnosis.events import EarlierChanges
from mcastlab.measure.diagnosis.suspects import Shortfall, Suspect, share_out
from mcastlab.plan.model import Plan
from mcastlab.results import Event, Finding

# Counters that a dead daemon or a link that is down drives up as well.
_SIDE_EFFECTS = ("no_route", "relay_overflow", "relay_drop")


def _finding(suspect: Suspect, packets: int, *, is_estimate: bool = False) -> Finding:
    where = f"{suspect.node}→{suspect.towards}" if suspect.towards else suspect.node
    count = f"{'about ' if is_estimate else ''}{packets:,} packet{'' if packets == 1 else 's'}"
    return Finding(
        cause=suspect.cause,
        node=suspect.node,
        towards=suspect.towards,
        packets=packets,
        message=f"{where}: {suspect.words} ({count}).",
    )


def _ranks(
    plan: Plan,
    counters: CounterEvidence,
    shortfall: Shortfall,
    events: Sequence[Event],
    dead: Sequence[str],
    earlier: EarlierChanges | None,
) -> list[list[Suspect]]:
    """The suspects, from the surest to the least sure. Each rank takes what those before it leave."""
    cuts, aftermath = by_events.blame(plan, shortfall, events)
    on_path = [event for event in events if by_events.touches(plan, shortfall.path, event)]
    dead = [name for name in by_events.forwarders(plan, shortfall.path) if name in dead]
    killed = {*dead, *(event.node for event in on_path if event.kind in ("kill", "crash"))}
    went_down = {
        frozenset(suspect.link or ()) for suspect in on_path if suspect.kind == "link_down"
    }
    crashed = {event.node for event in on_path if event.kind == "crash"}
    went_down |= {frozenset((link.a, link.b)) for link in plan.links if crashed & {link.a, link.b}}
    tunnels = counters.lost_tunnels(shortfall.path)
    unsettled = by_events.blame_earlier(plan, shortfall, earlier, has_lost_a_tunnel=bool(tunnels))
    counted, doubtful, corrupting, stops = [], [], [], []
    for suspect in counters.along(shortfall, went_down):
        if suspect.stops_everything:
            stops.append(suspect)
        elif suspect.cause == "configured_corruption":
            corrupting.append(suspect)
        elif not ((on_path or dead or unsettled) and suspect.cause in _SIDE_EFFECTS):
            counted.append(suspect)
        elif suspect.node not in killed:
            doubtful.append(suspect)
    # Routes are read after the trial. If events took one away, it was there before them.
    if any(event.kind != "impair" for event in on_path) and shortfall.lost < shortfall.sent:
        stops = [suspect for suspect in stops if suspect.cause == "membership_expired"]
    own = counters.at_receiver(shortfall)
    silent = [Suspect("dead_daemon", name, None, "its forwarder had been killed") for name in dead]
    surer = [cuts, own, counted, silent[:1], corrupting, aftermath]
    if unsettled:
        # What a relay dropped meanwhile is then an effect of that change.
        return [*surer, stops[:1], unsettled]
    return [*surer, doubtful, stops[:1], tunnels[:1]]


def _account(
    plan: Plan,
    counters: CounterEvidence,
    shortfall: Shortfall,
    events: Sequence[Event],
    dead: Sequence[str],
    earlier: EarlierChanges | None,
) -> Iterator[Finding]:
    left, found = shortfall.lost, []
    for suspects in _ranks(plan, counters, shortfall, events, dead, earlier):
        is_estimate = len(suspects) > 1 and sum(suspect.most for suspect in suspects) > left
        for suspect, packets in zip(suspects, share_out(left, suspects), strict=True):
            left -= packets
            # Bad checksums may be all that corruption has led to, and do not say where it happened.
            if packets or suspect.cause == "configured_corruption":
                found.append(_finding(suspect, packets, is_estimate=is_estimate))
    yield from found
    if left:
        yield _finding(counters.locate(shortfall, left, found, has_events=bool(events)), left)


def diagnose(
    plan: Plan,
    counters: CounterEvidence,
    shortfalls: list[Shortfall],
    events: Sequence[Event],
    dead: Sequence[str],
    earlier: EarlierChanges | None,
) -> list[Finding]:
    """The `packets` of the findings that name a receiver add up to what it lost.

    `dead` are the nodes whose forwarder had been killed before the stream began.
    """
    findings: dict[str, Finding] = {}
    for shortfall in shortfalls:
        for finding in (
            _account(plan, counters, shortfall, events, dead, earlier) if shortfall.lost else ()
        ):
            key = finding.message
            # Two events of one kind, at one place and time, are still two findings.
            while shortfall.path.receiver in findings.setdefault(key, finding).receivers:
                key += " again"
            findings[key].receivers.append(shortfall.path.receiver)
    return list(findings.values())
