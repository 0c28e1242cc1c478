"""usage: repeaterd.py TAP ADDRESS COPIES PEER..."""

import fcntl
import os
import selectors
import socket
import struct
import sys
from itertools import count

TUNSETIFF, TAP_WITHOUT_HEADER, PORT = 0x400454CA, 0x1002, 9000

name, address, copies, *peers = sys.argv[1:]
tap = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_HEADER))
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
udp.bind((address, PORT))
counts = os.open("/run/counts.json", os.O_WRONLY | os.O_CREAT)
selector = selectors.DefaultSelector()
for source in (tap, udp):
    selector.register(source, selectors.EVENT_READ)
numbers, last_from, sent = count(), {}, 0
while True:
    os.pwrite(counts, b'{"datagrams": %12d}' % sent, 0)
    for key, _ in selector.select():
        if key.fileobj is udp:
            datagram, peer = udp.recvfrom(65535)
            if last_from.get(peer) != datagram[:8]:
                last_from[peer] = datagram[:8]
                os.write(tap, datagram[8:])
            continue
        datagram = next(numbers).to_bytes(8, "big") + os.read(tap, 65535)
        for peer in peers * int(copies):
            udp.sendto(datagram, (peer, PORT))
            # Reports of membership are short, and left out so that the count is the stream's.
            sent += len(datagram) > 200
