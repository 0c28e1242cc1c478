"""What the impairments on a path predict for its receiver."""

import math
from collections.abc import Mapping

from mcastlab.forwarders.base import Forwarder, RelayState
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

_UDP = 8
# The most that a tunnel of unknown make is taken to add to a packet.
_UNKNOWN_HEADERS = 160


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
        self._copies = plan.link_stress(flow.sender)
        header, self._plan = 40 if is_ipv6(flow.group) else 20, plan
        self._frames = fragments(
            _UDP + traffic.payload_bytes, header, plan.sending_mtu(flow.sender)
        )
        self._tunnel_frames = self._frames
        self._may_be_cut = (
            not forwarder.tunnel_frames
            and max(self._frames) - ETHERNET + _UNKNOWN_HEADERS > plan.mtus[0]
        )
        if wrap := forwarder.tunnel_frames:
            self._tunnel_frames = [
                wrapped for size in self._frames for wrapped in wrap(plan, size - ETHERNET)
            ]

    def _crossings(self, path: Path) -> list[Crossing]:
        crossings = []
        for ends, tunnel in zip(path.links(), path.tunnels(), strict=True):
            if ends in self._links:
                frames = self.frames(is_in_tunnel=bool(tunnel))
                impairment = self._links[ends].impairment
                crossings.append(
                    Crossing(impairment, len(frames), 8 * sum(frames), self._copies[ends], tunnel)
                )
        return crossings

    def frames(self, *, is_in_tunnel: bool) -> list[int]:
        """Returns the lengths of the frames that carry one packet."""
        return self._tunnel_frames if is_in_tunnel else self._frames

    def longest_delay_s(self, path: Path) -> float:
        """Returns the longest that links can hold a packet, if the stream fills every queue."""
        total = 0.0
        for crossing in self._crossings(path):
            fitting = crossing.impairment.queue_packets / crossing.frames + 1
            queued = min(fitting, 2 * self._traffic.count * crossing.copies)
            total += crossing.impairment.time_to_pass_s(queued * crossing.bits / 8)
        return total

    def expect(self, path: Path, relays: Mapping[str, RelayState] = {}) -> Expected:
        tunnels = self._plan.tunnels
        if path.relays and not tunnels.follow_the_plan:
            return _unknown("The lab does not know where this overlay sends, and how many copies.")
        if any(self._links[ends].down for ends in path.links() if ends in self._links):
            return Expected(delay_us=None, loss=1.0, note="A link on the path is down.")
        for (near, far), tunnel in zip(path.links(), path.tunnels(), strict=True):
            longest = max(self.frames(is_in_tunnel=bool(tunnel))) - ETHERNET
            if longest > self._plan.nodes[near].towards(far).mtu:
                return _unknown("Packets are over a link's MTU.")
        crossings = self._crossings(path)
        tunnelled = [crossing.impairment for crossing in crossings if crossing.tunnel]
        if tunnels.over_tcp and any(link != Impairment(delay_s=link.delay_s) for link in tunnelled):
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
        if self._may_be_cut and any(link.loss or link.corrupt for link in tunnelled):
            note = "This overlay may cut so long a packet in two, and either part may be lost."
            return _unknown(note, delay_us)
        if tunnels.resends_for_s and any(
            link.loss or link.corrupt or overtaking_s(link) for link in tunnelled
        ):
            return self._after_resending(path, relays)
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

    def _after_resending(self, path: Path, relays: Mapping[str, RelayState]) -> Expected:
        try:
            if self._forwarder.residual_loss is None:
                raise Unpredictable(
                    "This overlay resends, and has no model of the loss that is left."
                )
            journey = Journey(
                self._crossings(path), self._ways_back(path), self._traffic.intended_pps
            )
            loss = self._forwarder.residual_loss(self._plan, journey, relays)
        except Unpredictable as unknown:
            return _unknown(str(unknown))
        return Expected(delay_us=None, loss=loss, note="Packets wait for those that are missing.")


def _unknown(note: str, delay_us: float | None = None) -> Expected:
    return Expected(delay_us=delay_us, loss=None, note=note)
