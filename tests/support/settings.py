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
from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.stream.commands import Flow
from mcastlab.results import LinkState, Receiver
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.variant import Variant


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


def receiver_with(records, sent=100, **fields):
    """The receiver rx, as mcastperf works its figures out from these records."""
    rows = [("seq", "sent_ns", "received_ns", "bytes"), *records]
    Path("rx.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    stats = json.loads(analyze("rx.csv", "--sent", str(sent), "--wait", "1s").stdout)
    of_path = {"name": "rx", "hops": 0, "path": ["tx", "rx"], "link_stress": 1, "delay_stretch": 1}
    return Receiver(**stats | of_path | fields)
