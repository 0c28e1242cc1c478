"""Accounts for each lost packet of each receiver: by an event, by a counter, or as unexplained."""

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Diagnosis:
    """All that can explain one stream's losses."""

    plan: Plan
    counters: CounterEvidence
    events: Sequence[Event]
    # The nodes whose forwarder had been killed before the stream began.
    dead: Sequence[str]
    earlier: EarlierChanges | None

    def _ranks(self, shortfall: Shortfall) -> list[list[Suspect]]:
        """Ranks the suspects, the surest first. Each rank takes the loss that earlier ones leave."""
        plan, counters, events = self.plan, self.counters, self.events
        cuts, aftermath = by_events.blame(plan, shortfall, events)
        on_path = [event for event in events if by_events.touches(plan, shortfall.path, event)]
        dead = [name for name in by_events.forwarders(plan, shortfall.path) if name in self.dead]
        killed = {*dead, *(event.node for event in on_path if event.kind in ("kill", "crash"))}
        went_down = {frozenset(event.link or ()) for event in on_path if event.kind == "link_down"}
        crashed = {event.node for event in on_path if event.kind == "crash"}
        went_down |= {
            frozenset((link.a, link.b)) for link in plan.links if crashed & {link.a, link.b}
        }
        tunnels = counters.lost_tunnels(shortfall.path)
        unsettled = by_events.blame_earlier(
            plan, shortfall, self.earlier, has_lost_a_tunnel=bool(tunnels)
        )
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
        silent = [
            Suspect("dead_daemon", name, None, "its forwarder had been killed") for name in dead
        ]
        surer = [cuts, own, counted, silent[:1], corrupting, aftermath]
        if unsettled:
            # What a relay dropped meanwhile is then an effect of that change.
            return [*surer, stops[:1], unsettled]
        return [*surer, doubtful, stops[:1], tunnels[:1]]

    def _account(self, shortfall: Shortfall) -> list[Finding]:
        left, found = shortfall.lost, []
        for suspects in self._ranks(shortfall):
            is_estimate = len(suspects) > 1 and sum(suspect.most for suspect in suspects) > left
            for suspect, packets in zip(suspects, share_out(left, suspects), strict=True):
                left -= packets
                # Corruption may show only as bad checksums, which do not say where it happened.
                if packets or suspect.cause == "configured_corruption":
                    found.append(_finding(suspect, packets, is_estimate=is_estimate))
        if left:
            place = self.counters.locate(shortfall, left, found, has_events=bool(self.events))
            found.append(_finding(place, left))
        return found

    def of(self, shortfalls: Sequence[Shortfall]) -> list[Finding]:
        """Returns findings whose `packets` add up, for each receiver that they name, to its loss."""
        findings: dict[str, Finding] = {}
        for shortfall in (shortfall for shortfall in shortfalls if shortfall.lost):
            for finding in self._account(shortfall):
                key = finding.message
                # Two events of one kind, at one place and time, are still two findings.
                while shortfall.path.receiver in findings.setdefault(key, finding).receivers:
                    key += " again"
                findings[key].receivers.append(shortfall.path.receiver)
        return list(findings.values())
