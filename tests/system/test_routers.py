"""Real smcroute and pimd, and the kernel's own multicast routing."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from delivery import assert_perfect, hear
from helpers import PPS, losses, planted, wait_for
from sites import Sites, await_stream, sh
from wire_counts import assert_stress, measure_beside_tcpdump

from mcastlab import Lab, LabError, Topology, load

pytestmark = pytest.mark.real_kernel


def routed(lab, group):
    """The kernel's count of what it routed onto each link. pimd resets the routes' own at times."""
    table, counts = "ip6_mr_vif" if ":" in group else "ip_mr_vif", {}
    for name in lab.plan.named("router"):
        peers = {port.name: port.peer for port in lab.plan.nodes[name].interfaces}
        for row in lab[name].read_net(table).splitlines()[1:]:
            _, port, _, _, _, packets, *_ = row.split()
            if port in peers:
                counts[name, peers[port]] = int(packets)
    return Counter(counts)


def assert_counters_agree(lab, group):
    lab.probe(group=group)
    before = routed(lab, group)
    trial = lab.measure(pps=PPS, count=400, group=group)
    assert_perfect(trial)
    links = {link for path in lab.plan.paths for link in path.links()}
    counted = routed(lab, group) - before
    assert counted == {link: 400 for link in links if link[0] != "tx"}
    assert_stress(trial, {**counted, ("tx", "p2"): 400})


def test_smcroute_is_the_default_and_its_counters_agree_for_ipv4_and_ipv6():
    net = load("tree_e")
    net.groups = ["224.1.2.3", "ff0e::123"]
    with Lab(net) as lab:
        for group in net.groups:
            assert_counters_agree(lab, group)
        assert hear(lab, "tx", "rx6", "224.1.2.3") == "hello 12"
        assert hear(lab, "rx7", "rx1", "224.1.2.3").startswith("hello")
        with planted(lab["p5"], "udp dport { 5000, 7701 } numgen inc mod 10 == 0 drop"):
            assert losses(lab.measure(pps=PPS, count=200)) == {
                "rx1": 0,
                "rx4": 0,
                "rx6": 20,
                "rx7": 20,
            }
    assert {trial.forwarder for trial in lab.results.trials} == {"smcroute"}
    assert lab.results.environment.substitutes == []


def test_smcroute_makes_no_second_copy_on_cycles_and_shared_lans():
    net = load("campus")
    net.link("office", "core3")
    net.link("office", net.router("stub"))
    with Lab(net, router="smcroute") as lab:
        assert_perfect(lab.measure(pps=PPS, count=100, sender="studio"))
        assert_perfect(measure_beside_tcpdump(lab, pps=PPS, count=100, sender="camera"))


@pytest.fixture(scope="module")
def pim_labs():
    """Started together, since each mostly waits for its timers."""
    small = Topology("small")
    small.chain(small.sender("tx"), small.router("p1"), small.router("p2"), small.receiver("rx"))
    small.groups = ["224.1.2.3", "224.9.9.9"]
    labs = {
        "any source": Lab("tree_e", router="pimd"),
        "far rendezvous": Lab("tree_e", router="pimd", rendezvous="p5"),
        "source-specific": Lab("tree_e", router="pimd", group="232.1.2.3"),
        "small": Lab(small, router="pimd"),
    }
    with ExitStack() as running:
        for lab in labs.values():
            running.callback(lab.close)
        with ThreadPoolExecutor(len(labs)) as pool:
            list(pool.map(Lab.start, labs.values()))
        yield labs


@pytest.mark.timed
@pytest.mark.parametrize("name", ["any source", "far rendezvous", "source-specific"])
def test_pimd_delivers_everything_and_its_counters_agree(pim_labs, name):
    lab = pim_labs[name]
    assert_counters_agree(lab, lab.plan.groups[0])
    assert lab.results.trials[0].convergence_s > 0.1


def test_pimd_forwards_only_on_a_real_join(pim_labs):
    lab = pim_labs["small"]
    with (
        planted(lab["p2"], "ip protocol igmp drop"),
        pytest.raises(LabError, match="no route or join") as caught,
    ):
        lab.probe(group="224.9.9.9", timeout="5s")
    assert "p2" in str(caught.value)
    assert_perfect(measure_beside_tcpdump(lab, pps=PPS, count=50, group="224.9.9.9"))


def test_frr_fetches_a_channel_for_a_member_behind_a_relay():
    net = Topology("iptv", groups=["239.1.1.1"])
    edge = net.router("edge")
    net.chain(net.sender("tx"), edge, net.receiver("rx"))
    net.link(edge, net.host("gateway"))
    with Lab(net, router="frr") as lab, ExitStack() as running:
        sites, gateway = Sites(lab, running), lab["gateway"]
        port = gateway.interface("edge")
        sh(
            gateway,
            f"ip link add br0 up type bridge mcast_snooping 0; ip link set {port} master br0",
        )
        sh(gateway, f"ip address add {gateway.address}/32 dev br0")
        sites.relay("gateway", "--bridge", "br0", listen="127.0.0.1:7702")
        far = ["--tap", "far", "--route", "239.0.0.0/8", "--parent", "127.0.0.1:7702"]
        relay = running.enter_context(
            gateway.popen(["mcastrelay", *far, "--no-auth", "--listen", "127.0.0.1:7703"])
        )
        running.callback(relay.kill)
        wait_for(lambda: "dev far" in sh(gateway, "ip route"))
        await_stream(lab["tx"], "239.1.1.1", sites.member(gateway, "239.1.1.1"))
        querier = lab.plan.nodes["edge"].towards("gateway").addresses.ipv4
        wait_for(lambda: f"querier is {querier}" in sh(gateway, "mcastrelay status --tap mc0"))
