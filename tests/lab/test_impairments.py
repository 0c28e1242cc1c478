"""netem and mcastwire do what was set, and the same as each other."""

import os

import pytest
from helpers import PPS, assert_accounted_for, binomial_bounds, causes, losses, once_packets_flow

from mcastlab import Lab, LabError, load
from mcastlab.system.environment import is_emulated_cpu

pytestmark = pytest.mark.timed

# What forwarding may add to the configured delay, on a busy runner too.
SLACK_US = 9000 if is_emulated_cpu() else 4000
COUNT = 2000


@pytest.fixture(
    scope="module", params=["userspace", pytest.param("netem", marks=pytest.mark.real_kernel)]
)
def impairer(request):
    return request.param


@pytest.fixture(scope="module")
def shared_lab(impairer):
    with Lab("chain_a", impairer=impairer) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    names = ("delay", "jitter", "loss", "burst", "duplicate", "corrupt", "reorder", "rate", "queue")
    shared_lab.impair("p1", "p2", **dict.fromkeys(names))


def receive(lab, payload=100, pps=1000, count=COUNT):
    return lab.measure(payload=payload, pps=pps, count=count).receivers[0]


def assert_likely(found, count, chance, spread=1):
    least, most = binomial_bounds(count, chance, spread)
    assert least <= found <= most


@pytest.mark.parametrize("mode", ["native", "overlay", "unicast"])
def test_each_receiver_gets_the_delay_and_loss_that_its_path_predicts(impairer, mode):
    # Seven relays on an emulated CPU queue at the usual rate, and their own delay has no bound.
    is_slow = is_emulated_cpu() and mode == "overlay"
    count = 700 if is_slow else 1200 if is_emulated_cpu() else 4000
    pps = PPS / (10 if is_slow else 2)
    with Lab("tree_e", mode, impairer=impairer, delay="10ms", loss="2%") as lab:
        trial = lab.measure(pps=pps, count=count)
        assert lab.results.environment.impairer == impairer
    for receiver in trial.receivers:
        links = receiver.hops - 1
        assert receiver.expected.delay_us == 10_000 * links
        assert receiver.expected.loss == pytest.approx(1 - 0.98**links)
        assert receiver.latency_us.min >= 10_000 * links
        if not is_slow:
            assert receiver.latency_us.min < 10_000 * links + SLACK_US
            assert receiver.latency_us.p50 < 10_000 * links + 2 * SLACK_US
        assert_likely(receiver.lost, count, 1 - 0.98**links)
        assert receiver.lost > 0
    assert {cause for cause, _, _ in causes(trial)} == {"configured_loss"}
    assert_accounted_for(trial)


def test_a_long_delay_alone_loses_nothing(lab):
    lab.impair("p1", "p2", delay="1s")
    receiver = receive(lab, pps=2000, count=4000)
    assert (receiver.received, receiver.latency_us.min >= 1e6) == (4000, True)


def test_a_live_change_keeps_what_it_does_not_name_and_zero_clears(lab):
    lab.impair(
        "p1", "p2", delay="30ms", corrupt="50%", rate="10mbit", reorder="50%", loss="20%", burst=3
    )
    lab.impair("p1", "p2", corrupt="0%", rate=None, reorder="0%", loss="0%", burst=None)
    receiver = receive(lab, count=200)
    # Packets that had skipped the delay would show in the least latency.
    assert (receiver.lost, receiver.corrupt, receiver.latency_us.min >= 30_000) == (0, 0, True)
    lab.impair("p1", "p2", delay="0ms")
    assert receive(lab, count=200).latency_us.min < SLACK_US
    assert lab["p1"].daemons == [
        daemon for daemon in lab["p1"].daemons if daemon.name != "mcastwire"
    ]


def test_one_direction_alone(lab):
    lab.impair("p2", "p1", loss="100%", one_way=True)
    assert receive(lab, count=100).lost == 0
    assert lab["tx"].run(["ping", "-c1", "-W1", lab["rx2"].address]).returncode == 1


def test_bursty_loss(lab):
    lab.impair("p1", "p2", loss="20%", burst=8)
    receiver = receive(lab, count=4000)
    assert_likely(receiver.lost, 4000, 0.2, spread=3.5)
    assert 4 < receiver.lost / receiver.loss_periods < 14


def test_duplication(lab):
    lab.impair("p1", "p2", duplicate="10%", rate="100mbit", delay="1ms")
    receiver = receive(lab)
    assert_likely(receiver.duplicates, COUNT, 0.1)
    assert receiver.lost == 0


def test_corruption(lab):
    lab.impair("p1", "p2", corrupt="20%")
    trial = lab.measure(payload=1000, pps=500, count=1000)
    assert_likely(trial.receivers[0].lost, 1000, 0.2)
    assert {("configured_corruption", "p1", "p2"), ("bad_checksum", "rx2", None)} <= causes(trial)


def test_reordering(lab):
    lab.impair("p1", "p2", delay="40ms", reorder="25%")
    receiver = receive(lab, pps=500, count=1000)
    assert (receiver.lost, receiver.reordered > 400, receiver.expected.delay_us) == (
        0,
        True,
        30_000,
    )
    assert 26_000 < receiver.latency_us.mean < 34_000 + SLACK_US


def test_jitter(lab):
    lab.impair("p1", "p2", delay="100ms", jitter="50ms")
    latency = receive(lab, pps=500, count=1000).latency_us
    assert 50_000 <= latency.min < 55_000 + SLACK_US
    assert 90_000 < latency.p50 < 110_000 + SLACK_US
    assert 134_000 < latency.p90 < 146_000 + SLACK_US


def test_rate_and_queue_whatever_the_delay(lab):
    # Frames of 1,250 bytes take 10 ms each, and twice as many are offered.
    lab.impair("p1", "p2", rate="1mbit", queue=20, delay="500ms")
    trial = lab.measure(payload=1208, pps=200, count=600)
    (receiver,) = trial.receivers
    assert 300 <= receiver.received <= 340
    assert 0.9e6 < receiver.goodput_bps <= 0.975e6
    assert 670_000 < receiver.latency_us.p50 < 720_000 + SLACK_US
    assert [(finding.cause, finding.node, finding.packets) for finding in trial.diagnosis] == [
        ("queue_overflow", "p1", receiver.lost)
    ]
    assert (receiver.expected.loss, receiver.late) == (None, 0)


def test_no_change_of_an_impairment_loses_a_packet_that_is_under_way(impairer):
    net = load("chain_a")
    for time, settings in (
        ("200ms", {"delay": "300ms"}),
        ("600ms", {"delay": None}),
        # The stream takes 85 kbit/s, so the last of these packets waits for over a second.
        ("1s", {"rate": "24kbit"}),
        ("1.6s", {"rate": None}),
        ("1.8s", {"loss": "0%"}),
    ):
        net.at(time, "impair", "p1", "p2", one_way=True, **settings)
    with Lab(net, impairer=impairer) as lab:
        (receiver,) = lab.measure(payload=64, pps=100, count=220).receivers
    assert (receiver.lost, receiver.latency_us.max > 1e6) == (0, True)


def test_a_change_from_another_thread_is_waited_for():
    with (
        Lab("chain_a", delay="1ms") as lab,
        once_packets_flow(lab, lambda: lab.impair("p1", "p2", delay="2s")),
    ):
        (receiver,) = lab.measure(pps=200, count=300).receivers
    assert (receiver.lost, receiver.latency_us.max >= 2e6) == (0, True)


def test_what_a_cleared_impairment_had_dropped_is_still_named(lab):
    lab.impair("p1", "p2", loss="50%")
    with once_packets_flow(lab, lambda: lab.impair("p1", "p2", loss=None)):
        trial = lab.measure(pps=200, count=400)
    assert causes(trial) == {("configured_loss", "p1", "p2")}


def test_a_queue_that_earlier_traffic_filled_does_not_delay_the_next_trial(lab):
    lab.impair("p1", "p2", rate="1mbit", queue=150)
    flood = ["mcastperf", "send", "224.1.2.3:9", "--payload=1208", "--pps=2000", "--count=150"]
    lab["tx"].run(flood, check=True)
    assert receive(lab, pps=100, count=20).latency_us.p50 < 100_000


def test_tcp_meets_impairments_frame_by_frame(lab):
    """So does UDP that leaves its sender in batches."""
    counter = lab["p2"].path("/sys/class/net/p2-eth0/statistics")

    def arrived():
        return [int((counter / name).read_text()) for name in ("rx_bytes", "rx_packets")]

    lab.impair("p1", "p2", rate="10mbit", queue=10, one_way=True)
    before, trial = arrived(), lab.tcp("tx", "rx2", transfer="1MB", block="64KiB", window="256KiB")
    size, frames = (now - then for now, then in zip(arrived(), before, strict=True))
    assert (size >= 1e6, size / frames <= 1514, trial.retransmits > 0) == (True, True, True)

    lab.impair("p1", "p2", rate=None, queue=None, loss="5%", one_way=True)
    batches = ["--gso", "--pps=max", "--count=1280", "--payload=1200", "--wait=300ms"]
    (receiver,) = lab.test(f"udp tx rx2 {' '.join(batches)}")[0].receivers
    assert_likely(receiver.lost, 1280, 0.05)
    assert 0 < receiver.longest_loss_period < 10


@pytest.mark.parametrize("mode", ["native", "overlay", "unicast"])
def test_links_go_down_and_up(mode):
    with Lab("tree_e", mode, group="ff0e::7" if mode == "unicast" else None) as lab:
        for near, far, below in (("p3", "p5", ["rx6", "rx7"]), ("p1", "rx1", ["rx1"])):
            lab.link_down(near, far)
            trial = lab.measure(pps=PPS, count=50)
            assert [name for name, lost in losses(trial).items() if lost == 50] == below
            assert causes(trial) == {("link_down", near, far)}
            lab.link_up(near, far)
            lab.probe()
            assert set(losses(lab.measure(pps=PPS, count=50)).values()) == {0}


def test_a_change_during_a_trial_is_stored_as_an_event():
    with (
        Lab("chain_a") as lab,
        once_packets_flow(lab, lambda: lab.impair("p1", "p2", loss="100%", one_way=True)),
    ):
        trial = lab.measure(pps=200, count=500)
    assert [event.message for event in trial.events] == ["p1→p2: loss 100 %"]
    assert (trial.receivers[0].loss_periods, trial.receivers[0].expected) == (1, None)


def test_a_seed_repeats_mcastwires_losses_and_links_differ():
    def lost_with(seed):
        with Lab("tree_d", impairer="userspace", loss="10%", seed=seed) as lab:
            return [
                receiver.bins.received for receiver in lab.measure(pps=PPS, count=500).receivers
            ]

    first = lost_with(1)
    assert first == lost_with(1) != lost_with(2)
    assert first[0] != first[1]


def test_fragments_are_counted_as_the_packets_that_they_cost():
    with Lab("chain_b", loss="5%") as lab:
        trial = lab.measure(payload=6000, pps=200, count=200)
    assert trial.receivers[0].lost > 50
    assert_accounted_for(trial)


@pytest.mark.real_kernel
@pytest.mark.parametrize(
    ("script", "words"), [("echo broken >&2; exit 2", "broken"), ("exit 0", "has 0 netem")]
)
def test_a_tc_that_fails_or_does_nothing_stops_the_run(tmp_path, monkeypatch, script, words):
    Lab("chain:1", impairer="netem").start().close()
    (tmp_path / "tc").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "tc").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(LabError, match=words), Lab("chain_a", impairer="netem", delay="1ms"):
        pytest.fail("the lab started")
