"""The loss that a receiver can expect where mcastrelay's tunnels resend."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from mcastlab.forwarders.base import RelayState
from mcastlab.forwarders.mcastrelay import residue
from mcastlab.plan.crossings import (
    Crossing,
    Journey,
    Tunnel,
    Unpredictable,
    loss_over,
    loss_with_single_copies,
    overtaking_s,
)
from mcastlab.plan.model import Plan
from mcastlab.spec.units import show_share

# A loss is stated if its two bounds are this close: as a share, or of each other.
_CLOSE, _CLOSE_RATIO = 1e-6, 1.1
# Resending that needs more of the relay's share than this meets the limit now and then.
_SAFE_SHARE = 0.8 * residue.SHARE


def _lossy_tunnel(
    there: list[Crossing], back: list[Crossing], pps: float, allowed_s: float
) -> residue.LossyTunnel:
    both = there + back
    tunnel = residue.LossyTunnel(
        loss=loss_over(replace(crossing, frames=1) for crossing in reversed(there)),
        request_loss=loss_over(back),
        round_trip_s=sum(link.impairment.time_to_pass_s(link.bits / 8) for link in both),
        datagrams_per_s=pps * there[0].frames,
    )
    if any(link.impairment.jitter_s or link.impairment.reorder for link in both):
        raise Unpredictable("Disorder changes how many resends fit, and causes needless ones.")
    for crossing in there:
        most_bps = pps * crossing.bits * crossing.copies * (1 + residue.SHARE)
        if (rate := crossing.impairment.rate_bps) and most_bps > rate:
            raise Unpredictable("With resends, the load may be over a link's rate.")
    if tunnel.tries(allowed_s, allowed_s):
        if any(crossing.impairment.burst for crossing in both):
            raise Unpredictable("A burst also takes requests and resends, so tries fail together.")
        if tunnel.resent_share > _SAFE_SHARE:
            raise Unpredictable("So much loss takes more resends than a tunnel's share allows.")
    return tunnel


def _any_of(count: int, chance: float) -> float:
    """The chance of at least one in so many, which keeps its digits however small it is."""
    return -math.expm1(count * math.log1p(-chance)) if chance < 1 else 1.0


def residual_loss(plan: Plan, journey: Journey, relays: Mapping[str, RelayState]) -> float:
    """The share of packets that is lost for good. Raises `Unpredictable` if its bounds lie apart."""
    allowed_s, crossings = plan.tunnels.resends_for_s or 0, journey.crossings
    lossy: list[residue.LossyTunnel] = []
    least: dict[Tunnel, float] = {}
    most: dict[Tunnel, float] = {}
    for ends, stretch in groupby(crossings, key=lambda crossing: crossing.tunnel):
        there = list(stretch)
        if ends and loss_over(reversed(there)):
            back = journey.ways_back.get(ends, [])
            tunnel = _lossy_tunnel(there, back, journey.packets_per_s, allowed_s)
            measured = relays[ends[1]].round_trips_s if ends[1] in relays else {}
            if tunnel.is_asked_early(allowed_s, measured.get(ends[0], math.inf)):
                raise Unpredictable(
                    f"{ends[1]} still went by a shorter round trip than its tunnel has."
                )
            frames = there[0].frames
            least[ends] = _any_of(frames, residue.least_residue(tunnel, allowed_s))
            most[ends] = _any_of(frames, residue.most_residue(tunnel, tuple(lossy), allowed_s))
            lossy.append(tunnel)
    disorder_s = sum(overtaking_s(link.impairment) for link in crossings if link.tunnel)
    if disorder_s and (lossy or disorder_s >= allowed_s):
        raise Unpredictable("Waiting for packets that were overtaken uses up the time to recover.")
    low, high = (loss_with_single_copies(crossings, residues) for residues in (least, most))
    if high > max(low + _CLOSE, low * _CLOSE_RATIO):
        raise Unpredictable(
            "It depends on how much of the time to recover a packet has left: "
            f"from {show_share(low)} to about {show_share(high)}."
        )
    return float(f"{high:.6g}")
