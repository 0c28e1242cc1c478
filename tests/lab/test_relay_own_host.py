"""Programs on a relay's own host, with --route: DDS, mDNS, and hosts that share an address."""

import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from helpers import wait_for
from relays import GROUP
from sites import await_stream, sh, sites_of

from mcastlab.system.programs import PRIVATE_FOLDER


@pytest.fixture
def sites():
    """Hosts whose own multicast does not reach each other, as if routers lay between them."""
    with sites_of("a", "b") as sites:
        for name in "ab":
            sh(
                sites.lab[name],
                "ip route delete 224.0.0.0/4; nft 'add table inet apart;"
                "add chain inet apart out { type filter hook postrouting priority 0; };"
                f"add rule inet apart out oifname {name}-eth0 ip daddr 224.0.0.0/4 drop;"
                f"add rule inet apart out oifname {name}-eth0 ip6 daddr ff00::/8 udp dport 5353 drop'",
            )
        yield sites


def tap_addresses(node):
    (tap,) = json.loads(sh(node, "ip -json address show mc0"))
    return [f"{address['local']}/{address['prefixlen']}" for address in tap["addr_info"]]


def start(sites, node, *argv, **options):
    process = sites.running.enter_context(node.popen(argv, text=True, **options))
    sites.running.callback(process.kill)
    return process


def test_cyclone_dds_and_avahi_work_with_no_setting(sites):
    def resolve():
        with socket.socket(socket.AF_UNIX) as asking:
            asking.settimeout(30)
            if asking.connect_ex(str(b.path("/run/avahi-daemon/socket"))):
                return None
            asking.send(b"RESOLVE-HOSTNAME a.local\n")
            found, *_, address = asking.recv(200).decode().split()
            return address if found == "+" else None

    a, b = sites.lab["a"], sites.lab["b"]
    sites.relay("a", "--route", "224.0.0.0/4")
    sites.relay("b", "--route", "224.0.0.0/4", join="a")
    assert tap_addresses(a) == [f"{a.address}/32"]
    # It wants its user to exist, even if it stays root.
    accounts = Path("accounts").absolute()
    accounts.write_text("avahi:x:0:0::/:/bin/false\n")
    script = f'mount --bind {accounts} /etc/passwd; mount --bind {accounts} /etc/group; exec "$@"'
    for name in "ab":
        settings = Path(f"{name}.conf").absolute()
        settings.write_text(f"[server]\nhost-name={name}\nenable-dbus=no\n")
        flags = ["--no-drop-root", "--no-chroot", "--no-rlimits", "--file", settings]
        daemon = [
            "unshare",
            "-m",
            "sh",
            "-ec",
            script,
            "-",
            PRIVATE_FOLDER / "usr/sbin/avahi-daemon",
        ]
        start(sites, sites.lab[name], *daemon, *flags, stderr=subprocess.DEVNULL)

    start(sites, a, "ddsperf", "-D", "60", "pub", "50Hz", stdout=subprocess.DEVNULL)
    reader = start(sites, b, "ddsperf", "-D", "60", "sub", stdout=subprocess.PIPE)
    totals = (int(total) for line in reader.stdout for total in re.findall(r"total (\d+)", line))
    assert any(total >= 20 for total in totals)
    assert wait_for(resolve) == a.address


@pytest.mark.parametrize("path", ["user", "kernel"])
def test_hosts_with_one_private_address_hear_each_other(sites, path):
    for name, join in (("a", None), ("b", "a")):
        sh(
            sites.lab[name],
            "ip address add 192.168.1.10/32 dev lo; ip route add default dev lo src 192.168.1.10",
        )
        argv = ["--route", "239.0.0.0/8", "--datapath", path]
        sites.relay(name, *argv, join=join)
    member = sites.member(sites.lab["b"], GROUP)
    await_stream(sites.lab["a"], GROUP, member)
    with sites.lab["a"].in_network(lambda: socket.socket(type=socket.SOCK_DGRAM)) as speaker:
        speaker.bind(("192.168.1.10", 0))
        index = sites.lab["a"].in_network(lambda: socket.if_nametoindex("mc0"))
        request = bytes(8) + index.to_bytes(4, "little")
        speaker.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, request)
        speaker.sendto(b"from my twin", (GROUP, 5000))
    member.settimeout(30)
    sources = (
        source[0]
        for payload, source in iter(lambda: member.recvfrom(99), None)
        if b"twin" in payload
    )
    assert next(sources) == "192.168.1.10"


def test_the_route_comes_back_and_takes_a_stray_address_only_until_there_is_a_better(sites):
    def way():
        (found,) = json.loads(sh(a, f"ip -json route get {GROUP} || echo [{{}}]"))
        return found.get("dev"), found.get("prefsrc")

    a = sites.lab["a"]
    sh(a, "ip address add 172.17.0.1/16 dev lo")
    sites.relay("a", "--route", "239.0.0.0/8", listen="0.0.0.0:7702")
    assert way() == ("mc0", "172.17.0.1")
    sh(a, f"ip route add default via {sites.lab['b'].address}")
    wait_for(lambda: way() == ("mc0", a.address))
    assert tap_addresses(a) == [f"{a.address}/32"]
    for deletion in ("ip route delete 239.0.0.0/8 metric 77", "ip nexthop flush"):
        sh(a, deletion)
        wait_for(lambda: way() == ("mc0", a.address))


def test_the_taps_address_follows_the_hosts_and_does_not_outlast_sigkill(sites):
    def device_named_by(address):
        return json.loads(sh(a, f"ip -json route get 238.1.1.1 from {address}"))[0]["dev"]

    a = sites.lab["a"]
    sh(a, "ip tuntap add mc0 mode tap")
    relay = sites.relay("a", "--route", "239.0.0.0/8")
    assert device_named_by(a.address) == "mc0"
    # As a DHCP client may do. Linux then takes the address to name the port again.
    relay.send_signal(signal.SIGSTOP)
    sh(a, f"ip address delete {a.address}/24 dev a-eth0; ip address add {a.address}/24 dev a-eth0")
    assert device_named_by(a.address) == "a-eth0"
    relay.send_signal(signal.SIGCONT)
    wait_for(lambda: device_named_by(a.address) == "mc0")
    relay.kill()

    b = sites.lab["b"]
    sites.relay("b", "--route", "239.0.0.0/8", "--no-tap-address")
    wait_for(lambda: [address[:4] for address in tap_addresses(b)] == ["fe80"])
    wait_for(lambda: tap_addresses(a) == [], 30)
