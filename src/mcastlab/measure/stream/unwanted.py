"""The packets of a stream that reach hosts which have not asked for them."""

from collections.abc import Callable, Collection
from contextlib import suppress

from mcastlab.backends.network import Network
from mcastlab.errors import LabError
from mcastlab.measure.stream.commands import Stream
from mcastlab.plan.model import is_ipv6
from mcastlab.results import Bystander
from mcastlab.results.parts import ReceiverStats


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
        """Starts to count. `changing` are the receivers whose membership does not last."""
        plan, stream = self._network.plan, self._stream
        receivers = [
            name
            for name in stream.paths
            if name in changing or len(plan.nodes[name].interfaces) > 1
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
        """Stops counting. Call it before the receivers end."""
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
        self, name: str, stats: ReceiverStats, *, may_lack_fragments: bool
    ) -> int | None:
        """Returns how many more packets reached a receiver's ports than its own socket."""
        if name not in self._arrivals:
            return 0
        spoiled = stats.receiver_drops, stats.corrupt, stats.checksum_errors
        taken = stats.received + stats.duplicates + stats.late + sum(filter(None, spoiled))
        surplus = self._arrivals[name] - taken
        # A first fragment whose rest was lost looks the same.
        return None if may_lack_fragments and surplus else max(0, surplus)
