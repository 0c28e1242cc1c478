"""Impairments by tc-netem.

netem's limit counts packets under way as well as those that wait. So one netem delays, with room
for all that can be under way, and a second below it has the rate and the queue.

netem takes a TSO, GSO or GRO batch for one packet. So above both is a tbf that limits nothing, and
is there because it cuts such batches into the frames that a wire would carry.

These are the port's own qdiscs if the link is impaired from the start. A port cannot get them later
without losing packets, so they then go on a veth pair beside it, through which its frames are led.
"""

import math
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from mcastlab.backends.impairers import detour
from mcastlab.backends.impairers.base import Drops
from mcastlab.backends.node import NodeHandle
from mcastlab.backends.qdiscs import Qdisc
from mcastlab.plan.model import MTU
from mcastlab.spec import limits
from mcastlab.spec.impairment import MAX_DELAY_S, RATES_BPS, Impairment
from mcastlab.system import netlink

OUTER, INNER, SEGMENTER = 0x6D010000, 0x6D020000, 0x6D030000
_PARENTS = {
    SEGMENTER: "root",
    OUTER: f"parent {SEGMENTER >> 16:x}:1",
    INNER: f"parent {OUTER >> 16:x}:1",
}
_UNLIMITED = 1_000_000_000
# Ethernet's, with a VLAN tag.
_HEADER_BYTES = 18
_SMALLEST_FRAME_BITS = 8 * 42
_WHOLE_BATCH_BYTES = 1 << 19
_CERTAIN = 0xFFFFFFFF
# Attributes of a netem qdisc, from linux/pkt_sched.h.
_REORDER, _CORRUPT, _LOSS, _RATE, _RATE64, _LATENCY64, _JITTER64 = 3, 4, 5, 6, 8, 10, 11
_GILBERT_ELLIOTT = 2


@dataclass(frozen=True)
class Netem:
    """One qdisc's settings, in the kernel's terms."""

    limit: int
    delay_s: float = 0
    jitter_s: float = 0
    loss: float = 0
    burst_begins: float = 0
    burst_ends: float = 0
    duplicate: float = 0
    corrupt: float = 0
    reorder: float = 0
    rate_bps: float = 0

    def arguments(self) -> str:
        """Returns tc's arguments. They name zeros too, since tc keeps a value that is left out."""

        def percent(share: float) -> str:
            return f"{share * 100:.10f}%"

        loss = f"random {percent(self.loss)}"
        if self.burst_ends:
            loss = f"gemodel {percent(self.burst_begins)} {percent(self.burst_ends)} 100% 0%"
        return (
            f"netem limit {self.limit} delay {self.delay_s * 1e6:.0f}us {self.jitter_s * 1e6:.0f}us "
            f"loss {loss} duplicate {percent(self.duplicate)} corrupt {percent(self.corrupt)} "
            f"reorder {percent(self.reorder)} rate {self.rate_bps:.0f}bit"
        )

    def differences(self, other: "Netem") -> list[str]:
        slack = {"delay_s": 1.1e-6, "jitter_s": 1.1e-6, "rate_bps": 8}
        return [
            f"{name} is {getattr(other, name):g}, not {wanted:g}"
            for name, wanted in vars(self).items()
            if not math.isclose(
                wanted, getattr(other, name), rel_tol=1e-6, abs_tol=slack.get(name, 1e-8)
            )
        ]


# Deleting a qdisc discards its packets, so one that is no longer wanted first lets all pass.
# With a rate, however high, no new packet overtakes those that still wait.
_PASSING = {OUTER: Netem(_UNLIMITED), INNER: Netem(_UNLIMITED, rate_bps=RATES_BPS[1])}


def layers(impairment: Impairment) -> dict[int, Netem]:
    """Returns the netem qdiscs that an impairment takes, by handle."""
    if not impairment:
        return {}
    longest_s = impairment.delay_s + impairment.jitter_s
    begins, ends = impairment.loss_transitions if impairment.burst else (0, 0)
    outer = Netem(
        limit=_UNLIMITED,
        delay_s=impairment.delay_s,
        jitter_s=impairment.jitter_s,
        loss=0 if impairment.burst else impairment.loss,
        burst_begins=begins,
        burst_ends=ends,
        duplicate=impairment.duplicate,
        corrupt=impairment.corrupt,
        reorder=impairment.reorder,
    )
    if not impairment.rate_bps:
        return {OUTER: outer}
    if impairment.duplicate:
        # Current kernels refuse a second netem beside one that duplicates.
        under_way = math.ceil(impairment.rate_bps / _SMALLEST_FRAME_BITS * longest_s)
        limit = min(impairment.queue_packets + under_way, outer.limit)
        return {OUTER: replace(outer, limit=limit, rate_bps=impairment.rate_bps)}
    return {
        OUTER: outer,
        INNER: Netem(limit=impairment.queue_packets, rate_bps=impairment.rate_bps),
    }


def _decode(options: bytes) -> Netem:
    _, limit, loss, _, duplicate, _ = struct.unpack_from("6I", options)
    more = netlink.nested(options[24:])

    def first(attribute: int, form: str) -> int:
        return int(struct.unpack_from(form, more.get(attribute, bytes(8)))[0])

    gilbert = netlink.nested(more.get(_LOSS, b"")).get(_GILBERT_ELLIOTT)
    begins, ends = struct.unpack_from("II", gilbert or bytes(8))
    return Netem(
        limit=limit,
        delay_s=first(_LATENCY64, "q") / 1e9,
        jitter_s=first(_JITTER64, "q") / 1e9,
        loss=loss / _CERTAIN,
        burst_begins=begins / _CERTAIN,
        burst_ends=ends / _CERTAIN,
        duplicate=duplicate / _CERTAIN,
        corrupt=first(_CORRUPT, "I") / _CERTAIN,
        reorder=first(_REORDER, "I") / _CERTAIN,
        rate_bps=8 * (first(_RATE64, "Q") or first(_RATE, "I")),
    )


def _netems(qdiscs: list[Qdisc], interface: str) -> dict[int, Qdisc]:
    netems = (qdisc for qdisc in qdiscs if qdisc.interface == interface and qdisc.kind == "netem")
    return {qdisc.handle: qdisc for qdisc in netems if qdisc.handle in (OUTER, INNER)}


def _replace(device: str, handle: int, settings: str) -> str:
    """Returns tc's command that changes a qdisc in place, so that packets under way are kept."""
    return f"qdisc replace dev {device} {_PARENTS[handle]} handle {handle >> 16:x}: {settings}"


def _delete(device: str, handle: int) -> str:
    return f"qdisc del dev {device} {_PARENTS[handle]}"


def _tc(node: NodeHandle, *script: str) -> None:
    node.must(["tc", "-batch", "-"], script)


def commands(device: str, wanted: Mapping[int, Netem], mtu: int = MTU) -> list[list[str]]:
    """Returns the commands that give a device the wanted netems, below a segmenter."""
    segmenter = f"tbf rate 1tbit burst {max(mtu, MTU) + _HEADER_BYTES} limit 1mb"
    qdiscs = {SEGMENTER: segmenter} | {
        handle: wanted[handle].arguments() for handle in sorted(wanted)
    }
    return [["tc", *_replace(device, *qdisc).split()] for qdisc in qdiscs.items()] if wanted else []


def _set_qdiscs(node: NodeHandle, device: str, wanted: Mapping[int, Netem], mtu: int) -> None:
    """Sets a device's qdiscs, and raises unless the kernel then has what was asked for."""
    _tc(node, *(" ".join(command[1:]) for command in commands(device, wanted, mtu)))
    found = _netems(node.qdiscs(), device)
    if found.keys() != wanted.keys():
        raise node.failure(f"{device} has {len(found)} netem qdiscs, not {len(wanted)}")
    if wrong := [
        difference
        for handle, netem in wanted.items()
        for difference in netem.differences(_decode(found[handle].options))
    ]:
        raise node.failure(f"netem on {device} is not as it was set: {'; '.join(wrong)}")


def _count_drops(netems: Mapping[int, Qdisc]) -> Drops:
    if OUTER not in netems:
        return Drops()
    outer, total = _decode(netems[OUTER].options), netems[OUTER].drops
    if outer.rate_bps:
        is_lossy = outer.loss or outer.burst_ends
        return Drops(lost_or_overflowed=total) if is_lossy else Drops(overflowed=total)
    # The outer qdisc counts the inner one's drops too.
    overflowed = netems[INNER].drops if INNER in netems else 0
    return Drops(lost=total - overflowed, overflowed=overflowed)


def _detour_device(interface: str) -> str:
    return detour.netem_pair(interface)[0]


def _find(node: NodeHandle, interface: str) -> tuple[str, dict[int, Qdisc]]:
    """Returns the device that has a port's netems, or will have them, and those netems."""
    qdiscs = node.qdiscs()
    if own := _netems(qdiscs, interface):
        return interface, own
    return _detour_device(interface), _netems(qdiscs, _detour_device(interface))


class NetemImpairer:
    def __init__(self) -> None:
        self._drops_of_removed: dict[tuple[str, str], Drops] = {}

    def begin(self, node: NodeHandle, impairments: Mapping[str, Impairment]) -> None:
        for interface, impairment in impairments.items():
            _set_qdiscs(node, interface, layers(impairment), node.mtu(interface))

    def prepare(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        self.apply(node, interface, impairment)

    def apply(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        device, present = _find(node, interface)
        if INNER in present and impairment.duplicate:
            # The inner netem cannot stay beside a netem that duplicates.
            self._remove_inner(node, device, _decode(present.pop(INNER).options))
        wanted = {handle: _PASSING[handle] for handle in (OUTER, *present)} | layers(impairment)
        if present:
            _set_qdiscs(node, device, wanted, node.mtu(interface))
            return
        try:
            self._open_detour(node, interface, wanted)
        except BaseException:
            detour.remove(node, interface, device)
            raise

    def _open_detour(self, node: NodeHandle, interface: str, wanted: Mapping[int, Netem]) -> None:
        side, back = detour.netem_pair(interface)
        mtu = f"mtu {limits.MTUS[1]}"
        node.must(f"ip link add {side} {mtu} type veth peer name {back} {mtu}".split())
        node.set_sysctls({f"net/ipv6/conf/{end}/disable_ipv6": "1" for end in (side, back)})
        _set_qdiscs(node, side, wanted, node.mtu(interface))
        _tc(node, detour.hook(back), detour.redirect(back, "ingress", interface))
        # The end that comes up last has its carrier, and so its qdiscs, at once.
        node.must(["ip", "-batch", "-"], [f"link set dev {end} up" for end in (back, side)])
        has_returned = f"protocol all u32 match u32 0 0 indev {back}"
        _tc(node, *detour.filters(interface, side, has_returned))

    def _remove_inner(self, node: NodeHandle, device: str, inner: Netem) -> None:
        """Removes the inner netem once its queue is empty."""
        _tc(node, _replace(device, INNER, _PASSING[INNER].arguments()))
        waiting_bytes = _netems(node.qdiscs(), device)[INNER].backlog_bytes
        time.sleep(min(MAX_DELAY_S, 8 * waiting_bytes / (inner.rate_bps or math.inf)))
        # Even the highest rate holds each packet for a moment.
        _tc(node, _replace(device, INNER, Netem(_UNLIMITED).arguments()))
        detour.runs_empty(lambda: _netems(node.qdiscs(), device)[INNER].backlog_bytes, MAX_DELAY_S)
        _tc(node, _delete(device, INNER))

    def retire(self, node: NodeHandle, interface: str, timeout_s: float) -> None:
        """Removes a detour. Qdiscs on the port itself stay, and let everything pass."""
        device, present = _find(node, interface)
        holds_frames = partial(self.backlog_bytes, node, interface)
        if device == interface or not (present and detour.runs_empty(holds_frames, timeout_s)):
            return
        detour.stop_diverting(node, interface)
        try:
            detour.let_out(holds_frames)
            self._drops_of_removed[node.name, interface] = self.drops(node, interface)
        finally:
            detour.remove(node, interface, device)

    def tidy(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        device, present = _find(node, interface)
        if INNER in present and INNER not in layers(impairment):
            self._remove_inner(node, device, _decode(present[INNER].options))
        if impairment:
            return
        if device == interface:
            # As on a link that was never impaired, batches pass whole.
            _set_qdiscs(node, device, {OUTER: _PASSING[OUTER]}, _WHOLE_BATCH_BYTES)
        self.retire(node, interface, detour.EMPTYING_S)

    def trim(self, node: NodeHandle, interface: str, impairment: Impairment) -> None:
        device, present = _find(node, interface)
        spare = present.keys() - layers(impairment).keys()
        if OUTER in spare and device != interface:
            detour.remove(node, interface, device)
        elif spare:
            _tc(node, _delete(device, SEGMENTER if OUTER in spare else INNER))

    def defers(self, impairment: Impairment) -> bool:
        # On a detour, too, a frame that is not held goes on within the same system call.
        return bool(impairment.delay_s or impairment.rate_bps)

    def reseed(self, seed: str) -> None:
        """Does nothing: only kernels from 6.6 on let netem be seeded."""

    def backlog_bytes(self, node: NodeHandle, interface: str) -> int:
        # The outer qdisc counts the inner one's too, but not in every kernel.
        return max((qdisc.backlog_bytes for qdisc in _find(node, interface)[1].values()), default=0)

    def drops(self, node: NodeHandle, interface: str) -> Drops:
        earlier = self._drops_of_removed.get((node.name, interface), Drops())
        return earlier + _count_drops(_find(node, interface)[1])
