"""Trials whose losses are drawn here, so that their true means are known."""

import math
from itertools import pairwise

from planting import made_up

from mcastlab.results import Draw, Event, LinkState, Outage
from mcastlab.results.parts import Bins
from mcastlab.spec.impairment import Impairment

PPS, SLICES = 1000, 50
_TRIALS = {mode: made_up(mode, 64, PPS) for mode in ("native", "overlay")}
_TRIALS["overlay"].overlay.packets_per_datagram = 1


def _geometric(chance, probability):
    """The number of tries up to the first success."""
    return 1 + int(math.log(1 - chance.random()) / math.log1p(-probability))


def gilbert(chance, packets, loss, burst=None):
    """The numbers of the packets that a link loses: independently, or in bursts of that mean length."""
    begins, ends = (loss / (1 - loss) / burst, 1 / burst) if burst else (loss, 1 - loss)
    lost, at, is_losing = set(), 0, chance.random() < loss
    while at < packets:
        length = _geometric(chance, ends if is_losing else begins)
        if is_losing:
            lost.update(range(at, min(packets, at + length)))
        at, is_losing = at + length, not is_losing
    return lost


def link(far, **settings):
    return LinkState(source="hub", target=far, impairment=Impairment(**settings))


def _receiver(name, lost, packets, has_events):
    ordered, width = sorted(lost), packets // SLICES
    starts = [at for at, seq in enumerate(ordered) if seq - 1 not in lost]
    runs = [(ordered[at], end - at) for at, end in pairwise([*starts, len(ordered)])]
    received = [width] * SLICES
    for seq in lost:
        received[seq // width] -= 1
    outages = [
        Outage(start_s=first / PPS, duration_s=length / PPS, lost=length, repair_s=None)
        for first, length in runs
        if length >= 3
    ]
    figures = {
        "name": name,
        "path": ["tx", "hub", "relay", name],
        "sent": packets,
        "lost": len(lost),
        "received": packets - len(lost),
        "goodput_bps": 1e6 * (1 - len(lost) / packets),
        "loss_periods": len(runs),
        "longest_loss_period": max((length for _, length in runs), default=0),
        "longest_outage_s": max((outage.duration_s for outage in outages), default=0),
        "outages": outages if has_events else None,
        "outage_s": sum(outage.duration_s for outage in outages) if has_events else None,
        "bins": Bins(sent=[width] * SLICES, received=received),
    }
    return _TRIALS["native"].receivers[0].model_copy(update=figures)


def trial_with(lost_by_receiver, packets, mode="native", **fields):
    """Each receiver lies behind hub and relay. Without losses, a whole Mbit/s arrives."""
    has_events = bool(fields.get("events") or fields.get("draw"))
    receivers = [
        _receiver(name, lost, packets, has_events) for name, lost in lost_by_receiver.items()
    ]
    return _TRIALS[mode].model_copy(update={"receivers": receivers, "sent": packets, **fields})


def event(kind, **fields):
    return Event(at_s=0, kind=kind, message="", **fields)


def crashing_relay(downtime_packets):
    return Draw(name="0", mean_downtime_s={"relay": downtime_packets / PPS})
