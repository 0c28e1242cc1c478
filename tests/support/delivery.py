"""Checks that a stream arrives, by the tester and by ordinary programs."""

import sys

from mcastlab import Lab

LISTEN = """
import socket, struct, sys
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.bind(("", 5000))
s.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(sys.argv[1]) + bytes(4))
s.setsockopt(socket.IPPROTO_IP, 12, 1)
s.settimeout(20)
print(flush=True)
data, [(_, _, ttl)], _, _ = s.recvmsg(100, 100)
print(data.decode(), struct.unpack("i", ttl)[0])
"""


SAY = """
import socket, sys, time
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 16)
for _ in range(20):
    s.sendto(b"hello", (sys.argv[1], 5000))
    time.sleep(0.02)
"""


def hear(lab, speaker, listener, group):
    with lab[listener].popen(
        [sys.executable, "-Sc", LISTEN, group], stdout=-1, text=True
    ) as listening:
        listening.stdout.readline()
        lab[speaker].run([sys.executable, "-Sc", SAY, group], check=True)
        return listening.stdout.read().strip()


def assert_perfect(trial):
    for receiver in trial.receivers:
        found = (
            receiver.received,
            receiver.lost,
            receiver.duplicates,
            receiver.corrupt,
            receiver.foreign,
            receiver.receiver_drops,
        )
        assert found == (trial.count, 0, 0, 0, 0, 0), (receiver.name, trial.diagnosis)
    assert (trial.sent, trial.diagnosis) == (trial.count, [])


def seen_on_links(trial):
    """Returns the packets that entered each link, and those of them that it lost."""
    assert trial.links is not None, trial.links_note
    return {(link.source, link.target): (link.packets, link.lost) for link in trial.links}


def assert_seen_as_planned(trial, topology):
    """A stream that lost nothing was seen on each planned path, and exactly so on each link."""
    plan = Lab(topology, trial.mode).plan
    assert {receiver.name: receiver.path for receiver in trial.receivers} == {
        path.receiver: path.nodes for path in plan.paths
    }
    copies = plan.link_stress(trial.sender)
    assert seen_on_links(trial) == {ends: (trial.sent * n, 0) for ends, n in copies.items()}
