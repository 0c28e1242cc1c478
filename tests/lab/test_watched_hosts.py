"""The receiving host in a watch: its filters, its sockets and its memberships."""

import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from feeding import feed, playing, send
from helpers import causes, planted, recorded_seqs, warning_codes

from mcastlab import Lab, Topology

GROUP, GROUP6, SPECIFIC = "239.1.1.3", "ff0e::1", "232.1.1.1"
EVERY_TENTH = "udp dport 5000 numgen inc mod 10 == 3 drop"


def home(*groups, **switch):
    net = Topology("home", groups=groups or [GROUP, GROUP6])
    net.link(net.sender("tx"), net.router("edge"))
    net.lan("sw", "edge", net.receiver("tv"), net.receiver("idle"), **switch)
    return net


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts") / "run"


@pytest.fixture(scope="module")
def lab(folder):
    with Lab(home(), out=folder) as running:
        yield running


def test_what_a_firewall_drops_is_lost_to_the_packet_with_or_without_a_program(lab, folder):
    with ExitStack() as stack:
        for name in ("tv", "idle"):
            for family in ("ip", "ip6"):
                stack.enter_context(planted(lab[name], EVERY_TENTH, family=family, hook="input"))
        got = stack.enter_context(playing(lab["tv"], GROUP, bound=GROUP))
        got6 = stack.enter_context(playing(lab["tv"], GROUP6, bound=GROUP6))
        with lab.watch() as watch:
            send(lab, GROUP, ports=2, count=100)
            send(lab, GROUP6, ports=2, count=30, size=2000, pps=100)
    first, first_spared, second, second_spared = watch.trials
    for trial, numbers in ((first, got), (second, got6)):
        assert (trial.valid, len(numbers)) == (True, trial.sent * 0.9), trial.warnings
        for receiver in trial.receivers:
            assert (receiver.lost, receiver.no_socket) == (trial.sent / 10, 0)
            assert [seq + 1 for seq in recorded_seqs(Path(folder, receiver.records))] == numbers
    for trial in (first_spared, second_spared):
        tv, idle = trial.receiver("tv"), trial.receiver("idle")
        assert (tv.lost, tv.no_socket, idle.lost, idle.no_socket) == (0, trial.sent, 0, 0)
        assert causes(trial) == {("no_socket", "tv", None)}
        assert (trial.diagnosis[0].receivers, "no_socket" in warning_codes(trial)) == ([], True)


def test_packets_before_a_program_opens_their_port_find_no_socket(lab):
    with playing(lab["tv"], GROUP, port=5002), lab.watch(GROUP) as watch:
        send(lab, GROUP, count=30)
        time.sleep(0.5)
        with playing(lab["tv"], GROUP) as got:
            send(lab, GROUP, count=50)
            time.sleep(0.2)
    (trial,) = watch.trials
    assert (trial.receiver("tv").no_socket, len(got), trial.receiver("tv").received) == (30, 50, 80)


@pytest.mark.parametrize(("group", "family"), [(GROUP, "ip"), (GROUP6, "ip6")])
def test_a_membership_of_which_no_report_tells_is_known_to_the_packet(lab, group, family):
    silence = "meta l4proto { igmp, ipv6-icmp } drop"
    with (
        planted(lab["tv"], silence, family=family, hook="output"),
        lab.watch(group, join=False) as watch,
        lab["tx"].popen(feed("send", group, count=600, pps=200)),
    ):
        time.sleep(0.5)
        with playing(lab["tv"], group, stay=0.5, stays_open=1) as got:
            time.sleep(1)
    (trial,) = watch.trials
    tv = trial.receiver("tv")
    assert [event.kind for event in trial.events] == ["join", "leave"]
    # A packet that the machine has held up makes those before the leave uncertain too.
    in_doubt = int(tv.latency_us.max / 1e6 * 200)
    assert (tv.lost, tv.no_socket) == (0, 0)
    assert tv.received == pytest.approx(len(got), abs=1 + in_doubt)
    assert tv.unwanted == pytest.approx(600 - len(got), abs=1)


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["native", "overlay"])
def test_the_labs_joins_outlast_a_programs_leave_and_give_it_no_packet(mode):
    groups = (GROUP, GROUP6, SPECIFIC)
    switch = {"fast_leave": True, "flood": False, "expiry": "4s", "querier": mode == "native"}
    with Lab(home(*groups, snooping=True, **switch), mode) as lab, ExitStack() as stack:
        strangers = [
            stack.enter_context(playing(lab["idle"], other, port=port))
            for other, port in (("239.9.9.9", 5000), ("ff0e::9", 5001))
        ]
        with lab.watch() as watch, ExitStack() as senders:
            for group, port in zip(groups, (5000, 5001, 5000), strict=True):
                senders.enter_context(lab["tx"].popen(feed("send", group, port=port, count=3000)))
            time.sleep(0.5)
            players = [
                stack.enter_context(playing(lab["tv"], group, port=port, stay=0.5, stays_open=1))
                for group, port in ((GROUP, 5000), (GROUP6, 5001))
            ]
        left = lab["sw"].run(["bridge", "mdb", "show"], check=True).stdout
    assert [(rx.received, rx.lost) for trial in watch.trials for rx in trial.receivers] == [
        (3000, 0)
    ] * 6
    assert strangers == [[], []]
    assert all(0 < len(got) < 1000 for got in players)
    assert not any(group in left for group in groups)


def test_an_expired_membership_is_named_though_the_player_has_ended():
    net = home(GROUP, snooping=True, querier=False, flood=False, expiry="4s")
    with (
        Lab(net) as lab,
        lab.watch(join=False) as watch,
        playing(lab["tv"], GROUP) as got,
    ):
        send(lab, GROUP, count=600, pps=100)
    (trial,) = watch.trials
    assert trial.receiver("tv").received == len(got) < 600
    assert causes(trial) == {("membership_expired", "sw", "tv")}
