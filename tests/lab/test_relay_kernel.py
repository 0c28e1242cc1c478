"""mcastrelay's kernel data path and its --route, started by hand on the hosts of one LAN."""

import json
import socket
import struct
import subprocess
from contextlib import ExitStack
from itertools import pairwise

import pytest
from helpers import assert_accounted_for, planted, relay_status, wait_for
from relays import at, hosts_on_a_lan, launch
from sites import sh
from sockets import BLOCK_SOURCE, PORT, ask, joined, say, udp

from mcastlab import Lab, load

NAMES = ["a", "b", "c", "d", "e"]
GROUP, GROUP6 = "239.1.1.1", "ff0e::1:1"
KERNEL = ("--datapath", "kernel")
ROUTES = ("--route", "239.0.0.0/8", "--route", "ff0e::/16")
KERNELS = ["host", pytest.param("debian", marks=pytest.mark.real_kernel)]
# What VXLAN, Ethernet, IPv4 and UDP put before a payload.
VXLAN_BYTES, IP_BYTES = 8 + 14, 20 + 8
UDP_SEGMENT = 103


@pytest.fixture(scope="module")
def lab():
    with hosts_on_a_lan(NAMES, groups=["ff0e::1"]) as lab:
        yield lab


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(lab, stack):
    def start(name, *arguments, listen=None):
        argv = ["mcastrelay", "--tap", "mc0", "--no-auth", "--name", name, *ROUTES, *arguments]
        argv += ["--listen", listen or at(lab, name)]
        return launch(lab[name], argv, stack)

    return start


def wanting(node, group):
    """The neighbours behind which a relay knows members. `None` is its own TAP."""
    return {member["via"] for member in relay_status(node)["members"] if member["group"] == group}


def counted(node, group=GROUP):
    status = relay_status(node)
    counters = status["counters"]
    traffic = [entry for entry in status["groups"] if entry["group"] == group]
    return {
        **{name: counters[name] for name in ("originated", "forwarded", "delivered")},
        "sent_bytes": counters["data_sent"]["bytes"],
        "packets": sum(entry["packets"] for entry in traffic),
        "bytes": sum(entry["bytes"] for entry in traffic),
        "no_members": status["drops"]["no_members"],
    }


def listener(lab, stack, name, group, *source):
    member = stack.enter_context(joined(lab[name], group, *source))
    wait_for(lambda: None in wanting(lab[name], group))
    return member


def assert_gets_only(member, payloads):
    assert sorted(member.recv(65536) for _ in payloads) == sorted(payloads)
    member.settimeout(0)
    with pytest.raises(BlockingIOError):
        member.recv(1)
    member.settimeout(30)


def capture(lab, stack, name, device):
    def make():
        made = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        made.bind((device, 3))
        return made

    frames = stack.enter_context(lab[name].in_network(make))
    frames.settimeout(30)
    return frames


def frame_with(frames, payload):
    return next(frame for frame in iter(lambda: frames.recv(2000), b"") if payload in frame)


def pair(lab, start, stack, like="0.0.0.0", group=GROUP):
    """Starts a and b, and returns a member at b that a knows of."""
    start("a", *KERNEL, listen=at(lab, "a", like))
    start("b", *KERNEL, "--parent", at(lab, "a", like), listen=at(lab, "b", like))
    member = listener(lab, stack, "b", group)
    wait_for(lambda: wanting(lab["a"], group) == {"b"})
    return member


@pytest.mark.parametrize(
    ("like", "kernel"),
    [
        ("0.0.0.0", "host"),
        ("::", "host"),
        pytest.param("::", "debian", marks=pytest.mark.real_kernel),
    ],
)
def test_a_tree_of_both_paths_gives_each_member_each_packet_once(lab, start, stack, like, kernel):
    start("a", *KERNEL, listen=at(lab, "a", like))
    for name, parent, options in (
        ("b", "a", (*KERNEL, "--kernel-port", "4789")),
        ("c", "b", KERNEL),
        ("d", "b", ()),
        ("e", "d", KERNEL),
    ):
        start(name, *options, "--parent", at(lab, parent, like), listen=at(lab, name, like))
    sides = {"a": 2, "b": 4, "c": 2, "d": 3, "e": 2}
    for group in (GROUP, GROUP6):
        members = {name: listener(lab, stack, name, group) for name in NAMES}
        for name in NAMES:
            wait_for(lambda: len(wanting(lab[name], group)) == sides[name])  # noqa: B023
        sent = []
        for name in "ade":
            payloads = [name.encode() * size for size in (1, 1400, 1420, 1452, 1472, 20_000)]
            say(lab[name], group, payloads)
            sent += payloads
        for member in members.values():
            assert_gets_only(member, sent)
    paths = {child["name"]: child["datapath"] for child in relay_status(lab["b"])["children"]}
    assert paths == {"c": "kernel", "d": "user"}


@pytest.mark.parametrize("like", ["0.0.0.0", "::"])
def test_a_packet_keeps_its_ttl_and_dscp_and_gets_a_new_mac(lab, start, stack, like):
    member = pair(lab, start, stack, like)
    leaving, arriving = (capture(lab, stack, name, "mc0") for name in "ab")
    wire = capture(lab, stack, "b", "b-eth0")
    speaker = stack.enter_context(udp(lab["a"]))
    speaker.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 1)
    speaker.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 46 << 2)
    for payload in (b"short" * 4, b"long" * 368):
        speaker.sendto(payload, (GROUP, PORT))
        assert_gets_only(member, [payload])
        before, outer, after = (frame_with(it, payload[:16]) for it in (leaving, wire, arriving))
        assert (after[:6], after[12:]) == (before[:6], before[12:])
        assert after[6:12] != before[6:12]
        (first_word,) = struct.unpack_from("!H", outer, 14)
        assert (first_word >> 6 if like == "::" else first_word >> 2) & 0x3F == 46


@pytest.mark.parametrize("kernel", KERNELS)
def test_packets_enter_only_tunnels_with_members_and_all_are_counted(lab, start, stack, kernel):
    member = pair(lab, start, stack)
    start("c", *KERNEL, "--parent", at(lab, "a"))
    wait_for(lambda: len(relay_status(lab["a"])["children"]) == 2)
    payloads = [bytes([number]) * 100 for number in range(50)]
    ip_bytes = 50 * (100 + IP_BYTES)
    nothing = dict.fromkeys(counted(lab["a"]), 0)
    stream = nothing | {"packets": 50, "bytes": ip_bytes}
    with planted(lab["a"], "udp dport 7703 counter", hook="output") as on_the_wire:
        say(lab["a"], GROUP, payloads)
        assert_gets_only(member, payloads)
        copies = {"forwarded": 50, "sent_bytes": ip_bytes + 50 * VXLAN_BYTES}
        assert [counted(lab[name]) for name in "abc"] == [
            stream | copies | {"originated": 50},
            stream | {"delivered": 50},
            nothing,
        ]
        # Nobody else wants what b sends.
        say(lab["b"], GROUP, payloads[:3])
        wait_for(lambda: counted(lab["b"])["no_members"] == 3)

        member.close()
        wait_for(lambda: not wanting(lab["a"], GROUP))
        say(lab["a"], GROUP, payloads)
        twice = {"originated": 100, "packets": 100, "bytes": 2 * ip_bytes, "no_members": 50}
        wait_for(lambda: counted(lab["a"]) == nothing | copies | twice)
        assert on_the_wire() == [50]
    assert sh(lab["a"], "cat /sys/class/net/mc0/statistics/tx_dropped") == "0\n"


def test_a_gso_batch_from_a_bridge_arrives_and_counts_as_its_packets(lab, start, stack):
    member = pair(lab, start, stack)
    stack.callback(sh, lab["a"], "ip link del lan")
    sh(
        lab["a"],
        "ip link add lan up type bridge mcast_snooping 0; ip link set mc0 master lan;"
        f"ip route add {GROUP} dev lan src {lab['a'].address}",
    )
    speaker = stack.enter_context(udp(lab["a"]))
    speaker.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 100)
    payloads = [bytes([number]) * 100 for number in range(10)]
    speaker.sendto(b"".join(payloads), (GROUP, PORT))
    assert_gets_only(member, payloads)
    assert counted(lab["a"])["packets"] == 10


@pytest.mark.parametrize("group", [GROUP, GROUP6])
def test_source_filters_prune(lab, start, stack, group):
    start("a", *KERNEL)
    for name in "bcde":
        start(name, *KERNEL, "--parent", at(lab, "a"))
    source = lab.plan.address("b", like=group)
    only = listener(lab, stack, "d", group, source)
    all_but = listener(lab, stack, "e", group)
    ask(all_but, BLOCK_SOURCE, group, source)

    def filters():
        members = relay_status(lab["a"])["members"]
        return {it["via"]: it["sources"] for it in members if it["group"] == group}

    wait_for(lambda: filters() == {"d": [source], "e": [source]})
    wait_for(lambda: all(wanting(lab[name], group) for name in "bc"))
    say(lab["b"], group, [b"b"] * 3)
    say(lab["c"], group, [b"c"] * 5)
    assert_gets_only(only, [b"b"] * 3)
    assert_gets_only(all_but, [b"c"] * 5)
    assert counted(lab["a"], group)["forwarded"] == 8


def test_only_routable_multicast_enters_a_kernel_tunnel(lab, start, stack):
    member = pair(lab, start, stack)
    leaving, arriving = (capture(lab, stack, name, "mc0") for name in "ab")
    say(lab["a"], GROUP, [b"sample"])
    sample = frame_with(leaving, b"sample")
    assert_gets_only(member, [b"sample"])
    with planted(lab["a"], "udp dport 7703 counter", hook="output") as on_the_wire:
        leaving.send(sample[:12] + b"\x81\x00\x00\x07" + sample[12:])
        leaving.send(sample[:30] + socket.inet_aton("10.9.9.9") + sample[34:])
        leaving.send(sample[:30] + socket.inet_aton("255.255.255.255") + sample[34:])
        wait_for(lambda: relay_status(lab["a"])["drops"]["not_multicast"] == 3)
        # A report of IGMPv2 goes to its group.
        lab["a"].set_sysctls({"net/ipv4/conf/mc0/force_igmp_version": "2"})
        listener(lab, stack, "a", GROUP)
        with udp(lab["a"]) as speaker:
            speaker.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"mc0")
            speaker.sendto(b"nearby", ("224.0.0.251", PORT))
        assert frame_with(arriving, b"nearby")
        assert on_the_wire() == [0]


def test_vxlan_from_another_address_than_the_neighbours_is_dropped(lab, start, stack):
    member = pair(lab, start, stack)
    wire = capture(lab, stack, "b", "b-eth0")
    say(lab["a"], GROUP, [b"genuine"])
    datagram = frame_with(wire, b"genuine")[14 + IP_BYTES :]
    before = relay_status(lab["b"])["drops"]["unsolicited"]
    for name in "ca":
        with udp(lab[name]) as sender:
            sender.sendto(datagram, (lab["b"].address, 7703))
    wait_for(lambda: relay_status(lab["b"])["drops"]["unsolicited"] == before + 1)
    assert_gets_only(member, [b"genuine"] * 2)


def test_the_tunnels_follow_a_repair_and_the_counts_go_on(lab, start, stack):
    names = NAMES[:4]
    relays = {"a": start("a", *KERNEL, "--fanout", "1")}
    for earlier, name in pairwise(names):
        options = ["--fanout", "1", "--join", at(lab, earlier), "--join", at(lab, "a")]
        relays[name] = start(name, *KERNEL, *options, listen="0.0.0.0:7702")
    members = {name: listener(lab, stack, name, GROUP) for name in names}

    def is_whole():
        found = [relay_status(lab[name]) for name in names]
        return all(
            status["stable"]
            and len(status["tree"]) == len(names)
            and len(wanting(lab[name], GROUP))
            == 1 + bool(status["parent"]) + len(status["children"])
            for name, status in zip(names, found, strict=True)
        )

    def assert_carries():
        wait_for(is_whole)
        payloads = [bytes([number]) for number in range(20)]
        say(lab["a"], GROUP, payloads)
        for name in names:
            assert_gets_only(members[name], payloads)

    assert_carries()
    (middle,) = (child["name"] for child in relay_status(lab["a"])["children"])
    relays[middle].kill()
    names.remove(middle)
    assert_carries()
    assert [counted(lab[name])["packets"] for name in names] == [40] * 3
    assert counted(lab["a"])["forwarded"] == 40


@pytest.mark.parametrize("kernel", KERNELS)
def test_sigkill_leaves_a_lasting_tap_and_its_host_as_they_were(lab, start, stack, kernel):
    def state():
        return sh(
            lab["b"],
            "ip -brief link | cut -d' ' -f1; nft list ruleset; tc qdisc | grep -e ingress -e clsact || :;"
            "ip route show table all | grep -e ^239 -e ff0e || :; ip nexthop; ss -Huan not sport 5000",
        )

    stack.callback(sh, lab["b"], "ip link del mc0")
    sh(lab["b"], "ip tuntap add mc0 mode tap")
    # Linux may still be clearing away after the test before.
    wait_for(lambda: "mcr" not in state())
    before = state()
    start("a", *KERNEL)
    for number in range(2):
        relay = start("b", *KERNEL, "--parent", at(lab, "a"))
        group = f"239.1.1.{number}"
        member = listener(lab, stack, "b", group)
        wait_for(lambda: wanting(lab["a"], group))  # noqa: B023
        say(lab["a"], group, [b"hi"])
        assert_gets_only(member, [b"hi"])
        assert state() != before
        relay.kill()
        relay.wait()
    wait_for(lambda: state() == before)


def test_what_the_kernel_path_lacks_is_named(lab, start):
    argv = ["mcastrelay", "--tap", "t", "--no-auth", "--listen", "127.0.0.1:9", *KERNEL]
    done = lab["a"].run(["setpriv", "--bounding-set", "-sys_admin", *argv], timeout=60)
    assert (done.returncode, "CAP_SYS_ADMIN" in done.stderr) == (3, True), done.stderr
    relay = start("a", *KERNEL)
    done = lab["a"].run([*argv, "--kernel-port", "7703"], timeout=60)
    assert (done.returncode, "UDP port 7703" in done.stderr) == (3, True), done.stderr
    sh(lab["a"], "ip link del mc0")
    assert (relay.wait(30), "mc0 has been removed" in relay.stderr.read()) == (3, True)


def test_a_lab_deeper_than_the_kernels_recursion_limits_accounts_for_each_packet():
    net = load("chain:12")
    net.impair("p3", "p4", loss="10%", one_way=True)
    with Lab(net, "overlay", datapath="kernel") as lab:
        trial = lab.measure(pps=500, count=200, payload=100)
    (receiver,) = trial.receivers
    assert (0 < receiver.lost < 60, receiver.duplicates) == (True, 0)
    assert_accounted_for(trial)
    copies = 3 * 200 + 8 * receiver.received
    assert trial.overlay.data_bytes == copies * (100 + IP_BYTES + VXLAN_BYTES)


def test_a_child_with_a_new_address_gets_a_new_tunnel(lab, start, stack):
    def readdress(name, *addresses):
        sh(lab[name], f"ip address flush {name}-eth0 to 192.0.2.0/24")
        for address in addresses:
            sh(lab[name], f"ip address add {address}/24 dev {name}-eth0")

    for name, address in (("a", "192.0.2.1"), ("b", "192.0.2.2")):
        stack.callback(readdress, name)
        readdress(name, address)
    start("a", *KERNEL, listen="192.0.2.1:7702")
    start("b", *KERNEL, "--parent", "192.0.2.1:7702", listen="0.0.0.0:7702")
    member = listener(lab, stack, "b", GROUP)
    for address in ("192.0.2.2", "192.0.2.3"):
        readdress("b", address)

        def ways():
            children = relay_status(lab["a"])["children"]
            return [(child["address"], child["datapath"]) for child in children]

        wait_for(lambda: ways() == [(f"{address}:7702", "kernel")])  # noqa: B023
        wait_for(lambda: wanting(lab["a"], GROUP))
        say(lab["a"], GROUP, [address.encode()])
        assert_gets_only(member, [address.encode()])


@pytest.mark.parametrize("path", ["user", "kernel"])
def test_route_lets_a_stream_through_strict_filtering(lab, start, stack, path):
    def filters():
        return sh(lab["b"], "cd /proc/sys/net/ipv4/conf; cat all/rp_filter mc0/rp_filter").split()

    stack.callback(sh, lab["b"], "ip link del mc0; echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter")
    sh(lab["b"], "ip tuntap add mc0 mode tap")
    lab["b"].set_sysctls({f"net/ipv4/conf/{scope}/rp_filter": "1" for scope in ("all", "mc0")})
    start("a", "--datapath", path)
    relay = start("b", "--datapath", path, "--parent", at(lab, "a"))
    member = listener(lab, stack, "b", GROUP)
    wait_for(lambda: wanting(lab["a"], GROUP))
    say(lab["a"], GROUP, [b"hi"])
    assert member.recvfrom(9)[1][0] == lab["a"].address
    assert filters() == ["1", "2"]
    relay.terminate()
    assert relay.wait(30) == 0
    assert (filters(), sh(lab["b"], "ip -4 address show mc0; ip nexthop")) == (["1", "1"], "")


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("group", "old", "new"),
    [(GROUP, "198.51.100.1", "198.51.100.2"), (GROUP6, "2001:db8::1", "2001:db8::2")],
)
def test_route_follows_the_hosts_address_and_the_taps_state(stack, group, old, new, kernel):
    def run(script):
        enter = ["nsenter", f"--net=/proc/{relay.pid}/ns/net", "sh", "-ec", script]
        return subprocess.run(enter, capture_output=True, text=True).stdout

    def way():
        found = json.loads(run(f"ip -json route get {group}") or "[{}]")
        return found[0].get("dev"), found[0].get("prefsrc")

    script = f"ip link set lo up; ip address add {old} dev lo; exec mcastrelay --tap mc0 --no-auth"
    argv = ["unshare", "--net", "sh", "-ec", f"{script} --listen 0.0.0.0:7702 {' '.join(ROUTES)}"]
    relay = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True))
    stack.callback(relay.kill)
    assert any("is listening" in line for line in relay.stderr)
    wait_for(lambda: way() == ("mc0", old))
    run(f"ip address flush dev lo scope global; ip address add {new} dev lo")
    wait_for(lambda: way() == ("mc0", new))
    run("ip link set mc0 down; ip link set mc0 up")
    wait_for(lambda: way() == ("mc0", new))


@pytest.mark.parametrize(
    ("prefix", "words"),
    [
        ("10.0.0.0/8", "must be multicast"),
        ("224.0.0.0/3", "must be multicast"),
        ("239.1.1.1/8", "Did you mean 239.0.0.0/8"),
        ("groups", "such as 239.0.0.0/8"),
        ("224.0.0.0/4", "has another route already"),
    ],
)
def test_route_refuses_what_is_not_multicast_or_is_taken(lab, prefix, words):
    before = sh(lab["a"], "ip route")
    argv = ["mcastrelay", "--tap", "t", "--no-auth", "--listen", "127.0.0.1:9", "--route", prefix]
    done = lab["a"].run(argv, timeout=60)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert sh(lab["a"], "ip route") == before
