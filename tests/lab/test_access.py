"""Snooping switches, unwanted packets, channel changes, and groups that nobody routes."""

import csv
import sys
from pathlib import Path

import pytest
from helpers import assert_accounted_for, causes, cli, losses

from mcastlab import Results, Topology
from mcastlab.testing import assert_delivered, assert_unwanted

PPS = 200
SEND = """
import socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
out = socket.socket(family, socket.SOCK_DGRAM)
out.setsockopt(*((41, socket.IPV6_MULTICAST_HOPS) if ":" in sys.argv[1] else (0, socket.IP_MULTICAST_TTL)), 9)
out.sendto(b"hello", (sys.argv[1], 5000))
"""


def office(groups=("239.1.0.1",), **switch):
    net = Topology("office", groups=groups)
    net.chain(net.sender("tx"), net.router("p1"), net.router("p2"))
    net.lan("sw", "p2", net.receiver("tv"), net.host("laptop"), **switch)
    return net


@pytest.mark.parametrize("mode", ["native", "overlay"])
@pytest.mark.parametrize(("snooping", "unwanted"), [(False, 100), (True, 0)])
def test_a_host_that_never_joined_gets_the_stream_unless_the_switch_snoops(
    start_lab, mode, snooping, unwanted
):
    net = office(["239.1.0.1", "ff0e::1"], snooping=snooping)
    lab = start_lab(net, mode)
    for group in net.groups:
        trial = lab.measure(pps=1000, count=100, group=group)
        assert_delivered(trial)
        assert (trial.unwanted(), trial.diagnosis) == ({"laptop": unwanted, "tv": 0}, [])
        assert_unwanted(trial, at_most=unwanted)


def test_a_switch_that_nobody_queries_floods_and_is_named(start_lab):
    trial = start_lab(office(snooping=True, querier=False)).measure(pps=1000, count=100)
    assert (losses(trial), causes(trial)) == ({"tv": 0}, {("no_querier", "sw", None)})
    with pytest.raises(
        AssertionError, match=r"(?s)laptop: the number of unwanted packets is 100,.*nobody queries"
    ):
        assert_unwanted(trial)


def test_a_stream_stops_in_each_trial_when_nobody_renews_its_membership(start_lab):
    net = office(snooping=True, querier=False, flood=False, expiry="4s")
    # The members that wait for its stream must not keep tv from joining afresh.
    net.link(net.sender("standby"), "p1")
    lab = start_lab(net)
    for _ in range(2):
        trial = lab.measure(pps=PPS, duration="6s", sender="tx")
        # A join is repeated within 1 s. Queries about the last leave would add another second.
        assert 1 * PPS < trial.receiver("tv").received < 5.5 * PPS
        assert causes(trial) == {("membership_expired", "sw", "tv")}
        assert_accounted_for(trial)
        assert_unwanted(trial)


@pytest.mark.parametrize(("mode", "querier"), [("native", True), ("overlay", False)])
def test_the_switchs_or_the_relays_queries_keep_that_membership_alive(start_lab, mode, querier):
    lab = start_lab(office(snooping=True, querier=querier, flood=False, expiry="4s"), mode)
    trial = lab.measure(pps=PPS, duration="6s")
    assert_delivered(trial)
    assert_unwanted(trial)


@pytest.mark.parametrize(("fast_leave", "least_s", "most_s"), [(True, 0, 0.5), (False, 1.5, 2.9)])
def test_fast_leave_ends_a_stream_at_once(start_lab, fast_leave, least_s, most_s):
    net = office(snooping=True, fast_leave=fast_leave)
    net.at("500ms", "leave", "tv")
    trial = start_lab(net).measure(pps=PPS, duration="4s")
    assert least_s <= trial.receiver("tv").unwanted / PPS < most_s
    assert losses(trial) == {"tv": 0}


@pytest.mark.parametrize("mode", ["native", "overlay", "unicast"])
def test_a_trunk_carries_one_copy_to_the_members_behind_it(start_lab, mode):
    net = office(snooping=True)
    net.lan("annex", net.receiver("tv2"), net.receiver("tv3"), net.host("printer"), snooping=True)
    net.link("sw", "annex")
    lab = start_lab(net, mode)
    sent = lab["sw"].path(f"/sys/class/net/{lab['sw'].interface('annex')}/statistics/tx_packets")
    before = int(sent.read_text())
    trial = lab.measure(pps=1000, count=200)
    assert_delivered(trial)
    assert_unwanted(trial)
    copies = {(each.source, each.target): each.copies for each in trial.link_stress}["sw", "annex"]
    assert (int(sent.read_text()) - before) // 200 == copies == (2 if mode == "unicast" else 1)


@pytest.mark.timed
def test_each_channel_change_is_timed_and_waits_for_a_join_that_travels():
    Path("net.py").write_text(
        "from mcastlab import Topology\n"
        'net = Topology("zap", groups=["239.1.0.0/24"])\n'
        'net.link(net.sender("tx"), net.router("p1"))\n'
        'net.link("p1", net.router("p2"), delay="40ms")\n'
        'net.lan("sw", "p2", net.receiver("tv"), net.host("laptop"), snooping=True)\n'
        'net.change_channels("tv", groups=[f"239.1.0.{n}" for n in range(1, 9)], every="400ms", changes=7)\n'
    )
    limits = ["--max-channel-change", "10s", "--max-unwanted", 10]
    done = cli("run", "net.py", "--pps", PPS, "--duration", "3.6s", *limits, "--out", "run")
    assert done.returncode == 1, done.stderr
    results = Results.read("run")
    native, overlay = (trial.channel_changes for trial in results.trials if not trial.is_channel)
    assert [(each.time_ms.count, each.failed) for each in (native, overlay)] == [(7, 0)] * 2
    assert [change.joined for change in native.changes] == [f"239.1.0.{n}" for n in range(2, 9)]
    # Static routes bring each channel to the switch. The overlay must first ask for it.
    assert native.time_ms.min < 60
    assert 80 < overlay.time_ms.min < 200
    missed = {check.receiver for check in results.checks if check.outcome == "missed"}
    assert missed == {"tv"}
    with Path("run/tables/channel_changes.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 14


@pytest.mark.parametrize(
    "router", ["nftables", pytest.param("smcroute", marks=pytest.mark.real_kernel)]
)
def test_any_group_of_a_range_is_routed_and_one_outside_is_named(start_lab, router):
    notices = []
    net = office(["239.1.0.0/16", "ff0e::/16"])
    lab = start_lab(net, router=router, announce=notices.append)
    for group in ("239.1.200.7", "ff0e::9:9"):
        assert_delivered(lab.measure(pps=PPS, count=20, group=group))
    assert lab.unrouted() == []
    for group in ("239.2.0.1", "ff05::7"):
        lab["tx"].run([sys.executable, "-c", SEND, group], check=True)
    assert lab.unrouted() == [("tx", "239.2.0.1"), ("tx", "ff05::7")]
    lab.close()
    assert "239.2.0.1" in notices[-1]
