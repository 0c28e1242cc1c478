"""A trial's setting and its counters, made up without a lab."""

from collections import Counter, defaultdict

from mcastlab import load
from mcastlab.forwarders.choice import (
    wanted_forwarder,
)
from mcastlab.forwarders.planning import plan_variant
from mcastlab.measure.diagnosis.counters import Reading
from mcastlab.measure.evaluate.assembly import StreamConditions
from mcastlab.measure.stream.commands import Flow
from mcastlab.results import LinkState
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
    return Reading(
        counters=defaultdict(Counter),
        mtus=dict.fromkeys(plan.impairments(), 1500),
        suspended=defaultdict(list),
    )
