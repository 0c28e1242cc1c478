"""Timed events, with each receiver's outage and repair."""

import pytest
from helpers import (
    assert_accounted_for,
    causes,
    losses,
    once_packets_flow,
    recorded_seqs,
    relay_status,
    wait_for,
    warning_codes,
    with_events,
)

from mcastlab import InputError, Lab, Topology, load

PPS = 500


def between(trial, first, last):
    times = {event.kind: event.at_s for event in trial.events}
    return times[last] - times[first]


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["native", "unicast"])
def test_a_link_that_fails_cuts_off_just_those_below_it_in_each_trial(start_lab, mode):
    lab = start_lab(
        with_events("tree_e", ("300ms", "link_down", "p3", "p5"), ("900ms", "link_up", "p3", "p5")),
        mode,
    )
    for _ in range(2):
        trial = lab.measure(pps=PPS, duration="1.5s")
        assert [receiver.outage_s > 0 for receiver in trial.receivers] == [False, False, True, True]
        cut = trial.receiver("rx6")
        assert [outage.lost for outage in cut.outages] == [cut.lost]
        assert cut.outage_s == pytest.approx(between(trial, "link_down", "link_up"), abs=0.25)
        assert 0 < cut.repair_s < 0.3
        assert {node for _, node, _ in causes(trial)} == {"p3"}
        assert_accounted_for(trial)


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["native", "overlay"])
def test_a_killed_forwarder_is_never_repaired_and_is_back_for_the_next_trial(start_lab, mode):
    lab = start_lab(with_events("chain_b", ("500ms", "kill", "p3")), mode)
    for _ in range(2):
        (receiver,) = lab.measure(pps=PPS, duration="1s").receivers
        assert (len(receiver.outages), receiver.repair_s) == (1, None)
        assert 0.3 * PPS < receiver.received < 0.8 * PPS


def is_above(lab, peer, other):
    parent = (relay_status(lab[other])["parent"] or {}).get("name")
    return parent == peer or bool(parent and is_above(lab, peer, parent))


@pytest.mark.timed
def test_a_measured_tree_repairs_itself_around_a_killed_peer(start_lab):
    net = with_events("chain_b", ("500ms", "kill", "p3"))
    # The order of the peers depends on which of them started first.
    labs = (start_lab(net, "overlay", tree="measured", fanout=1, delay="5ms") for _ in range(12))
    lab = next(lab for lab in labs if is_above(lab, "p3", "p4"))
    trial = lab.measure(pps=100, duration="7s")
    (receiver,) = trial.receivers
    assert "p3" in receiver.path
    assert "p3" not in trial.overlay.tree.values()
    assert 0.2 < receiver.repair_s < 6
    assert receiver.outage_s == pytest.approx(receiver.repair_s, abs=0.3)
    # The killed relay took its counters along, so these are the bytes that were seen.
    assert (trial.overlay.control_bytes > 0, trial.cpu.per_packet_us) == (True, None)


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["native", "overlay"])
def test_a_receiver_is_owed_only_what_was_sent_while_it_was_a_member(mode):
    net = with_events(
        "tree:2,2", ("400ms", "leave", "rx2"), ("1s", "join", "rx2"), ("700ms", "join", "rx3")
    )
    with Lab(net, mode, out="run") as lab:
        trial = lab.measure(pps=PPS, duration="1.5s")
    times = {(event.node, event.kind): event.at_s for event in trial.events}
    away_s = {"rx2": times["rx2", "join"] - times["rx2", "leave"], "rx3": times["rx3", "join"]}
    for receiver in trial.receivers:
        assert receiver.sent == pytest.approx(trial.sent - PPS * away_s[receiver.name], abs=25)
        assert receiver.lost < 50
        assert len(recorded_seqs(f"run/{receiver.records}")) == pytest.approx(
            receiver.received, abs=25
        )
        assert (sum(receiver.bins.sent), sum(receiver.bins.received)) == (
            receiver.sent,
            receiver.received,
        )


@pytest.mark.timed
def test_an_impairment_holds_from_its_time_and_is_undone(start_lab):
    net = load("chain_a")
    net.at("500ms", "impair", "p1", "p2", delay="100ms", one_way=True)
    lab = start_lab(net)
    for _ in range(2):
        (receiver,) = lab.measure(pps=PPS, duration="1s").receivers
        means = receiver.bins.mean_latency_us
        assert (receiver.lost, means[2] < 50_000, means[-1] >= 100_000) == (0, True, True)


def test_an_impairment_begins_without_loss_in_a_dense_stream(start_lab):
    net = load("chain_a")
    net.at("200ms", "impair", "p1", "p2", delay="5ms")
    lab = start_lab(net)
    for _ in range(5):
        (receiver,) = lab.measure(payload=32, pps=10_000, duration="400ms").receivers
        assert receiver.lost == receiver.receiver_drops


def test_a_trial_that_ends_before_an_event_is_refused(start_lab):
    with pytest.raises(InputError, match="ends before the event kill p1 at 3 s"):
        start_lab(with_events("chain_a", ("3s", "kill", "p1"))).measure(duration="2s")


@pytest.mark.parametrize("mode", ["native", "overlay", "unicast"])
def test_a_receiver_may_leave_for_good_and_is_back_for_the_next_trial(mode):
    net = with_events("tree:2,2", ("300ms", "leave", "rx2"))
    with Lab(net, mode) as lab:
        for trial in (lab.measure(pps=200, count=200) for _ in range(2)):
            assert (losses(trial), trial.receiver("rx3").sent) == ({"rx2": 0, "rx3": 0}, 200)
            assert 20 < trial.receiver("rx2").received < 150


@pytest.mark.parametrize("mode", ["native", "overlay"])
def test_a_kill_is_named_for_those_below_it_with_all_that_it_cost(start_lab, mode):
    net = with_events("tree_e", ("500ms", "kill", "p5"), ("1s", "restart", "p5"))
    trial = start_lab(net, mode).measure(pps=100, duration="3s")
    assert_accounted_for(trial)
    # Once p3 has lost its tunnel to p5, packets are last seen there.
    places = {"p3", "p5"} if mode == "overlay" else {"p5"}
    assert ("event", "p5", None) in causes(trial) <= {("event", name, None) for name in places}
    assert all("of p5" in own.message or "on p5" in own.message for own in trial.diagnosis)
    assert {name for finding in trial.diagnosis for name in finding.receivers} == {"rx6", "rx7"}


def diamond():
    net = Topology("diamond", tree="measured")
    head, near, far, edge = map(net.router, ("head", "near", "far", "edge"))
    net.link(net.sender("tx"), head)
    net.chain(head, near, edge, delay="1ms")
    net.chain(head, far, edge, delay="1ms")
    net.link(edge, net.receiver("rx"))
    return net


@pytest.mark.timed
def test_a_measured_tree_is_brought_back_from_its_detour(start_lab):
    net = diamond()
    net.at("300ms", "link_down", "head", "near")
    lab = start_lab(net, "overlay")
    first, second = (lab.measure(pps=200, duration="4s") for _ in range(2))
    assert first.receivers[0].path == second.receivers[0].path
    assert "tree_differs" not in warning_codes(second)
    was_cut = "near" in first.receivers[0].path
    assert [trial.receivers[0].outage_s > 1 for trial in (first, second)] == [was_cut] * 2
    assert "tree_changed" in warning_codes(first) & warning_codes(second)


def test_a_tree_that_the_user_has_changed_is_said_to_differ(start_lab):
    net = Topology("triangle", tree="measured")
    head, side, edge = map(net.router, ("head", "side", "edge"))
    net.chain(net.sender("tx"), head, side, net.receiver("rx"))
    net.chain(head, edge, side)
    net.impair(edge, side, delay="30ms")
    lab = start_lab(net, "overlay")
    first = lab.measure(count=10)
    lab.link_down("head", "edge")
    wait_for(lambda: is_above(lab, "side", "edge"))
    lab.settle()
    assert "tree_differs" in warning_codes(lab.measure(count=10)) - warning_codes(first)


@pytest.mark.timed
def test_a_change_from_another_thread_has_its_outage_without_a_folder(start_lab):
    lab = start_lab("chain_a")
    with once_packets_flow(lab, lambda: lab.link_down("p1", "p2")):
        trial = lab.measure(pps=200, count=300)
    (receiver,) = trial.receivers
    assert 0 < receiver.lost / 200 == pytest.approx(receiver.outage_s)
    assert causes(trial) == {("link_down", "p1", "p2")}
