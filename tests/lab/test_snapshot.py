"""What `Lab.snapshot` finds, held against trials and against what was done to the network."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from background_tester import running, sending
from helpers import binomial_bounds, losses, relay_status, wait_for

from mcastlab import load
from mcastlab.measure.observe import live_flows

pytestmark = pytest.mark.timed


def paths(snapshot):
    return {path.receiver: path.nodes for path in snapshot.paths}


def test_snapshots_in_a_trial_agree_with_it_and_leave_its_counts_alone(start_lab):
    lab = start_lab("tree_e")
    lab.impair("p3", "p4", loss="30%", one_way=True)
    first, taken, ended = lab.snapshot(), [], threading.Event()
    assert (first.interval_s, first.link("p3", "p4").rate) == (None, None)
    assert (first.receiver("rx4").rate, first.receiver("rx4").latest_trial) == (None, None)

    def keep_looking():
        while not ended.wait(0.05):
            taken.append(lab.snapshot())

    with ThreadPoolExecutor(2) as threads:
        looking = [threads.submit(keep_looking) for _ in range(2)]
        try:
            trial = lab.measure(pps=500, count=1000)
        finally:
            ended.set()
    assert [each.result() for each in looking] == [None, None]
    last, lost = lab.snapshot(), trial.receiver("rx4").lost
    least, most = binomial_bounds(1000, 0.3)
    assert least < lost < most
    assert losses(trial) == {"rx1": 0, "rx4": lost, "rx6": 0, "rx7": 0}
    for ends, frames in ((("p2", "p3"), 1000), (("p3", "p4"), 1000 - lost), (("p3", "p2"), 0)):
        assert last.link(*ends).frames - first.link(*ends).frames == frames
    latest = last.receiver("rx4").latest_trial
    assert (latest.id, latest.lost, latest.latency_us) == (
        trial.id,
        lost,
        trial.receiver("rx4").latency_us,
    )
    with_loss = (each for each in taken if each.link("p3", "p4").loss is not None)
    busiest = max(with_loss, key=lambda each: each.interval_s * each.link("p2", "p3").rate.pps)
    assert 0.05 < busiest.link("p3", "p4").loss < 0.7
    assert (busiest.link("p3", "p5").loss, busiest.link("p5", "p3").loss) == (0, None)
    for rate, size in ((busiest.link("p2", "p3").rate, 554), (busiest.receiver("rx1").rate, 540)):
        assert 10 < rate.pps < 2000
        assert rate.bps / rate.pps == pytest.approx(8 * size, rel=0.05)
    assert pickle.loads(pickle.dumps(last)) == last.model_validate_json(last.model_dump_json())


def test_flows_are_seen_by_group_and_only_while_somebody_asks(start_lab, monkeypatch):
    net = load("tree_e")
    net.groups = ["239.1.1.1", "ff3e::2"]
    lab = start_lab(net, delay="1ms")
    lab.impair("p3", "p4", loss="100%", one_way=True)
    first = lab.snapshot()
    assert (first.flows, first.paths[0].nodes, first.paths[0].note) == (
        None,
        None,
        first.flows_note,
    )
    assert wait_for(lambda: {path.note for path in lab.snapshot().paths} == {"Nothing was sent."})
    rates = {"239.1.1.1": 200, "ff3e::2": 50}
    with (
        sending(lab, "239.1.1.1:5000", 100),
        sending(lab, "239.1.1.1:5002", 100),
        sending(lab, "[ff3e::2]:5000", 50),
        running(lab["rx4"], "recv", "239.1.1.1:5000"),
        running(lab["rx6"], "recv", "239.9.9.9:5000"),
    ):

        def steady():
            now = lab.snapshot()
            found = {flow.group: flow.pps for flow in now.flows or ()}
            return found == pytest.approx(rates, rel=0.2) and now.members("239.9.9.9") and now

        now = wait_for(steady)
        assert (now.members("239.9.9.9"), "rx4" in now.members("239.1.1.1")) == (["rx6"], True)
        for flow in now.flows:
            assert flow.link("p2", "p3").rate.pps == flow.arriving_pps["rx7"] == flow.pps
            assert {(link.target, link.loss) for link in flow.links if link.loss} == {("p4", 1)}
            assert flow.arriving_pps["rx4"] == 0
        assert paths(now)["rx7"] == ["tx", "p2", "p3", "p5", "p7", "rx7"]
        assert {path.note for path in now.paths if path.receiver == "rx4"} == {
            "No packet reached it."
        }
        lab.kill("p5")
        lab["p1"].run(["ip", "link", "set", lab["p1"].interface("p2"), "down"], check=True)
        lab.impair("p3", "p4", loss="0%", one_way=True)
        left = dict.fromkeys(paths(now)) | {"rx4": ["tx", "p2", "p3", "p4", "rx4"]}
        wait_for(lambda: paths(lab.snapshot()) == left)
    down = {(link.source, link.target) for link in lab.snapshot().links if link.down}
    assert (down, lab.snapshot().killed) == ({("p1", "p2"), ("p2", "p1")}, ["p5"])
    monkeypatch.setattr(live_flows, "MOST_INTERVAL_S", 0.1)
    lab.snapshot()
    wait_for(lambda: not lab.context.has_captured_since(time.monotonic()))
    assert lab.snapshot().flows is None


def test_an_overlay_is_shown_with_the_tree_that_it_has_repaired(start_lab):
    net = load("failover")
    net.events.clear()
    lab = start_lab(net, "overlay", fanout=1)
    # The peers form a line, in an order of their own. Its second has two behind it.
    victim = next(name for name, parent in lab.snapshot().parents.items() if parent == "p1")
    lab.kill(victim)
    alive = {"p1", "p2", "p3", "p4"} - {victim}
    served = {f"rx{number}": f"p{number}" in alive for number in (2, 3)}

    def is_repaired():
        now = lab.snapshot()
        told = {name: relay_status(lab[name])["parent"] for name in alive}
        return (
            now.parents == {name: parent and parent["name"] for name, parent in told.items()}
            and victim not in now.parents.values()
            and {name: bool(nodes) for name, nodes in paths(now).items()} == served
        )

    with sending(lab, f"{lab.plan.groups[0]}:5000", 50):
        wait_for(is_repaired)
