"""An overlay that tells the lab nothing, held against tcpdump, nftables and its own counts."""

from collections import Counter
from itertools import pairwise

import pytest
from counted_flows import Flow, playing, sending
from delivery import assert_perfect
from helpers import losses
from own_mesh import GROUPS, PEERS, mesh_lab, own_counts, packets_on_links, way, ways_taken
from port_counters import PortCounters, stated_links
from wire_counts import assert_links, assert_stress, frames_on_links

KEEPALIVE_S, COUNT = 0.05, 100
KEEPALIVES = f"--keepalive={KEEPALIVE_S}"


def measure_and_check_paths(lab, payload):
    """Returns a trial, and what the daemons counted meanwhile."""
    before = own_counts(lab)
    trial = lab.measure(payload=payload, pps=200, count=COUNT)
    counts = own_counts(lab) - before
    for receiver in trial.receivers:
        assert receiver.path in ways_taken(counts, receiver.name), receiver.path_note
    return trial, counts


def assert_control_traffic(trial, counts):
    """It is the keepalives, and the few reports of membership that the tunnels have carried."""

    def total(kind, unit):
        return sum(counts[kind, peer, unit] for peer in PEERS)

    tunnels = len(PEERS) * (len(PEERS) - 1)
    length = total("control", "bytes") // total("control", "datagrams")
    use = trial.overlay
    # The daemons counted for a little longer than the trial lasted.
    assert use.control_datagrams <= total("control", "datagrams") + total("other", "datagrams")
    assert 0 <= use.control_bytes - use.control_datagrams * length <= total("other", "bytes")
    least_bps = 8 * length * tunnels / KEEPALIVE_S
    reports_bps = 8 * total("other", "bytes") / trial.duration_s
    assert 0.75 * least_bps < use.control_bps < 1.25 * least_bps + reports_bps


@pytest.mark.timed
@pytest.mark.parametrize(
    "switches",
    ["--flood", "--detour=in-turn", "--encrypt --flood", "--encrypt --detour=also --copies=2"],
)
def test_stress_is_tcpdumps_paths_are_real_and_keepalives_are_control(switches):
    with mesh_lab(f"{switches} {KEEPALIVES}") as lab, frames_on_links(lab) as frames:
        trial, counts = measure_and_check_paths(lab, payload=700)
    assert_perfect(trial)
    assert_links(trial, frames)
    assert_stress(trial, packets_on_links(counts))
    assert_control_traffic(trial, counts)


@pytest.mark.timed
@pytest.mark.parametrize("switches", ["--pack --flood", "--pack --encrypt"])
def test_each_packet_in_a_packed_datagram_counts(switches):
    with mesh_lab(f"{switches} {KEEPALIVES}") as lab:
        trial, counts = measure_and_check_paths(lab, payload=200)
    assert_perfect(trial)
    assert_stress(trial, packets_on_links(counts))
    assert trial.overlay.packets_per_datagram > 2
    assert_control_traffic(trial, counts)


@pytest.mark.parametrize("switches", ["--resend", "--resend --encrypt"])
def test_what_is_resent_adds_to_the_stress_and_is_lost_on_its_link_only(switches):
    with mesh_lab(f"{switches} {KEEPALIVES}") as lab:
        lab.impair("east", "far", loss="20%", one_way=True)
        trial, counts = measure_and_check_paths(lab, payload=700)
    assert_perfect(trial)
    assert_stress(trial, packets_on_links(counts))
    dropped = counts["sent", "tx", "far"] - counts["received", "far", "tx"]
    assert dropped > 0
    lost = {link: lost for link, (_, _, lost) in stated_links(trial).items() if lost}
    assert lost == {("east", "far"): dropped}


@pytest.mark.parametrize("switches", ["", "--encrypt"])
def test_two_flows_losses_on_two_links_of_one_tunnel_are_each_put_at_their_link(switches):
    flows = [
        Flow("tx", group, 5000, 6000 + number, count=300, pps=300, size=size)
        for number, (group, size) in enumerate(zip(GROUPS, (300, 900), strict=True))
    ]
    lossy = {("west", "core"): "10%", ("east", "far"): "20%"}
    with mesh_lab(f"{switches} {KEEPALIVES}") as lab:
        for link, loss in lossy.items():
            lab.impair(*link, loss=loss, one_way=True)
        # Their lengths tell the flows apart in a tunnel.
        matches = {
            (flow, peer): f"ip daddr {lab[peer].address} udp length {flow.size}-{flow.size + 200}"
            for flow in flows
            for peer in ("far", "edge")
        }
        ports = PortCounters(lab, matches)
        with playing(lab, flows) as played, lab.watch(*GROUPS) as watch, sending(lab, flows):
            pass
        counts = ports.read()
    for flow in flows:
        trial = flow.trial_in(watch)
        assert losses(trial) == {name: flow.count - played[name, flow] for name in losses(trial)}
        counted, stated = Counter(), Counter()
        for receiver, peer in (("far", "far"), ("desk", "edge")):
            for link in pairwise(way("tx", peer)):
                count = counts[flow, peer][link]
                counted[receiver, "configured_loss", *link] = count["packets"] - count["arrived"]
        for finding in trial.diagnosis:
            for receiver in finding.receivers:
                stated[receiver, finding.cause, finding.node, finding.towards] += finding.packets
        assert len(+counted) == 3
        assert stated == +counted
