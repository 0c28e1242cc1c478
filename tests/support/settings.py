"""A trial's setting and its counters, made up without a lab."""

import json
from collections import Counter, defaultdict
from pathlib import Path

from helpers import analyze

from mcastlab import load
from mcastlab.forwarders.choice import (
    wanted_forwarder,
)
from mcastlab.forwarders.planning import plan_variant
from mcastlab.measure.diagnosis.causes import Causes
from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.diagnosis.findings import Diagnosis
from mcastlab.measure.diagnosis.suspects import Gap, Shortfall
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.observe.seen_flow import SeenFlow, SeenReceiver, StopRun
from mcastlab.measure.observe.sightings import Abilities
from mcastlab.measure.stream.commands import Flow
from mcastlab.results import LinkState, Receiver
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.variant import Variant

BY_BPF = Abilities(tells_of_drops=True, sees_ahead_of_queues=True, obstacle=None)
BY_SOCKETS = Abilities(tells_of_drops=False, sees_ahead_of_queues=False, obstacle="no root")


def setting_of(
    net, mode="native", *, payload=100, pps=1000, count=1000, relays=None, **impairments
):
    net = load(net) if isinstance(net, str) else net
    plan = plan_variant(Variant(mode, impairments | (relays or {})), net)
    links = {
        ends: LinkState(source=ends[0], target=ends[1], impairment=impairment)
        for ends, impairment in plan.impairments().items()
        if impairment
    }
    forwarder, flow = wanted_forwarder(plan, "auto"), Flow("tx", plan.groups[0])
    return StreamConditions(plan, forwarder, flow, links, 1, Traffic(payload, pps, count))


def quiet_counters(plan):
    """No counter has moved."""
    return CounterReading(
        counters=defaultdict(Counter),
        mtus=dict.fromkeys(plan.impairments(), 1500),
        suspended=defaultdict(list),
    )


def diagnose(setting, delta, stops, events=(), *, abilities=BY_BPF, note=None, **counted):
    """Returns the findings of a stream, which must add up to each receiver's loss.

    `stops` has, for each receiver, the stop of each range of packets that it lacks.
    `counted` is what each receiver has counted itself.
    """
    sent, pps = setting.traffic.count, setting.traffic.intended_pps
    receivers, runs, shortfalls = {}, {}, []
    for name, own in stops.items():
        runs[name] = [StopRun(*run) for run in own.items()]
        counts = [(stop, len(numbers)) for numbers, stop in own.items()]
        lost = sum(map(len, own))
        receivers[name] = SeenReceiver(sent - lost, [], counts, sent)
        gaps = [Gap(numbers, numbers.start / pps, numbers.stop / pps) for numbers in own]
        known = {"gaps": gaps if events else None, **counted}
        shortfalls.append(Shortfall([setting.paths[name]], sent, lost, **known))
    causes = Causes(
        setting.plan,
        setting.forwarder,
        setting.flow.group,
        delta,
        abilities,
        {ends: [state.impairment] for ends, state in setting.links.items()},
        setting.killed,
        has_netem=False,
    )
    seen = SeenFlow(note=note, receivers=receivers, read_runs=lambda: runs)
    findings = Diagnosis(causes, seen, sent, events, setting.earlier_changes).of(shortfalls)
    for shortfall in shortfalls:
        own = (finding for finding in findings if shortfall.receiver in finding.receivers)
        assert sum(finding.packets for finding in own) == shortfall.lost
    return findings


def receiver_with(records, sent=100, **fields):
    """The receiver rx, as mcastperf works its figures out from these records."""
    rows = [("seq", "sent_ns", "received_ns", "bytes"), *records]
    Path("rx.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    stats = json.loads(analyze("rx.csv", "--sent", str(sent), "--wait", "1s").stdout)
    of_path = {"name": "rx", "hops": 0, "path": ["tx", "rx"], "link_stress": 1, "delay_stretch": 1}
    return Receiver(**stats | of_path | fields)
