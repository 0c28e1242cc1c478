"""A mesh overlay that tells the lab nothing. It keeps its own counts in /run/counts.json."""

import argparse
import fcntl
import hashlib
import json
import os
import selectors
import socket
import struct
import time
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

TUNSETIFF, TAP_WITHOUT_HEADER, PORT = 0x400454CA, 0x1002, 9000
DATA, KEEPALIVE, REQUEST = range(3)
# A datagram's kind, and its number in the tunnel. A keepalive has the number of the next one.
DATAGRAM = struct.Struct("!BI")
# A frame's number at its first peer, its length, the peers that it has passed, and the only
# peer that is to get it next, if any. The addresses of those that it has passed follow.
FRAME = struct.Struct("!QHB4s")
NOBODY = bytes(4)
NONCE_BYTES, PACKED_BYTES, PACKING_S = 12, 1300, 0.03
# Probes and reports of membership are shorter, and are left out of the counts of a stream.
LEAST_STREAM_BYTES = 180


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tap")
    add("address")
    add("peers", nargs="*")
    add("--copies", type=int, default=1, help="how often each datagram is sent")
    add("--encrypt", action="store_true", help="with a new nonce for each datagram")
    add("--pack", action="store_true", help="put several frames into a datagram")
    add("--flood", action="store_true", help="pass each new frame on to all that may lack it")
    add("--resend", action="store_true", help="ask again for what is missing; needs --keepalive")
    add("--detour", choices=["also", "in-turn"], help="send by way of another peer")
    add("--keepalive", type=float, help="seconds between keepalives to each peer")
    add("--keepalive-bytes", type=int, default=40)
    return parser.parse_args()


def crypt(nonce, data):
    stream = hashlib.shake_128(b"key" + nonce).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(data), "big")


def is_of_a_stream(frame):
    return len(frame) >= LEAST_STREAM_BYTES


class Tunnel:
    """Both directions between this peer and another."""

    def __init__(self, given, udp, peer, counts):
        self.given, self.udp, self.peer, self.counts = given, udp, peer, counts
        self.waiting, self.due = [], None
        self.numbers, self.kept = 0, {}
        self.expected, self.missing = 0, set()

    def put(self, record, frame):
        waiting_bytes = sum(len(record) for record, _ in self.waiting)
        if waiting_bytes + len(record) > PACKED_BYTES:
            self.flush()
        self.waiting.append((record, frame))
        self.due = self.due or time.monotonic() + PACKING_S
        if not self.given.pack:
            self.flush()

    def flush(self):
        if self.waiting:
            for _ in range(self.given.copies):
                self.send_data(self.numbers, self.waiting)
            if self.given.resend:
                self.kept[self.numbers] = self.waiting
            self.numbers += 1
        self.waiting, self.due = [], None

    def send_data(self, number, entries):
        length = self.send(DATA, number, b"".join(record for record, _ in entries))
        packets = sum(is_of_a_stream(frame) for _, frame in entries)
        self.counts["sent"][self.peer] += packets
        if not packets:
            self.counts["other"].update(datagrams=1, bytes=length)

    def send(self, kind, number, body=b""):
        datagram = DATAGRAM.pack(kind, number) + body
        if self.given.encrypt:
            nonce = os.urandom(NONCE_BYTES)
            datagram = nonce + crypt(nonce, datagram)
        self.udp.sendto(datagram, (self.peer, PORT))
        if kind != DATA:
            self.counts["control"].update(datagrams=1, bytes=len(datagram))
        return len(datagram)

    def keep_alive(self):
        self.send(KEEPALIVE, self.numbers, bytes(self.given.keepalive_bytes))
        for number in self.missing:
            self.send(REQUEST, number)

    def receive(self, datagram):
        """Returns the frames' records that it holds."""
        if self.given.encrypt:
            datagram = crypt(datagram[:NONCE_BYTES], datagram[NONCE_BYTES:])
        kind, number = DATAGRAM.unpack_from(datagram)
        if kind == REQUEST:
            self.send_data(number, self.kept[number])
        elif self.given.resend:
            for skipped in range(self.expected, number):
                self.missing.add(skipped)
                self.send(REQUEST, skipped)
            self.expected = max(self.expected, number + (kind == DATA))
            if kind == DATA:
                self.missing.discard(number)
        return datagram[DATAGRAM.size :] if kind == DATA else b""


class Peer:
    def __init__(self, given):
        self.given = given
        self.tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(
            self.tap, TUNSETIFF, struct.pack("16sH", given.tap.encode(), TAP_WITHOUT_HEADER)
        )
        self.udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.udp.bind((given.address, PORT))
        self.selector = selectors.DefaultSelector()
        for source in (self.tap, self.udp):
            self.selector.register(source, selectors.EVENT_READ)
        # A stream's frames: `sent` to and `received` from each peer, and `delivered` by the peers
        # that they had passed. `control` has the datagrams and bytes of all but data, and `other`
        # those of data that is of no stream.
        kinds = ("sent", "received", "delivered", "control", "other")
        self.counts = {kind: Counter() for kind in kinds}
        self.tunnels = {peer: Tunnel(given, self.udp, peer, self.counts) for peer in given.peers}
        # From the clock, so that a restarted peer's frames are not taken for old ones.
        self.numbers = count(time.time_ns())
        self.seen = defaultdict(set)

    def put(self, peer, number, frame, passed, onward=NOBODY):
        passed = [*passed, self.given.address]
        header = FRAME.pack(number, len(frame), len(passed), onward)
        self.tunnels[peer].put(header + b"".join(map(socket.inet_aton, passed)) + frame, frame)

    def from_tap(self):
        frame, number, peers = os.read(self.tap, 65535), next(self.numbers), self.given.peers
        is_detoured = self.given.detour == "also" or (self.given.detour and number % 2)
        for index, peer in enumerate(peers):
            if not is_detoured or self.given.detour == "also":
                self.put(peer, number, frame, [])
            if is_detoured:
                self.put(peers[index - 1], number, frame, [], socket.inet_aton(peer))

    def from_tunnel(self):
        datagram, (peer, _) = self.udp.recvfrom(65535)
        records = self.tunnels[peer].receive(datagram)
        while records:
            number, length, hops, onward = FRAME.unpack_from(records)
            start = FRAME.size + 4 * hops
            passed = [socket.inet_ntoa(records[at : at + 4]) for at in range(FRAME.size, start, 4)]
            frame, records = records[start : start + length], records[start + length :]
            self.counts["received"][peer] += is_of_a_stream(frame)
            if onward != NOBODY:
                self.put(socket.inet_ntoa(onward), number, frame, passed)
            elif number not in self.seen[passed[0]]:
                self.deliver(number, frame, passed)

    def deliver(self, number, frame, passed):
        self.seen[passed[0]].add(number)
        os.write(self.tap, frame)
        self.counts["delivered"][" ".join(passed)] += is_of_a_stream(frame)
        if self.given.flood:
            for peer in self.given.peers:
                if peer not in passed:
                    self.put(peer, number, frame, passed)

    def wait(self, until):
        """Returns what can be read. The counts are written whenever there is nothing to do."""
        if not (ready := self.selector.select(0)):
            Path("/run/counts.new").write_text(json.dumps(self.counts))
            Path("/run/counts.new").replace("/run/counts.json")
            ready = self.selector.select(until - time.monotonic())
        return [key.fileobj for key, _ in ready]

    def run(self):
        tunnels = self.tunnels.values()
        keepalive_due = time.monotonic() + (self.given.keepalive or 1e6)
        while True:
            ready = self.wait(
                min([keepalive_due, *(tunnel.due for tunnel in tunnels if tunnel.due)])
            )
            if self.tap in ready:
                self.from_tap()
            if self.udp in ready:
                self.from_tunnel()
            now = time.monotonic()
            for tunnel in tunnels:
                if tunnel.due and tunnel.due <= now:
                    tunnel.flush()
                if keepalive_due <= now:
                    tunnel.keep_alive()
            if keepalive_due <= now:
                keepalive_due += self.given.keepalive


Peer(parse_arguments()).run()
