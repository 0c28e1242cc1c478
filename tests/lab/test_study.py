"""Studies: repeated, resumed, and with background traffic."""

import signal
import subprocess
from pathlib import Path

import pandas
import pytest
from helpers import BIN, causes, cli, recorded_seqs, wait_for
from studying import ROWS, finished, write_study

from mcastlab import Results

pytestmark = pytest.mark.timed


def test_an_interrupted_study_resumes_and_measures_each_cell_once():
    study = write_study(
        f'topologies=["chain_a"], impairments=[{{}}, {{"delay": "3ms"}}], traffic={ROWS}, repeats=2'
    )
    for number, at_least in ((signal.SIGKILL, 3), (signal.SIGINT, 6)):
        with subprocess.Popen(
            [BIN / "mcastlab", "study", study, "--out", "run"], stdout=-1, stderr=-1, text=True
        ) as process:
            wait_for(lambda: len(finished()) >= at_least)  # noqa: B023
            process.send_signal(signal.SIGSTOP)
            assert "still running" in cli("study", study, "--resume", "run").stderr
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            output, _ = process.communicate()
    assert "--resume run" in output
    before = finished()
    done = cli("study", study, "--resume", "run")
    assert (done.returncode, "[16/16, 0 s left]" in done.stdout) == (0, True), done.stderr
    results = Results.read("run")
    assert finished()[: len(before)] == before
    assert (
        results.status,
        len({trial.cell for trial in results.trials}),
        len({trial.id for trial in results.trials}),
    ) == ("complete", 16, 16)
    assert len(results.plans) == 4
    for trial in results.trials:
        (receiver,) = trial.receivers
        assert len(recorded_seqs(Path("run", receiver.records))) == receiver.received == trial.count
        assert (receiver.latency_us.min > 3000) == bool(trial.impairments)
    assert len(pandas.read_csv("run/summary.csv")) == 16
    assert set(pandas.read_csv("run/tables/means.csv").trials) == {2}

    write_study(f'topologies=["chain_b"], traffic={ROWS}')
    assert "holds another study" in cli("study", study, "--resume", "run").stderr


def test_background_traffic_shares_the_links_only_while_its_block_lasts(start_lab):
    lab = start_lab("chain_a", rate="4mbit", queue=5)
    with lab.background("iperf3 tx rx2 --udp --bitrate 12M"):
        crowded = lab.measure(payload=1000, pps=200, count=300)
    assert crowded.background == ["iperf3 tx rx2 --udp --bitrate 12M"]
    assert crowded.receivers[0].lost > 10
    lab.impair("p1", "p2", queue=100)
    alone = lab.measure(payload=1000, pps=200, count=100)
    assert (alone.background, alone.receivers[0].lost) == ([], 0)


def test_repeats_lose_other_packets_and_a_seed_repeats_them_all_in_any_order():
    def arrivals(out, repeats):
        assert cli("study", study, "--seed", 7, "--repeats", repeats, "--out", out).returncode == 0
        return {
            trial.cell: frozenset(recorded_seqs(Path(out, trial.receivers[0].records)))
            for trial in Results.read(out).trials
        }

    study = write_study(
        'topologies="chain_a", impairments={"loss": "20%"}, overlay={"packing": False}, '
        'traffic={"payload": 32, "count": 100}'
    )
    whole = arrivals("whole", 2)
    assert len(set(whole.values())) == 4
    arrivals("in two parts", 1)
    assert arrivals("in two parts", 2) == whole


def test_a_trial_behind_background_traffic_is_waited_for(start_lab):
    lab = start_lab("chain_a")
    lab.impair("p1", "p2", rate="2mbit", queue=400, one_way=True)
    with lab.background("iperf3 tx rx2 --udp --bitrate 5M"):
        trial = lab.measure(payload=32, pps=20, count=30)
    (receiver,) = trial.receivers
    assert (receiver.late, receiver.latency_us.max > 1.2e6) == (0, True)
    assert {cause for cause, _, _ in causes(trial)} <= {"queue_overflow"}
