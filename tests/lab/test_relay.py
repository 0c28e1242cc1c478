"""mcastrelay on its own, started by hand on the hosts of one LAN."""

import json
import signal
import socket
from contextlib import ExitStack
from itertools import pairwise

import pytest
from helpers import BIN, planted, relay_status, wait_for
from relays import GROUP, assert_one_overlay, at, hosts_on_a_lan, tree
from sockets import joined, say, udp

NAMES = ["a", "b", "c", "d", "e"]


@pytest.fixture(scope="module")
def lab():
    with hosts_on_a_lan(NAMES, groups=["ff0e::1"]) as lab:
        yield lab


@pytest.mark.parametrize("tunnel", ["udp", "tcp"])
def test_peers_build_a_tree_and_repair_it(lab, start, tunnel):
    options = ["--tunnel", tunnel, "--fanout", "2", "--timeout", "500ms"]
    relays = {"a": start("a", *options)}
    for earlier, name in pairwise(NAMES):
        relays[name] = start(name, *options, "--join", at(lab, earlier), listen="0.0.0.0:7702")
    assert_one_overlay(lab, NAMES)
    assert max(len(relay_status(lab[name])["children"]) for name in NAMES) <= 2

    parent = tree(lab, "e")["e"]
    with planted(lab["e"], f"ip saddr {lab[parent].address} drop"):
        wait_for(lambda: tree(lab, "e")["e"] not in (None, parent))
        assert_one_overlay(lab, NAMES)

    island = f"{{ {lab['b'].address}, {lab['e'].address} }}"
    with ExitStack() as cut:
        for name in ("b", "e"):
            cut.enter_context(
                planted(
                    lab[name],
                    f"ip saddr != {island} ip daddr != 239.0.0.0/8 ip saddr != 0.0.0.0 drop",
                )
            )
        assert_one_overlay(lab, ["b", "e"])
        assert_one_overlay(lab, ["a", "c", "d"])
    assert_one_overlay(lab, NAMES)

    relays["b"].terminate()
    assert relays["b"].wait(30) == 0
    assert "mc0" not in lab["b"].read_net("dev")
    assert_one_overlay(lab, ["a", "c", "d", "e"])
    relays["a"].kill()
    assert_one_overlay(lab, ["c", "d", "e"])


@pytest.mark.parametrize("tunnel", ["udp", "tcp"])
def test_a_fixed_child_waits_for_its_parent_over_ipv6_and_finds_it_again(lab, start, tunnel):
    a, b = (at(lab, name, "::") for name in "ab")
    start("b", "--parent", a, "--tunnel", tunnel, listen=b)
    for _ in range(2):
        parent = start("a", "--tunnel", tunnel, listen=a)
        assert_one_overlay(lab, ["a", "b"])
        parent.kill()
        parent.wait()


def test_a_member_that_falls_silent_expires_and_one_that_answers_stays(lab, start):
    def groups():
        return {
            member["group"] for member in relay_status(lab["a"])["members"] if member["via"] == "b"
        }

    start("a")
    start("b", "--parent", at(lab, "a"), "--query-interval", "1s")
    lab["b"].set_sysctls({"net/ipv4/conf/mc0/force_igmp_version": "2"})
    with joined(lab["b"], "239.2.2.2"), joined(lab["b"], GROUP):
        wait_for(lambda: {GROUP, "239.2.2.2"} <= groups())
        with planted(lab["b"], f"ip daddr {GROUP} drop", hook="output"):
            wait_for(lambda: GROUP not in groups())
        lab["b"].run(["sleep", "1"])
        assert "239.2.2.2" in groups()


def test_logical_addresses_messages_and_events(lab, start):
    def follow(name, *arguments):
        process = running.enter_context(
            lab[name].popen(["mcastrelay", *arguments, "--json"], stdout=-1)
        )
        running.callback(process.kill)
        return map(json.loads, process.stdout)

    def send(*arguments):
        return lab["b"].run(["mcastrelay", "send", *arguments])

    with ExitStack() as running:
        start("a")
        events = follow("a", "events")
        assert next(events) == {"event": "neighbourhood_changed", "parent": None, "children": []}
        assert next(events) == {"event": "stable"}
        start("b", "--join", at(lab, "a"))
        assert [next(events).get("children") for _ in range(2)] == [["b"], None]
        start("c", "--parent", at(lab, "a"), "--name", "500, 500")
        inboxes = [follow(name, "recv") for name in "ac"]
        wait_for(lambda: "500,500" in tree(lab, "b"))
        assert send("--to", "500,500", "for you").returncode == send("für alle").returncode == 0
        assert [next(inboxes[1])["text"] for _ in range(2)] == ["for you", "für alle"]
        assert next(inboxes[0]) == {"from": "b", "text": "für alle"}
    lost = send("--to", "nobody", "hello")
    assert (lost.returncode, "no peer in this tree has the address nobody" in lost.stderr) == (
        3,
        True,
    )
    assert f"\n    500,500 at {at(lab, 'c')}" in lab["b"].run(["mcastrelay", "status"]).stdout
    lab["b"].run(["cp", BIN / "mcastrelay", "/run"], check=True)
    stranger = lab["b"].run(["/run/mcastrelay", "status"], user=65534)
    assert (stranger.returncode, "only root" in stranger.stderr) == (3, True), stranger.stderr


def test_forged_and_replayed_datagrams_are_dropped_and_counted(lab, start):
    def drops():
        return {reason: count for reason, count in relay_status(lab["b"])["drops"].items() if count}

    start("a")
    child = start("b", "--parent", at(lab, "a"))
    assert_one_overlay(lab, ["a", "b"])
    tap = lab["b"].in_network(
        lambda: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x800))
    )
    with tap, joined(lab["b"], GROUP) as member, udp(lab["c"]) as attacker:
        tap.settimeout(30)
        wait_for(
            lambda: any(member["group"] == GROUP for member in relay_status(lab["a"])["members"])
        )
        secret = b"not for the wire" * 40
        say(lab["a"], GROUP, [secret])
        genuine = next(
            frame for frame in iter(lambda: tap.recv(2000), b"") if len(frame) > len(secret)
        )[28:]
        assert (member.recv(2000), secret[:16] in genuine) == (secret, False)
        attacks = {
            "replayed": genuine,
            "forged": genuine[:15] + bytes([genuine[15] ^ 64]) + genuine[16:],
            "wrong_version": b"\x01" + genuine[1:],
            "unsolicited": genuine[:2] + bytes(6) + genuine[8:],
            "malformed": b"",
        }
        for datagram in [*attacks.values()] * 7:
            attacker.sendto(datagram, (lab["b"].address, 7702))
        wait_for(lambda: all(drops().get(reason) == 7 for reason in attacks))
        say(lab["a"], GROUP, [b"next"])
        assert member.recv(2000) == b"next"
    child.send_signal(signal.SIGINT)
    log = child.communicate(timeout=30)[1]
    assert "Does that peer have the same key?" in log
    assert "speaks version 1 of the protocol, and this relay version 2" in log


def test_a_peer_with_another_key_is_not_let_in(lab, start):
    start("a")
    start("b", "--join", at(lab, "a"), key="other key")
    wait_for(lambda: relay_status(lab["a"])["drops"]["forged"] > 3)
    assert (tree(lab, "a"), tree(lab, "b")) == ({"a": None}, {"b": None})


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("", 2, "--no-auth"),
        ("--no-auth --key-file key", 2, "cannot be used with"),
        ("--key-file nothing", 2, "No such file"),
        ("--key-file /dev/null", 2, "there is no key"),
        ("--key-file /dev/zero", 2, "at most 4096 bytes"),
        ("--key-file /proc/version", 2, "too weak"),
        ("--key-file a --key-file b", 2, "a and b: there is no key"),
        ("--key-file a --key-file b --key-file c", 2, "may be given 2 times"),
        ("--no-auth --allow 10.0.0.0/8", 2, "must be multicast"),
        ("--no-auth --allow 239.1.1.1 --deny 239.1.1.1/32", 2, "both --allow and --deny"),
        ("--no-auth --limit 239.0.0.0/8", 2, "PREFIX=RATE"),
        ("--no-auth --limit 239.0.0.0/8=20", 2, "with its unit"),
        ("--no-auth --limit ff0e::1=1mbit --limit ff0e::1=2mbit", 2, "to --limit twice"),
        ("--no-auth --bridge br0 --route 239.0.0.0/8", 2, "cannot be used with"),
        ("--no-auth --transit --deny 239.0.0.0/8", 2, "cannot be used with"),
        ("--no-auth --parent 127.0.0.1:1 --join 127.0.0.1:1", 2, "cannot be used with"),
        ("--no-auth --parent 127.0.0.1:9", 2, "its own parent"),
        ("--no-auth --join [::1]:1", 2, "both be IPv4"),
        ("--no-auth --join 224.1.1.1:1", 2, "not the address of one peer"),
        ("--no-auth --name a/b", 2, "500,500"),
        ("--no-auth --timeout 1ms", 2, "from 100ms"),
        ("--no-auth --fanout 0", 2, "1..=1000"),
        ("--no-auth --parent hub", 2, "HOST:PORT"),
        ("--no-auth --join 10.0.0.256:1", 2, "HOST:PORT"),
        ("--no-auth --recover 250", 2, "with its unit"),
        ("--no-auth --recover 1min", 2, "from 10ms to 10s"),
        ("--no-auth --recover 1s --tunnel tcp", 2, "TCP resends by itself"),
        ("--no-auth --recover 1s --recover-share 0.25", 2, "1% to 200%"),
        ("--datapath kernel --key-file key", 2, "no encryption"),
        ("--datapath kernel --no-auth --recover 1s", 2, "no recovery"),
        ("--datapath kernel --no-auth --packing", 2, "no packing"),
        ("--datapath kernel --no-auth --tunnel tcp", 2, "no TCP tunnels"),
        ("--datapath kernel --no-auth --kernel-port 9", 2, "a port of their own"),
        ("--no-auth --querier-address 224.0.0.1", 2, "one host"),
        ("--no-auth --metrics 198.51.100.1:9702", 3, "cannot serve metrics on 198.51.100.1:9702"),
    ],
)
def test_bad_flags_name_their_cause(lab, arguments, status, words):
    done = lab["a"].run(
        ["mcastrelay", "--tap", "t", "--listen", "127.0.0.1:9", *arguments.split()], timeout=30
    )
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr


def test_a_port_or_tap_in_use_or_gone_gets_a_message(lab, start):
    def failure(*arguments):
        done = lab["a"].run(["mcastrelay", *arguments], timeout=30)
        assert done.returncode == 3
        return done.stderr

    assert "no relay is running" in failure("status")
    relay = start("a")
    assert "already in use" in failure("--no-auth", "--tap", "t", "--listen", at(lab, "a"))
    assert "a name not in use" in failure("--no-auth", "--tap", "mc0", "--listen", "127.0.0.1:9")
    lab["a"].run(["ip", "link", "del", "mc0"], check=True)
    assert (relay.wait(30), "mc0 has been removed" in relay.stderr.read()) == (3, True)
