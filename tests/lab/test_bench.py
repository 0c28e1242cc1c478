"""RFC 3918's benchmarks find the limits that were planted."""

import os
import resource
from contextlib import ExitStack

import pandas
import pytest
from browsing import show
from helpers import cli, planted

from mcastlab import Lab, Results, load
from mcastlab.measure.rfc3918.groups import consecutive

pytestmark = pytest.mark.timed

SHORT = {"payload": 1000, "duration": "500ms"}
# Whole frames of 1000 bytes of payload on a link of 4 Mbit/s.
CAPACITY = 4e6 / (8 * 1042)


def test_the_highest_rate_is_that_of_the_thinnest_link_although_its_queue_hides_loss(start_lab):
    net = load("tree:2,2")
    net.impair("p1", "p3", rate="4mbit")
    lab = start_lab(net)
    trial = lab.benchmark("throughput", **SHORT)
    assert 0.7 * CAPACITY < trial.metric("rate").value < 1.04 * CAPACITY
    assert {trial.step_of for trial in lab.results.trials[:-1]} == {"throughput"}
    assert trial.steps == [trial.id for trial in lab.results.trials[:-1]]
    # Half of all packets go to the group, and a quarter to that receiver by unicast.
    assert 0.7 < lab.benchmark("mixed", **SHORT).metric("rate").value * 0.75 / CAPACITY < 1.05


# It overflows the kernel's input queues, which all namespaces share.
@pytest.mark.alone
def test_a_rate_that_the_machine_or_the_search_limits_is_a_bound(start_lab):
    lab = start_lab("chain_a")
    capped = lab.benchmark("throughput", max_pps=300, **SHORT).metric("rate")
    assert (capped.value <= 300, capped.at_least) == (True, True)
    limited = lab.benchmark("throughput", payload=32, duration="100ms", max_pps=10_000_000).metric(
        "rate"
    )
    assert (limited.value < 5_000_000, limited.at_least) == (True, True)
    lab.impair("p1", "p2", loss="1%")
    lossy = lab.benchmark("throughput", **SHORT).metric("rate")
    assert (lossy.value, "set to lose 1 %" in lossy.reason) == (None, True)


@pytest.mark.parametrize("group", ["224.1.2.3", "ff3e::8000:1"])
def test_join_and_leave_delay_are_those_of_the_path(start_lab, group):
    net = load("tree:2,2")
    net.impair("p1", "p3", delay="150ms")
    trial = start_lab(net, "overlay", group=group).benchmark("join_delay", max_pps=400, **SHORT)
    for suffix in ("", " under load"):
        near, far = (trial.metric(f"join delay{suffix}", name).value for name in ("rx2", "rx3"))
        # The join goes up the slow link, and the first packet comes down it.
        assert 0 < near < 300 <= far < 2000
        assert all(
            500 < trial.metric(f"leave delay{suffix}", name).value < 6000 for name in ("rx2", "rx3")
        )
    assert trial.metric("load").value > 0


@pytest.mark.parametrize("mode", ["native", "overlay"])
def test_group_capacity_is_found_where_it_was_planted(start_lab, mode, monkeypatch):
    net = load("chain_a")
    net.groups = consecutive("239.1.0.0", 16)
    lab = start_lab(net, mode)
    trial = lab.benchmark("groups", max_groups=16, **SHORT)
    assert (trial.metric("capacity").value, trial.metric("capacity").at_least) == (16, True)
    steps = lab.results.trials[:-1]
    assert [(step.groups, step.receivers[0].received > 900) for step in steps] == [
        (1, True),
        (4, True),
        (16, True),
    ]
    if mode == "native":
        with planted(lab["p2"], "ip daddr 239.1.0.3-239.1.0.255 drop"):
            capacity = lab.benchmark("groups", max_groups=16, **SHORT).metric("capacity")
        assert (capacity.value, capacity.at_least) == (3, False)


@pytest.mark.alone
def test_the_command_measures_what_each_forwarder_can_have(browser):
    flags = [
        "--payload",
        200,
        "--duration",
        "300ms",
        "--max-pps",
        1000,
        "--max-groups",
        4,
        "--delay",
        "5ms",
    ]
    done = cli("bench", "tree_e", "--mode", "native,unicast", *flags, "--out", "run")
    assert done.returncode == 0, done.stderr
    found = {
        (benchmark.mode, benchmark.kind): benchmark for benchmark in Results.read("run").benchmarks
    }
    assert len(found) == 10
    assert "does not follow joins" in found["native", "join_delay"].metric("join delay").reason
    assert found["unicast", "groups"].metric("capacity").reason == "Unicast has no groups."
    spread = found["native", "latency"].metric("spread across receivers")
    assert 8000 < spread.value < 20_000
    assert "Unicast has no groups." in done.stdout
    sections = show(browser, "run/report.html")(".benchmark")
    assert (len(sections), "at least" in sections[0].text) == (5, True)
    assert set(pandas.read_csv("run/tables/benchmarks.csv").kind) == {kind for _, kind in found}


def test_no_search_is_reused_once_the_network_has_changed(start_lab):
    lab, settings = start_lab("chain_a"), {"max_pps": 200, "payload": 1000, "duration": "200ms"}
    assert lab.benchmark("throughput", **settings).metric("rate").value
    lab.impair("p1", "p2", loss="1%")
    assert lab.benchmark("latency", **settings).metric("mean latency under load").value is None
    lab.impair("p1", "p2", loss=None)
    searched = lab.benchmark("throughput", **settings)
    assert (bool(searched.steps), bool(lab.benchmark("throughput", **settings).steps)) == (
        True,
        True,
    )


def test_join_delay_works_with_descriptors_past_1023():
    with ExitStack() as files:
        files.callback(
            resource.setrlimit,
            resource.RLIMIT_NOFILE,
            limits := resource.getrlimit(resource.RLIMIT_NOFILE),
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        for _ in range(1024):
            files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        with Lab("chain_a", "overlay") as lab:
            trial = lab.benchmark("join_delay", max_pps=100, **SHORT)
    assert trial.metric("join delay").value > 0
