"""What run, study and bench share: variants, repeats, resuming, thresholds, and trying again."""

from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pandas
import pytest
from helpers import cli, recorded_seqs, stored
from studying import write_study

from mcastlab import Lab, Results
from mcastlab.system import cpu_clocks

VARIANTS = ["--variant", "clean:native", "--variant", "lossy:native,loss=50%"]


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("run chain_a --pps 200 --count 100", "multicast"),
        ("study s.py", "multicast"),
        ("bench chain_a --only groups --max-groups 1 --duration 200ms --tolerance 90%", "groups"),
    ],
)
def test_each_command_repeats_resumes_and_holds_thresholds(command, kind):
    write_study('topologies="chain_a", traffic={"pps": 200, "count": 100}')
    argv = [*command.split(), *VARIANTS]
    done = cli(*argv, "--out", "run")
    assert done.returncode == 0, done.stderr
    before = stored("run")["trials"]

    more = ["--resume", "run", "--repeats", 2, "--max-loss", "10%", "--junit", "junit.xml"]
    done = cli(*argv, *more)
    assert done.returncode == 1, done.stdout + done.stderr
    assert stored("run")["trials"][: len(before)] == before
    results = Results.read("run")
    trials = {trial.id: trial for trial in results.trials if trial.kind == kind}
    assert sorted((trial.variant, trial.repeat) for trial in trials.values()) == [
        (variant, repeat) for variant in ("clean", "lossy") for repeat in (0, 1)
    ]
    assert {check.trial for check in results.checks} == set(trials)
    for check in results.checks:
        assert check.outcome == ("missed" if trials[check.trial].variant == "lossy" else "met")
    (suite,) = ElementTree.parse("junit.xml").getroot()
    assert int(suite.get("failures")) >= 2

    other = cli(*command.split(), "--variant", "clean:unicast", "--resume", "run")
    assert (other.returncode, "holds another" in other.stderr) == (2, True), other.stderr


def test_a_cell_that_was_cut_off_is_set_aside_and_measured_whole():
    argv = ["run", "chain_a", "--mode", "unicast", "--test", "udp tx rx2 --count 20"]
    assert cli(*argv, "--out", "run").returncode == 0
    cut = Results.read("run")
    cut.open_cell, cut.status = cut.trials[-1].cell, "running"
    Path("run/results.json").write_text(cut.to_json())
    assert cli(*argv, "--resume", "run").returncode == 0
    results = Results.read("run")
    assert [trial.id for trial in results.trials] == [trial.id for trial in cut.trials]
    assert [trial.id for trial in results.superseded] == [f"{cut.trials[-1].id}.1"]


def measure_while_paused(monkeypatch, retries, **traffic):
    """No test can make a hypervisor pause, so this plants the kernel's count."""
    ticks, notices = count(), []
    monkeypatch.setattr(cpu_clocks, "stolen_s", lambda cpus: {0: next(ticks) / 10})
    with Lab("chain_a", "unicast", retries=retries, out="run", announce=notices.append) as lab:
        return lab.measure(**traffic), notices


def test_a_spoiled_trial_is_tried_again_a_stated_number_of_times_and_all_are_kept(monkeypatch):
    trial, notices = measure_while_paused(monkeypatch, 2, pps=5_000_000, count=20_000)
    results = Results.read("run")
    assert (results.trials, trial.attempt, trial.valid) == ([trial], 3, False)
    assert [(old.id, old.attempt) for old in results.superseded] == [("0001.1", 1), ("0001.2", 2)]
    assert [notice.partition(":")[0] for notice in notices] == [
        f"Trial 0001 is tried again ({number} of 2)" for number in (1, 2)
    ]
    for attempt in (*results.superseded, trial):
        (receiver,) = attempt.receivers
        assert (attempt.repeat, "hypervisor" in attempt.spoiled_by) == (0, True)
        assert receiver.records.startswith(f"records/{attempt.id}-")
        assert len(recorded_seqs(Path("run", receiver.records))) == receiver.received
    assert list(pandas.read_csv("run/summary.csv").trial) == [1]
    assert "tried again" in Path("run/report.html").read_text()
