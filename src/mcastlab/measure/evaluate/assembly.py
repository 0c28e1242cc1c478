"""Puts a multicast trial together from what the receivers, the observer and the counters say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.diagnosis.suspects import Gap, Shortfall
from mcastlab.measure.evaluate import cost, per_hop, validity
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.observe.seen_flow import SeenFlow, SeenPath
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.observe.tracked_stream import TrackedStream
from mcastlab.measure.session.context import Observed
from mcastlab.results import LinkStress, Receiver, Survivors, Trial

T = TypeVar("T", bound=Trial)


@dataclass(frozen=True)
class StreamEvidence:
    """What is known of one stream, besides its receivers' own figures."""

    stream: TrackedStream
    # With the traffic that it turned out to have.
    conditions: StreamConditions
    counter_delta: CounterReading
    sight: Sight
    seen: SeenFlow
    observed: Observed
    # By receiver, where its records have been gone through.
    gaps: Mapping[str, Sequence[Gap]]


def _add_path(
    receiver: Receiver,
    paths: Sequence[SeenPath],
    copies: Mapping[tuple[str, str], float],
    evidence: StreamEvidence,
) -> None:
    if not paths:
        receiver.path_note = evidence.seen.why_no_path(receiver.name)
        return
    path, links = paths[0].path, evidence.conditions.links
    receiver.path, receiver.hops = path.nodes, path.hops
    receiver.later_paths = [later.path.nodes for later in paths[1:]]
    receiver.link_stress = max(copies[ends] for ends in path.links()) if copies else None
    receiver.delay_stretch = cost.delay_stretch(evidence.stream.graph, path, links)
    if evidence.stream.context.per_hop:
        receiver.hop_latency_us = per_hop.latencies(paths[0], evidence.sight.unknown_clocks)


def _shortfall(
    receiver: Receiver, paths: Sequence[SeenPath], evidence: StreamEvidence
) -> Shortfall:
    return Shortfall(
        [seen.path for seen in paths] or [evidence.conditions.paths[receiver.name]],
        receiver.sent,
        receiver.lost,
        receiver.receiver_drops or 0,
        receiver.late,
        receiver.corrupt or 0,
        evidence.gaps.get(receiver.name),
    )


def assemble(
    model: type[T], evidence: StreamEvidence, receivers: Sequence[Receiver], /, **fields: object
) -> T:
    """Makes a stream's trial, with its paths, cost, expectation, diagnosis and validity.

    `fields` are the trial's that the evidence does not hold.
    """
    conditions, delta, seen = evidence.conditions, evidence.counter_delta, evidence.seen
    plan, flow, events = conditions.plan, conditions.flow, evidence.observed.events
    # A daemon takes its counters with it when it dies.
    crashed = {event.node for event in events if event.kind == "crash"}
    kinds = {event.kind for event in events}
    has_counters = "kill" not in kinds and crashed.isdisjoint(plan.parents())
    overlay = cost.overlay_use(plan, delta, evidence.sight.tunnel_traffic(), has_counters)
    counters: dict[str, float | None] = dict.fromkeys(plan.counter_titles)
    lost_a_forwarder = any(name and plan.has_forwarder_on(name) for name in crashed)
    if has_counters and not (lost_a_forwarder or "restart" in kinds):
        counters = {name: delta.forwarder_total(name) for name in counters}
    # A watch and the observer may part on a packet that left just as they began, or ended.
    seen.check({own.name: own.received for own in receivers}, 0 if model is Trial else 2)
    if not evidence.sight.abilities.sees_ahead_of_queues:
        dropping = delta.dropping_qdiscs(plan, has_netem=evidence.sight.has_netem)
        seen.add_hidden_drops(dropping, by_unicast=plan.mode == "unicast")
    trial = evidence.observed.make_trial(
        model,
        **fields,
        sender=flow.sender,
        group=flow.group,
        groups=flow.groups,
        ttl=conditions.ttl,
        count=conditions.traffic.count,
        links=seen.links,
        links_note=seen.note,
        overlay=overlay,
        counters=counters,
        receivers=receivers,
    )
    copies = cost.copies_on_links(seen.links or (), trial.sent)
    if seen.links is not None:
        trial.link_stress = [
            LinkStress(source=a, target=b, copies=n) for (a, b), n in copies.items()
        ]
    has_changed = bool(events or (overlay and overlay.tree_changed))
    paths = {own.name: seen.paths(own.name, has_changed=has_changed) for own in trial.receivers}
    for receiver in trial.receivers:
        _add_path(receiver, own := paths[receiver.name], copies, evidence)
        if not (has_changed or receiver.later_paths):
            receiver.expected = conditions.expect(own[0] if own else None, copies, delta.relays)
    # The receivers of a stream by unicast each have a number of packets of their own.
    sent = max(conditions.traffic.count if evidence.gaps else 0, *(own.sent for own in receivers))
    diagnosis = evidence.sight.diagnosis(conditions, delta, seen, sent, events)
    shortfalls = [_shortfall(own, paths[own.name], evidence) for own in trial.receivers]
    trial.diagnosis = diagnosis.of(shortfalls)
    if (context := evidence.stream.context).per_hop and context.recorder.folder:
        per_hop.store_records(trial, context.recorder.folder, evidence.sight, diagnosis, shortfalls)
    if crashed:
        alive = [receiver for receiver in receivers if receiver.name not in crashed]
        trial.survivors = Survivors(
            names=[receiver.name for receiver in alive],
            sent=sum(receiver.sent for receiver in alive),
            lost=sum(receiver.lost for receiver in alive),
        )
    if evidence.observed.evidence.second_cpu or conditions.has_company or not has_counters:
        trial.cpu.per_packet_us = None
    by_delay = "cost" if any(link.cost for link in plan.links) else "the planned delays"
    unrelayed = (name for name, own in paths.items() if own and not own[0].path.relays)
    graph = evidence.stream.graph
    validity.judge(
        trial,
        replace(
            evidence.observed.evidence,
            unrelayed=tuple(unrelayed) if plan.overlay else (),
            slow_routes=cost.slow_routes(graph, flow.sender, paths, conditions.links),
            routed_by=by_delay if plan.routing == "delay" else plan.routing,
        ),
    )
    return trial
