"""One session of the observer: from just before some streams until their packets have all ended."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path as FilePath
from typing import Self

from mcastlab.backends.impairers.links import Direction
from mcastlab.errors import LabError
from mcastlab.measure.diagnosis.causes import Causes
from mcastlab.measure.diagnosis.counters import CounterReading, has_firewall
from mcastlab.measure.diagnosis.findings import Diagnosis
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.mcastperf import parse
from mcastlab.measure.observe.flow_observer import FlowObserver
from mcastlab.measure.observe.seen_flow import SeenFlow, StopRun, puzzling_peers
from mcastlab.measure.observe.sightings import (
    Abilities,
    FlowCount,
    Outcome,
    Runs,
    Sightings,
    TunnelTraffic,
)
from mcastlab.measure.polling import polling
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.commands import Stream
from mcastlab.plan.model import Path
from mcastlab.results import Clock, Event, Substitute
from mcastlab.spec.impairment import Impairment

# By how much an impairer or a peer may hold a packet longer than it is set to.
_LATENESS_S = 0.02
_BLIND = Abilities(tells_of_drops=False, sees_ahead_of_queues=False, obstacle=None)


def why_unseen(outcome: Outcome) -> str | None:
    if outcome.failure:
        return f"The observer failed: {outcome.failure}."
    if outcome.missed:
        return "The observer could not keep up with this rate."
    return "A host saw more frames than it may save." if outcome.past_limit else None


def describe_session(
    context: LabContext, paths: Sequence[Path], hold_s: float
) -> dict[str, object]:
    """Returns what any session is told. `paths` are those that packets are expected to take."""
    plan, numbers = context.network.plan, context.flow_observer.numbers

    def guide(path: Path) -> dict[str, object]:
        steps = [
            {
                "source": numbers[near],
                "target": numbers[far],
                "tunnel": tunnel and [numbers[peer] for peer in tunnel],
            }
            for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True)
        ]
        return {
            "sender": numbers[path.sender],
            "receiver": numbers[path.receiver],
            "steps": steps,
            "is_binding": plan.tunnels.follow_the_plan,
            "takes_from": None if plan.nodes[path.receiver].relay else numbers[path.nodes[-2]],
        }

    # PIM sends a source's first packets to the rendezvous point in a tunnel.
    has_tunnels = plan.overlay or context.forwarder.uses_rendezvous
    return {
        "guides": list(map(guide, paths)),
        "has_unicast": plan.mode == "unicast",
        "tunnel_ports": sorted(context.tunnel_ports) if has_tunnels else None,
        "hold_s": hold_s,
    }


class Sight:
    """Observes some streams. If the observer fails, the trials say that nothing was seen."""

    def __init__(
        self,
        context: LabContext,
        streams: Sequence[StreamConditions],
        *,
        testers: Sequence[Stream] = (),
    ) -> None:
        """Without `testers` it sees programs' flows, but only from `count` on."""
        self._context, self._streams, self._testers = context, streams, testers
        self._observer: FlowObserver = context.flow_observer
        self.abilities = _BLIND
        self.has_netem = context.recorder.results.environment.impairer == "netem"
        # Set by `add_up`, unless the observer has missed something.
        self.sightings: Sightings | None = None
        self._duration_s = 0.0
        self._note: str | None = None
        self._is_capturing = False
        self._worst: dict[Direction, Impairment] = {}
        self._windows_ns: dict[str, tuple[int, int]] = {}
        # The nodes whose clock's offset from the first sender's is not known.
        self.unknown_clocks: set[str] = set()

    @contextmanager
    def _unless_it_fails(self) -> Iterator[None]:
        try:
            yield
        except LabError:
            self._context.network.check_daemons()
            self._note, self._is_capturing = "The observer ended during the trial.", False
            self._observer.close()
        except BaseException:
            # An answer may still be under way.
            self._is_capturing = False
            self._observer.close()
            raise

    def _hold_s(self) -> float:
        self._worst = self._context.links.worst()
        by_sender = {stream.flow.sender: stream for stream in reversed(self._streams)}
        at_worst = (own.at_worst(self._worst, has_changed=True) for own in by_sender.values())
        return max(stream.waiting(name).wait_s for stream in at_worst for name in stream.paths)

    def _announce_substitute(self) -> None:
        if obstacle := self.abilities.obstacle:
            message = (
                f"Packet sockets are the substitute for BPF ({obstacle}): they add to latency, and "
                "tell where a packet was dropped, but not why."
            )
            self._context.announce_once(
                Substitute(wanted="BPF", used="packet sockets", message=message)
            )

    def __enter__(self) -> Self:
        context, streams = self._context, self._streams
        paths = {
            (path.sender, path.receiver): path for own in streams for path in own.paths.values()
        }
        session = describe_session(context, list(paths.values()), self._hold_s()) | {
            "testers": [{"port": tester.port, "stream": tester.id} for tester in self._testers],
            "groups": [] if self._testers else [stream.flow.group for stream in streams],
            "on_cue": not self._testers,
            "times_hops": context.per_hop,
            "keeps_hops": context.per_hop and context.recorder.folder is not None,
        }
        self._observer.replace_if_ended()
        with self._unless_it_fails():
            self.abilities = self._observer.abilities()
            self._observer.begin(session)
            self._is_capturing, self._duration_s = True, -time.monotonic()
        self._announce_substitute()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_capturing:
            self._observer.close()
        elif self._note is None or self.sightings:
            with self._unless_it_fails():
                self._observer.ask("forget")

    def _tell(self, order: object) -> None:
        if self._is_capturing:
            with self._unless_it_fails():
                self._observer.ask(order)

    def keep_up(self) -> None:
        """Has packets waited for as long as the links can now hold them. Call it often."""
        if self._context.links.worst() != self._worst:
            self._tell({"hold": self._hold_s()})

    def _windows(self, offsets_ns: Mapping[str, int]) -> dict[str, object]:
        return {
            "count": [
                (self._observer.numbers[name], *(at_ns - offsets_ns.get(name, 0) for at_ns in span))
                for name, span in self._windows_ns.items()
            ]
        }

    def count(self, sender: str, from_ns: int, until_ns: int = 1 << 62) -> None:
        """Has those packets of a sender count that leave between two times on its own clock."""
        self._windows_ns[sender] = from_ns, until_ns
        self._tell(self._windows({}))

    def _wait_for_last_packets(self) -> None:
        """Waits for the copies on slow links to hosts and peers for which no receiver has waited."""
        context, holds_s = self._context, dict[int, float]()
        plan, backlogs = context.network.plan, context.links.backlogs()
        for (near, far), impairment in context.links.worst().items():
            # What a receiver sends is no packet of the stream, unless it is a peer.
            if plan.nodes[near].role not in ("receiver", "host") or plan.nodes[near].relay:
                hold_s = impairment.time_to_pass_s(backlogs.get((near, far), 0)) + _LATENESS_S
                number = self._observer.numbers[near]
                holds_s[number] = max(hold_s, holds_s.get(number, 0))
        for _ in polling(self._hold_s(), _LATENESS_S) if holds_s else ():
            if not json.loads(self._observer.ask({"under_way": list(holds_s.items())})):
                break

    def stop(self) -> None:
        """Stops capturing. Call it once the receivers have ended."""
        if self._is_capturing:
            with self._unless_it_fails():
                if self._testers:
                    self._wait_for_last_packets()
                self._note = next(filter(None, map(why_unseen, self._observer.stop())), None)
                self._is_capturing = False
                self._duration_s += time.monotonic()

    def _offsets_ns(self, clocks: Mapping[str, Clock]) -> dict[str, int]:
        network, reference = self._context.network, self._streams[0].flow.sender
        offsets_ns = {name: round(clock.offset_us * 1e3) for name, clock in clocks.items()}
        for name, node in network.nodes.items():
            if name not in clocks and network.clock_of(name) != network.clock_of(reference):
                self.unknown_clocks.add(name)
                offsets_ns[name] = node.wall_clock_ns() - network.nodes[reference].wall_clock_ns()
        return offsets_ns

    def add_up(self, clocks: Mapping[str, Clock]) -> None:
        """Goes through what was seen. `clocks` are those that differ from the first sender's."""
        if self._note is None:
            with self._unless_it_fails():
                offsets_ns = self._offsets_ns(clocks)
                if self._windows_ns:
                    self._observer.ask(self._windows(offsets_ns))
                self._observer.load(offsets_ns)
                sightings = parse(Sightings, self._observer.ask("report"))
                self._note = why_unseen(sightings)
                self.sightings = None if self._note else sightings
                for flow in sightings.flows:
                    flow.first_ns += offsets_ns.get(self._observer.names[flow.sender], 0)

    def flow(self, sender: str, is_meant: Callable[[FlowCount], bool]) -> SeenFlow:
        """Returns what was seen of one of a sender's flows. Call it after `add_up`."""
        if self.sightings is None:
            return SeenFlow(note=self._note)
        own = (flow for flow in self.sightings.flows if self._observer.names[flow.sender] == sender)
        plan, counts = self._context.network.plan, list(filter(is_meant, own))
        seen = SeenFlow.of(plan, counts, self.sightings)
        seen.read_runs = partial(self._read_runs, seen)
        return seen

    def _read_runs(self, seen: SeenFlow) -> dict[str, list[StopRun]]:
        runs = defaultdict(list)
        answer = self._observer.ask({"runs": [flow.flow for flow in seen.counts]})
        for receiver, stop, first, count in parse(Runs, answer).root:
            name, start = self._observer.names[receiver], first + seen.first_number
            runs[name].append(
                StopRun(range(start, start + count), seen.receivers[name].stops[stop][0])
            )
        return {name: sorted(own, key=lambda run: run.numbers.start) for name, own in runs.items()}

    def tunnel_traffic(self) -> tuple[TunnelTraffic, float] | None:
        """Returns what peers sent to each other and in how many seconds, if all was understood."""
        if not (self.sightings and self.sightings.tunnels):
            return None
        is_in_doubt = (
            self.sightings.tunnels.has_streams
            or puzzling_peers(self._context.network.plan, self.sightings)
            or any(flow.unexplained_at for flow in self.sightings.flows)
        )
        return None if is_in_doubt else (self.sightings.tunnels, self._duration_s)

    def diagnosis(
        self,
        conditions: StreamConditions,
        delta: CounterReading,
        seen: SeenFlow,
        sent: int,
        events: Sequence[Event] = (),
    ) -> Diagnosis:
        impairments = {ends: [state.impairment] for ends, state in conditions.links.items()}
        for event in events:
            if event.link and event.impairment is not None:
                impairments.setdefault(event.link, []).append(event.impairment)
        causes = Causes(
            conditions.plan,
            conditions.forwarder,
            conditions.flow.group,
            delta,
            self.abilities,
            impairments,
            conditions.killed,
            has_netem=self.has_netem,
            has_firewall=cache(lambda name: has_firewall(self._context.network.nodes[name])),
        )
        return Diagnosis(causes, seen, sent, events, conditions.earlier_changes)

    def write_hops(self, seen: SeenFlow, path: FilePath) -> None:
        """Writes each of a flow's packets' time at each port into a file."""
        file = {
            "path": self._observer.outlet(path),
            "flows": [flow.flow for flow in seen.counts],
            "first_number": seen.first_number,
        }
        if failure := json.loads(self._observer.ask({"write_hops": [file]})):
            raise LabError(f"{failure}.")
