"""A program that knows nothing of the lab: `feed.py send|play GROUP [options]`."""

import argparse
import json
import signal
import socket
import struct
import sys
import time

parser = argparse.ArgumentParser()
parser.add_argument("role", choices=["send", "play"])
parser.add_argument("groups", nargs="+")
for name, default in {
    "port": 5000,
    "ports": 1,
    "count": 200,
    "size": 100,
    "ttl": 9,
    "batch": 1,
}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
parser.add_argument("--pps", type=float, default=500)
parser.add_argument("--same", type=int, default=1, help="only every nth payload has a number")
parser.add_argument("--deaf", type=float, default=0, help="seconds before it reads")
parser.add_argument("--stay", type=float, default=60, help="seconds in each group")
parser.add_argument("--stays_open", type=int, default=0, help="it reads on after its last leave")
parser.add_argument("--bound", default="", help="the address that it listens on")
given = parser.parse_args()
is_ipv6 = ":" in given.groups[0]
family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
level = socket.IPPROTO_IPV6 if is_ipv6 else socket.IPPROTO_IP
udp = socket.socket(family, socket.SOCK_DGRAM)
UDP_SEGMENT = 103


def send():
    udp.setsockopt(
        level, socket.IPV6_MULTICAST_HOPS if is_ipv6 else socket.IP_MULTICAST_TTL, given.ttl
    )
    if given.batch > 1:
        udp.setsockopt(socket.SOL_UDP, UDP_SEGMENT, given.size)
    start = time.monotonic()
    for first in range(0, given.count, given.batch):
        time.sleep(max(0, start + first / given.pps - time.monotonic()))
        numbers = (0 if n % given.same else n + 1 for n in range(first, first + given.batch))
        payload = b"".join(struct.pack("!I", n).ljust(given.size, b".") for n in numbers)
        for group in given.groups:
            for port in range(given.port, given.port + given.ports):
                udp.sendto(payload, (group, port))


def play():
    got = []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if given.deaf:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    udp.bind((given.bound, given.port))
    join, leave = (
        (socket.IPV6_JOIN_GROUP, socket.IPV6_LEAVE_GROUP)
        if is_ipv6
        else (socket.IP_ADD_MEMBERSHIP, socket.IP_DROP_MEMBERSHIP)
    )
    try:
        for group in given.groups:
            request = socket.inet_pton(family, group) + bytes(4)
            udp.setsockopt(level, join, request)
            print("joined", flush=True)
            end = time.monotonic() + given.stay
            time.sleep(given.deaf)
            while (left := end - time.monotonic()) > 0:
                udp.settimeout(left)
                try:
                    got.append(struct.unpack_from("!I", udp.recv(65536))[0])
                except TimeoutError:
                    break
            udp.setsockopt(level, leave, request)
        udp.settimeout(None)
        while given.stays_open:
            got.append(struct.unpack_from("!I", udp.recv(65536))[0])
    finally:
        print(json.dumps(got))


send() if given.role == "send" else play()
