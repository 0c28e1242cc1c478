"""What the sockets of a receiver's programs dropped, after the network had delivered it."""

from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from mcastlab.backends.node import NodeHandle
from mcastlab.measure.mcastperf import FlowKey
from mcastlab.measure.observe import proc_net


@dataclass
class _Socket:
    address: IPv4Address | IPv6Address
    port: int
    drops_before: int
    drops: int

    @property
    def new_drops(self) -> int:
        return self.drops - self.drops_before

    def takes(self, key: FlowKey) -> bool:
        group = ip_address(key.group)
        takes_all = self.address.is_unspecified and self.address.version >= group.version
        return self.port == key.port and (takes_all or self.address == group)


def udp_sockets(node: NodeHandle) -> dict[str, _Socket]:
    """Returns a node's UDP sockets by their inodes."""
    rows = proc_net.rows(node, "udp", "udp6")
    return {row[9]: _Socket(*proc_net.endpoint(row[1]), 0, int(row[-1])) for row in rows}


class SocketDrops:
    """Samples each socket's drops, which go with the socket, and holds them against the node's sum."""

    def __init__(self, node: NodeHandle) -> None:
        self._node = node
        self._sockets = udp_sockets(node)
        for socket in self._sockets.values():
            socket.drops_before = socket.drops
        self._open, self._number_at_first = set(self._sockets), len(self._sockets)
        self._counters_before = proc_net.protocol_counters(node)
        self._unsampled = 0

    def _counter_delta(self, counter: str) -> int:
        return proc_net.protocol_counters(self._node)[counter] - self._counters_before[counter]

    def sample(self) -> None:
        found = udp_sockets(self._node)
        for inode, socket in found.items():
            self._sockets.setdefault(inode, socket).drops = socket.drops
        self._open = set(found)

    def finish(self) -> None:
        overflows = self._counter_delta("UdpRcvbufErrors")
        self.sample()
        sampled = sum(socket.new_drops for socket in self._sockets.values())
        self._unsampled = max(0, overflows - sampled)

    @property
    def has_new_socket(self) -> bool:
        return len(self._sockets) > self._number_at_first

    @property
    def has_read(self) -> bool:
        """Whether any program on the node has taken a datagram from any socket."""
        return self._counter_delta("UdpInDatagrams") > 0

    def takes(self, key: FlowKey) -> bool:
        """Whether any socket that was sampled would take this flow."""
        return any(socket.takes(key) for socket in self._sockets.values())

    def on_port(self, port: int) -> int:
        """Returns the drops of all sockets on a port, as far as they were sampled."""
        return sum(socket.new_drops for socket in self._sockets.values() if socket.port == port)

    def in_all(self, arrived: Collection[FlowKey]) -> int:
        """Returns the drops of all sockets that take one of these flows, or that have closed."""
        busy = (socket for socket in self._sockets.values() if any(map(socket.takes, arrived)))
        return self._unsampled + sum(socket.new_drops for socket in busy)

    def of(self, key: FlowKey, arrived: Collection[FlowKey]) -> int | None:
        """Returns the most that any socket dropped of one flow, if that can be told from others."""
        busy = {
            inode: socket
            for inode, socket in self._sockets.items()
            if any(map(socket.takes, arrived))
        }
        closed, counts = busy.keys() - self._open, []
        for inode, socket in busy.items():
            if socket.takes(key):
                # What no sample shows was dropped by a socket just before it closed.
                unsampled = self._unsampled if inode in closed else 0
                count = socket.new_drops + unsampled
                if (unsampled and len(closed) > 1) or (
                    count and sum(map(socket.takes, arrived)) > 1
                ):
                    return None
                counts.append(count)
        return max(counts, default=None)
