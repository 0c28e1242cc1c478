"""Turns iperf3's output into a trial's figures.

iperf3 sees a UDP packet as lost only once a later one has come, and takes what its own socket
dropped for the network's loss. So the two ends' kernels count the packets instead.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import AliasChoices, AliasPath, Field

from mcastlab.backends.node import NodeHandle
from mcastlab.errors import InputError, LabError
from mcastlab.measure.diagnosis.counters import kernel_counters
from mcastlab.plan.model import MTU, is_ipv6
from mcastlab.results import Notice
from mcastlab.spec import units
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.model import Model

T = TypeVar("T")

# iperf3 opens a UDP stream with one datagram each way, and never repeats them.
_ATTEMPTS = 4
# The UDP length of those two.
_OPENING_BYTES = 12
_TABLE = "mcastlab_iperf3"
_IPV6_AND_UDP_BYTES = 48
_LAST_PACKETS_S = 0.05
# iperf3 paces coarsely, so only less than this share of what was asked for is a shortfall.
_ENOUGH = 0.9


class OpeningLost(LabError):
    def __init__(self) -> None:
        super().__init__(
            f"iperf3 does not connect: its stream did not open in {_ATTEMPTS} attempts. "
            "Over UDP, one lost datagram is enough for that."
        )


def until_opened(attempt: Callable[[int], T]) -> T:
    """Calls `attempt` with its number, again while it raises `OpeningLost`."""
    for number in range(1, _ATTEMPTS):
        with suppress(OpeningLost):
            return attempt(number)
    return attempt(_ATTEMPTS)


@dataclass(frozen=True)
class DatagramCounts:
    sent: int
    # Intact, at the receiving node, however late.
    arrived: int
    socket_drops: int


def _script(hook: str, match: str) -> list[str]:
    # Behind a user's own rules, whose drops are the network's.
    chain = f"type filter hook {hook} priority 1000; {match} udp length > {_OPENING_BYTES} counter;"
    return [f"table inet {_TABLE}_{hook} {{", f"chain count {{ {chain} }}", "}"]


def _read(node: NodeHandle, hook: str) -> int:
    listing = node.must(["nft", "-j", "list", "table", "inet", f"{_TABLE}_{hook}"], logged=False)
    (rule,) = (item["rule"] for item in json.loads(listing)["nftables"] if "rule" in item)
    return int(rule["expr"][-1]["counter"]["packets"])


class DatagramCounter:
    def __init__(self, sender: NodeHandle, receiver: NodeHandle, straggling_s: float) -> None:
        self._sender, self._receiver, self._straggling_s = sender, receiver, straggling_s
        self._before: Counter[str] = kernel_counters(receiver)

    def read(self) -> DatagramCounts:
        # iperf3's last words have queued behind its stream, so only jitter leaves any under way.
        time.sleep(self._straggling_s + _LAST_PACKETS_S)
        grown = kernel_counters(self._receiver) - self._before
        arrived = _read(self._receiver, "input") - grown["UdpInCsumErrors"]
        return DatagramCounts(_read(self._sender, "output"), arrived, grown["UdpRcvbufErrors"])


@contextmanager
def counting(
    sender: NodeHandle, receiver: NodeHandle, match: str, impairments: list[Impairment]
) -> Iterator[DatagramCounter]:
    """Counts the UDP packets that nftables' `match` selects, on a path with these impairments."""
    if any(impairment.duplicate for impairment in impairments):
        raise InputError(
            "iperf3 cannot tell a duplicate from a new packet, and a link on its path makes "
            "duplicates. The test udp can."
        )
    ends = ((sender, "output"), (receiver, "input"))
    try:
        for node, hook in ends:
            node.must(["nft", "-f", "-"], _script(hook, match))
        straggling_s = sum(
            impairment.time_to_pass_s(0)
            for impairment in impairments
            if impairment.jitter_s or impairment.reorder
        )
        yield DatagramCounter(sender, receiver, straggling_s)
    finally:
        for node, hook in ends:
            with suppress(LabError):
                node.must(["nft", "delete", "table", "inet", f"{_TABLE}_{hook}"])


def _at(*paths: str) -> AliasChoices:
    """Takes a field from the first of these dotted paths that iperf3's output has."""
    return AliasChoices(*(AliasPath(*path.split(".")) for path in paths))


class _Settings(Model):
    protocol: str
    num_streams: int
    reverse: bool
    # What a test of a fixed size was to send.
    bytes: int
    blocks: int
    blksize: int = 0
    target_bitrate: float | None = None


class _Totals(Model):
    bytes: int
    seconds: float
    bits_per_second: float
    retransmits: int | None = None
    lost_packets: int = 0
    jitter_ms: float = 0


class _Interval(Model):
    start_s: float = Field(validation_alias=_at("sum.start"))
    end_s: float = Field(validation_alias=_at("sum.end"))
    goodput_bps: float = Field(validation_alias=_at("sum.bits_per_second"))
    omitted: bool = Field(validation_alias=_at("sum.omitted"))


class Iperf3Output(Model):
    """What the lab reads of the client's JSON, whose layout differs between iperf3's releases."""

    settings: _Settings = Field(validation_alias=_at("start.test_start"))
    older_target_bitrate: float | None = Field(None, validation_alias=_at("start.target_bitrate"))
    server: str = Field("", validation_alias=_at("start.connecting_to.host"))
    sent: _Totals = Field(validation_alias=_at("end.sum_sent", "end.sum"))
    received: _Totals = Field(validation_alias=_at("end.sum_received", "end.sum"))
    cpu_percent: dict[str, float] = Field(validation_alias=_at("end.cpu_utilization_percent"))
    intervals: list[_Interval] = []
    server_intervals: list[_Interval] = Field(
        [], validation_alias=_at("server_output_json.intervals")
    )

    @property
    def target_bps(self) -> float:
        """The target rate of all streams together, or 0 if they were not held to a rate."""
        stream_bps = self.settings.target_bitrate or self.older_target_bitrate or 0
        return stream_bps * self.settings.num_streams

    @property
    def has_kept_its_rate(self) -> bool:
        return 0 < _ENOUGH * self.target_bps <= self.received.bits_per_second

    @property
    def cpu_share(self) -> float:
        sender, receiver = ("remote", "host") if self.settings.reverse else ("host", "remote")
        # iperf3 3.16 keeps a rate by spinning in user space, which is no work that limits it.
        sending = self.cpu_percent[f"{sender}_system" if self.target_bps else f"{sender}_total"]
        return max(sending, self.cpu_percent[f"{receiver}_total"]) / 100


def parse(text: str) -> Iperf3Output:
    """Parses the client's output, or raises with the error that it reports."""
    output = json.loads(text)
    if "error" in output:
        if "unable to read from stream socket" in output["error"] and not output.get("intervals"):
            raise OpeningLost
        raise LabError(f"iperf3: {output['error']}")
    return Iperf3Output.model_validate(output)


def _datagram_fields(output: Iperf3Output, counts: DatagramCounts) -> dict[str, object]:
    received, lost, warnings = output.received, counts.sent - counts.arrived, []
    if output.settings.blksize + _IPV6_AND_UDP_BYTES > MTU and is_ipv6(output.server):
        # nftables counts an IPv6 packet by its first fragment, whether the others come or not.
        lost = max(lost, received.lost_packets - counts.socket_drops)
    # What overflowed after iperf3 had stopped reading has changed no figure.
    if (dropped := min(counts.socket_drops, received.lost_packets - lost)) > 0:
        message = (
            f"iperf3's own socket dropped {dropped:,} packets, which the network did not lose."
        )
        warnings.append(Notice(code="receiver_drops", message=message))
    if output.sent.bits_per_second < _ENOUGH * output.target_bps:
        offered, target = map(units.show_rate, (output.sent.bits_per_second, output.target_bps))
        message = f"iperf3 offered {offered} of the {target} asked for."
        warnings.append(Notice(code="sender_short", message=message))
    return {
        "packets": counts.sent,
        "lost": min(counts.sent, max(0, lost)),
        "jitter_us": 1e3 * received.jitter_ms if received.bytes else None,
        "warnings": warnings,
    }


def _stream_fields(output: Iperf3Output) -> dict[str, object]:
    written, read, warnings = output.sent.bytes, output.received.bytes, []
    if (output.settings.bytes or output.settings.blocks) and read < _ENOUGH * written:
        message = (
            f"iperf3 ended when its sender had written {written:,} bytes, of which only {read:,} "
            "had arrived. Give it a --time, or use the test tcp with --transfer."
        )
        warnings.append(Notice(code="cut_short", message=message))
    return {"packets": None, "lost": None, "jitter_us": None, "warnings": warnings}


def trial_fields(output: Iperf3Output, counter: DatagramCounter | None) -> dict[str, object]:
    """Returns a trial's fields from the client's output, and for UDP from the kernels' counts."""
    # A sender's intervals tell only how fast its socket filled.
    intervals = output.intervals if output.settings.reverse else output.server_intervals
    return {
        "protocol": output.settings.protocol.lower(),
        "duration_s": output.received.seconds,
        "goodput_bps": output.received.bits_per_second,
        "retransmits": output.sent.retransmits,
        "cpu_share": output.cpu_share,
        "intervals": [dict(interval) for interval in intervals if not interval.omitted],
        **(_datagram_fields(output, counter.read()) if counter else _stream_fields(output)),
    }
