"""lab.watch, held against what the programs themselves sent and got."""

import json
import os
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from feeding import feed, playing, send
from helpers import (
    analyze,
    assert_accounted_for,
    causes,
    losses,
    planted,
    recorded_seqs,
    wait_for,
    warning_codes,
    with_events,
)

from mcastlab import InputError, Lab, Results, Topology, load
from mcastlab.testing import assert_delivered, assert_outage

GROUP, OTHER, GROUP6 = "239.1.1.3", "239.1.1.4", "ff0e::1"
EVERY_TENTH = "udp dport 5000 numgen inc mod 10 == 3 counter drop"


def with_ipv6(name="chain_a"):
    net = load(name)
    net.groups = [*net.groups, GROUP6]
    return net


@pytest.fixture(scope="module", params=["native", "overlay"])
def lab(request):
    with Lab(with_ipv6(), request.param) as running:
        yield running


@pytest.fixture(scope="module")
def native():
    with Lab(with_ipv6()) as running:
        yield running


@pytest.fixture
def impaired(lab):
    yield lab
    for ends in (("tx", "p1"), ("p1", "p2")):
        lab.impair(*ends, loss=None, delay=None, duplicate=None)


def watched(lab, group=GROUP, **options):
    """The trial, and the numbers that a program at the far end got."""
    with playing(lab["rx2"], group) as got, lab.watch(group) as watch:
        send(lab, group, **options)
    (trial,) = watch.trials
    return trial, got


@pytest.mark.timed
@pytest.mark.parametrize(
    ("group", "options"),
    [
        (GROUP, {"size": 4000, "pps": 200}),
        (GROUP6, {"size": 4000, "pps": 200}),
        (GROUP, {"size": 1000, "batch": 20}),
        (GROUP6, {"size": 40, "batch": 10, "pps": 2000}),
    ],
    ids=["fragments", "fragments6", "gso", "gso6_packed"],
)
def test_counts_are_the_programs_own_under_loss_on_the_senders_link(impaired, group, options):
    for ends in (("tx", "p1"), ("p1", "p2")):
        impaired.impair(*ends, loss="10%", delay="5ms", one_way=True)
    trial, got = watched(impaired, group, **options)
    (rx,) = trial.receivers
    assert (trial.kind, trial.sent, trial.valid) == ("watched", 200, True), trial.warnings
    assert (trial.port, trial.payload_bytes, trial.ttl) == (5000, options["size"], 9)
    assert 0 < rx.lost == 200 - len(got) - rx.receiver_drops < 200
    assert (rx.duplicates, rx.reordered, rx.foreign, rx.ambiguous) == (0, 0, 0, 0)
    assert rx.latency_us.min >= 10_000
    assert ("configured_loss", "tx", "p1") in causes(trial)
    assert_accounted_for(trial)


def test_the_senders_link_may_be_impaired_in_the_middle_of_a_stream():
    with (
        Lab("chain_a") as lab,
        playing(lab["rx2"], GROUP) as got,
        lab.watch(GROUP) as watch,
        lab["tx"].popen(feed("send", GROUP, count=10_000, pps=2000)),
    ):
        time.sleep(0.5)
        lab.impair("tx", "p1", loss="10%")
    ((rx,),) = (trial.receivers for trial in watch.trials)
    assert (rx.sent, rx.duplicates, rx.foreign) == (10_000, 0, 0)
    assert 50 < rx.lost == 10_000 - len(got) - rx.receiver_drops


def test_no_packet_of_a_fast_stream_goes_unseen_as_its_link_is_first_impaired():
    # One that did would be in every other run.
    for _ in range(4):
        with (
            Lab("chain_a") as lab,
            lab.watch(GROUP) as watch,
            lab["tx"].popen(feed("send", GROUP, count=20_000, pps=20_000)),
        ):
            time.sleep(0.3)
            lab.impair("tx", "p1", loss="10%")
        assert [rx.sent for trial in watch.trials for rx in trial.receivers] == [20_000]


def test_gso_on_a_plain_link_and_beside_unicast(native):
    with native.background("iperf3 tx rx2 --udp --bitrate 1M"):
        trial, got = watched(native, size=1000, batch=20)
    assert (trial.sent, trial.receivers[0].received, "unwatched" in warning_codes(trial)) == (
        200,
        200,
        False,
    )
    assert len(got) + trial.receivers[0].receiver_drops == 200


def test_duplicates_are_the_programs_own(impaired):
    impaired.impair("tx", "p1", duplicate="20%")
    trial, got = watched(impaired)
    assert (trial.sent, trial.receivers[0].duplicates) == (200, len(got) - 200)
    assert len(got) > 200


@pytest.mark.timed
def test_a_program_may_run_before_and_after_the_watch(impaired):
    impaired.impair("p1", "p2", delay="100ms")
    with impaired["tx"].popen(feed("send", "224.1.2.3", count=30_000)) as sender:
        time.sleep(0.5)
        with impaired.watch("224.1.2.3") as watch:
            time.sleep(0.5)
        sender.kill()
    (trial,) = watch.trials
    assert 50 < trial.sent < 5000
    assert (trial.receivers[0].foreign, trial.receivers[0].late) == (0, 0)
    assert_delivered(trial)


def test_many_flows_each_get_a_trial(lab):
    groups = [f"239.2.0.{number}" for number in range(1, 5)]
    with (
        planted(
            lab["p1"],
            "ip daddr 239.2.0.2 udp dport 5003 drop",
            family="netdev",
            hook="ingress",
            device="p1-eth0",
        ),
        lab.watch(*groups) as watch,
    ):
        send(lab, *groups, ports=5, count=20, pps=50)
    lost = {
        (trial.group, trial.port): (trial.sent, trial.receivers[0].lost) for trial in watch.trials
    }
    whole = {(group, port): (20, 0) for group in groups for port in range(5000, 5005)}
    assert lost == whole | {("239.2.0.2", 5003): (20, 20)}
    assert_delivered(lab.measure(count=20))


@pytest.mark.timed
def test_heartbeats_are_told_apart_by_their_times(native):
    with planted(native["p2"], EVERY_TENTH, family="ip6"):
        trial, _ = watched(native, GROUP6, same=1000, count=16, pps=5)
    (rx,) = trial.receivers
    assert (rx.sent, rx.lost, rx.loss_periods) == (16, 2, 2)
    assert rx.ambiguous < 8
    assert rx.latency_us.p50 < 100_000


@pytest.mark.timed
def test_stuffing_is_counted_and_gets_no_timing_where_it_cannot_be_told_apart(native):
    with planted(native["p2"], EVERY_TENTH, family="ip6"):
        trial, got = watched(native, GROUP6, same=50, count=201, pps=2000)
    (rx,) = trial.receivers
    assert (rx.received, rx.lost, rx.duplicates, rx.uncountable) == (len(got), 20, 0, 0)
    assert rx.ambiguous > 100
    assert (rx.latency_us.p50, rx.jitter_us, rx.histogram.counts) == (None, None, [])
    assert "ambiguous" in warning_codes(trial)


def test_equal_packets_on_a_link_that_duplicates_cannot_be_counted():
    with Lab(with_ipv6(), duplicate="20%") as lab:
        trial, _ = watched(lab, GROUP6, same=50, count=201, pps=2000)
    (rx,) = trial.receivers
    assert (trial.valid, rx.sent + rx.uncountable, rx.lost) == (False, 201, 0)
    assert rx.uncountable > 100


@pytest.mark.parametrize("ends_early", [False, True])
def test_what_a_slow_program_drops_is_no_loss(lab, ends_early):
    with ExitStack() as stack:
        got = stack.enter_context(playing(lab["rx2"], GROUP, deaf=4))
        with lab.watch(GROUP) as watch:
            send(lab, GROUP, pps=2000)
            wait_for(
                lambda: (
                    " 00000000:00000000 "
                    in next(
                        row for row in lab["rx2"].read_net("udp").splitlines() if ":1388 " in row
                    )
                )
            )
            if ends_early:
                stack.close()
    (trial,) = watch.trials
    assert 100 < trial.receivers[0].receiver_drops == 200 - len(got)
    assert "slow_program" in warning_codes(trial)
    assert_delivered(trial)


def test_nothing_from_outside_the_watch_is_counted_at_other_hosts_or_sockets():
    with Lab(fork()) as lab, lab["tx"].popen(feed("send", "224.1.2.3", count=30_000)) as sender:
        with playing(lab["near"], "224.1.2.3", deaf=60), lab.watch() as watch:
            time.sleep(0.5)
        sender.kill()
    (trial,) = watch.trials
    assert (trial.unwanted()["idle"], trial.receiver("near").receiver_drops) == (trial.sent, None)
    assert "slow_program" in warning_codes(trial)


def test_a_slow_program_on_a_peer_is_not_taken_for_its_relay():
    net = Topology("peers")
    net.chain(net.sender("tx"), net.router("p1"), net.receiver("rx", peer=True))
    net.impair("tx", "p1", loss="10%", one_way=True)
    with (
        Lab(net, "overlay") as lab,
        playing(lab["rx"], GROUP, port=5001, deaf=60),
        lab.watch(GROUP) as watch,
    ):
        send(lab, GROUP, ports=2)
    loss = {("configured_loss", "tx", "p1")}
    assert [causes(trial) for trial in watch.trials] == [loss | {("no_socket", "rx", None)}, loss]


def test_a_timed_leave_that_a_program_defeats_voids_the_trial():
    with Lab(with_events("chain_a", ("100ms", "leave", "rx2"))) as lab:
        trial, _ = watched(lab, "224.1.2.3", pps=200)
    assert (trial.valid, "still_member" in warning_codes(trial)) == (False, True)


def test_a_watcher_that_drops_voids_the_trial(native):
    def taps():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            own = Path(f"/proc/{native['rx2'].pid}/ns/net")
            with suppress(OSError):
                if path.read_bytes() == b"mcastperf\0tap\0" and path.with_name("ns").joinpath(
                    "net"
                ).samefile(own):
                    yield int(path.parent.name)

    with native.watch(GROUP) as watch:
        (tap,) = taps()
        os.kill(tap, signal.SIGSTOP)
        send(native, GROUP, size=60_000, count=1000, pps=2000)
        os.kill(tap, signal.SIGCONT)
    (trial,) = watch.trials
    assert (trial.valid, "watcher_drops" in warning_codes(trial)) == (False, True)


def test_a_ttl_of_1_and_a_group_that_nobody_named_are_told(native):
    with native.watch(GROUP, OTHER) as watch:
        send(native, GROUP, "239.9.9.9", ttl=1, count=20)
        with planted(native["p2"], EVERY_TENTH):
            send(native, OTHER, count=20)
        send(native, GROUP, node="rx2", count=5)
    low, other = watch.trials
    assert (losses(low), causes(low)) == ({"rx2": 20}, {("ttl", "p1", None)})
    assert "TTL of 1, which is a socket's default. To reach rx2 it takes 3" in str(low.warnings)
    assert (losses(other), causes(other)) == ({"rx2": 2}, {("firewall", "p2", None)})
    unnamed, backwards = (notice.message for notice in watch.notices)
    assert (
        "tx sent 20 packets to 239.9.9.9. That is not measured, because nobody named it" in unnamed
    )
    assert "rx2 sent 5 packets to 239.1.1.3" in backwards


@pytest.mark.timed
def test_what_cannot_be_watched_is_refused(native):
    for groups, words in (
        (["239.1.0.0/16"], "range"),
        (["10.0.0.1"], "not multicast"),
        (["224.0.0.9"], "link-local"),
    ):
        with pytest.raises(InputError, match=words):
            native.watch(*groups)
    with pytest.raises(InputError, match="no forwarder runs on tx"):
        native.kill("tx")
    with native.watch() as watch:
        for begin in (
            native.measure,
            native.watch().__enter__,
            lambda: native.benchmark("latency"),
            lambda: native.udp("tx", "rx2"),
        ):
            with pytest.raises(InputError, match="a watch is under way"):
                begin()
    assert (watch.trials, [notice.code for notice in watch.notices]) == ([], ["nothing_sent"])


def test_a_block_that_fails_leaves_the_lab_as_it_was(native):
    def state():
        return [
            native[name].run(argv).stdout
            for name in ("tx", "rx2", "p1")
            for argv in (
                ["ip", "-d", "link"],
                ["ls", "/run"],
                ["tc", "filter", "show", "dev", f"{name}-eth0", "egress"],
            )
        ]

    with native.watch():
        pass
    before = state()
    with pytest.raises(ZeroDivisionError), native.watch(GROUP):
        raise ZeroDivisionError
    assert state() == before
    assert not native["rx2"].is_member(GROUP)


@pytest.mark.timed
def test_kill_and_restart_are_events(lab):
    with lab.watch(GROUP) as watch, lab["tx"].popen(feed("send", GROUP, count=1000, pps=200)):
        time.sleep(1)
        lab.kill("p2")
        time.sleep(0.5)
        lab.restart("p2")
    (trial,) = watch.trials
    assert [event.kind for event in trial.events] == ["kill", "restart"]
    # A peer that has given up on p2 sends it nothing, so packets may be last seen at p1.
    assert causes(trial) - {("event", "p1", None)} == {("event", "p2", None)}
    assert_outage(trial, at_least="450ms", at_most="3.9s")
    assert trial.receivers[0].repair_s > 0


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["native", "overlay"])
def test_timed_events_run_during_each_watch(mode):
    events = (
        ("1s", "link_down", "p1", "p2"),
        ("1.5s", "link_up", "p1", "p2"),
        ("3s", "leave", "rx2"),
        ("60s", "join", "rx2"),
    )
    with Lab(with_events("chain_a", *events), mode, out="run") as lab:
        for _ in range(2):
            with lab.watch() as watch:
                send(lab, "224.1.2.3", count=800, pps=200)
            (trial,) = watch.trials
            (rx,), (down, up, leave) = trial.receivers, trial.events
            assert down.at_s + trial.began_s == pytest.approx(1, abs=0.3)
            assert rx.outages[0].start_s == pytest.approx(down.at_s, abs=0.3)
            assert rx.outages[0].duration_s == pytest.approx(up.at_s - down.at_s, abs=0.4)
            assert rx.sent == pytest.approx(200 * leave.at_s, abs=60)
            assert warning_codes(trial) & {"events_not_reached", "still_member"} == {
                "events_not_reached"
            }
            assert_accounted_for(trial)
    stored = Results.read("run").trials
    assert (stored[1], [each.repeat for each in stored]) == (trial, [0, 1])
    assert recorded_seqs(Path("run", trial.records)) == list(range(800))


@pytest.mark.timed
def test_an_outage_lasts_as_long_as_the_program_took_over_it(native):
    with (
        planted(native["p2"], "udp dport 5000 numgen inc mod 999 { 98-102 } drop"),
        native.watch(GROUP) as watch,
    ):
        send(native, GROUP, count=100, pps=5000)
        time.sleep(1)
        send(native, GROUP, count=100, pps=5000)
    (trial,) = watch.trials
    assert losses(trial) == {"rx2": 5}
    assert trial.receivers[0].longest_outage_s > 1


@pytest.mark.timed
@pytest.mark.parametrize("groups", [(GROUP, OTHER), (GROUP6, "ff0e::2")], ids=["igmp", "mld"])
def test_without_joining_a_players_own_joins_and_leaves_are_measured(lab, groups):
    with (
        lab.watch(*groups, join=False) as watch,
        lab["tx"].popen(feed("send", *groups, count=1000, pps=200)),
    ):
        assert not lab["rx2"].is_member(groups[0])
        time.sleep(1)
        with playing(lab["rx2"], *groups, stay=1) as got:
            time.sleep(2.2)
    for trial in watch.trials:
        join, leave = trial.events
        assert (join.kind, leave.kind, trial.sent, trial.joined) == ("join", "leave", 1000, False)
        assert leave.at_s - join.at_s == pytest.approx(1, abs=0.3)
        assert trial.receivers[0].sent == pytest.approx(200, abs=60)
        assert trial.receivers[0].lost == trial.receivers[0].join_lost
    first, second = (trial.receivers[0] for trial in watch.trials)
    assert first.received + second.received == pytest.approx(len(got), abs=40)
    assert (first.unwanted > 700) == (lab.plan.mode == "native")
    (change,) = watch.trials[1].channel_changes.changes
    assert (change.left, change.joined, watch.trials[0].channel_changes) == (*groups, None)


def test_a_flow_that_nobody_joined_is_owed_to_nobody(native):
    with native.watch(GROUP, join=False) as watch:
        send(native, GROUP, count=20)
    (trial,) = watch.trials
    assert (trial.receivers[0].sent, trial.receivers[0].unwanted) == (0, 20)
    assert "no_member" in warning_codes(trial)


def fork():
    net = Topology("fork")
    router = net.router("p1")
    net.link(net.sender("tx"), router)
    net.link(router, net.receiver("near"))
    net.link(router, net.receiver("far"), delay="20ms", loss="10%")
    net.link(router, net.host("idle"))
    return net


@pytest.mark.timed
@pytest.mark.parametrize("out", [None, "run"])
def test_delivery_spread(out):
    with Lab(fork(), out=out) as lab:
        with lab.watch() as watch:
            send(lab, "224.1.2.3")
        trials = [lab.measure(count=200), *watch.trials]
    for trial in trials:
        spread, far = trial.delivery_spread_us, trial.receiver("far")
        assert spread.count == far.received < 200
        assert spread.p50 == pytest.approx(20_000, abs=5000)
        assert trial.unwanted() == {"idle": 200, "near": 0, "far": 0}
        if out:
            again = json.loads(analyze(Path(out, far.records), "--sent=200").stdout)
            assert (again["lost"], again["latency_us"]) == (far.lost, far.latency_us.model_dump())


@pytest.mark.real_kernel
@pytest.mark.parametrize("router", ["smcroute", "pimd"])
def test_with_the_kernels_own_routing_and_netem(router):
    net = load("chain_a")
    net.impair("tx", "p1", loss="20%", one_way=True)
    with Lab(net, router=router, impairer="netem") as lab:
        trial, got = watched(lab, count=100, pps=50, size=500, batch=5)
    (rx,) = trial.receivers
    assert (trial.sent, rx.received, rx.duplicates) == (
        100,
        len(set(got)),
        len(got) - len(set(got)),
    )
    assert causes(trial) == {("configured_loss", "tx", "p1")}


@pytest.mark.timed
@pytest.mark.parametrize(
    ("options", "sizes", "loss"),
    [
        ({}, [1472], 0.19),
        ({}, [100, 1316], 0.1),
        ({}, [100, 1472], None),
        ({"recover": "10ms"}, [100], None),
    ],
    ids=["two_pieces", "one_piece", "either", "recovered"],
)
def test_a_flows_expected_loss_in_the_overlay_is_right_or_absent(options, sizes, loss):
    with (
        Lab("chain_a", "overlay", loss="10%", delay="20ms", **options) as lab,
        lab.watch(GROUP) as watch,
    ):
        for size in sizes:
            send(lab, GROUP, size=size, count=20)
    expected = watch.trials[0].receivers[0].expected
    assert (expected.loss, bool(expected.note)) == (pytest.approx(loss), loss is None)
