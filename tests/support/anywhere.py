"""What must hold in the emulator and on physical hosts alike. `mcastlab` runs the command on one."""

import subprocess
from pathlib import Path

import pytest
from delivery import seen_on_links
from helpers import SUDO_PATH, assert_accounted_for, causes, recorded_seqs

from mcastlab import Results

_WITH_EVENTS = """
from mcastlab import load
net = load("chain_a")
net.at("500ms", "link_down", "p1", "p2")
net.at("1s", "link_up", "p1", "p2")
net.at("2s", "kill", "p2")
net.at("2.5s", "restart", "p2")
"""


def _packets_in(capture, wanted):
    with capture.open("rb") as file:
        argv = ["tcpdump", "-nr", "-", wanted]
        listed = subprocess.run(argv, stdin=file, capture_output=True, env={"PATH": SUDO_PATH})
    return len(listed.stdout.splitlines())


def _assert_seen_on_the_chain(trial):
    """Whatever the events in between have cost, the first link and the last are known."""
    (receiver,), links = trial.receivers, seen_on_links(trial)
    assert receiver.path == ["tx", "p1", "p2", "rx2"]
    assert len(links) == 3
    assert (links["tx", "p1"], links["p2", "rx2"]) == ((trial.sent, 0), (receiver.received, 0))
    entered, lost = links["p1", "p2"]
    assert receiver.received <= entered - lost < trial.sent


def check_events_tests_and_captures(mcastlab):
    Path("net.py").write_text(_WITH_EVENTS)
    tests = ["udp tx rx2 --count 50", "http tx rx2 --count 5", "iperf3 tx rx2 -u -b 1M -t 1"]
    done = mcastlab(
        *("run", "net.py", "--pps", 200, "--duration", "7s", "--capture", "--out", "run"),
        *(f"--test={test}" for test in tests),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    trials = Results.read("run").trials
    assert [trial.mode for trial in trials] == ["native"] * 4 + ["overlay"] * 4
    for stream, udp, http, iperf3 in (trials[:4], trials[4:]):
        (receiver,) = stream.receivers
        times = {event.kind: event.at_s for event in stream.events}
        assert list(times) == ["link_down", "link_up", "kill", "restart"]
        assert 2 <= len(receiver.outages) <= 4
        cut = receiver.outages[0]
        assert cut.lost / 200 == pytest.approx(times["link_up"] - times["link_down"], abs=0.4)
        assert ("event", "p2", None) in causes(stream)
        assert_accounted_for(stream)
        _assert_seen_on_the_chain(stream)
        assert len(recorded_seqs(Path("run", receiver.records))) == receiver.received > 400

        assert (udp.receivers[0].received, http.cases[0].answered) == (50, 5)
        assert (iperf3.packets > 50, iperf3.lost) == (True, 0)
        captures = sorted(Path("run/captures", stream.plan).iterdir())
        assert [path.stem for path in captures] == ["p1--p2", "p2--rx2", "tx--p1"]
        assert _packets_in(captures[1], "udp port 7701") == receiver.received


def check_benchmarks(mcastlab):
    Path("net.py").write_text('from mcastlab import load\nnet = load("chain_a")\n')
    done = mcastlab(
        *("bench", "net.py", "--variant", "ours:overlay", "--only", "throughput,join_delay,groups"),
        *("--payload", 200, "--duration", "500ms", "--max-pps", 200, "--max-groups", 4),
        *("--min-pps", 10, "--junit", "junit.xml", "--out", "run"),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = Results.read("run")
    throughput, joins, groups = results.benchmarks
    assert 0 < throughput.metric("rate").value <= 200
    assert 0 < joins.metric("join delay", "rx2").value < 2000
    assert 500 < joins.metric("leave delay", "rx2").value < 6000
    assert groups.metric("capacity").value == 4
    assert [(check.metric, check.outcome) for check in results.checks] == [("pps", "met")]
    assert "throughput: pps at 200 B" in Path("junit.xml").read_text()


_WITH_TWO_CORES = """
from mcastlab import Topology
net = Topology("cores", routing="delay", timers="3s")
top, near, far, edge = map(net.router, ("top", "near", "far", "edge"))
net.link(net.sender("tx"), top)
net.chain(top, far, edge, cost=20)
net.chain(top, near, edge, cost=10, mtu=4000)
net.lan("sw", edge, net.receiver("rx"), net.host("idle"), snooping=True, querier=False)
net.at("1s", "link_down", near, edge)
"""


def write_two_cores():
    Path("cores.py").write_text(_WITH_TWO_CORES)


def check_routing(mcastlab):
    """Call `write_two_cores` first."""
    variants = ["--variant=model:native,reroute=200ms", "--variant=ospf:unicast,routing=ospf"]
    done = mcastlab("run", "cores.py", *variants, "--pps", 100, "--count", 600, "--out", "run")
    assert done.returncode == 0, done.stdout + done.stderr
    model, ospf = Results.read("run").trials
    for trial in (model, ospf):
        (receiver,) = trial.receivers
        assert (receiver.path[2], receiver.later_paths[-1][2]) == ("near", "far")
        assert receiver.lost < 400
        assert_accounted_for(trial)
    assert model.receivers[0].lost >= 15
    assert [trial.unwanted()["idle"] for trial in (model, ospf)] == [model.receivers[0].received, 0]


def check_users_programs(mcastlab):
    Path("net.py").write_text(_WITH_EVENTS)
    stream = "239.1.1.3:5000"
    sending = f"sh -c 'sleep 99 & mcastperf send {stream} --ttl 9 --pps 200 --count 1400'"
    done = mcastlab(
        *("run", "net.py", "--watch", "239.1.1.3", "--out", "run", "--app", f"tx: {sending}"),
        *("--app", f"rx2: mcastperf watch {stream} --json"),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    trials = Results.read("run").trials
    assert [(trial.mode, trial.sent) for trial in trials] == [("native", 1400), ("overlay", 1400)]
    for trial in trials:
        (receiver,) = trial.receivers
        said = Path("run/logs", trial.plan, "rx2.app2.log").read_text()
        assert f'"packets":{receiver.received},' in said
        assert len(recorded_seqs(Path("run", receiver.records))) == receiver.received > 400
        assert causes(trial) >= {("link_down", "p1", "p2"), ("event", "p2", None)}
        assert 0 < receiver.latency_us.p50 < 100_000
        assert_accounted_for(trial)
        _assert_seen_on_the_chain(trial)
    done = mcastlab("run", "net.py", "--mode", "overlay", "--app", "tx: no-such-program")
    assert (done.returncode, "no-such-program" in done.stderr) == (3, True), done.stderr
