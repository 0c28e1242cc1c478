"""A multicast trial as it is set up, and as it is put together from what the testers said."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

from mcastlab.backends.impairers.links import Direction
from mcastlab.errors import LabError
from mcastlab.forwarders.base import Forwarder, RelayState
from mcastlab.measure.diagnosis.causes import CounterEvidence
from mcastlab.measure.diagnosis.counters import Reading
from mcastlab.measure.diagnosis.events import EarlierChanges
from mcastlab.measure.diagnosis.findings import diagnose
from mcastlab.measure.diagnosis.suspects import Gap, Shortfall
from mcastlab.measure.evaluate import cost, validity
from mcastlab.measure.evaluate.expectation import Predictor
from mcastlab.measure.evaluate.waiting import LINGER_S, WAIT_S, Waiting, longest_hold_s
from mcastlab.measure.observe.path_history import PathHistory
from mcastlab.measure.session.context import Observed
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.model import Path, Plan
from mcastlab.results import (
    Event,
    Expected,
    Finding,
    LinkState,
    LinkStress,
    Receiver,
    Survivors,
    Trial,
)
from mcastlab.spec import limits
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.traffic import Traffic

T = TypeVar("T", bound=Trial)

PROBE_PPS = 50.0
EMULATED_SLOWDOWN = 5


@dataclass(frozen=True)
class StreamConditions:
    plan: Plan
    forwarder: Forwarder
    flow: Flow
    links: Mapping[tuple[str, str], LinkState]
    # How many times longer than usual everything may take.
    timeout_scale: int
    traffic: Traffic
    ttl: int = MAX_TTL
    # Whether the network was changed while the stream ran.
    has_changed: bool = False
    # Whether other streams ran with it, or may have.
    has_company: bool = False
    # The nodes whose forwarder had been killed before it began.
    killed: Sequence[str] = ()
    earlier_changes: EarlierChanges | None = None

    @classmethod
    def of_probe(
        cls,
        plan: Plan,
        forwarder: Forwarder,
        flow: Flow,
        links: Mapping[tuple[str, str], LinkState],
        timeout_scale: int,
        timeout_s: float | None = None,
    ) -> Self:
        """Returns the conditions of a probe, whose traffic lasts for as long as the first packet may take."""
        # Slow enough to leave no queue behind on the thinnest link.
        rates = [
            link.impairment.rate_bps / 4000 for link in links.values() if link.impairment.rate_bps
        ]
        wanted = max(PROBE_PPS, 2 * flow.groups / timeout_scale)
        pps = max(0.1, min([wanted, *(rate / len(plan.named("receiver")) for rate in rates)]))
        one = cls(
            plan, forwarder, flow, links, timeout_scale, Traffic(limits.PAYLOAD_BYTES[0], pps, 1)
        )
        if timeout_s is None:
            timeout_s = forwarder.converges_within_s + 5 * (timeout_scale + one.longest_delay_s)
            timeout_s += 20 * flow.groups / pps
        return replace(one, traffic=replace(one.traffic, count=math.ceil(pps * timeout_s) + 1))

    @cached_property
    def paths(self) -> dict[str, Path]:
        return {path.receiver: path for path in self.plan.paths_from(self.flow.sender)}

    @cached_property
    def link_stress(self) -> Counter[Direction]:
        return self.plan.link_stress(self.flow.sender)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.plan, self.forwarder, self.flow, self.links, self.traffic)

    @property
    def _may_lose(self) -> bool:
        return not all(link.impairment.only_delays for link in self.links.values())

    @cached_property
    def longest_delay_s(self) -> float:
        return max(
            self.predictor.longest_delay_s(path) + (self._recovery_s(path) if self._may_lose else 0)
            for path in self.paths.values()
        )

    @property
    def counted_after_s(self) -> float:
        """How long after the last packet the stream can still move a counter.

        A tunnel may learn of a last, lost datagram only when its sender is about to forget it,
        as the notes that tell of it are lost too. It then waits its whole time before it gives up.
        """
        return self.longest_delay_s + (
            (self.plan.tunnels.resends_for_s or 0) if self._may_lose else 0
        )

    def _recovery_s(self, path: Path) -> float:
        """How long tunnels that recover can hold a packet back. Each may first have to miss it."""
        tunnels = max(0, len(path.relays) - 1)
        return (
            self.plan.tunnels.resends_for_s or 0
        ) + tunnels * self.plan.tunnels.notices_loss_within_s

    @property
    def time_limit_s(self) -> float:
        """The time after which the sender gives up. It has long made the trial void by then."""
        return 2 * self.traffic.duration_s + 5

    def waiting(self, receiver: str, backlogs: Mapping[Direction, int] = {}) -> Waiting:
        """Returns a receiver's waiting times. `backlogs` are the bytes on each link at the end."""
        path, slack_s = self.paths[receiver], WAIT_S * self.timeout_scale
        impairments = {ends: state.impairment for ends, state in self.links.items()}
        links = path.links()
        if self.has_changed and (self.plan.has_measured_tree or self.plan.routes_can_change):
            # Any link may be on the path that it has now.
            links += [ends for ends in impairments if ends not in links]
        crossed = [impairments[ends] for ends in links if ends in impairments]
        longest_s = longest_hold_s(links, impairments, self.plan.frame_bytes)
        ahead_bytes = sum(backlogs.get(ends, 0) for ends in links)
        behind_s = sum(impairment.time_to_pass_s(ahead_bytes) for impairment in crossed)
        own_s = self.predictor.longest_delay_s(path)
        hold_s = max(own_s, min(longest_s, behind_s))
        # Only a duplicate can come after the last packet, so only then is there a wait for it.
        duplicate_s = hold_s if any(impairment.duplicate for impairment in crossed) else 0
        slack_s += self._recovery_s(path)
        return Waiting(
            wait_s=slack_s + max(own_s, longest_s),
            listen_s=slack_s + hold_s,
            linger_s=LINGER_S * self.timeout_scale + duplicate_s,
        )

    def waiting_arguments(self, receiver: str) -> list[str]:
        return self.waiting(receiver).arguments()

    def at_worst(self, worst: Mapping[Direction, Impairment], *, has_changed: bool) -> Self:
        """Returns the conditions with the slowest that each link has been."""
        links = {
            (a, b): LinkState(source=a, target=b, impairment=impairment)
            for (a, b), impairment in worst.items()
        }
        return replace(self, links=links, has_changed=has_changed)

    def explain(
        self, counter_delta: Reading, shortfalls: list[Shortfall], events: Sequence[Event] = ()
    ) -> list[Finding]:
        frames = (
            self.predictor.frames(is_in_tunnel=is_in_tunnel) for is_in_tunnel in (False, True)
        )
        has_changed = bool(events) or any(shortfall.later_paths for shortfall in shortfalls)
        counters = CounterEvidence(
            self.plan,
            self.flow.group,
            counter_delta,
            self.links,
            *frames,
            has_changed=has_changed,
            has_company=self.has_company,
        )
        return diagnose(self.plan, counters, shortfalls, events, self.killed, self.earlier_changes)

    def expect(self, path: Path, relays: Mapping[str, RelayState]) -> Expected:
        states = (self.links.get(ends) for ends in path.links())
        if self.has_company and any(state and state.impairment.rate_bps for state in states):
            return Expected(delay_us=None, loss=None, note="Other streams may share a link's rate.")
        return self.predictor.expect(path, relays)

    def probe_failure(self, unreached: list[str], counter_delta: Reading) -> LabError:
        sent = self.traffic.count - 1
        findings = self.explain(
            counter_delta, [Shortfall(self.paths[name], sent, sent) for name in unreached]
        )
        # Their number is only roughly known, so a small rest means nothing.
        findings = [
            finding
            for finding in findings
            if finding.cause != "unknown" or 2 * (finding.packets or 0) > sent
        ]
        return LabError(
            f"no probe from {self.flow.sender} to {self.flow.group} reached {', '.join(unreached)} "
            f"in {self.traffic.duration_s:.0f} s."
            + "".join(f"\n  {finding.message}" for finding in findings)
        )


def assemble(
    model: type[T],
    conditions: StreamConditions,
    history: PathHistory,
    counter_delta: Reading,
    observed: Observed,
    receivers: Sequence[Receiver],
    gaps: Mapping[str, Sequence[Gap]],
    /,
    **fields: object,
) -> T:
    """Makes a stream's trial, with its expectation, cost, diagnosis and validity.

    `gaps` are known only with events. `fields` are the trial's that no other argument holds.
    """
    plan, flow, paths, events = conditions.plan, conditions.flow, conditions.paths, observed.events
    # A daemon takes its counters with it when it dies.
    crashed = {event.node for event in events if event.kind == "crash"}
    has_counters = all(event.kind != "kill" for event in events) and crashed.isdisjoint(
        plan.parents()
    )
    kept_counters = (
        has_counters
        and not any(event.kind == "restart" for event in events)
        and not any(map(plan.has_forwarder_on, filter(None, crashed)))
    )
    overlay = cost.overlay_use(plan, counter_delta.relays, counter_delta.time_s, has_counters)
    has_changed = bool(events or (overlay and overlay.tree_changed))
    for receiver in receivers:
        if not (has_changed or receiver.later_paths):
            receiver.expected = conditions.expect(paths[receiver.name], counter_delta.relays)
    stress = conditions.link_stress
    shortfalls = [
        Shortfall(
            paths[receiver.name],
            receiver.sent,
            receiver.lost,
            receiver.receiver_drops or 0,
            receiver.late,
            receiver.corrupt or 0,
            gaps.get(receiver.name),
            history.later(receiver.name),
        )
        for receiver in receivers
    ]
    trial = observed.make_trial(
        model,
        **fields,
        sender=flow.sender,
        group=flow.group,
        groups=flow.groups,
        ttl=conditions.ttl,
        count=conditions.traffic.count,
        diagnosis=conditions.explain(counter_delta, shortfalls, events),
        link_stress=[LinkStress(source=a, target=b, copies=n) for (a, b), n in stress.items()],
        overlay=overlay,
        counters={
            name: counter_delta.forwarder_total(name) if kept_counters else None
            for name in plan.counter_titles
        },
        receivers=receivers,
    )
    if crashed:
        alive = [receiver for receiver in receivers if receiver.name not in crashed]
        trial.survivors = Survivors(
            names=[receiver.name for receiver in alive],
            sent=sum(receiver.sent for receiver in alive),
            lost=sum(receiver.lost for receiver in alive),
        )
    if observed.evidence.second_cpu or conditions.has_company or not has_counters:
        trial.cpu.per_packet_us = None
    unrelayed = tuple(name for name, path in paths.items() if plan.overlay and not path.relays)
    slow_routes = cost.slow_routes(history.graph, flow.sender, paths, conditions.links)
    has_costs = any(link.cost for link in plan.links) and plan.routing == "delay"
    routed_by = (
        "cost" if has_costs else "the planned delays" if plan.routing == "delay" else plan.routing
    )
    validity.judge(
        trial,
        replace(
            observed.evidence, unrelayed=unrelayed, slow_routes=slow_routes, routed_by=routed_by
        ),
    )
    return trial
