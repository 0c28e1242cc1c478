"""Routes by delay, around a failure and by OSPF, on links with costs and MTUs."""

from importlib.resources import files

import pytest
from helpers import assert_accounted_for, causes, cli, losses, warning_codes

from mcastlab import InputError, Lab, LabError, Results, Topology
from mcastlab.testing import assert_delivered, assert_outage

PPS = 200
NEAR, FAR = (["tx", "top", core, "edge", "rx"] for core in ("near", "far"))


def diamond(*events, **options):
    net = Topology("diamond", **options)
    top, near, far, edge = map(net.router, ("top", "near", "far", "edge"))
    net.link(net.sender("tx"), top)
    # Declared first, so that routing by hops would take it.
    net.chain(top, far, edge, cost=20)
    net.chain(top, near, edge, cost=10)
    net.link(edge, net.receiver("rx"))
    net.link(top, net.receiver("rx_top"))
    for time, action, *nodes, settings in events:
        net.at(time, action, *nodes, **settings)
    return net


@pytest.mark.timed
def test_london_reaches_vienna_by_way_of_new_york_only_when_routed_by_hops():
    geant = files("topohub") / "data/sndlib/geant.json"
    variants = ["--variant=delay:native", "--variant=hops:native,routing=hops"]
    hosts = ["--sender", "uk1", "--receivers", "at1,"]
    done = cli("run", geant, *hosts, *variants, "--pps", PPS, "--count", 50, "--out", "run")
    assert done.returncode == 0, done.stderr
    quick, slow = (trial.receivers[0] for trial in Results.read("run").trials)
    assert (quick.label, quick.lost, slow.lost) == ("at1.at", 0, 0)
    assert ["ny1_ny" in each.path for each in (quick, slow)] == [False, True]
    assert 6_500 < quick.expected.delay_us <= quick.latency_us.min < 30_000
    assert 60_000 < slow.expected.delay_us <= slow.latency_us.min


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["native", "overlay", "unicast"])
def test_static_routes_go_around_a_failure_after_the_set_time_in_each_trial(start_lab, mode):
    net = diamond(("300ms", "link_down", "near", "edge", {}), routing="delay", reroute="400ms")
    lab = start_lab(net, mode)
    for _ in range(2):
        trial = lab.measure(pps=PPS, duration="1.8s")
        cut = trial.receiver("rx")
        assert (cut.path, len(cut.outages), trial.receiver("rx_top").lost) == (NEAR, 1, 0)
        assert "far" in cut.later_paths[-1]
        assert_outage(trial, at_least="350ms", at_most="1.2s", receivers=["rx"])
        assert "reroute_model" in warning_codes(trial)
        assert_accounted_for(trial)
    with pytest.raises(AssertionError, match="rx: the longest outage is"):
        assert_outage(trial, at_most="100ms")


def test_a_program_that_takes_a_link_down_measures_the_detour_and_then_the_old_way(start_lab):
    lab = start_lab(diamond(routing="delay"), reroute="50ms")
    for change, path in ((lab.link_down, FAR), (lab.link_up, NEAR)):
        change("top", "near")
        trial = lab.measure(pps=1000, count=100)
        assert_delivered(trial)
        assert trial.receiver("rx").path == path


@pytest.mark.timed
def test_a_missed_outage_threshold_fails_the_run_and_without_rerouting_nothing_is_repaired():
    variants = ["--variant=model:native", "--variant=static:native,reroute=never"]
    traffic = ["--pps", 100, "--duration", "7.5s"]
    done = cli("run", "iptv", *variants, *traffic, "--max-outage", "1.5s", "--out", "run")
    assert done.returncode == 1, done.stderr
    results = Results.read("run")
    variant = {trial.id: trial.variant for trial in results.trials}
    outcomes = {
        variant[check.trial]: check.outcome for check in results.checks if check.receiver == "tv1"
    }
    assert outcomes == {"model": "met", "static": "missed"}


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["overlay", "unicast"])
def test_ospf_goes_around_a_silent_link_when_its_neighbour_is_given_up(start_lab, mode):
    silence = ("500ms", "impair", "near", "edge", {"loss": "100%"})
    lab = start_lab(diamond(silence, routing="ospf", timers="3s"), mode)
    trial = lab.measure(pps=PPS, duration="6s")
    cut = trial.receiver("rx")
    assert (cut.path, trial.routing.chosen["rx"]) == (NEAR, NEAR)
    assert "far" in cut.later_paths[-1]
    # It counts from the last hello, which was up to 1 s earlier.
    assert_outage(trial, at_least="1.9s", at_most="5s", receivers=["rx"])
    assert (trial.receiver("rx_top").lost, cut.repair_s is None) == (0, False)
    assert_accounted_for(trial)


@pytest.mark.timed
def test_figures_rest_on_the_routes_that_a_users_lines_make_ospf_choose(start_lab):
    net = diamond(routing="ospf", timers="3s", groups=["239.1.1.1", "ff0e::1"])
    net.configure("top", "interface {near}", "ip ospf cost 500")
    # For daemons that would not run without them, and with a file's comments and ending.
    net.configure("near", "! from a file", "interface {top}", "ip pim drpriority 7", "end")
    net.configure("edge", "end", "ip mroute 192.0.2.0/24 {near}")
    net.impair("top", "far", delay="7ms")
    lab = start_lab(net, "unicast")
    four, six = (lab.measure(pps=1000, count=100, group=group) for group in net.groups)
    assert [trial.receiver("rx").path for trial in (four, six)] == [FAR, NEAR]
    assert [trial.receiver("rx").expected.delay_us for trial in (four, six)] == [7000, 0]
    assert four.receiver("rx").latency_us.min > 7000 > six.receiver("rx").latency_us.min
    assert (losses(four), losses(six)) == ({"rx": 0, "rx_top": 0},) * 2
    assert lab.vtysh("top", "show ip ospf neighbor").count("Full/") == 2
    assert "ip pim drpriority 7" in lab.vtysh("near", "show running-config")
    assert "192.0.2.0/24" in lab.vtysh("edge", "show ip rpf")
    for line in ("ip route 192.0.2.0/24 blackhole", "router bgp 65001", "router rip"):
        with pytest.raises(InputError, match="is not running"):
            lab.vtysh("far", "configure terminal", line)
    with pytest.raises(InputError, match="Unknown command"):
        lab.vtysh("top", "show nonsense")
    with pytest.raises(InputError, match="FRR does not run on tx"):
        lab.vtysh("tx", "show version")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("make it fast", "Unknown command"),
        ("router bgp 65001", "bgpd is not running"),
        ("ip router isis core", "isisd is not running"),
    ],
)
def test_a_line_that_takes_no_effect_fails_the_lab_and_is_quoted(line, reason):
    net = Topology("lines", routing="ospf")
    net.chain(net.sender("tx"), net.router("edge"), net.receiver("rx"))
    net.configure("edge", "interface {rx}", line)
    with pytest.raises(LabError, match=rf"(?s)edge.*{line}.*{reason}"), Lab(net, "unicast"):
        pass


@pytest.mark.parametrize("mode", ["native", "overlay", "unicast"])
def test_jumbo_frames_cross_whole_where_links_have_room(start_lab, mode):
    net = Topology("jumbo")
    net.chain(net.sender("tx"), net.router("p1"), net.router("p2"), net.receiver("rx"), mtu=9000)
    lab = start_lab(net, mode, delay="1ms")
    arrived = lab["rx"].path("/sys/class/net/rx-eth0/statistics/rx_packets")
    before = int(arrived.read_text())
    assert_delivered(lab.measure(payload=8000, pps=PPS, count=100))
    assert 100 <= int(arrived.read_text()) - before < 150


def test_a_narrow_link_fragments_ipv4_and_is_named_for_ipv6(start_lab):
    net = Topology("narrow", groups=["239.1.1.1", "ff0e::1"])
    net.link(net.sender("tx"), net.router("p1"))
    net.link("p1", net.router("p2"), mtu=1300)
    net.link("p2", net.receiver("rx"))
    lab = start_lab(net, "unicast")
    assert_delivered(lab.measure(payload=1200, pps=PPS, count=50, group="ff0e::1"))
    trial = lab.measure(payload=1400, pps=PPS, count=50, group="ff0e::1")
    assert (losses(trial)["rx"] > 0, causes(trial)) == (True, {("mtu", "p1", "p2")})
