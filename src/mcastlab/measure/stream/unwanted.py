"""The packets of a stream that reach hosts which have not asked for them."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from mcastlab.backends.network import Network
from mcastlab.errors import LabError
from mcastlab.measure.stream.commands import Stream
from mcastlab.plan.model import is_ipv6
from mcastlab.results import Bystander

# All that a receiver's own socket was given, or would have been.
_TAKEN = ("received", "duplicates", "late", "receiver_drops", "corrupt", "checksum_errors")


class UnwantedCount:
    """Counts at the ports of each host that is not a member throughout, on all of its links."""

    def __init__(self, network: Network, stream: Stream) -> None:
        self._network, self._stream = network, stream
        self._counters: dict[str, Callable[[], int]] = {}
        self._arrivals: dict[str, int] = {}
        self._bystanders = [
            name
            for name, node in network.plan.nodes.items()
            if node.role in ("host", "receiver") and name not in stream.paths
        ]
        self._joined: set[str] = set()

    def _note_members(self) -> None:
        nodes, group = self._network.nodes, self._stream.flow.group
        self._joined |= {name for name in self._bystanders if nodes[name].is_member(group)}

    def start(self, changing: Collection[str]) -> None:
        """`changing` are the receivers whose membership does not last throughout."""
        plan, stream = self._network.plan, self._stream
        receivers = [
            name for name in stream.paths if name in changing or plan.nodes[name].interfaces[1:]
        ]
        for name in (*self._bystanders, *receivers):
            node = plan.nodes[name]
            devices = [port.name for port in node.interfaces] + (
                [node.relay.tap] if node.relay else []
            )
            self._counters[name] = self._network.nodes[name].count_arrivals(
                devices, stream.port, is_ipv6(stream.flow.group)
            )
        self._note_members()

    def stop(self) -> None:
        """Call it before the receivers end."""
        while self._counters:
            name, finish = self._counters.popitem()
            self._arrivals[name] = finish()
        self._note_members()

    def close(self) -> None:
        for finish in self._counters.values():
            with suppress(LabError):
                finish()

    def bystanders(self) -> list[Bystander]:
        return [
            Bystander(name=name, unwanted=None if name in self._joined else self._arrivals[name])
            for name in self._bystanders
        ]

    def at_receiver(
        self, name: str, heard: Mapping[str, Any], *, has_fragments: bool
    ) -> int | None:
        if name not in self._arrivals:
            return 0
        surplus = self._arrivals[name] - sum(heard[count] or 0 for count in _TAKEN)
        # A first fragment whose rest was lost looks the same.
        return None if has_fragments and surplus else max(0, int(surplus))
