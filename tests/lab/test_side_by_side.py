"""Variants side by side on live networks, and tinc among them."""

from pathlib import Path

import pandas
import pytest
from helpers import cli, losses, planted, with_events
from studying import write_study

from mcastlab import Lab, Results

FOUR = {
    "ip": "native",
    "udp": "overlay",
    "tcp": "overlay,tunnel=tcp",
    "tinc": "overlay,forwarder=tinc",
}


def test_one_report_holds_native_two_tunnels_and_tinc():
    flags = [f"--variant={name}:{rest}" for name, rest in FOUR.items()]
    done = cli("run", "tree:2,2", *flags, "--pps=200", "--count=200", "--capture", "--out=run")
    assert done.returncode == 0, done.stderr
    results = Results.read("run")
    assert [(trial.variant, trial.repeat, losses(trial)) for trial in results.trials] == [
        (name, 0, {"rx2": 0, "rx3": 0}) for name in FOUR
    ]
    assert [trial.overlay.tunnel for trial in results.trials[1:]] == ["udp", "tcp", "udp"]
    assert results.environment.versions["tincd"].startswith("1.")
    assert {path.name for path in Path("run/logs").iterdir()} == set(FOUR)
    for table in ("summary.csv", "tables/means.csv"):
        assert list(pandas.read_csv(f"run/{table}").variant.unique()) == list(FOUR)


@pytest.mark.parametrize(("tunnel", "lost"), [("udp", 20), ("tcp", 0)])
def test_tinc_uses_the_tunnel_that_was_asked_for_from_its_first_trial(tunnel, lost):
    with (
        Lab("chain_a", "overlay", forwarder="tinc", tunnel=tunnel) as lab,
        planted(lab["p2"], "udp dport 655 udp length > 1000 numgen inc mod 10 == 5 drop"),
    ):
        (receiver,) = lab.measure(payload=1200, pps=200, count=200).receivers
    assert (receiver.lost, receiver.duplicates) == (lost, 0)


def test_tinc_comes_back_after_a_kill():
    net = with_events("chain_b", ("300ms", "kill", "p3"))
    with Lab(net, "overlay", forwarder="tinc") as lab:
        for _ in range(2):
            (receiver,) = lab.measure(pps=200, count=200).receivers
            assert 20 < receiver.received < 160


def test_a_study_keeps_its_baseline_although_it_shuffles():
    variants = {"tcp": {"mode": "overlay", "tunnel": "tcp"}, "ip": {"mode": "native"}}
    traffic = {"pps": 200, "count": 100}
    study = write_study(f'topologies="chain_a", {traffic=}, {variants=}, repeats=2')
    assert cli("study", study, "--out=run").returncode == 0
    results = Results.read("run")
    assert results.named_variants == ["tcp", "ip"]
    assert sorted((trial.variant, trial.repeat, trial.plan) for trial in results.trials) == [
        (name, repeat, name) for name in ("ip", "tcp") for repeat in (0, 1)
    ]
