"""A change to a live lab loses nothing itself, is whole or nothing, and is waited out."""

import io
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path

import pytest
from helpers import (
    PPS,
    assert_accounted_for,
    causes,
    losses,
    once_packets_flow,
    planted,
    wait_for,
    with_events,
)

from mcastlab import InputError, Lab, LabError, Topology
from mcastlab.forwarders.base import Forwarder
from mcastlab.live.server import Server

IMPAIRERS = ["userspace", pytest.param("netem", marks=pytest.mark.real_kernel)]
PORT = 5009


@contextmanager
def losing_nothing(lab):
    """A user's program sends throughout the block. nftables counts its packets at both ends."""
    rule, (receiver,) = f"udp dport {PORT} counter", lab.plan.named("receiver")
    send = f"mcastperf send {lab.plan.groups[0]}:{PORT} --ttl=9 --pps={2 * PPS} --duration=200s"
    with planted(lab["tx"], rule, hook="output") as sent, planted(lab[receiver], rule) as arrived:
        with lab["tx"].popen(send.split(), stdout=subprocess.DEVNULL) as sender:
            try:
                wait_for(lambda: arrived()[0])
                yield
                assert sender.poll() is None
            finally:
                sender.kill()
        with suppress(AssertionError):
            wait_for(lambda: arrived() == sent(), 10)
        assert arrived() == sent()


def devices(lab):
    return [
        sorted(path.name for path in lab[name].path("/sys/class/net").iterdir())
        for name in lab.plan.nodes
    ]


def least_latency_ms(lab):
    (receiver,) = lab.measure(pps=200, count=20).receivers
    assert receiver.lost == 0
    return receiver.latency_us.min / 1000


@pytest.mark.timed
@pytest.mark.parametrize("impairer", IMPAIRERS)
def test_a_program_loses_nothing_as_links_are_impaired_changed_and_cleared(impairer):
    net = Topology("row")
    tx, rx, (p1, p2) = net.sender("tx"), net.receiver("rx"), map(net.router, ("p1", "p2"))
    net.link(tx, p1)
    net.link(p1, p2, delay="1ms", rate="100mbit")
    net.link(p2, rx)
    links = [("tx", "p1"), ("p1", "p2"), ("p2", "rx")]
    with Lab(net, impairer=impairer) as lab:
        with losing_nothing(lab):
            for settings in (
                {"delay": "20ms"},
                {"delay": "2ms", "rate": "50mbit", "queue": 50_000},
                {"delay": None, "rate": None, "queue": None},
            ):
                for link in links:
                    lab.impair(*link, **settings)
                if settings["delay"] == "20ms":
                    assert least_latency_ms(lab) >= 60
            # A trial begins by removing what the impairments needed.
            assert least_latency_ms(lab) < 6
        ports = [[port.name for port in node.interfaces] for node in lab.plan.nodes.values()]
        assert [[name for name in names if "sink" not in name] for names in devices(lab)] == [
            ["lo", *names] for names in ports
        ]


@pytest.mark.parametrize("impairer", IMPAIRERS)
def test_a_program_loses_nothing_to_its_first_watch(impairer):
    with Lab("chain:1", impairer=impairer) as lab, losing_nothing(lab):
        with lab.watch() as watch:
            time.sleep(0.2)
            lab.impair("tx", "p1", delay="1ms")
            time.sleep(0.2)
        (trial,) = (each for each in watch.trials if each.port == PORT)
    assert (trial.receivers[0].lost, trial.receivers[0].duplicates) == (0, 0)


@pytest.mark.parametrize("impairer", IMPAIRERS)
def test_the_first_packet_each_way_crosses_a_link_that_has_come_back(impairer):
    net = Topology("lan")
    tx, router, rx = net.sender("tx"), net.router("p1"), net.receiver("rx")
    net.link(tx, router)
    net.lan("sw", router, rx)
    with Lab(net, impairer=impairer, group="ff0e::7") as lab:
        addresses = lab.plan.nodes["rx"].addresses.each()
        for link, address in zip((("tx", "p1"), ("sw", "rx")), addresses, strict=True):
            lab.impair(*link, delay="1ms")
            lab.link_down(*link)
            lab.link_up(*link)
            assert lab["tx"].run(["ping", "-c1", "-W5", address]).returncode == 0
        assert losses(lab.measure(pps=200, count=20)) == {"rx": 0}


@pytest.fixture
def breaking(monkeypatch, tmp_path):
    """Makes a program fail within a block, whenever its arguments or its input hold a word."""
    (folder := tmp_path / "broken").mkdir()
    real = {program: shutil.which(program) for program in ("ip", "tc", "nft")}
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    @contextmanager
    def broken(program, word):
        (folder / program).write_text(
            f'#!/bin/sh\ninput=$(cat)\ncase "$* $input" in *"{word}"*) exit 1 ;; esac\n'
            f'echo "$input" | {real[program]} "$@"\n'
        )
        (folder / program).chmod(0o755)
        with pytest.raises(LabError, match="ended with status 1"):
            yield
        (folder / program).unlink()

    return broken


@pytest.mark.timed
@pytest.mark.parametrize("impairer", IMPAIRERS)
def test_a_change_that_fails_half_way_changes_nothing_and_works_later(breaking, impairer):
    with Lab("chain:2", impairer=impairer, router="nftables") as lab:
        far, before = lab["p2"].interface("p1"), devices(lab)
        with breaking("tc", f"filter add dev {far}"):
            lab.impair("p1", "p2", delay="300ms")
        with breaking("ip", f"{far} down"):
            lab.link_down("p1", "p2")
        with breaking("nft", "delete"):
            lab.kill("p1")
        assert least_latency_ms(lab) < 300
        assert (devices(lab), lab.context.links.interventions) == (before, [])
        assert (lab.results.trials[-1].impairments, lab.results.trials[-1].killed) == ([], [])

        lab.link_down("p1", "p2")
        lab.kill("p1")
        with breaking("ip", f"{far} up"):
            lab.link_up("p1", "p2")
        with breaking("nft", "-f"):
            lab.restart("p1")
        assert lab["p1"].run(["ip", "link", "show", "up", lab["p1"].interface("p2")]).stdout == ""
        assert lab.context.network.killed == ["p1"]
        lab.link_up("p1", "p2")
        lab.restart("p1")
        lab.impair("p1", "p2", delay="300ms")
        assert least_latency_ms(lab) >= 300


@pytest.mark.timed
def test_a_full_disk_stops_no_change_and_its_log_catches_up(tmp_path):
    with Lab("chain:2", impairer="userspace", out="run") as lab:
        node, log = lab["p2"], lab["p2"].log
        with Path("/dev/full").open("wb", buffering=0) as node.log:
            lab.impair("p1", "p2", delay="30ms")
            lab.link_down("p1", "p2")
            lab.link_up("p1", "p2")
            lab.restart("p2")
        node.log = log
        assert least_latency_ms(lab) >= 30
        lab.impair("p1", "p2", delay=None)
    assert "delay 30 ms" in (tmp_path / "run/logs/native/p2.log").read_text()


def test_a_lab_that_stays_up_tells_its_client_what_a_full_disk_keeps_from_its_log():
    told = []
    full = io.TextIOWrapper(io.FileIO("/dev/full", "w"), write_through=True)
    with full, redirect_stderr(full):
        Server(lambda *reply: told.append(reply)).announce("a substitute")
    assert told == [("notice", "a substitute")]


@pytest.mark.timed
def test_a_dead_mcastwire_is_replaced_by_the_next_change_to_its_link():
    with Lab("chain:2", impairer="userspace", delay="5ms") as lab:
        for delay, least_ms in (("30ms", 30), (None, 0)):
            (wire,) = (daemon for daemon in lab["p1"].daemons if daemon.name == "mcastwire")
            wire.process.kill()
            wire.process.wait()
            with pytest.raises(LabError, match=r"dead daemon: mcastwire.*impair or clear its link"):
                lab.measure(count=10)
            lab.impair("p1", "p2", delay=delay)
            assert least_ms <= least_latency_ms(lab) < least_ms + 30


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "overlay"},
        {"mode": "overlay", "tree": "measured"},
        pytest.param({"router": "smcroute"}, marks=pytest.mark.real_kernel),
    ],
    ids=["fixed", "measured", "smcroute"],
)
def test_once_settled_after_a_restart_a_program_loses_nothing(options):
    with Lab("chain:3", **options) as lab:
        lab.kill("p2")
        # It waits only for what can come back.
        lab.settle()
        lab.restart("p2")
        lab.settle()
        with losing_nothing(lab):
            time.sleep(0.3)


def test_a_trial_waits_for_tunnels_to_come_back_and_blames_no_change_for_a_firewall():
    with Lab("chain:2", "overlay", tunnel="tcp") as lab:
        lab.restart("p1")
        assert losses(lab.measure(pps=200, count=40)) == {"rx2": 0}
        # Just short of the tunnel's timeout, while TCP backs off.
        lab.link_down("p1", "p2")
        time.sleep(1.1)
        lab.link_up("p1", "p2")
        assert losses(lab.measure(pps=200, count=200)) == {"rx2": 0}

        lab.restart("p2")
        with planted(lab["rx2"], "udp dport 7701 numgen inc mod 2 == 0 drop"):
            assert causes(lab.measure(pps=200, count=40)) == {("firewall", "rx2", None)}


def test_settle_says_where_packets_stop_if_they_do_not_come_back(start_lab):
    lab = start_lab("chain:2")
    lab.link_down("p1", "p2")
    lab.link_up("p1", "p2")
    with planted(lab["p2"], "udp dport 7700 drop"), pytest.raises(LabError, match="p2: a firewall"):
        lab.settle()
    lab.settle()


@pytest.mark.timed
def test_each_trial_begins_with_its_tunnels_back_from_the_last_ones_events(start_lab):
    net = with_events("chain:2", ("500ms", "link_down", "p1", "p2"))
    lab = start_lab(net, "overlay", tunnel="tcp")
    for _ in range(2):
        trial = lab.measure(pps=100, duration="1s")
        assert [outage.start_s > 0.3 for outage in trial.receivers[0].outages] == [True]
        assert causes(trial) == {("link_down", "p1", "p2")}


def test_a_link_that_comes_up_during_a_trial_is_named_for_what_it_cost(start_lab):
    lab = start_lab("chain:2")
    lab.link_down("p1", "p2")
    with once_packets_flow(lab, lambda: lab.link_up("p1", "p2"), receiver="p1"):
        trial = lab.measure(pps=200, count=400)
    assert causes(trial) == {("link_down", "p1", "p2")}
    assert_accounted_for(trial)


@pytest.mark.timed
def test_cpu_time_per_packet_is_unknown_only_behind_an_impairer():
    net = Topology("spur")
    router = net.router("p1")
    net.chain(net.sender("tx"), router, net.receiver("rx"))
    net.link(router, net.router("aside"), delay="1ms")
    with Lab(net) as lab:
        plain = lab.measure(count=50).cpu
        lab.impair("p1", "rx", delay="1ms")
        delayed = lab.measure(count=50).cpu
    assert (plain.per_packet_us > 0, plain.per_packet_note) == (True, None)
    assert (delayed.per_packet_us, "impairer" in delayed.per_packet_note) == (None, True)


def test_a_measured_tree_that_the_forwarder_cannot_report_is_refused_before_the_start():
    mute = Forwarder(name="mute", mode="overlay", setup=lambda plan, node: None)
    with pytest.raises(InputError, match=r"mute cannot run .* cannot read a tree that it forms"):
        Lab("chain:2", "overlay", forwarder=mute, tree="measured")
