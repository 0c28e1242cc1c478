"""Several senders at once, hosts that crash, and churn."""

from pathlib import Path

import pytest
from helpers import (
    MODES,
    assert_accounted_for,
    binomial_bounds,
    cli,
    losses,
    recorded_seqs,
    with_events,
)

from mcastlab import Results, load
from mcastlab.testing import assert_delivered

pytestmark = pytest.mark.timed

PPS = 200


def test_two_feeds_lose_independently_and_their_records_give_the_loss_on_both():
    lossy = ["--mode", "native", "--loss", "20%", "--pps", 1000, "--count", 1500]
    done = cli("run", "market_data", "--together", *lossy, "--out", "run")
    assert done.returncode == 0, done.stderr
    a, b = Results.read("run").trials
    assert [(each.group, each.together) for each in (a, b)] == [
        ("239.2.0.1", [b.id]),
        ("239.2.0.2", [a.id]),
    ]
    least, most = binomial_bounds(1500, 0.2 * 0.2)
    for on_a, on_b in zip(a.receivers, b.receivers, strict=True):
        heard = {seq for each in (on_a, on_b) for seq in recorded_seqs(Path("run", each.records))}
        assert least < on_a.lost_on_all == on_b.lost_on_all == 1500 - len(heard) < most
        assert (on_a.path[-2], on_b.path[-2], on_a.skew_us) == ("lan_a", "lan_b", None)
    assert "Lost on both feeds" in done.stdout


@pytest.mark.parametrize("mode", MODES)
def test_skew_is_how_much_longer_the_second_feed_takes(start_lab, mode):
    net = load("chain_a")
    net.link(net.sender("second"), "p1", delay="30ms")
    first, second = start_lab(net, mode).measure_together(pps=PPS, count=100)
    assert losses(first) == losses(second) == {"rx2": 0}
    (receiver,) = second.receivers
    assert receiver.lost_on_all == 0
    assert 25_000 < receiver.skew_us.p50 < 40_000
    assert first.receivers[0].latency_us.min < 25_000 < receiver.latency_us.min


@pytest.mark.parametrize("mode", MODES)
def test_a_crashed_host_is_owed_nothing_in_any_mode_and_is_back_for_the_next_trial(start_lab, mode):
    net = with_events("tree_e", ("500ms", "crash", "rx6"), ("1.5s", "restart", "rx6"))
    net.at("2s", "crash", "rx7")
    net.at("2.5s", "link_down", "p4", "rx4")
    lab = start_lab(net, mode)
    for _ in range(2):
        trial = lab.measure(pps=PPS, duration="3s")
        assert (trial.survivors.names, trial.survivors.sent) == (["rx1", "rx4"], 2 * trial.sent)
        assert trial.survivors.lost == trial.receiver("rx4").lost > 0
        back, gone = trial.receiver("rx6"), trial.receiver("rx7")
        assert [back.sent, gone.sent] == pytest.approx([2 * PPS] * 2, abs=0.4 * PPS)
        assert (back.lost, gone.lost) == (back.join_lost, 0)
        assert back.lost < PPS / 2
        assert_accounted_for(trial)


@pytest.mark.parametrize("mode", ["native", "overlay"])
@pytest.mark.alone
def test_under_thousands_of_joins_and_leaves_each_receiver_is_owed_only_its_stays(start_lab, mode):
    net = load("tree:2,12")
    stays, *churning = (node.name for node in net.nodes if node.role == "receiver")
    net.churn(*churning, present="30ms", absent="10ms", until="4s", seed=7)
    trial = start_lab(net, mode).measure(pps=PPS, duration="5s")
    assert len(trial.events) > 2000
    assert_delivered(trial, [stays])
    receivers = list(map(trial.receiver, churning))
    owed = sorted(receiver.sent / trial.sent for receiver in receivers)
    assert 0.1 < owed[0] <= owed[-1] < 0.95
    assert sum(receiver.lost - receiver.join_lost for receiver in receivers) == 0, trial.diagnosis
    assert_accounted_for(trial)
