"""What is true of an iperf3 test.

iperf3 sees a UDP packet as lost only once a later one has come, and takes what its own socket
dropped for the network's loss. So the two ends' kernels count the packets instead.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from mcastlab.backends.node import NodeHandle
from mcastlab.errors import InputError, LabError
from mcastlab.measure.diagnosis.counters import kernel_counters
from mcastlab.plan.model import MTU, is_ipv6
from mcastlab.spec import units
from mcastlab.spec.impairment import Impairment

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
    """Counts the UDP packets that nftables' `match` selects, on a path with those impairments."""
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


def _target_bps(output: Any) -> float:
    """The target rate of all streams together, or 0 if they were not held to a rate."""
    start = output["start"]["test_start"]
    each_bps = start.get("target_bitrate") or output["start"].get("target_bitrate") or 0
    return float(each_bps * start["num_streams"])


def _received(output: Any) -> Any:
    return output["end"].get("sum_received") or output["end"]["sum"]


def has_kept_its_rate(output: Any) -> bool:
    return bool(0 < _ENOUGH * _target_bps(output) <= _received(output)["bits_per_second"])


def _cpu_share(output: Any) -> float:
    load = output["end"]["cpu_utilization_percent"]
    sender, receiver = (
        ("remote", "host") if output["start"]["test_start"]["reverse"] else ("host", "remote")
    )
    # iperf3 3.16 keeps a rate by spinning in user space, which is no work that limits it.
    sending = load[f"{sender}_system" if _target_bps(output) else f"{sender}_total"]
    return float(max(sending, load[f"{receiver}_total"]) / 100)


def _warning(code: str, message: str) -> dict[str, str]:
    return {"code": code, "message": message}


def _datagram_fields(output: Any, counts: DatagramCounts) -> dict[str, Any]:
    start, received = output["start"], _received(output)
    lost = counts.sent - counts.arrived
    is_fragmented = start["test_start"]["blksize"] + _IPV6_AND_UDP_BYTES > MTU
    if is_fragmented and is_ipv6(start["connecting_to"]["host"]):
        # nftables counts an IPv6 packet by its first fragment, whether the others come or not.
        lost = max(lost, received["lost_packets"] - counts.socket_drops)
    warnings = []
    # What overflowed after iperf3 had stopped reading has changed no figure.
    if (dropped := min(counts.socket_drops, received["lost_packets"] - lost)) > 0:
        message = (
            f"iperf3's own socket dropped {dropped:,} packets, which the network did not lose."
        )
        warnings.append(_warning("receiver_drops", message))
    offered_bps = (output["end"].get("sum_sent") or output["end"]["sum"])["bits_per_second"]
    if offered_bps < _ENOUGH * (target_bps := _target_bps(output)):
        offered, target = units.show_rate(offered_bps), units.show_rate(target_bps)
        warnings.append(
            _warning("sender_short", f"iperf3 offered {offered} of the {target} asked for.")
        )
    return {
        "packets": counts.sent,
        "lost": min(counts.sent, max(0, lost)),
        "jitter_us": 1e3 * received["jitter_ms"] if received["bytes"] else None,
        "warnings": warnings,
    }


def _stream_fields(output: Any) -> dict[str, Any]:
    start, warnings = output["start"]["test_start"], []
    written, read = output["end"]["sum_sent"]["bytes"], _received(output)["bytes"]
    if (start["bytes"] or start["blocks"]) and read < _ENOUGH * written:
        message = (
            f"iperf3 ended when its sender had written {written:,} bytes, of which only {read:,} "
            "had arrived. Give it a --time, or use the test tcp with --transfer."
        )
        warnings.append(_warning("cut_short", message))
    return {"packets": None, "lost": None, "jitter_us": None, "warnings": warnings}


def trial_fields(output: Mapping[str, Any], counter: DatagramCounter | None) -> dict[str, Any]:
    """A trial's fields from the client's JSON, and for UDP from the kernels' counts."""
    if "error" in output:
        if "unable to read from stream socket" in output["error"] and not output.get("intervals"):
            raise OpeningLost
        raise LabError(f"iperf3: {output['error']}")
    start, received = output["start"]["test_start"], _received(output)
    # A sender's intervals tell only how fast its socket filled.
    receiving = output if start["reverse"] else output.get("server_output_json", {})
    return {
        "protocol": start["protocol"].lower(),
        "duration_s": received["seconds"],
        "goodput_bps": received["bits_per_second"],
        "retransmits": output["end"].get("sum_sent", {}).get("retransmits"),
        "cpu_share": _cpu_share(output),
        "intervals": [
            {
                "start_s": total["start"],
                "end_s": total["end"],
                "goodput_bps": total["bits_per_second"],
            }
            for total in (interval["sum"] for interval in receiving.get("intervals", []))
            if not total["omitted"]
        ],
        **(_datagram_fields(output, counter.read()) if counter else _stream_fields(output)),
    }
