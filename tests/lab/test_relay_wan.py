"""mcastrelay on what a real WAN has: NAT, new addresses, narrow paths, names and routers."""

import socket
import struct
from ipaddress import ip_address
from pathlib import Path

import pytest
from helpers import planted, relay_status, wait_for
from relays import (
    GROUP,
    assert_carried,
    assert_one_overlay,
    at,
    log_until,
    wait_for_stream,
)
from sockets import PORT, joined, say, udp

from mcastlab import Lab, Topology

ANY = "0.0.0.0:7702"
ALL_FRAMES = 3


@pytest.fixture
def lab():
    net = Topology("wan", groups=["ff0e::1"])
    wan = net.router("wan")
    net.lan("site", wan, net.sender("hub"), net.host("spare"))
    net.lan("home", wan, net.receiver("a"), net.host("b"))
    with Lab(net, "unicast") as lab:
        yield lab


def port_of(lab, name):
    return lab.plan.nodes[name].interfaces[0].name


def add_address(lab, name):
    """Gives a host another address in its subnet."""
    address = str(ip_address(lab[name].address) + 100)
    lab[name].run(["ip", "addr", "add", f"{address}/24", "dev", port_of(lab, name)], check=True)
    return address


def put_behind_nat(lab, ports):
    """Maps all from home to those ports, and lets nothing in unasked. A new call maps anew."""
    home = lab.plan.nodes["wan"].towards("home").name
    rules = f"""
        table ip nat
        delete table ip nat
        table ip nat {{
            chain out {{
                type nat hook postrouting priority 100
                iifname {home} meta l4proto {{ udp, tcp }} masquerade to :{ports}
            }}
            chain in {{
                type filter hook forward priority 0
                oifname {home} ct state new drop
            }}
            chain zone_in {{
                type filter hook prerouting priority -300
                ct zone set {ports.partition("-")[0]}
            }}
        }}
    """
    done = lab["wan"].run(["nft", "-f", "-"], input=rules)
    assert done.returncode == 0, done.stderr


def sniffer(lab, name, device):
    made = lab[name].in_network(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
    made.bind((device, ALL_FRAMES))
    made.settimeout(30)
    return made


def packets(sniffing):
    return iter(lambda: sniffing.recv(2000), b"")


def test_peers_behind_nat_join_at_a_second_address_and_survive_new_mappings(lab, start):
    put_behind_nat(lab, "20000-20099")
    hub = f"{add_address(lab, 'hub')}:7702"
    start("hub", "--fanout", "1", listen=ANY)
    for name in "ab":
        # On one LAN they would find each other.
        other = lab["ab".replace(name, "")].address
        lab[name].run(["ip", "route", "add", "blackhole", other], check=True)
    start("a", "--parent", hub, listen=ANY)
    start("b", "--join", hub, listen=ANY)
    assert_one_overlay(lab, ["hub", "a", "b"])
    put_behind_nat(lab, "30000-30099")

    def mapped_ports():
        children = relay_status(lab["hub"])["children"]
        return [int(child["address"].rpartition(":")[2]) // 100 for child in children]

    # Sooner than a fixed link would be given up.
    wait_for(lambda: mapped_ports() == [300, 300], 20)
    assert_one_overlay(lab, ["hub", "a", "b"])


@pytest.mark.parametrize("tunnel", ["udp", "tcp"])
def test_a_child_with_a_new_address_is_served_there(lab, start, tunnel):
    start("hub", "--tunnel", tunnel)
    start("a", "--parent", at(lab, "hub"), "--tunnel", tunnel, listen=ANY)
    with joined(lab["a"], GROUP) as member:
        wait_for_stream(lab["hub"], member)
        lab["a"].set_sysctls({"net/ipv4/conf/all/promote_secondaries": "1"})
        address = add_address(lab, "a")
        old = [f"{lab['a'].address}/24", "dev", port_of(lab, "a")]
        lab["a"].run(["ip", "addr", "del", *old], check=True)
        gateway = lab.plan.nodes["wan"].towards("home").addresses.ipv4
        lab["a"].run(["ip", "route", "replace", lab["hub"].address, "via", gateway], check=True)

        def children():
            return [child["address"] for child in relay_status(lab["hub"])["children"]]

        wait_for(lambda: [child.rpartition(":")[0] for child in children()] == [address], 20)
        wait_for_stream(lab["hub"], member)


def test_a_name_is_resolved_again_and_a_spare_parent_takes_over(lab, start):
    def parent():
        return (relay_status(lab["a"])["parent"] or {}).get("name")

    hosts = Path("hosts").absolute()
    hosts.write_text("")
    Path("nsswitch.conf").write_text("hosts: files\n")
    script = "mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf"
    Path("named").write_text(
        f'#!/bin/sh\nexec unshare -m sh -ec \'{script}; exec mcastrelay "$@"\' - "$@"\n'
    )
    Path("named").chmod(0o755)
    hub, spare = start("hub"), start("spare")
    start("b")
    child = start(
        "a", "--parent", "studio.test:7702", "--parent", "next.test:7702", program="./named"
    )
    log_until(child, "studio.test:7702 cannot be resolved")
    for lines, ending, name in [
        (f"{lab['hub'].address} studio.test\n", None, "hub"),
        (f"{lab['spare'].address} studio.test\n", hub, "spare"),
        (f"{lab['b'].address} next.test\n", spare, "b"),
    ]:
        hosts.write_text(lines)
        if ending:
            ending.kill()
        wait_for(lambda name=name: parent() == name, 20)


@pytest.mark.parametrize("family", ["", "::"])
def test_a_narrow_path_that_drops_fragments_is_measured_and_loses_nothing(lab, start, family):
    rules = ["meta length > 1400 drop", "ip frag-off & 0x3fff != 0 drop", "exthdr frag exists drop"]
    with planted(lab["wan"], *rules, family="inet"):
        start("hub", listen=at(lab, "hub", family))
        start("a", "--parent", at(lab, "hub", family), listen="[::]:7702" if family else ANY)
        with joined(lab["a"], GROUP) as member:
            wait_for_stream(lab["hub"], member)
            wait_for(lambda: relay_status(lab["hub"])["children"][0]["mtu"] == 1400)
            assert_carried(lab["hub"], member, 500, 1328)


def test_the_tunnel_takes_each_packets_dscp_and_not_its_ecn(lab, start):
    start("hub")
    start("a", "--parent", at(lab, "hub"), "--recover", "1s")
    with joined(lab["a"], GROUP) as member, udp(lab["hub"]) as sender:
        wait_for_stream(lab["hub"], member)
        with sniffer(lab, "a", port_of(lab, "a")) as wire:
            marks = [46, 46, 0, 34] * 10
            for dscp in marks:
                sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2 | 1)
                sender.sendto(bytes(900), (GROUP, PORT))
            data = (packet for packet in packets(wire) if 900 < len(packet) < 1100)
            assert [next(data)[1] for _ in marks] == [dscp << 2 for dscp in marks]


def test_a_router_advertisement_stays_at_its_site_and_an_echo_request_crosses(lab, start):
    start("hub")
    start("a", "--parent", at(lab, "hub"))
    assert_one_overlay(lab, ["hub", "a"])
    lab["hub"].run(["ip", "addr", "add", "fe80::1/64", "dev", "mc0", "nodad"], check=True)
    index = lab["hub"].in_network(lambda: socket.if_nametoindex("mc0"))
    router = lab["hub"].in_network(
        lambda: socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
    )
    with router, sniffer(lab, "a", "mc0") as far:
        router.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        before = relay_status(lab["hub"])["drops"]["link_local"]
        for kind in (134, 136, 128):
            router.sendto(struct.pack("!BxxxBxH16x", kind, 64, 1800), ("ff02::1", 0, 0, index))
        source = ip_address("fe80::1").packed
        own = {source, *_addresses(lab["hub"])}
        assert next(packet[40] for packet in packets(far) if packet[8:24] in own) == 128
    assert relay_status(lab["hub"])["drops"]["link_local"] >= before + 2


def _addresses(node):
    return {bytes.fromhex(line.split()[0]) for line in node.read_net("if_inet6").splitlines()}


def test_queries_have_a_source_for_switches_and_a_fast_leave_prunes_before_any(lab, start):
    def is_member():
        return any(member["group"] == GROUP for member in relay_status(lab["a"])["members"])

    start("a", "--querier-address", "192.0.2.77", "--fast-leave")
    with sniffer(lab, "a", "mc0") as tap:
        with joined(lab["a"], GROUP):
            wait_for(is_member)
        asked = ip_address(GROUP).packed
        queries = (
            packet for packet in packets(tap) if packet[16:20] + packet[24:25] == asked + b"\x11"
        )
        sources = [str(ip_address(next(queries)[12:16])) for _ in range(2)]
        assert (sources, is_member()) == (["192.0.2.77", "0.0.0.0"], False)


def test_a_busy_tunnel_delivers_its_batches_as_they_were_sent(lab, start):
    start("hub", "--queue-limit", "60s")
    start("a", "--parent", at(lab, "hub"), "--queue-limit", "60s")
    with joined(lab["a"], GROUP) as member, udp(lab["hub"]) as sender:
        wait_for_stream(lab["hub"], member)
        for turn in range(60):
            payloads = [bytes([turn, place]) * (500 + place // 7) for place in range(250)]
            for payload in payloads:
                sender.sendto(payload, (GROUP, PORT))
            assert [member.recv(2000) for _ in payloads] == payloads


def test_long_messages_cross_a_tunnel_that_recovers(lab, start):
    start("hub", "--recover", "1s")
    start("a", "--parent", at(lab, "hub"), "--recover", "1s")
    assert_one_overlay(lab, ["hub", "a"])
    request = b'{"send": {"to": "a", "port": 1}}\n' + bytes(2000)
    with lab["hub"].in_network(lambda: socket.socket(socket.AF_UNIX)) as program:
        program.connect("\0mcastrelay/mc0")
        program.sendall((struct.pack("!I", len(request)) + request) * 5)
        wait_for(lambda: relay_status(lab["a"])["drops"]["no_listener"] == 5)


def test_recovery_brings_the_end_of_a_burst_and_all_in_order(lab, start):
    start("hub", "--recover", "10s", "--no-packing")
    start("a", "--parent", at(lab, "hub"), "--recover", "10s")
    with joined(lab["a"], GROUP) as member:
        wait_for_stream(lab["hub"], member)
        with planted(
            lab["wan"], "meta length 1100-1199 numgen inc mod 10 0 counter drop"
        ) as dropped:
            assert_carried(lab["hub"], member, 200, 1050)
            assert 20 <= relay_status(lab["a"])["counters"]["recovered"] <= dropped()[0]
        with planted(lab["wan"], "meta length 1100-1199 counter drop") as dropped:
            say(lab["hub"], GROUP, [b"last".ljust(1050)])
            wait_for(lambda: dropped()[0])
        assert member.recv(2000).strip() == b"last"
