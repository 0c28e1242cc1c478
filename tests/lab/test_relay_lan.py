"""mcastrelay on a LAN: beside other relays and queriers, in its bridge, and with rules."""

import json
import socket
import time
from collections import Counter
from ipaddress import ip_address
from itertools import product

import pytest
from helpers import relay_status, wait_for
from relays import GROUP, log_until
from sites import await_stream, copies, drain, health, is_forwarder, send, sh, sites_of
from sockets import PORT, udp

MDNS, PEER_DELAY, GROUP6 = "224.0.0.251", "224.0.0.107", "ff0e::1:1"
PATHS = ["user", "kernel"]
# A switch that asks each second, and forgets a member after 5 s. Times are in hundredths.
QUICK = (
    "mcast_snooping 1 mcast_query_interval 100 mcast_startup_query_interval 100 "
    "mcast_query_response_interval 50 mcast_membership_interval 500"
)


@pytest.fixture
def sites():
    """The LANs `office` and `far`, each with a desk. Their switches are still to be made."""
    gateways = ("g1", "g2", "g3", "g4")
    with sites_of("office", "far", "desk", "other", "remote", *gateways, delayed=gateways) as sites:
        yield sites


def two_lans(sites, office="mcast_snooping 0"):
    sites.switch("office", office)
    sites.switch("far")
    return sites.desk("desk", "office"), sites.desk("remote", "far")


def serve(sites, name, switch, *arguments, join=None):
    sites.gateway(name, switch)
    return sites.relay(name, "--bridge", "br0", *arguments, join=join)


def await_rest(sites, *names):
    wait_for(lambda: all(relay_status(sites.lab[name])["stable"] for name in names))


def wanted_at(node):
    return {member["group"] for member in relay_status(node)["members"] if member["via"]}


@pytest.mark.parametrize("path", PATHS)
def test_of_two_relays_on_a_lan_one_forwards_and_the_other_takes_over(sites, path):
    def assert_each_packet_comes_once():
        for group in (GROUP, GROUP6, MDNS):
            for source, target in ((desk, remote), (remote, desk)):
                await_stream(source, group, members[target, group])
                assert copies(source, group, members[target, group]) == {1: 20}
                assert [it for it in drain(members[source, group]) if b"probe" not in it] == []
                # It has the packets of this group too, which the next round must not take for echoes.
                for other in (GROUP, GROUP6, MDNS):
                    drain(members[target, other])

    desk, remote = two_lans(sites)
    lab, flags = sites.lab, ("--datapath", path)
    serve(sites, "g1", "far", *flags)
    members = {
        (node, group): sites.member(node, group)
        for node in (desk, remote)
        for group in (GROUP, GROUP6, MDNS)
    }
    relays = {name: serve(sites, name, "office", *flags, join="g1") for name in ("g2", "g3")}
    await_rest(sites, "g1", *relays)
    standby, forwarder = sorted(relays, key=lambda name: is_forwarder(lab[name]))
    assert_each_packet_comes_once()
    status = relay_status(lab[standby])
    assert status["lan"] == {"is_forwarder": False, "forwarder": forwarder, "other_relays": 1}
    assert min(status["drops"]["standby"], status["drops"]["relayed"]) >= 60
    assert (status["counters"]["delivered"], health(lab[standby])) == (0, (0, None))

    relays[forwarder].kill()
    relays[forwarder].wait()
    # Far sooner than any query that is not caused by the takeover.
    await_stream(remote, GROUP, members[desk, GROUP], 20)
    sites.relay(forwarder, "--bridge", "br0", *flags, join="g1")
    await_rest(sites, "g1", *relays)
    assert [is_forwarder(lab[name]) for name in (standby, forwarder)] == [True, False]
    assert_each_packet_comes_once()

    # Each socket gets all groups that its host has joined.
    sites.member(remote, PEER_DELAY)
    send(desk, PEER_DELAY, [b"peer delay"])
    assert b"peer delay" not in await_stream(desk, MDNS, members[remote, MDNS])


@pytest.mark.parametrize("path", PATHS)
def test_two_trees_between_the_same_lans_each_bring_one_copy(sites, path):
    desk, remote = two_lans(sites)
    for root, child in (("g1", "g2"), ("g3", "g4")):
        serve(sites, root, "office", "--datapath", path)
        serve(sites, child, "far", "--datapath", path, join=root)
    echo, member = sites.member(desk, GROUP), sites.member(remote, GROUP)
    gateways = [sites.lab[name] for name in ("g1", "g2", "g3", "g4")]
    wait_for(lambda: all(GROUP in wanted_at(gateway) for gateway in gateways))
    for group, socket_ in ((GROUP, member), (MDNS, sites.member(remote, MDNS))):
        assert copies(desk, group, socket_) == {2: 20}
    assert drain(echo) == []
    assert all(relay_status(gateway)["drops"]["relayed"] >= 40 for gateway in gateways[1::2])
    member.close()
    wait_for(lambda: not any(GROUP in wanted_at(gateway) for gateway in gateways[::2]), 20)


@pytest.mark.parametrize(
    ("options", "group", "querier", "version", "path"),
    [
        ("mcast_igmp_version 3 mcast_query_use_ifaddr 1", GROUP, "192.168.1.254", 3, "user"),
        ("mcast_igmp_version 2", GROUP, "0.0.0.0", 2, "kernel"),
        ("mcast_mld_version 1", GROUP6, "fe80::f000:0:0:1", 1, "user"),
    ],
)
def test_a_lans_querier_stays_in_charge_and_hears_of_far_members(
    sites, options, group, querier, version, path
):
    def ports_of(wanted):
        listing = json.loads(sh(lab["office"], "bridge -json mdb show"))
        return {it["port"] for table in listing for it in table["mdb"] if it["grp"] == wanted}

    def general_queries(packets):
        """The sources of those among these IP packets that are of the group's family."""
        if "." in group:
            asking = (
                it
                for it in packets
                if it[0] == 0x46 and it[24:25] + it[28:32] == b"\x11" + bytes(4)
            )
            return [str(ip_address(packet[12:16])) for packet in asking]
        asking = (it for it in packets if it[48:49] + it[56:72] == b"\x82" + bytes(16))
        return [str(ip_address(packet[8:24])) for packet in asking]

    desk, remote = two_lans(sites, f"{QUICK} {options}")
    lab, other = sites.lab, sites.desk("other", "office")
    sh(
        lab["office"],
        "ip -6 address flush dev br0; ip address add fe80::f000:0:0:1/64 dev br0 nodad;"
        "ip address add 192.168.1.254/24 dev br0; ip link set br0 type bridge mcast_querier 1",
    )
    sites.gateway("g1", "office")
    local = sites.member(other, group)
    wait_for(lambda: "other" in ports_of(group))
    sites.relay("g1", "--bridge", "br0", "--datapath", path)
    serve(sites, "g2", "far", "--datapath", path, join="g1")
    expected = {"address": querier, "is_this_relay": False, "version": version}
    wait_for(lambda: expected in relay_status(lab["g1"])["queriers"], 20)

    warnings = relay_status(lab["g1"])["warnings"]
    assert [querier in warning for warning in warnings] == [True] * (querier == "192.168.1.254")

    far_group = group.replace("1.1", "2.2", 1) if "." in group else group + ":2"
    far = sites.member(remote, far_group)
    wait_for(lambda: ports_of(far_group) == {"g1"}, 20)
    await_rest(sites, "g1", "g2")
    with desk.in_network(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)) as ear:
        ear.bind(("lan", 3))
        # Longer than the switch remembers a member who does not answer.
        time.sleep(5.5)
        assert set(general_queries(drain(ear))) == {querier}
    assert (ports_of(far_group), "other" in ports_of(group)) == ({"g1"}, True)
    assert copies(desk, group, local) == copies(remote, group, local) == {1: 20}
    assert copies(desk, far_group, far) == {1: 20}
    far.close()
    wait_for(lambda: not ports_of(far_group), 20)


def test_a_local_stream_goes_on_to_a_host_that_filters_by_reverse_path(sites):
    def is_filtering():
        drain(bystander)
        await_stream(desk, GROUP, member)
        return not any(b"probe" in frame for frame in drain(bystander))

    # Without a querier this switch floods, and soon forgets who has joined.
    desk, _ = two_lans(sites, "mcast_snooping 1")
    other, idle = sites.desk("other", "office"), sites.desk("g2", "office")
    other.set_sysctls({"net/ipv4/conf/all/rp_filter": "2"})
    member = sites.member(other, GROUP)
    wait_for(lambda: GROUP in sh(sites.lab["office"], "bridge mdb show"))
    # The host repeats its report within a second.
    time.sleep(1.1)
    sh(sites.lab["office"], f"bridge mdb del dev br0 port other grp {GROUP}")
    bystander = idle.in_network(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
    sites.running.enter_context(bystander).bind(("lan", 3))
    wait_for(lambda: not is_filtering())
    serve(sites, "g1", "office")
    wait_for(is_filtering, 20)


def test_health_and_members_follow_a_tap_that_is_bridged_by_hand(sites):
    def await_problem(words):
        wait_for(lambda: words in (health(gateway)[1] or ""), 20)
        assert health(gateway)[0] == 1

    def await_service():
        # The next regular query is two minutes away.
        await_stream(desk, GROUP, member, 20)
        wait_for(lambda: health(gateway) == (0, None))

    desk, remote = two_lans(sites)
    serve(sites, "g1", "office")
    gateway, member = sites.gateway("g2", "far"), sites.member(remote, GROUP)
    relay = sites.relay("g2", join="g1")
    log_until(relay, "mc0 leads nowhere: it is in no bridge")
    sh(gateway, "ip link set mc0 master br0")
    await_service()
    assert "mcast_router 2" in sh(gateway, "ip -details link show mc0")
    for node, fault, mending, words in [
        (sites.lab["far"], "ip link set g2 down", "ip link set g2 up", "every other port of br0"),
        (gateway, "bridge link set dev mc0 state 0", "bridge link set dev mc0 state 3", "does not"),
        (gateway, "ip link set br0 down", "ip link set br0 up", "br0 is down"),
        (gateway, "ip link set mc0 down", "ip link set mc0 up", "it is down"),
        (gateway, "ip link set mc0 nomaster", "ip link set mc0 master br0", "in no bridge"),
    ]:
        sh(node, fault)
        await_problem(words)
        sh(node, mending)
        await_service()

    sites.relay("g3", "--transit", join="g1")
    wait_for(lambda: health(sites.lab["g3"]) == (0, None))


def test_bridge_puts_the_tap_back_and_leaves_the_bridge_as_it_was(sites):
    def link(name):
        (found,) = json.loads(sh(gateway, f"ip -json link show {name}"))
        return {field: found.get(field) for field in ("address", "mtu", "master")}

    desk, remote = two_lans(sites)
    serve(sites, "g1", "office")
    gateway, member = sites.gateway("g2", "far"), sites.member(remote, GROUP)
    sh(gateway, "ip link set lan mtu 9000 address fa:ff:ff:ff:ff:ff; ip tuntap add mc0 mode tap")
    before = link("br0"), link("mc0")
    relay = sites.relay("g2", "--bridge", "br0", join="g1")
    await_stream(desk, GROUP, member, 20)
    assert link("br0") == before[0]

    sh(gateway, "ip link delete br0")
    wait_for(lambda: health(gateway) == (1, "mc0 leads nowhere: there is no bridge br0"))
    sh(gateway, "ip link add br0 up type bridge; ip link set lan master br0")
    await_stream(desk, GROUP, member, 20)
    sh(gateway, "ip link set lan mtu 9100")
    wait_for(lambda: link("br0")["mtu"] == 9100)
    relay.terminate()
    assert (relay.wait(30), link("mc0")) == (0, before[1])

    for name, status, words in [("br9", 3, "there is no bridge br9"), ("lan", 2, "is no bridge")]:
        argv = ["mcastrelay", "--tap", "t", "--no-auth", "--listen", "127.0.0.1:9"]
        done = gateway.run([*argv, "--bridge", name], timeout=30)
        assert (done.returncode, words in done.stderr) == (status, True), done.stderr


@pytest.mark.parametrize("path", PATHS)
def test_rules_choose_and_cap_what_crosses_in_both_directions_and_count_it(sites, path):
    heavy, light, denied, unlisted = "239.1.0.1", "239.1.0.2", "239.2.0.1", "238.0.0.1"
    rules = ["--allow", "239.0.0.0/8", "--deny", "239.2.0.0/16", "--limit", "239.1.0.0/16=1mbit"]
    desk, remote = two_lans(sites)
    serve(sites, "g1", "office", "--datapath", path, *rules)
    serve(sites, "g2", "far", "--datapath", path, join="g1")
    gateway = sites.lab["g1"]
    # One socket gets all groups that its host has joined.
    groups = (heavy, light, denied, unlisted, GROUP6, "239.3.0.1")
    members = {node: sites.member(node, heavy) for node in (desk, remote)}
    for node, group in product(members, groups[1:]):
        sites.member(node, group)
    wait_for(
        lambda: wanted_at(gateway) >= set(groups) and "239.3.0.1" in wanted_at(sites.lab["g2"])
    )
    assert wanted_at(sites.lab["g2"]) == {heavy, light, "239.3.0.1"}

    for group in (denied, unlisted, GROUP6, MDNS):
        send(desk, group, [b"denied"] * 5)
    assert await_stream(desk, "239.3.0.1", members[remote]) == []
    wait_for(lambda: relay_status(gateway)["drops"]["denied"] == 20)

    def limit():
        (found,) = relay_status(gateway)["limits"]
        return found["passed"]["packets"], found["dropped"]["packets"]

    def offer(source, member):
        """Offers over 1 Mbit/s, which is 125 such packets a second. Returns what came, by group."""
        before, began, arrived = limit(), time.monotonic(), Counter()
        with udp(source) as speaker:
            speaker.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
            for number in range(500):
                speaker.sendto(b"h" * 972, (heavy, PORT))
                if number % 50 == 0:
                    speaker.sendto(b"l" * 972, (light, PORT))
                time.sleep(0.002)
        wait_for(lambda: sum(limit()) == sum(before) + 510)
        passed = limit()[0] - before[0]
        assert 20 < passed < 125 * (time.monotonic() - began) + 40

        def have_all_come():
            arrived.update(payload[:1] for payload in drain(member) if len(payload) == 972)
            return arrived.total() == passed

        wait_for(have_all_come)
        return arrived

    assert offer(desk, members[remote])[b"l"] == offer(remote, members[desk])[b"l"] == 10
    assert relay_status(gateway)["drops"]["over_limit"] == limit()[1]
