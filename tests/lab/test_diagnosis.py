"""Each cause, planted on purpose, is named at its hop."""

import os
import signal
from contextlib import contextmanager

import pytest
from helpers import PPS, causes, losses

from mcastlab import Lab, LabError

SET_UPS = {
    "nftables": {"mode": "native", "router": "nftables"},
    "smcroute": {"mode": "native", "router": "smcroute", "impairer": "netem"},
    "unicast": {"mode": "unicast"},
    "overlay": {"mode": "overlay"},
}
REAL = pytest.param("smcroute", marks=pytest.mark.real_kernel)


@pytest.fixture(scope="module", params=["nftables", "unicast", "overlay", REAL])
def lab(request):
    with Lab("tree_e", **SET_UPS[request.param]) as lab:
        yield lab


@contextmanager
def changed(node, do, undo):
    node.run(do.split(), check=True)
    try:
        yield
    finally:
        node.run(undo.split(), check=True)


def diagnose(lab, lost_at, payload=512, **options):
    trial = lab.measure(payload=payload, pps=PPS, count=60, **options)
    assert [name for name, lost in losses(trial).items() if lost] == lost_at
    assert {name for finding in trial.diagnosis for name in finding.receivers} == set(lost_at)
    return causes(trial)


def test_ttl(lab):
    if lab.plan.mode == "overlay":
        assert diagnose(lab, [], ttl=1) == set()
    else:
        assert diagnose(lab, ["rx4", "rx6", "rx7"], ttl=3) == {
            ("ttl", "p4", None),
            ("ttl", "p5", None),
        }


def test_rp_filter(lab):
    with (
        changed(
            lab["rx4"],
            f"ip route add {lab['tx'].address} dev lo",
            f"ip route del {lab['tx'].address}",
        ),
        changed(
            lab["rx4"],
            "sysctl net.ipv4.conf.all.rp_filter=1",
            "sysctl net.ipv4.conf.all.rp_filter=0",
        ),
    ):
        assert diagnose(lab, ["rx4"]) == {("rp_filter", "rx4", None)}


def test_bad_checksum(lab):
    # On a plain veth link checksums are never filled in, and so never checked.
    lab.impair("p1", "rx1", delay="1ms", corrupt="100%")
    try:
        assert ("bad_checksum", "rx1", None) in diagnose(lab, ["rx1"], payload=1400)
    finally:
        lab.impair("p1", "rx1", delay=None, corrupt=None)


def test_mtu(lab):
    with changed(lab["p5"], "ip link set p5-eth0 mtu 1000", "ip link set p5-eth0 mtu 1500"):
        assert diagnose(lab, ["rx6", "rx7"], payload=1200) == {("mtu", "p3", "p5")}


@pytest.mark.timed
def test_queue_overflow_in_the_users_own_qdisc(lab):
    limit = "tc qdisc add dev p4-eth1 root tbf rate 200kbit burst 1600 limit 1600"
    with changed(lab["p4"], limit, "tc qdisc del dev p4-eth1 root"):
        assert diagnose(lab, ["rx4"]) == {("queue_overflow", "p4", "rx4")}


def test_configured_loss(lab):
    lab.impair("p5", "p7", loss="50%")
    try:
        assert diagnose(lab, ["rx7"]) == {("configured_loss", "p5", "p7")}
    finally:
        lab.impair("p5", "p7", loss=None)


def test_mtu_at_the_sending_end_of_a_link():
    with Lab("tree_e") as lab:
        lab["p3"].run(["ip", "link", "set", "p3-eth2", "mtu", "1000"], check=True)
        assert diagnose(lab, ["rx6", "rx7"], payload=1200) == {("mtu", "p3", "p5")}


@pytest.mark.parametrize("set_up", ["nftables", "unicast", REAL])
def test_no_route(set_up):
    with Lab("tree_e", **SET_UPS[set_up]) as lab:
        removal = {
            "nftables": "nft flush ruleset",
            "unicast": f"ip route flush via {lab.mininet['p7'].IP()}",
            "smcroute": f"smcroutectl remove p5-eth0 {lab['tx'].address} 224.1.2.3 p5-eth2",
        }
        lab["p5"].run(removal[set_up].split(), check=True)
        found = diagnose(lab, ["rx6", "rx7"] if set_up == "nftables" else ["rx7"])
        assert {(cause, node) for cause, node, _ in found} == {("no_route", "p5")}
        with pytest.raises(LabError, match=r"(?s)reached .*rx7.*\n  p5.*no route"):
            lab.probe(timeout="1s")


def test_a_suspended_or_dead_daemon():
    with Lab("tree_e", "overlay") as lab:
        relay = lab["p5"].daemons[0].process
        os.kill(relay.pid, signal.SIGSTOP)
        assert diagnose(lab, ["rx6", "rx7"]) == {("dead_daemon", "p5", None)}
        relay.kill()
        relay.wait()
        with pytest.raises(LabError, match="p5: dead daemon: mcastrelay was killed"):
            lab.measure()
