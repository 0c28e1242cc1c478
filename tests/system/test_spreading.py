"""A study on several machines, which namespaces with real sshd stand in for."""

from collections import Counter
from pathlib import Path

import plugins
import pytest
from helpers import planted, recorded_seqs, wait_for
from stand_ins import site
from studying import ROWS, finished, write_study

from mcastlab import Results


@pytest.mark.timeout(900)
def test_a_study_is_spread_over_machines_and_a_lost_ones_work_goes_to_another(tmp_path):
    study = write_study(f'topologies=["chain_a", "tree:2,2"], traffic={ROWS}, repeats=3')
    with site(tmp_path, {"one": {}, "two": {}}) as hosts:
        argv = hosts.mcastlab_argv("study", study, "--out", "run")
        with hosts["controller"].popen(
            argv, env=hosts.environment, stdout=-1, stderr=-1, text=True
        ) as process:
            wait_for(
                lambda: (
                    {trial["machine"] for trial in finished()} == {"one", "two"} or process.poll()
                ),
                400,
            )
            with planted(hosts["two"], "tcp dport 22 reject with tcp reset", hook="input"):
                output, errors = process.communicate(timeout=400)
        assert process.returncode == 0, output + errors
        assert hosts["one"].run(["ls", "/opt"]).stdout == ""
    assert "two is lost, and its work goes to another" in output
    results = Results.read("run")
    assert (
        len({trial.cell for trial in results.trials}),
        len(results.trials),
        set(results.machines),
    ) == (24, 24, {"one", "two"})
    batches = Counter((trial.topology, trial.repeat, trial.machine) for trial in results.trials)
    assert set(batches.values()) == {4}
    for trial in results.trials:
        assert all(
            len(recorded_seqs(Path("run", receiver.records))) == receiver.received == trial.count
            for receiver in trial.receivers
        )
    assert Path("run/report.html").exists()


def test_a_machine_gets_the_studys_plug_ins(tmp_path):
    plugins.write_files()
    kinds = ("installed", "file", "command")
    variants = {kind: {"mode": "overlay", **plugins.VARIANTS[kind]} for kind in kinds}
    traffic = [{"pps": 200, "count": 50}]
    study = write_study(f'topologies=["chain_a"], traffic={traffic}, variants={variants}')
    with site(tmp_path, {"one": {}}) as hosts:
        hosts.environment["PYTHONPATH"] = plugins.install_repeater(tmp_path)
        done = hosts.mcastlab("study", study, "--out", "run")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {
        (trial.machine, trial.forwarder, trial.receivers[0].received)
        for trial in Results.read("run").trials
    } == {("one", name, 50) for name in ("repeater", "tree", "meshd.py")}
