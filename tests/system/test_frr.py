"""FRR's PIM in a real kernel: the two examples, source-specific joins, and what it says of faults."""

import time

import pytest
from background_tester import running, sending
from delivery import assert_perfect
from helpers import assert_accounted_for, planted, wait_for
from wire_counts import measure_beside_tcpdump

from mcastlab import LabError, load
from mcastlab.testing import assert_outage

pytestmark = [pytest.mark.real_kernel, pytest.mark.timed]

# An emulated CPU cannot be trusted to say hello four times a second.
SLOW = {"timers": "4s"}


def test_an_edge_that_loses_its_uplink_joins_by_the_other(start_lab):
    net = load("uplink_loss")
    net.groups = ["232.1.1.1"]
    lab = start_lab(net, **SLOW)
    trial = lab.measure(pps=50, duration="10s")
    cut = trial.receiver("rx_edge")
    assert (trial.forwarder, cut.path[2], cut.later_paths[-1][2]) == ("frr", "near", "far")
    assert trial.routing.chosen["rx_edge"] == cut.path
    assert trial.receiver("rx_near").lost == 0
    assert_outage(trial, at_most="7s")
    assert cut.duplicates == 0
    assert cut.received > 140
    assert_accounted_for(trial)
    assert "232.1.1.1" in lab.vtysh("edge", "show ip mroute")

    def shown():
        time.sleep(0.2)
        return {(path.receiver, path.group): path.nodes for path in lab.snapshot().paths}

    lab.link_down("near", "edge")
    with (
        running(lab["rx_edge"], "watch", "232.1.1.1:5000", "--source", lab["tx"].address),
        sending(lab, "232.1.1.1:5000", 20),
    ):
        wait_for(lambda: shown().get(("rx_edge", "232.1.1.1")) == cut.later_paths[-1], seconds=120)


def test_a_lan_that_loses_its_designated_router_is_served_by_the_other(start_lab):
    lab = start_lab("dr_change", **SLOW)
    trial = lab.measure(pps=50, duration="12s")
    cut = trial.receiver("rx_office")
    assert (cut.path[2], cut.later_paths[-1][2]) == ("first", "second")
    assert_outage(trial, at_least="2s", at_most="9s", receivers=["rx_office"])
    assert (trial.receiver("rx_first").lost, cut.repair_s is None) == (0, False)
    assert_accounted_for(trial)


def test_frr_forwards_only_on_a_real_join_and_says_what_it_lacks(start_lab):
    net = load("chain_a")
    net.groups = ["239.1.0.0/24"]
    lab = start_lab(net, router="frr", **SLOW)
    assert_perfect(measure_beside_tcpdump(lab, pps=100, count=100))
    with (
        planted(lab["p2"], "ip protocol igmp drop"),
        pytest.raises(LabError, match=r"p1→p2: .*at p2, FRR knows of no member"),
    ):
        lab.probe(group="239.1.0.9", timeout="3s")
    with planted(lab["p2"], "ip protocol pim drop"):
        wait_for(lambda: "p2-eth0" not in lab.vtysh("p2", "show ip pim neighbor"))
        with pytest.raises(LabError, match="FRR has no PIM neighbour p1"):
            lab.probe(group="239.1.0.10", timeout="3s")
