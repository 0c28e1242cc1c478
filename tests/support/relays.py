"""Relays that are started by hand, on the hosts of a lab that runs no overlay of its own."""

import subprocess
from contextlib import ExitStack, suppress

import pytest
from helpers import BIN, call, relay_status, wait_for
from sockets import joined, say

from mcastlab import Lab, Topology

GROUP = "239.1.1.1"


def hosts_on_a_lan(names, **options):
    net = Topology("hosts", **options)
    net.lan("lan", net.sender("tx"), net.receiver("rx"), *map(net.host, names))
    return Lab(net, "unicast")


def at(lab, name, like=""):
    address = lab.plan.address(name, like=like)
    return f"[{address}]:7702" if ":" in address else f"{address}:7702"


def launch(node, argv, running):
    """Starts a relay that is killed when `running` closes, and waits until it listens."""
    relay = running.enter_context(node.popen(argv, stderr=subprocess.PIPE, text=True))
    running.callback(relay.kill)
    said = []
    for line in relay.stderr:
        if "is listening" in line:
            return relay
        said.append(line)
    pytest.fail("".join(said))


def tree(lab, name):
    return {peer["name"]: peer["parent"] for peer in relay_status(lab[name])["tree"]}


@pytest.fixture
def start(lab):
    """A function that starts a relay in the test's `lab`, with a route for `GROUP`."""

    def start(name, *arguments, listen=None, key="key", program="mcastrelay"):
        argv = [program, "--tap", "mc0", "--listen", listen or at(lab, name), "--key-file", key]
        argv += [*arguments, *(["--name", name] if "--name" not in arguments else [])]
        relay = running.enter_context(lab[name].popen(argv, stderr=-1, text=True))
        running.callback(relay.kill)
        assert "is listening" in (line := relay.stderr.readline()), line
        route = ["239.0.0.0/8", "dev", "mc0", "src", lab[name].address]
        lab[name].run(["ip", "route", "add", *route], check=True)
        return relay

    for name in ("key", "other key"):
        call(BIN / "mcastrelay", "keygen", name)
    with ExitStack() as running:
        yield start


def assert_one_overlay(lab, names):
    def reaches_all():
        say(lab[names[0]], GROUP, [b"hi"])
        return all(
            relay_status(lab[name])["counters"]["delivered"] > before[name] for name in names[1:]
        )

    wait_for(lambda: all(sorted(tree(lab, name)) == sorted(names) for name in names))
    before = {name: relay_status(lab[name])["counters"]["delivered"] for name in names}
    with ExitStack() as sockets:
        members = [sockets.enter_context(joined(lab[name], GROUP)) for name in names[1:]]
        wait_for(reaches_all)
        assert {member.recv(9) for member in members} == {b"hi"}


def wait_for_stream(sender, member):
    """Sends until a new packet has reached the socket, and all before it have been read."""

    def has_come():
        nonlocal number
        number += 1
        say(sender, GROUP, [probe := f"probe {number}".encode()])
        with suppress(TimeoutError):
            while member.recv(65536) != probe:
                pass
            return True
        return False

    number = 0
    member.settimeout(0.2)
    wait_for(has_come)
    member.settimeout(30)


def assert_carried(sender, member, count, size):
    """All of so many packets reach the socket, once and in order."""
    payloads = [number.to_bytes(4, "big").ljust(size, b".") for number in range(count)]
    say(sender, GROUP, payloads)
    assert [member.recv(65536) for _ in payloads] == payloads


def log_until(relay, words):
    """Returns the first line of a relay's log, from here on, that has those words."""
    return next(line for line in relay.stderr if words in line)
