"""What the impairments on a path predict for its receiver."""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from mcastlab.forwarders.base import Forwarder, RelayState
from mcastlab.measure.observe.sightings import WayCount
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.crossings import (
    Crossing,
    Journey,
    Tunnel,
    Unpredictable,
    loss_over,
    loss_with_single_copies,
    overtaking_s,
)
from mcastlab.plan.frames import ETHERNET, fragments
from mcastlab.plan.model import Path, Plan, is_ipv6
from mcastlab.results import Expected, LinkState
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.traffic import Traffic

Copies = Mapping[tuple[str, str], float]
_UDP = 8
# An overlay that sent a peer more than this share of the packets twice has ways to make up for loss.
_SPARE_SHARE = 0.002


class Predictor:
    def __init__(
        self,
        plan: Plan,
        forwarder: Forwarder,
        flow: Flow,
        links: Mapping[tuple[str, str], LinkState],
        traffic: Traffic,
    ) -> None:
        self._forwarder, self._links = forwarder, links
        self._traffic = traffic
        self._planned_copies = plan.link_stress(flow.sender)
        header, self._plan = 40 if is_ipv6(flow.group) else 20, plan
        self._frames = fragments(
            _UDP + traffic.payload_bytes, header, plan.sending_mtu(flow.sender)
        )
        self._tunnel_frames = self._frames
        if wrap := forwarder.tunnel_frames:
            self._tunnel_frames = [
                wrapped for size in self._frames for wrapped in wrap(plan, size - ETHERNET)
            ]

    def _crossings(self, path: Path, steps: Sequence[WayCount], copies: Copies) -> list[Crossing]:
        crossings = []
        for ends, tunnel, step in zip_longest(path.links(), path.tunnels(), steps):
            if ends in self._links:
                frames = self.frames(is_in_tunnel=bool(tunnel))
                count, size = len(frames), sum(frames)
                if step and tunnel and not self._forwarder.tunnel_frames:
                    count, size = round(step.frames / step.packets), step.bytes // step.packets
                # Fewer come to a link behind one that loses some.
                sharing = math.ceil(copies[ends] - 0.5) or 1
                crossings.append(
                    Crossing(self._links[ends].impairment, count, 8 * size, sharing, tunnel)
                )
        return crossings

    def frames(self, *, is_in_tunnel: bool) -> list[int]:
        """Returns the lengths of the frames that carry one packet."""
        return self._tunnel_frames if is_in_tunnel else self._frames

    def longest_delay_s(self, path: Path) -> float:
        """Returns the longest that links can hold a packet, if the stream fills every queue."""
        total = 0.0
        for ends, tunnel in zip(path.links(), path.tunnels(), strict=True):
            if ends in self._links:
                impairment, frames = (
                    self._links[ends].impairment,
                    self.frames(is_in_tunnel=bool(tunnel)),
                )
                fitting = impairment.queue_packets / len(frames) + 1
                queued = min(fitting, 2 * self._traffic.count * self._planned_copies[ends])
                total += impairment.time_to_pass_s(queued * sum(frames))
        return total

    def expect(
        self,
        path: Path,
        relays: Mapping[str, RelayState] = {},
        steps: Sequence[WayCount] = (),
        copies: Copies | None = None,
    ) -> Expected:
        """Predicts for a path with the `steps` and `copies` that were seen, or else by the plan."""
        tunnels = self._plan.tunnels
        if not (steps or tunnels.follow_the_plan):
            return _unknown("This overlay chooses its own ways.")
        if any(self._links[ends].down for ends in path.links() if ends in self._links):
            return Expected(delay_us=None, loss=1.0, note="A link on the path is down.")
        for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True):
            longest = max(self.frames(is_in_tunnel=bool(tunnel))) - ETHERNET
            if longest > self._plan.nodes[near].towards(far).mtu:
                return _unknown("Packets are over a link's MTU.")
        crossings = self._crossings(path, steps, copies or self._planned_copies)
        tunnelled = [crossing.impairment for crossing in crossings if crossing.tunnel]
        over_tcp = tunnels.over_tcp or any(step.is_tcp for step in steps)
        if over_tcp and any(link != Impairment(delay_s=link.delay_s) for link in tunnelled):
            return _unknown("TCP turns loss and disorder into delay.")
        delay_s, note = 0.0, None
        for crossing in crossings:
            link = crossing.impairment
            delay_s += link.delay_s * (1 - link.reorder)
            if rate := link.rate_bps:
                load_bps = self._traffic.intended_pps * crossing.bits * crossing.copies
                if load_bps * (1 + link.duplicate) > rate:
                    return _unknown("The load is over a link's rate.")
                delay_s += crossing.bits / rate
            if (rate and crossing.copies * crossing.frames > 1) or (
                (link.jitter_s or link.reorder) and (crossing.frames > 1 or link.duplicate)
            ):
                note = "The delay depends on the order of copies or fragments."
        delay_us = None if note else round(delay_s * 1e6, 3)
        if any(
            crossing.frames > 1 and (crossing.impairment.burst or crossing.impairment.duplicate)
            for crossing in crossings
        ):
            return _unknown("Fragments of a packet do not fare independently.", delay_us)
        if tunnels.resends_for_s and any(
            link.loss or link.corrupt or overtaking_s(link) for link in tunnelled
        ):
            return self._after_resending(path, crossings, relays)
        has_spares = any(step.spared > _SPARE_SHARE * step.packets for step in steps)
        if has_spares and any(link.loss or link.corrupt for link in tunnelled):
            return _unknown("This overlay resends packets, or sends them by several ways.")
        every_copy, one_copy = loss_over(crossings[::-1]), loss_with_single_copies(crossings)
        if tunnels.passes_duplicates is None and not math.isclose(every_copy, one_copy):
            return _unknown("It depends on whether this overlay passes duplicates on.", delay_us)
        loss = every_copy if tunnels.passes_duplicates else one_copy
        return Expected(delay_us=delay_us, loss=round(loss, 12), note=note)

    def _ways_back(self, path: Path) -> dict[Tunnel | None, list[Crossing]]:
        """Returns what a request meets in each tunnel, in the stream's order of links."""
        found: dict[Tunnel | None, list[Crossing]] = {}
        for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True):
            if state := self._links.get((far, near)):
                impairment = Impairment(loss=1) if state.down else state.impairment
                found.setdefault(tunnel, []).append(Crossing(impairment, 1, 0, 1, tunnel))
        return found

    def _after_resending(
        self, path: Path, crossings: list[Crossing], relays: Mapping[str, RelayState]
    ) -> Expected:
        try:
            if self._forwarder.residual_loss is None:
                raise Unpredictable(
                    "This overlay resends, and has no model of the loss that is left."
                )
            journey = Journey(crossings, self._ways_back(path), self._traffic.intended_pps)
            loss = self._forwarder.residual_loss(self._plan, journey, relays)
        except Unpredictable as unknown:
            return _unknown(str(unknown))
        return Expected(delay_us=None, loss=loss, note="Packets wait for those that are missing.")


def _unknown(note: str, delay_us: float | None = None) -> Expected:
    return Expected(delay_us=delay_us, loss=None, note=note)
