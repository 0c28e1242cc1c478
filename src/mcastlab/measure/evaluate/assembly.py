"""Puts a multicast trial together from what the receivers and the counters say."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.diagnosis.suspects import Gap, Shortfall
from mcastlab.measure.evaluate import cost, validity
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.observe.path_history import PathHistory
from mcastlab.measure.session.context import Observed
from mcastlab.results import (
    LinkStress,
    Receiver,
    Survivors,
    Trial,
)

T = TypeVar("T", bound=Trial)


def assemble(
    model: type[T],
    conditions: StreamConditions,
    history: PathHistory,
    counter_delta: CounterReading,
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
    kinds = {event.kind for event in events}
    has_counters = "kill" not in kinds and crashed.isdisjoint(plan.parents())
    overlay = cost.overlay_use(plan, counter_delta.relays, counter_delta.time_s, has_counters)
    counters: dict[str, float | None] = dict.fromkeys(plan.counter_titles)
    lost_a_forwarder = any(name and plan.has_forwarder_on(name) for name in crashed)
    if has_counters and not (lost_a_forwarder or "restart" in kinds):
        counters = {name: counter_delta.forwarder_total(name) for name in counters}
    has_changed = bool(events or (overlay and overlay.tree_changed))
    for receiver in receivers:
        if not (has_changed or receiver.later_paths):
            receiver.expected = conditions.expect(paths[receiver.name], counter_delta.relays)
    stress = conditions.link_stress or Counter()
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
        counters=counters,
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
    by_delay = "cost" if any(link.cost for link in plan.links) else "the planned delays"
    evidence = replace(
        observed.evidence,
        unrelayed=tuple(name for name, path in paths.items() if plan.overlay and not path.relays),
        slow_routes=cost.slow_routes(history.graph, flow.sender, paths, conditions.links),
        routed_by=by_delay if plan.routing == "delay" else plan.routing,
    )
    validity.judge(trial, evidence)
    return trial
