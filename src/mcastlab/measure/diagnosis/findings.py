"""Accounts for each lost packet of each receiver: its place as it was seen, and its cause."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mcastlab.measure.diagnosis import events as by_events
from mcastlab.measure.diagnosis.causes import Causes
from mcastlab.measure.diagnosis.events import Blame, EarlierChanges
from mcastlab.measure.diagnosis.reasons import known_cause
from mcastlab.measure.diagnosis.suspects import Gap, Shortfall, Suspect
from mcastlab.measure.observe.seen_flow import SeenFlow, Stop, StopRun
from mcastlab.results import Event, Finding

# Counters that a dead daemon or a link that is down drives up as well.
_SIDE_EFFECTS = ("relay_overflow", "relay_drop")


class Loss(NamedTuple):
    """Some of a receiver's lost packets. Their numbers are known only with its gaps."""

    packets: int
    stop: Stop
    numbers: range | None = None
    gap: Gap | None = None


def _finding(suspect: Suspect, packets: int) -> Finding:
    where = f"{suspect.node}→{suspect.towards}" if suspect.towards else suspect.node
    return Finding(
        cause=suspect.cause,
        node=suspect.node,
        towards=suspect.towards,
        packets=packets,
        message=f"{where}: {suspect.words} ({packets:,} packet{'' if packets == 1 else 's'}).",
    )


def _doubt(stop: Stop, receiver: str) -> int:
    """Ranks a stop by how uncertain it is that its packets are among a receiver's lost ones."""
    if stop.has_arrived:
        return 1 if known_cause(stop.reasons) else 3
    return 2 if stop.is_astray and stop.node == receiver else 0


def _cut(
    numbers: range, runs: Sequence[StopRun], starts: Sequence[int], rest: Stop
) -> Iterator[StopRun]:
    """Yields the stops of some packets in a row. Those in none of the `runs` have `rest`."""
    done = numbers.start
    for index in range(max(0, bisect_right(starts, done) - 1), len(runs)):
        run = runs[index]
        if run.numbers.start >= numbers.stop:
            break
        if common := range(max(done, run.numbers.start), min(numbers.stop, run.numbers.stop)):
            yield StopRun(range(done, common.start), rest)
            yield StopRun(common, run.stop)
            done = common.stop
    yield StopRun(range(done, numbers.stop), rest)


@dataclass(frozen=True)
class Diagnosis:
    """All that can explain one stream's losses."""

    causes: Causes
    seen: SeenFlow
    # The packets that were sent in all, whoever was owed them.
    sent: int
    events: Sequence[Event] = ()
    earlier: EarlierChanges | None = None

    @cached_property
    def _runs(self) -> dict[str, Sequence[StopRun]]:
        return dict(self.seen.read_runs())

    def _is_placed(self, stop: Stop) -> bool:
        """Whether a stop can be trusted, although tunnels were not understood or packets missed."""
        is_unconfirmed = (stop.is_on_link or stop.has_arrived) and not stop.reasons
        return not (
            (self.seen.obstacle and stop.tunnel) or (self.seen.has_missed and is_unconfirmed)
        )

    def _losses(self, shortfall: Shortfall) -> list[Loss]:
        """Splits a receiver's loss by the places at which the packets were last seen."""
        name, path = shortfall.receiver, shortfall.paths[0]
        own, nowhere = self.seen.receivers.get(name), Stop(name, is_astray=True)
        at_end = Stop(name, has_arrived=True)
        # A packet that was never seen did not get as far as the sender's port.
        at_start = nowhere if self.seen.obstacle else Stop(path.sender, path.nodes[1])
        unseen = range(own.next_number + self.seen.first_number if own else 0, self.sent)
        if shortfall.gaps is not None:
            runs = [*self._runs.get(name, ()), StopRun(unseen, at_start)]
            starts = [run.numbers.start for run in runs]
            return [
                Loss(len(numbers), stop if self._is_placed(stop) else nowhere, numbers, gap)
                for gap in shortfall.gaps
                for numbers, stop in _cut(gap.numbers, runs, starts, at_end)
                if numbers
            ]
        stops = [*(own.stops if own else ()), (at_start, len(unseen)), (at_end, shortfall.lost)]
        left, losses = shortfall.lost, []
        placed = [(stop if self._is_placed(stop) else nowhere, count) for stop, count in stops]
        for stop, packets in sorted(placed, key=lambda own: _doubt(own[0], name)):
            if packets := min(packets, left):
                losses.append(Loss(packets, stop))
                left -= packets
        return losses

    def _suspects(
        self, shortfall: Shortfall, stop: Stop, blame: Blame | None
    ) -> Iterator[Suspect | None]:
        """Yields a stop's suspects, the surest first. Each takes the loss that earlier ones leave."""
        causes, is_unplaced = self.causes, stop.is_astray and stop.node == shortfall.receiver
        yield causes.sure(stop)
        if blame and blame.is_cut:
            yield blame.at(stop)
        if stop.has_arrived or is_unplaced:
            yield from causes.at_receiver(shortfall)
        yield causes.dead_daemon(stop)
        counted = [] if is_unplaced else list(causes.counted(stop))
        yield from (suspect for suspect in counted if suspect.cause not in _SIDE_EFFECTS)
        standing = None if is_unplaced else causes.standing(stop, shortfall)
        if standing and standing.cause == "membership_expired":
            yield standing
        yield blame.at(stop) if blame else None
        yield standing if standing and standing.cause == "link_down" else None
        has_lost_a_tunnel = bool(causes.lost_tunnel(stop, shortfall))
        yield by_events.blame_earlier(
            causes.plan, shortfall, self.earlier, stop, has_lost_a_tunnel=has_lost_a_tunnel
        )
        yield from counted
        yield standing
        yield None if is_unplaced or stop.is_on_link else causes.corrupting(stop, shortfall)
        yield causes.last_resort(stop, self.seen.obstacle if is_unplaced else None)

    def account(self, shortfall: Shortfall) -> Iterator[tuple[Loss, Suspect]]:
        """Yields each part of a receiver's loss with its cause."""
        blames = by_events.blame(self.causes.plan, shortfall, self.events)
        taken: Counter[Suspect] = Counter()
        known: dict[tuple[Stop, Blame | None], list[Suspect]] = {}
        for loss in self._losses(shortfall):
            key = loss.stop, blames.get(loss.gap)
            if key not in known:
                suspects = filter(None, self._suspects(shortfall, *key))
                known[key] = [self.causes.unless_firewall(loss.stop, own) for own in suspects]
            done = 0
            for suspect in known[key]:
                if (packets := int(min(loss.packets - done, suspect.most - taken[suspect]))) > 0:
                    numbers = loss.numbers and loss.numbers[done : done + packets]
                    yield loss._replace(packets=packets, numbers=numbers), suspect
                    taken[suspect] += packets
                    done += packets

    def _findings(self, shortfall: Shortfall) -> list[Finding]:
        found: Counter[Suspect] = Counter()
        for loss, suspect in self.account(shortfall):
            found[replace(suspect, most=0)] += loss.packets
            # A checksum that fails does not say where the packet was damaged.
            if suspect.cause in ("bad_checksum", "corrupt") and (
                corrupting := self.causes.corrupting(loss.stop, shortfall)
            ):
                found[replace(corrupting, most=0)] += 0
        places = {name: place for place, name in enumerate(shortfall.paths[0].nodes)}
        merged = sorted(by_events.merged(found).items(), key=lambda own: places.get(own[0].node, 0))
        return [_finding(suspect, packets) for suspect, packets in merged]

    def of(self, shortfalls: Sequence[Shortfall]) -> list[Finding]:
        """Returns findings whose `packets` add up, for each receiver that they name, to its loss."""
        findings: dict[str, Finding] = {}
        for shortfall in (shortfall for shortfall in shortfalls if shortfall.lost):
            for finding in self._findings(shortfall):
                findings.setdefault(finding.message, finding).receivers.append(shortfall.receiver)
        return list(findings.values())
