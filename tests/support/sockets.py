"""Plain sockets on a lab's nodes, as any multicast program makes them."""

import socket
import struct
import time

PORT = 5000
_SO_RCVBUFFORCE = 33
JOIN, BLOCK_SOURCE, JOIN_SOURCE = 42, 43, 46


def _family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _storage(address):
    family = _family(address)
    start = struct.pack("H2x" if family == socket.AF_INET else "H6x", family)
    return (start + socket.inet_pton(family, address)).ljust(128, b"\0")


def udp(node, like="", port=0):
    made = node.in_network(lambda: socket.socket(_family(like), socket.SOCK_DGRAM))
    made.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.settimeout(30)
    made.bind(("", port))
    return made


def ask(member, option, group, *source):
    level = socket.IPPROTO_IPV6 if ":" in group else socket.IPPROTO_IP
    member.setsockopt(level, option, bytes(8) + b"".join(map(_storage, (group, *source))))


def joined(node, group, *source):
    member = udp(node, group, PORT)
    ask(member, JOIN_SOURCE if source else JOIN, group, *source)
    return member


def say(node, group, payloads):
    with udp(node, group) as speaker:
        for payload in payloads:
            speaker.sendto(payload, (group, PORT))
            time.sleep(0.0002)
