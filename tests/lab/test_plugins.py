"""Forwarders from outside the package, on live networks."""

from pathlib import Path

import pandas
import plugins
import pytest
from helpers import cli, losses, with_events

from mcastlab import Lab, LabError, Results

SWEEP = """
topologies: "tree:2,2"
traffic: [{payload: 1000, pps: 200, count: 100}]
variants:
  one: {mode: overlay, forwarder: repeater}
  two: {mode: overlay, forwarder: repeater, copies: 2}
  four: {mode: overlay, forwarder: repeater, copies: 4}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return plugins.install_repeater(tmp_path_factory.mktemp("repeater"))


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", site, prepend=":")


def test_a_package_a_file_and_a_command_each_carry_the_stream():
    plugins.check_all_kinds(cli)
    by_package, by_file, _, by_command = Results.read("run").trials
    assert 100 <= by_file.counters["frames"] < 120
    assert by_file.receivers[0].link_stress == 1
    # The lab is not told that these two put several copies on the one link.
    for trial, copies in ((by_package, 2), (by_command, 3)):
        stress = {(link.source, link.target): link.copies for link in trial.link_stress}
        assert stress == {("tx", "p1"): 1, ("p1", "p2"): copies, ("p2", "rx2"): 1}
        assert trial.receivers[0].link_stress == copies


def test_a_packages_option_is_swept_its_counter_is_plotted_and_its_study_is_resumed(site):
    Path("sweep.yml").write_text(SWEEP)
    for repeats in (1, 2):
        done = cli("study", "sweep.yml", "--out=run", f"--repeats={repeats}")
        assert done.returncode == 0, done.stderr
    # Each packet goes from the root to the two other peers, once for each copy.
    sent = {1: 200, 2: 400, 4: 800}
    summary = pandas.read_csv("run/summary.csv")
    assert sorted(zip(summary.copies, summary.datagrams, strict=True)) == sorted(
        4 * [*sent.items()]
    )
    assert summary.tunnel.isna().all()
    # A report needs no plug-in.
    done = cli("report", "run", "--plot=datagrams:copies", env={"PATH": "/usr/bin"})
    assert done.returncode == 0, done.stderr
    means = pandas.read_csv("run/tables/means.csv").query("quantity == 'datagrams'")
    assert dict(zip(means.copies, means["mean"], strict=True)) == sent
    assert any("Datagrams sent" in path.read_text() for path in Path("run/figures").glob("*.svg"))

    with Path(site, "repeater/repeaterd.py").open("a") as daemon:
        daemon.write("# changed\n")
    done = cli("study", "sweep.yml", "--out=run", "--repeats=3")
    assert (done.returncode, "repeaterd.py, which the forwarder" in done.stderr) == (2, True)


def test_a_lab_that_stays_up_takes_a_packages_flag():
    flags = ["--variant=mine:overlay,forwarder=repeater", "--copies=3", "--out=run"]
    done = cli("up", "chain_a", "--name=plugged", *flags)
    assert done.returncode == 0, done.stderr
    try:
        with Lab.attach("plugged") as lab:
            trial = lab.measure(pps=200, count=50)
    finally:
        assert cli("down", "plugged").returncode == 0
    assert (losses(trial), trial.counters) == ({"rx2": 0}, {"datagrams": 150})


def test_a_commands_daemon_is_killed_and_restarted_and_its_end_fails_the_run():
    plugins.write_files()
    net = with_events("chain_a", ("300ms", "kill", "p2"))
    with Lab(net, "overlay", command=plugins.COMMAND, k=1) as lab:
        for _ in range(2):
            assert 20 < lab.measure(pps=200, count=200).receivers[0].received < 160
    for command, words in (
        ("false {tap}", "false ended with status 1"),
        ("meshd {tap}", "cannot start meshd"),
    ):
        with pytest.raises(LabError, match=words):
            Lab("chain_a", "overlay", command=command).start()
