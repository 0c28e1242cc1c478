"""What the sockets of a receiver's programs dropped, after the network had delivered it."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from mcastlab.backends.node import NodeHandle
from mcastlab.measure.diagnosis.counters import protocol_counters
from mcastlab.measure.watching.taps import FlowKey


@dataclass
class _Socket:
    address: IPv4Address | IPv6Address
    port: int
    drops_before: int
    drops: int

    def takes(self, key: FlowKey) -> bool:
        group = ip_address(key.group)
        takes_all = self.address.is_unspecified and self.address.version >= group.version
        return self.port == key.port and (takes_all or self.address == group)


def udp_sockets(node: NodeHandle) -> Iterator[tuple[str, _Socket]]:
    """Each with its inode."""
    for name in ("udp", "udp6"):
        for row in map(str.split, node.read_net(name).splitlines()[1:]):
            address, port = row[1].split(":")
            words = (int(address[at : at + 8], 16) for at in range(0, len(address), 8))
            packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
            yield row[9], _Socket(ip_address(packed), int(port, 16), 0, int(row[-1]))


def bound_ports(node: NodeHandle) -> set[int]:
    """The local ports of all its UDP and TCP sockets."""
    tables = (node.read_net(name).splitlines()[1:] for name in ("udp", "udp6", "tcp", "tcp6"))
    return {int(row.split()[1].rpartition(":")[2], 16) for rows in tables for row in rows}


class SocketDrops:
    """A socket takes its counter with it, so they are sampled, and held against the node's sum."""

    def __init__(self, node: NodeHandle) -> None:
        self._node = node
        self._sockets = dict(udp_sockets(node))
        for each in self._sockets.values():
            each.drops_before = each.drops
        self._open, self._number_at_first = set(self._sockets), len(self._sockets)
        self._counters_before = protocol_counters(node)
        self._unseen = 0

    def _growth(self, counter: str) -> int:
        return protocol_counters(self._node)[counter] - self._counters_before[counter]

    def sample(self) -> None:
        found = dict(udp_sockets(self._node))
        for inode, each in found.items():
            self._sockets.setdefault(inode, each).drops = each.drops
        self._open = set(found)

    def finish(self) -> None:
        overflows = self._growth("UdpRcvbufErrors")
        self.sample()
        seen = sum(each.drops - each.drops_before for each in self._sockets.values())
        self._unseen = max(0, overflows - seen)

    @property
    def has_new_socket(self) -> bool:
        return len(self._sockets) > self._number_at_first

    @property
    def has_read(self) -> bool:
        """Whether any program on the node has taken a datagram from any socket."""
        return self._growth("UdpInDatagrams") > 0

    def takes(self, key: FlowKey) -> bool:
        """Whether any socket that was seen would take that flow."""
        return any(each.takes(key) for each in self._sockets.values())

    def on_port(self, port: int) -> int:
        """The drops of all sockets there, as far as they were seen."""
        return sum(
            each.drops - each.drops_before for each in self._sockets.values() if each.port == port
        )

    def in_all(self, arrived: Collection[FlowKey]) -> int:
        """The drops of all sockets that take one of those flows, or that have closed."""
        busy = (each for each in self._sockets.values() if any(map(each.takes, arrived)))
        return self._unseen + sum(each.drops - each.drops_before for each in busy)

    def of(self, key: FlowKey, arrived: Collection[FlowKey]) -> int | None:
        """The most that any socket dropped of one of the flows that arrived, if that can be told."""
        busy = {
            inode: each for inode, each in self._sockets.items() if any(map(each.takes, arrived))
        }
        closed, counts = busy.keys() - self._open, []
        for inode, each in busy.items():
            if each.takes(key):
                # What no sample shows was dropped by a socket just before it closed.
                unseen = self._unseen if inode in closed else 0
                count = each.drops - each.drops_before + unseen
                if (unseen and len(closed) > 1) or (count and sum(map(each.takes, arrived)) > 1):
                    return None
                counts.append(count)
        return max(counts, default=None)
