"""The Lab API."""

import signal
import subprocess

import pytest
from helpers import PPS, stored

from mcastlab import InputError, Lab, LabError, Results


@pytest.fixture(scope="module")
def lab():
    with Lab("tree_e", "overlay") as lab:
        yield lab


def test_run_is_like_subprocess_run(lab, tmp_path):
    done = lab["rx6"].run(["sh", "-c", "cat; pwd; echo oops >&2; exit 7"], input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, f"in\n{tmp_path}\n", "oops\n")
    assert lab["rx6"].run(["echo", "$HOME; `id` *"]).stdout == "$HOME; `id` *\n"
    assert lab["rx6"].run(["echo"], text=False).stdout == b"\n"
    with pytest.raises(subprocess.CalledProcessError):
        lab["rx6"].run(["false"], check=True)
    with pytest.raises(subprocess.TimeoutExpired):
        lab["rx6"].run(["sleep", "600"], timeout=0.1)
    with pytest.raises(FileNotFoundError):
        lab["rx6"].run(["no-such-program"])


def test_popen_gives_the_real_process(lab):
    argv = ["sh", "-c", "echo $WORD; exec sleep 600"]
    with lab["rx6"].popen(argv, stdout=subprocess.PIPE, env={"WORD": "hi"}, cwd="/") as process:
        assert process.stdout.readline() == b"hi\n"
        process.terminate()
        assert process.wait(10) == -signal.SIGTERM


def test_nodes_have_their_own_run_and_see_only_the_labs_processes(lab):
    lab["p1"].run(["touch", "/run/mine"], check=True)
    assert [lab[name].run(["test", "-e", "/run/mine"]).returncode for name in ("p1", "p2")] == [
        0,
        1,
    ]
    assert "emulator/init.py" in lab["p1"].run(["cat", "/proc/1/cmdline"]).stdout


def test_mininet_scripts_work(lab):
    tx, rx6 = lab.mininet.get("tx", "rx6")
    assert rx6.IP() == lab["rx6"].address
    assert "1 received" in tx.cmd(f"ping -c1 -W5 {rx6.IP()}")
    assert rx6.MAC() in rx6.pexec(["ip", "link"])[0]
    assert len(lab.mininet.links) == 11


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda lab: lab["rx66"], "Did you mean rx6"),
        (lambda lab: lab.impair("p1", "p7", loss="1%"), "no link from p1 to p7"),
        (lambda lab: lab.impair("p1", "p2", loss=0.01), "percentage"),
        (lambda lab: lab.impair("p1", "p2", queue=5), "queue needs a rate"),
        (lambda lab: lab.measure(pps="fast"), "pps must be"),
        (lambda lab: lab.measure(sender="rx1"), "sender must be one of tx"),
        (lambda lab: lab.measure(group="239.9.9.9"), "group must be one of"),
        (lambda lab: Lab("tree_e", mode="magic"), "mode must be"),
        (lambda lab: Lab("tree_e", modes="native"), "'modes' is no"),
    ],
)
def test_bad_calls_name_their_cause(lab, call, words):
    with pytest.raises(InputError, match=words):
        call(lab)


def test_a_lab_with_a_folder_writes_a_whole_run(tmp_path):
    with Lab("chain_a", out="run") as lab:
        trials = [lab.measure(pps=PPS, count=20) for _ in range(2)]
        assert stored("run")["status"] == "running"
    assert [(trial.id, trial.repeat) for trial in trials] == [("0001", 0), ("0002", 1)]
    assert Results.read("run").trials == trials == lab.results.trials
    assert (tmp_path / "run" / "report.html").exists()


def test_a_probe_that_does_not_arrive_stops_the_lab_and_names_the_hop():
    with (
        pytest.raises(LabError, match=r"(?s)reached rx2.*p1→p2: configured loss"),
        Lab("chain_a", loss="100%"),
    ):
        pytest.fail("the lab started")
