"""Sites for relays: LANs that a test cables by hand between the hosts of a lab, which is the WAN."""

import json
import socket
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from helpers import relay_status, wait_for
from relays import at, launch
from sockets import PORT, joined, udp

from mcastlab import Lab, Topology

_marks = count()


def sh(node, script):
    return node.run(["sh", "-ec", script], check=True).stdout


def health(node):
    """The exit status of the health check, and the problem that it has printed."""
    done = node.run(["mcastrelay", "status", "--check", "--json"])
    return done.returncode, json.loads(done.stdout)["problem"]


class Sites:
    def __init__(self, lab, running):
        self.lab, self.running, self._desks = lab, running, count(10)

    def switch(self, name, options="mcast_snooping 0"):
        sh(self.lab[name], f"ip link add br0 up type bridge {options}")

    def _cable(self, name, switch):
        far = f"peer name {name} netns {self.lab[switch].pid}"
        # From outside, where that pid has its meaning.
        inside = ["nsenter", f"--net=/proc/{self.lab[name].pid}/ns/net"]
        subprocess.run([*inside, "sh", "-ec", f"ip link add lan up type veth {far}"], check=True)
        sh(self.lab[switch], f"ip link set dev {name} up master br0")

    def desk(self, name, switch):
        """A host of that LAN, which sends and joins there."""
        self._cable(name, switch)
        number = next(self._desks)
        sh(
            self.lab[name],
            f"ip address add 192.168.1.{number}/24 dev lan; ip route replace 224.0.0.0/4 dev lan;"
            f"ip address add 2001:db8::{number}/64 dev lan nodad;"
            "ip route replace multicast ff00::/8 dev lan table local metric 1",
        )
        return self.lab[name]

    def gateway(self, name, switch):
        """A host with a bridge to that LAN, and as yet no relay."""
        self._cable(name, switch)
        sh(self.lab[name], "ip link add br0 up type bridge; ip link set lan master br0")
        return self.lab[name]

    def relay(self, name, *arguments, join=None, listen=None):
        argv = ["mcastrelay", "--tap", "mc0", "--listen", listen or at(self.lab, name), *arguments]
        argv += [] if "--name" in arguments else ["--name", name]
        argv += [] if "--key-file" in arguments else ["--no-auth"]
        argv += ["--join", at(self.lab, join)] if join else []
        return launch(self.lab[name], argv, self.running)

    def member(self, node, group):
        return self.running.enter_context(joined(node, group))


@contextmanager
def sites_of(*names, delayed=()):
    """Hosts on one WAN. The cables of the `delayed` ones pass through a program, as real ones would."""
    net = Topology("sites", groups=["ff0e::1"])
    net.lan("wan", net.sender("tx"), net.receiver("rx"), *map(net.host, names))
    for name in delayed:
        net.impair(name, "wan", delay="1ms")
    with Lab(net, "unicast", impairer="userspace") as lab, ExitStack() as running:
        yield Sites(lab, running)


def drain(member):
    member.settimeout(0)
    found = []
    with suppress(BlockingIOError):
        while True:
            found.append(member.recv(65536))
    return found


def send(node, group, payloads):
    with udp(node, group) as speaker:
        level = socket.IPPROTO_IPV6 if ":" in group else socket.IPPROTO_IP
        loop = socket.IPV6_MULTICAST_LOOP if ":" in group else socket.IP_MULTICAST_LOOP
        hops = socket.IPV6_MULTICAST_HOPS if ":" in group else socket.IP_MULTICAST_TTL
        speaker.setsockopt(level, loop, 0)
        speaker.setsockopt(level, hops, 8)
        for payload in payloads:
            speaker.sendto(payload, (group, PORT))


def await_stream(node, group, member, seconds=60):
    """Sends until a packet has reached the socket. Returns what else it got meanwhile."""
    mark, found = b"probe %d" % next(_marks), []

    def has_come():
        send(node, group, [mark])
        found.extend(drain(member))
        return mark in found

    wait_for(has_come, seconds)
    return [payload for payload in found if not payload.startswith(b"probe")]


def copies(node, group, member, packets=20):
    """How many of so many packets came how often, such as {1: 20}. The stream must be flowing."""
    mark = next(_marks)
    payloads = [b"%d %d" % (mark, number) for number in range(packets)]
    send(node, group, payloads)
    # Each round trip of a probe gives copies on another way time to come too.
    arrived = Counter(found for _ in range(10) for found in await_stream(node, group, member))
    return Counter(arrived[payload] for payload in payloads)


def is_forwarder(node):
    return relay_status(node)["lan"]["is_forwarder"]
