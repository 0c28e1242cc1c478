"""Packets arrive once, and planted drops are counted exactly."""

import json
from contextlib import ExitStack

import pytest
from delivery import assert_perfect, assert_seen_as_planned, hear
from helpers import FIVE, MODES, PPS, causes, losses, planted, recorded_seqs, warning_codes

from mcastlab import Lab, Topology


def drop_on_entry(lab, scope, near, far, every):
    """Drops every n-th test packet that enters `far`. Returns a reader of the drops per receiver."""
    below = [path.receiver for path in lab.plan.paths if (near, far) in path.links()]
    matches = (
        [f"ip daddr {lab[name].address}" for name in below] if lab.plan.mode == "unicast" else [""]
    )
    rules = [
        f"{match} meta length > 500 numgen inc mod {every} == 0 counter drop" for match in matches
    ]
    device = lab[far].interface(near)
    read = scope.enter_context(
        planted(lab[far], *rules, family="netdev", hook="ingress", device=device)
    )
    return lambda: dict(zip(below, read() * (len(below) // len(matches)), strict=True))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("topology", FIVE)
def test_planted_drops_are_counted_exactly_at_the_receivers_below(topology, mode):
    # A packed datagram would be one drop, and several lost packets.
    with Lab(topology, mode, packing=False) as lab:
        assert_perfect(trial := lab.measure(pps=PPS, count=300))
        assert_seen_as_planned(trial, topology)

        links = list(dict.fromkeys(ends for path in lab.plan.paths for ends in path.links()))
        near, far = lab.plan.paths[-1].links()[-3]
        with ExitStack() as scope:
            read = drop_on_entry(lab, scope, near, far, every=10)
            trial = lab.measure(pps=PPS, count=301)
            assert set(read().values()) == {31}
            assert losses(trial) == dict.fromkeys(losses(trial), 0) | read()
            assert causes(trial) == {("firewall", far, None)}

        with ExitStack() as scope:
            readers = [
                drop_on_entry(lab, scope, *ends, every=11 + 3 * n) for n, ends in enumerate(links)
            ]
            trial = lab.measure(pps=PPS, count=600)
            drops = [read() for read in readers]
            assert losses(trial) == {
                name: sum(drop.get(name, 0) for drop in drops) for name in losses(trial)
            }


def test_lost_first_and_last_packets_count_and_the_records_agree(tmp_path):
    with (
        Lab("chain_a", out="run") as lab,
        planted(lab["p2"], "udp dport { 5000, 7701 } numgen inc mod 100 { 0, 1, 50, 98, 99 } drop"),
    ):
        (receiver,) = lab.measure(pps=PPS, count=100).receivers
    assert (receiver.lost, receiver.loss_periods, receiver.longest_loss_period) == (5, 3, 2)
    assert set(range(100)) - set(recorded_seqs(tmp_path / "run" / receiver.records)) == {
        0,
        1,
        50,
        98,
        99,
    }


@pytest.mark.timed
def test_a_total_outage_has_no_latency():
    with Lab("chain_a") as lab, planted(lab["p2"], "drop"):
        (receiver,) = lab.measure(pps=PPS, count=50).receivers
    assert (receiver.lost, receiver.goodput_bps, receiver.latency_us.p50, receiver.jitter_us) == (
        50,
        0,
        None,
        None,
    )


@pytest.mark.parametrize("mode", MODES)
def test_cycles_lans_and_several_senders(mode):
    with Lab("campus", mode) as lab:
        for sender, group in (("camera", "239.1.1.1"), ("studio", "239.1.1.2")):
            assert_perfect(lab.measure(pps=PPS, count=100, sender=sender, group=group))
        assert lab.mininet.pingAll(timeout="5") == 0


@pytest.mark.parametrize("mode", MODES)
def test_receivers_behind_one_router_and_routers_on_one_lan(mode):
    net = Topology("crowded")
    left, right = net.router("left"), net.router("a-router-with-a-long-name")
    net.lan("shared", net.sender("tx"), left, right, net.receiver("near"))
    net.lan("far_lan", left, right, net.receiver("far"))
    for name in ("one", "two", "three"):
        net.link(right, net.receiver(name))
    with Lab(net, mode) as lab:
        trial = lab.measure(pps=PPS, count=100)
    assert_perfect(trial)
    assert trial.receiver("near").hops == 0
    assert ("no_relay_on_path" in warning_codes(trial)) == (mode == "overlay")


@pytest.mark.parametrize("group", ["224.1.2.3", "232.1.2.3", "ff0e::123", "ff3e::8000:1"])
@pytest.mark.parametrize("mode", MODES)
def test_any_group_and_any_size(mode, group):
    with Lab("chain_a", mode, group=group) as lab:
        for payload in (32, 1472, 65507):
            assert_perfect(lab.measure(payload=payload, pps=200, count=10))


@pytest.mark.parametrize(("mode", "ttl"), [("native", 12), ("overlay", 16)])
def test_ordinary_programs_work_and_only_native_routers_lower_the_ttl(mode, ttl):
    with Lab("tree_e", mode) as lab:
        assert hear(lab, "tx", "rx6", "224.1.2.3") == f"hello {ttl}"
        assert hear(lab, "rx7", "rx1", "224.1.2.3").startswith("hello")


def test_the_longest_chain_delivers_and_has_unicast():
    with Lab("chain:254") as lab:
        assert_perfect(lab.measure(pps=100, count=20))
        assert lab["tx"].run(["ping", "-c1", "-W5", lab["rx254"].address]).returncode == 0


@pytest.mark.timed
def test_latency_is_measured_at_the_receiver_not_at_the_first_hop():
    net = Topology("near and far")
    routers = [net.router(f"p{number}") for number in range(30)]
    net.chain(net.sender("tx"), *routers, net.receiver("far"))
    net.link(routers[0], net.receiver("near"))
    with Lab(net) as lab:
        trial = lab.measure(pps=500, count=200)
        addresses = json.loads(lab["far"].run(["ip", "-j", "addr", "show", "far-eth0"]).stdout)
        assert addresses[0]["addr_info"][0]["local"] == lab["far"].address
    assert 0 < 2 * trial.receiver("near").latency_us.min < trial.receiver("far").latency_us.min
