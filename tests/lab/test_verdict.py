"""What a user names for a watch is measured, or fails by its name."""

import shlex
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from feeding import feed, playing, send
from helpers import cli, warning_codes, with_events

from mcastlab import Lab, Results, Topology, load
from mcastlab.results.parts import UNMEASURED
from mcastlab.testing import assert_delivered, assert_outage

GROUP, OTHER = "239.1.1.3", "239.1.1.4"
DDS = (
    "env CYCLONEDDS_URI=<General><MulticastTimeToLive>9</MulticastTimeToLive></General> ddsperf -u"
)


def app(node, *arguments, **options):
    return f"{node}: {shlex.join(feed(*arguments, **options))}"


def unmeasured(trials):
    (found,) = {
        frozenset((each.code, each.subject) for each in trial.warnings if each.code in UNMEASURED)
        for trial in trials
    }
    return found


@pytest.fixture(scope="module")
def lab():
    net = load("chain_a")
    net.link("p2", net.receiver("rx3"))
    net.link("p2", net.receiver("rx4"))
    net.link("p2", net.host("laptop"))
    net.link("p1", net.sender("spare"))
    with Lab(net, group=GROUP, retries=2) as running:
        assert running.results.retries == 2
        yield running


def test_a_dead_channel_and_a_viewer_without_a_picture_fail_the_command():
    net = "senders: [tx]\nrouters: [p]\nreceivers: [tv1, tv2, tv3]\nlinks: [[tx, p]]\n"
    Path("n.yml").write_text(net + "lans: {sw: [p, tv1, tv2, tv3]}\n")
    apps = app("tx", "send", GROUP), app("tv1", "play", GROUP), app("tv2", "play", "239.1.1.33")
    done = cli(
        *("run", "n.yml", "--mode=native", "--no-join", f"--watch={GROUP},{OTHER}"),
        *("--max-loss=0%", "--junit=junit.xml", "--out=run", *(f"--app={each}" for each in apps)),
    )
    results = Results.read("run")
    assert (done.returncode, results.verdict) == (1, "failed"), done.stdout + done.stderr
    verdict = "Failed: 1 of 3 threshold checks met, 2 not measured."
    assert (verdict in done.stdout, verdict in Path("run/report.html").read_text()) == (True, True)
    cases = ElementTree.parse("junit.xml").findall("*/testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "the lab ran": False,
        f"trial 0001, tx to {GROUP}:5000: loss at tv1": False,
        "trial 0001: loss at tv2": True,
        f"trial 0001: loss at {OTHER}": True,
    }


def test_a_program_that_sends_nothing_or_listens_at_another_port_is_named(lab):
    trials = lab.run_apps(
        *(app("rx2", "play", GROUP), app("rx3", "play", GROUP, port=5002)),
        *(app("tx", "send", GROUP), "spare: true"),
        *(app("rx4", "play", GROUP, deaf=60), app("laptop", "play", GROUP)),
    )
    assert unmeasured(trials) == {
        ("silent_sender", "spare"),
        ("idle_receiver", "rx3"),
        ("idle_receiver", "rx4"),
        ("unmeasured_host", "laptop"),
    }
    with pytest.raises(AssertionError, match="rx3: The program on rx3 got no packet"):
        assert_delivered(trials)


def test_flows_past_the_limit_other_protocols_and_unicast_are_named(lab):
    pgm = f"import socket as s; s.socket(2, 3, 113).sendto(bytes(3000), ('{OTHER}', 0))"
    with lab.watch(GROUP, OTHER) as watch:
        send(lab, GROUP, ports=257, count=1)
        lab["tx"].run([sys.executable, "-c", pgm], check=True)
        send(lab, lab["rx2"].address, count=7, size=5000)
        send(lab, lab["rx3"].address, count=3)
    wanted = {("flow_limit", "tx"), ("not_udp", OTHER), ("data_by_unicast", "tx")}
    assert (len(watch.trials), unmeasured(watch.trials)) == (256, wanted)
    said = " ".join(notice.message for notice in watch.notices)
    assert f"tx sent 1 packets of PGM to {OTHER}" in said
    assert "not measured: 7 packets to rx2." in said
    assert "tx also sent 3 packets to rx3 by unicast" in said


@pytest.mark.parametrize(
    ("readers", "faults"),
    [([], {("no_samples", "tx")}), (["rx2"], {("data_by_unicast", "tx")}), (["rx2", "rx3"], set())],
)
def test_dds_passes_only_where_its_samples_went_by_multicast(lab, readers, faults):
    trials = lab.run_apps(
        *(f"{name}: {DDS} sub" for name in readers),
        f"tx: {DDS} -D 1.5 -Qminmatch:{len(readers)} -Qinitwait:30 pub 30Hz",
        groups=["239.255.0.1"],
    )
    assert unmeasured(trials) == faults


def test_a_peers_own_tunnels_are_not_its_programs_unicast():
    net = Topology("peers")
    net.chain(
        net.sender("tx", peer=True), net.router("p", peer=False), net.receiver("rx", peer=True)
    )
    with Lab(net, "overlay") as lab, lab.watch(GROUP) as watch:
        send(lab, GROUP, count=50)
        send(lab, lab["rx"].address, count=3)
    assert [notice.message for notice in watch.notices] == [
        "tx also sent 3 packets to rx by unicast. That is not measured."
    ]
    assert_delivered(watch)


@pytest.mark.timed
def test_a_silence_is_told_and_a_failure_within_it_meets_no_bound(lab):
    with lab.watch(GROUP) as watch:
        send(lab, GROUP, count=50)
        started_s = time.monotonic()
        lab.link_down("p1", "p2")
        time.sleep(1)
        lab.link_up("p1", "p2")
        silent_s = time.monotonic() - started_s
        send(lab, GROUP, count=50)
    (trial,) = watch.trials
    longest = max(trial.silences, key=lambda silence: silence.duration_s)
    assert silent_s < longest.duration_s < trial.duration_s
    assert "source_silent" in warning_codes(trial)
    with pytest.raises(AssertionError, match=f"Nothing was sent to {GROUP} during an event"):
        assert_outage(trial, at_most="100ms")


@pytest.mark.timed
def test_a_side_flow_may_lose_its_only_packet_or_be_owed_to_nobody(lab):
    with (
        lab.watch(GROUP, join=False) as watch,
        playing(lab["rx2"], GROUP),
        lab["tx"].popen(feed("send", GROUP, count=800, pps=200)),
    ):
        time.sleep(0.7)
        lab.link_down("p1", "p2")
        send(lab, GROUP, port=5001, count=1)
        lab.link_up("p1", "p2")
    main, side = watch.trials
    assert (main.is_side_flow, side.is_side_flow) == (False, True)
    assert [(rx.sent, rx.lost) for rx in side.receivers] == [(1, 1), (0, 0), (0, 0)]
    assert_outage(watch, at_most="3s", receivers=["rx2"])


def test_a_failure_that_never_happened_meets_no_bound():
    with (
        Lab(with_events("chain_a", ("0s", "kill", "rx2"), ("60s", "link_down", "p1", "p2"))) as lab,
        lab.watch(GROUP) as watch,
    ):
        send(lab, GROUP, count=20)
    assert unmeasured(watch.trials) == {
        ("kill_without_effect", "rx2"),
        ("events_not_reached", "the timed events"),
    }
    with pytest.raises(AssertionError, match="The watch ended before the event"):
        assert_outage(watch, at_most="100ms")


@pytest.mark.timed
def test_a_channel_change_ends_with_the_groups_first_packet_on_any_port(lab):
    rare = feed("send", OTHER, port=4999, count=2, pps=0.25)
    with (
        lab.watch(GROUP, OTHER, join=False) as watch,
        lab["tx"].popen(rare),
        lab["tx"].popen(feed("send", GROUP, OTHER, count=800, pps=200)),
    ):
        time.sleep(0.5)
        with playing(lab["rx2"], GROUP, OTHER, stay=0.7):
            time.sleep(1.6)
    by_flow = {(trial.group, trial.port): trial.channel_changes for trial in watch.trials}
    (change,) = by_flow.pop((OTHER, 5000)).changes
    assert by_flow == {(GROUP, 5000): None, (OTHER, 4999): None}
    # The other port's next packet comes seconds later.
    assert (change.receiver, change.left, change.time_ms < 500) == ("rx2", GROUP, True)
