"""Reads a node's tables in /proc/net."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address

from mcastlab.backends.node import NodeHandle

_DEVICE_COLUMNS = {
    "rx_bytes": 0,
    "rx_packets": 1,
    "rx_dropped": 3,
    "tx_packets": 9,
    "tx_dropped": 11,
}


def rows(node: NodeHandle, *tables: str) -> Iterator[list[str]]:
    """Yields the columns of each row of tables that have one line of headings."""
    for table in tables:
        yield from map(str.split, node.read_net(table).splitlines()[1:])


def address(printed: str) -> IPv4Address | IPv6Address:
    """Parses an address that the kernel prints as hexadecimal words in its own byte order."""
    words = (int(printed[start : start + 8], 16) for start in range(0, len(printed), 8))
    return ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))


def endpoint(printed: str) -> tuple[IPv4Address | IPv6Address, int]:
    """Parses a socket's address and port."""
    host, port = printed.split(":")
    return address(host), int(port, 16)


def bound_ports(node: NodeHandle) -> set[int]:
    """Returns the local ports of a node's UDP and TCP sockets."""
    return {endpoint(row[1])[1] for row in rows(node, "udp", "udp6", "tcp", "tcp6")}


def device_counters(node: NodeHandle) -> Counter[str]:
    """Returns each device's counters, with names such as "p1-eth0/rx_packets"."""
    counters: Counter[str] = Counter()
    for line in node.read_net("dev").splitlines()[2:]:
        device, _, rest = line.partition(":")
        columns = rest.split()
        for name, column in _DEVICE_COLUMNS.items():
            counters[f"{device.strip()}/{name}"] = int(columns[column])
    return counters


def protocol_counters(node: NodeHandle) -> Counter[str]:
    """Returns the counters of both IP versions together, with names such as "UdpInErrors"."""
    counters: Counter[str] = Counter()
    table = [
        line.split() for name in ("snmp", "netstat") for line in node.read_net(name).splitlines()
    ]
    for (prefix, *names), (_, *values) in zip(table[::2], table[1::2], strict=True):
        counters.update(
            {prefix[:-1] + name: int(value) for name, value in zip(names, values, strict=True)}
        )
    for name, value in map(str.split, node.read_net("snmp6").splitlines()):
        counters[re.sub(r"^(Ip|Icmp|Udp)6", r"\1", name)] += int(value)
    return counters
