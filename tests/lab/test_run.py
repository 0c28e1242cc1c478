"""The command, as users type it."""

import csv
import os
import re
import resource
import subprocess
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import BIN, ROOT, SHORT, SUDO_PATH, cli, recorded_seqs, stored


@pytest.mark.parametrize("mode", ["overlay", "native"])
def test_the_signature_command_delivers_the_quick_profile(tmp_path, mode):
    argv = ["python", ROOT / "topologies" / "tree_e.py", "--mode", mode]
    env = {
        "PATH": SUDO_PATH,
        "SUDO_UID": "1234",
        "SUDO_GID": "4321",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "reports").iterdir()
    assert f"Report: {folder}/report.html" in done.stdout
    results = stored(folder)
    assert (results["format"], results["status"]) == (1, "complete")
    assert [(trial["payload_bytes"], trial["sent"]) for trial in results["trials"]] == [
        (32, 16000),
        (512, 10000),
        (1024, 6000),
    ]
    for trial in results["trials"]:
        assert {
            receiver["name"]: receiver["received"] for receiver in trial["receivers"]
        } == dict.fromkeys(["rx1", "rx4", "rx6", "rx7"], trial["sent"])
        assert sorted(recorded_seqs(folder / trial["receivers"][2]["records"])) == list(
            range(trial["sent"])
        )
    with (folder / "summary.csv").open() as file:
        assert [row["lost"] for row in csv.DictReader(file)] == ["0"] * 12
    assert len(list((folder / "logs" / mode).iterdir())) == 12
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.rglob("*")} == {
        (1234, 4321)
    }

    substitutes = [substitute["used"] for substitute in results["environment"]["substitutes"]]
    assert substitutes == (["nftables"] if results["trials"][0]["forwarder"] == "nftables" else [])
    for substitute in results["environment"]["substitutes"]:
        assert substitute["message"] in done.stdout
        assert substitute["message"] in (folder / "report.html").read_text()


def test_an_existing_run_is_never_overwritten():
    assert cli("run", "chain_a", *SHORT, "--out", "a run").returncode == 0
    before = Path("a run/results.json").read_bytes()
    again = cli("run", "chain_a", *SHORT, "--out", "a run")
    assert (again.returncode, "never overwritten" in again.stderr) == (2, True)
    assert Path("a run/results.json").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "status", "outcome"),
    [
        ("--pps 100 --count 200 --max-loss 0%", 0, "met"),
        ("--pps 100 --count 200 --loss 50% --max-loss 1%", 1, "missed"),
        pytest.param(
            "--pps 100 --count 200 --delay 20ms --max-p99 10ms",
            1,
            "missed",
            marks=pytest.mark.alone,
        ),
        ("--pps 9000000 --count 5000 --max-loss 100%", 1, "not_valid"),
    ],
)
def test_thresholds_set_the_exit_status(arguments, status, outcome):
    done = cli("run", "chain_a", "--mode", "native", *arguments.split(), "--out", "run")
    (check,) = stored("run")["checks"]
    assert (done.returncode, check["outcome"]) == (status, outcome), done.stdout


def test_each_sender_is_measured():
    assert cli("run", "campus", "--mode", "unicast", *SHORT, "--out", "run").returncode == 0
    assert [trial["sender"] for trial in stored("run")["trials"]] == ["camera", "studio"]


def test_the_shell_is_mininets_prompt_on_the_live_network(tmp_path):
    commands = "nodes\ntx ping -c1 p2\npingall\nexit\n"
    done = cli(
        "run",
        "chain_a",
        "--mode",
        "overlay",
        "--shell",
        input=commands,
        env=os.environ | {"HOME": str(tmp_path)},
    )
    assert done.returncode == 0, done.stderr
    assert "mininet>" in done.stdout
    assert "1 received" in done.stderr
    assert "0% dropped (12/12 received)" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["reports"]


def test_capture_writes_a_pcap_per_link():
    assert (
        cli(
            "run",
            "chain_a",
            "--mode",
            "native",
            *SHORT,
            "--delay",
            "1ms",
            "--capture",
            "--out",
            "run",
        ).returncode
        == 0
    )
    captures = sorted(Path("run/captures/native").iterdir())
    assert [path.stem for path in captures] == ["p1--p2", "p2--rx2", "tx--p1"]
    for path in captures:
        with path.open("rb") as file:
            argv = ["tcpdump", "-nr", "-", "udp port 7701"]
            listed = subprocess.run(argv, stdin=file, capture_output=True, env={"PATH": SUDO_PATH})
        assert len(listed.stdout.splitlines()) == 100


def test_without_the_right_to_make_namespaces_it_says_so():
    # Without the second right, root gets no user namespace either.
    argv = ["setpriv", "--bounding-set=-sys_admin,-setfcap", BIN / "mcastlab", "run", "chain_a"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, "--privileged" in done.stderr) == (3, True), done.stderr
    assert not Path("reports").exists()


def test_junit_has_a_case_for_each_threshold_and_tells_why_one_failed():
    Path("net.py").write_text(
        'from mcastlab import load\nnet = load("tree:2,2")\nnet.impair("p1", "p3", loss="50%")\n'
    )
    done = cli(
        "run", "net.py", "--mode", "native", *SHORT, "--max-loss", "1%", "--junit", "ci/junit.xml"
    )
    (suite,) = ElementTree.parse("ci/junit.xml").getroot()
    assert (done.returncode, suite.get("tests"), suite.get("errors")) == (1, "3", "0")
    name = "trial 0001, tx to 224.1.2.3, 512 B at 1,000 packets/s: loss at rx3"
    assert "p1→p3: configured loss" in suite.find(f"testcase[@name='{name}']/failure").text


def test_junit_tells_of_a_lab_that_could_not_run():
    nowhere = os.environ | {"DOCKER_HOST": f"unix://{Path.cwd()}/none"}
    done = cli("run", "chain_a", "--runtime", "docker", "--junit", "junit.xml", env=nowhere)
    (suite,) = ElementTree.parse("junit.xml").getroot()
    assert (done.returncode, suite.get("errors")) == (3, "1")
    assert "engine does not answer" in suite.find("testcase/error").get("message")


def test_a_run_goes_on_when_its_reader_has_gone():
    argv = [BIN / "mcastlab", "run", "chain_a", *SHORT, "--out", "run"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    results = stored("run")
    assert (results["status"], len(results["trials"])) == ("complete", 2)
    limit = Path("/proc/sys/net/core/netdev_max_backlog").read_text().strip()
    assert results["environment"]["kernel_limits"]["net.core.netdev_max_backlog"] == limit
    assert f"netdev_max_backlog {limit}" in Path("run/report.html").read_text()


def test_too_few_open_files_are_refused_at_once_with_a_number_that_is_enough():
    def limited(files):
        limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (files, files))
        flags = ["--mode", "overlay", "--delay", "1ms", "--pps", "50", "--count", "5"]
        return cli("run", "tree:3,5", *flags, preexec_fn=limit)

    done = limited(256)
    assert (done.returncode, Path("reports").exists()) == (3, False)
    needed = re.search(r"needs about (\d+) open files .* hard limit is 256\.", done.stderr)[1]
    done = limited(int(needed) + 5)
    assert done.returncode == 0, done.stderr


def test_mininets_commands_leave_the_lab_sound():
    Path("net.py").write_text(
        'from mcastlab import load\nnet = load("chain_a")\nnet.lan("sw", "p2", net.receiver("desk"))\n'
    )
    commands = [
        *("link p1 p2 down", "py lab.measure(count=7).receivers[0].lost * 1111", "link p1 p2 up"),
        *("link tx rx2 down", "switch sw stop", "dpctl show", "xterm tx", "x tx true", "p1 exit"),
        *("ports", "links", "dump", "intfs", "net", "pingpair", "time nodes", "iperf tx"),
        *("iperfudp 1M", "pingall", "exit"),
    ]
    flags = ["--mode", "unicast", "--shell", *SHORT, "--out", "run"]
    done = cli(
        "run", "net.py", *flags, input="\n".join(commands), env=os.environ | {"LANGUAGE": "de"}
    )
    assert done.returncode == 0, done.stderr
    for words in ("7777", "no link from tx to rx2", "nsenter", "0 of 4", "0% dropped (20/20"):
        assert words in done.stderr
    assert "That command failed" not in done.stderr
    assert [receiver["received"] for receiver in stored("run")["trials"][-1]["receivers"]] == [
        100,
        100,
    ]


def test_a_route_that_is_slower_than_the_network_is_remarked_on():
    Path("net.py").write_text(
        'from mcastlab import load\nnet = load("chain:3")\nnet.link("p1", "p3", delay="25ms")\n'
    )
    done = cli("run", "net.py", "--mode", "native", *SHORT, "--out", "run")
    for text in (done.stdout, Path("run/report.html").read_text()):
        assert "by hops takes 25 ms to rx3, where the network has a path of 0 µs" in text
