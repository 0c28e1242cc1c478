"""On a live network, each repeat plays its own draw of the churn."""

from pathlib import Path

import pandas
import pytest
from feeding import send
from helpers import cli

from mcastlab import Results, load
from mcastlab.plan.events import drawn_events

CHURNING = """
name: churning
senders: [tx]
routers: [p]
receivers: [a, b]
links: [[tx, p], [p, a], [p, b]]
churn: {present: 60ms, absent: 30ms, until: 400ms}
"""


def happened(trial):
    return [(event.node, event.kind) for event in trial.events]


def drawn(plan, name):
    return [(event.nodes[0], event.action) for event in drawn_events(plan, name)]


def test_the_repeats_of_a_resumed_run_differ_and_are_pooled_and_its_variants_agree():
    Path("t.yml").write_text(CHURNING)
    for repeats in ("1", "2"):
        flags = ["--out" if repeats == "1" else "--resume", "run", "--repeats", repeats]
        done = cli("run", "t.yml", "--pps", "200", "--duration", "500ms", *flags)
        assert done.returncode == 0, done.stderr
    results = Results.read("run")
    plan = results.plans["native"]
    assert drawn(plan, "0") != drawn(plan, "1")
    assert {(trial.mode, trial.repeat): happened(trial) for trial in results.trials} == {
        (mode, repeat): drawn(plan, str(repeat))
        for mode in ("native", "overlay")
        for repeat in (0, 1)
    }
    means = pandas.read_csv("run/tables/means.csv")
    assert (set(means.trials), set(means.conditions)) == ({2}, {"churn by leave"})


@pytest.mark.timed
def test_each_measurement_of_a_lab_draws_anew_even_after_an_empty_draw(start_lab):
    net = load("chain_a")
    net.churn(present="200ms", absent="50ms", until="200ms", seed=2)
    lab = start_lab(net)
    wanted = [drawn(lab.plan, name) for name in "012"]
    assert [bool(events) for events in wanted] == [False, True, True]
    trials = [lab.measure(pps=200, count=60) for _ in range(2)]
    with lab.watch() as watch:
        send(lab, lab.plan.groups[0])
    trials += watch.trials
    assert [happened(trial) for trial in trials] == wanted
    assert [(trial.repeat, trial.draw.name) for trial in trials] == [(0, "0"), (1, "1"), (0, "2")]
    assert trials[0].receivers[0].outage_s == 0
