"""What `Lab.snapshot` finds, held against trials and against what was done to the network."""

import pickle
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import binomial_bounds, losses, relay_status, wait_for

from mcastlab import load

pytestmark = pytest.mark.timed


def paths(lab):
    return {path.receiver: path.nodes for path in lab.snapshot().paths}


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


def test_a_path_ends_with_a_link_or_a_forwarder_and_is_read_without_a_program(
    start_lab, monkeypatch
):
    lab = start_lab("tree_e", delay="1ms")
    whole = paths(lab)
    assert whole["rx4"] == ["tx", "p2", "p3", "p4", "rx4"]
    lab.kill("p5")
    lab["p1"].run(["ip", "link", "set", lab["p1"].interface("p2"), "down"], check=True)
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "Popen")
        assert paths(lab) == dict.fromkeys(whole) | {"rx4": whole["rx4"]}
    down = {(link.source, link.target) for link in lab.snapshot().links if link.down}
    assert (down, lab.snapshot().killed) == ({("p1", "p2"), ("p2", "p1")}, ["p5"])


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
            and {path.receiver: bool(path.nodes) for path in now.paths} == served
        )

    wait_for(is_repaired)
