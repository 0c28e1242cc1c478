"""Both ends of several uneven flows at once: `counted_feed.py send|play FLOWS`, with FLOWS as JSON.

A flow is known by its source port. The player prints how many packets of each it got.
"""

import json
import selectors
import socket
import sys
import time
from collections import Counter

LONG_BYTES, USUAL_TTL = 1400, 32
IPV6_MTU_DISCOVER, IGNORE_PATH_MTU = 23, 3


def _is_ipv6(flow):
    return ":" in flow["group"]


def _socket(flow):
    return socket.socket(socket.AF_INET6 if _is_ipv6(flow) else socket.AF_INET, socket.SOCK_DGRAM)


def _is_nth(number, every):
    return bool(every) and number % every == every - 1


def send(flows):
    sockets, schedule = [_socket(flow) for flow in flows], []
    for index, flow in enumerate(flows):
        sockets[index].bind(("", flow["source_port"]))
        if _is_ipv6(flow):
            # Or a router's "packet too big" would have the long packets cut from then on.
            sockets[index].setsockopt(socket.IPPROTO_IPV6, IPV6_MTU_DISCOVER, IGNORE_PATH_MTU)
        for number in range(flow["count"]):
            schedule.append(((number - number % flow["burst"]) / flow["pps"], index, number))
    start = time.monotonic()
    for due, index, number in sorted(schedule):
        flow, udp = flows[index], sockets[index]
        if (early := start + due - time.monotonic()) > 0:
            time.sleep(early)
        ttl = flow["low_ttl"] if _is_nth(number, flow["low_ttl_every"]) else USUAL_TTL
        if _is_ipv6(flow):
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, ttl)
        else:
            udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, ttl)
        size = LONG_BYTES if _is_nth(number, flow["long_every"]) else flow["size"]
        udp.sendto(number.to_bytes(4, "big").ljust(size, b"."), (flow["group"], flow["port"]))


def _join(flow):
    udp = _socket(flow)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    udp.bind((flow["group"], flow["port"]))
    request = socket.inet_pton(udp.family, flow["group"]) + bytes(4)
    if _is_ipv6(flow):
        udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
    else:
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
    return udp


def play(flows):
    """Ends once its input has closed and its sockets are empty."""
    sockets = [*map(_join, {(flow["group"], flow["port"]): flow for flow in flows}.values())]
    selector = selectors.DefaultSelector()
    for source in (*sockets, sys.stdin):
        selector.register(source, selectors.EVENT_READ)
    print("joined", flush=True)
    got = Counter()
    while ready := {key.fileobj for key, _ in selector.select()} - {sys.stdin}:
        for udp in ready:
            got[udp.recvfrom(65536)[1][1]] += 1
    print(json.dumps([got[flow["source_port"]] for flow in flows]))


if __name__ == "__main__":
    {"send": send, "play": play}[sys.argv[1]](json.loads(sys.argv[2]))
