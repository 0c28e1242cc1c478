"""Nodes as containers, on a real engine."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import staying
from anywhere import check_routing, write_two_cores
from delivery import assert_seen_as_planned
from helpers import (
    BIN,
    PPS,
    SHORT,
    causes,
    cli,
    docker,
    losses,
    planted,
    recorded_seqs,
    stored,
    wait_for,
)

from mcastlab import Lab, LabError, Results, load
from mcastlab.backends.emulator.docker import images
from mcastlab.backends.emulator.docker.recipes import RUN_LABEL

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("docker_base"), pytest.mark.timeout(900)]


def labelled():
    return set(docker("ps", "-aq", f"--filter=label={RUN_LABEL}").split())


@pytest.fixture(autouse=True)
def _nothing_is_left():
    def state():
        return labelled(), set(docker("volume", "ls", "-q").split())

    before = state()
    yield
    wait_for(lambda: all(now <= then for now, then in zip(state(), before, strict=True)))


@pytest.fixture(scope="module")
def bare_image(tmp_path_factory):
    """Two static programs, with no shell, no /tmp and no root."""
    folder, name = tmp_path_factory.mktemp("image"), f"mcastlab-test-{secrets.token_hex(4)}"
    shutil.copy(BIN / "mcastperf", folder / "listen")
    shutil.copy(BIN / "mcastrelay", folder / "relay")
    (folder / "Dockerfile").write_text(
        'FROM scratch\nCOPY listen relay /\nUSER 1234\nCMD ["/listen", "--version"]\n'
    )
    docker("build", "--force-rm", "-t", name, folder)
    yield name
    docker("rmi", name)


def test_tree_e_delivers_everything_in_containers():
    test = "tcp tx rx1 --duration 300ms --rate 5mbit"
    done = cli(
        "run",
        "tree_e",
        "--runtime",
        "docker",
        "--pps",
        1000,
        "--count",
        1000,
        "--test",
        test,
        "--out",
        "run",
    )
    assert done.returncode == 0, done.stderr
    results = stored("run")
    streams = [trial for trial in results["trials"] if trial["kind"] == "multicast"]
    assert [(trial["mode"], [r["received"] for r in trial["receivers"]]) for trial in streams] == [
        ("native", [1000] * 4),
        ("overlay", [1000] * 4),
    ]
    for trial in Results.read("run").trials:
        if trial.kind == "multicast":
            assert_seen_as_planned(trial, "tree_e")
    assert recorded_seqs(Path("run", streams[1]["receivers"][3]["records"])) == list(range(1000))
    assert all(seconds > 0 for seconds in streams[1]["cpu"]["daemon_cpu_s"].values())
    assert len(streams[1]["cpu"]["daemon_cpu_s"]) == 7
    assert "SendBps" in Path("run", results["trials"][1]["files"][-1]).read_text()
    assert results["environment"]["runtime"] == "docker"
    assert len(results["environment"]["images"]) == 3


@pytest.mark.timed
def test_containers_are_confined_impaired_and_diagnosed_like_any_node():
    with Lab("chain_a", "overlay", runtime="docker", delay="5ms") as lab:
        found = {
            container["Config"]["Hostname"]: container
            for container in json.loads(
                docker("inspect", *(lab[name].container for name in lab.plan.nodes))
            )
        }
        for name, container in found.items():
            assert (
                container["HostConfig"]["NetworkMode"],
                container["HostConfig"]["Privileged"],
            ) == (
                "none",
                False,
            )
            assert "CapEff:\t0000000000001000" in lab[name].run(["cat", "/proc/self/status"]).stdout
        assert lab["rx2"].run(["ls", "/sys/class/net"]).stdout.split() == ["lo", "rx2-eth0"]
        assert (
            lab["rx2"]
            .run("cat /etc/hostname; echo $A; pwd", shell=True, env={"A": "b c"}, cwd="/usr")
            .stdout
            == "rx2\nb c\n/usr\n"
        )
        for node in (lab["rx2"], lab["rx2"].outside):
            names = node.run("uname -n; getent hosts tx", shell=True).stdout.split()
            assert names == ["rx2", lab["tx"].address, "tx"]
        assert lab.mininet.ping([lab.mininet["tx"], lab.mininet["rx2"]]) == 0
        assert lab.iperf3("tx", "rx2", time=1, bitrate="1M").goodput_bps > 500_000

        with planted(
            lab["p2"], "udp dport 7701 numgen inc mod 10 0 drop", family="bridge", hook="forward"
        ):
            trial = lab.measure(pps=PPS, count=500)
        assert losses(trial) == {"rx2": 50}
        assert trial.receivers[0].latency_us.min > 5000
        lab.impair("p1", "p2", loss="20%")
        assert ("configured_loss", "p1", "p2") in causes(lab.measure(pps=500, count=200))

        sleeper = lab["rx2"].popen(["sleep", "100"])
        sleeper.terminate()
        assert sleeper.wait(30) == 128 + signal.SIGTERM
        lab["p2"].daemons[0].process.kill()
        with pytest.raises(LabError, match="p2: dead daemon: mcastrelay"):
            wait_for(lambda: not lab.measure(count=10))


def test_routers_in_containers_go_around_a_failure_by_the_model_and_by_their_own_frr():
    write_two_cores()
    check_routing(lambda *words: cli(*words, "--runtime", "docker"))


def test_a_users_image_without_a_shell_is_a_receiver(bare_image, tmp_path):
    shared = tmp_path / 'a, "folder"'
    shared.mkdir(mode=0o777)
    shared.chmod(0o777)
    net = load("chain_a")
    net.container(
        "rx2",
        bare_image,
        command=[
            "/listen",
            "recv",
            "224.1.2.3:7701",
            "--records",
            "/data/own.csv",
            "--buffer",
            "200000",
        ],
        environment={"TMPDIR": "/data", "TOKEN": "not-for-results"},
        volumes=[f"{shared}:/data"],
        cpus=0.5,
        memory="64m",
    )
    with Lab(net, out="run") as lab:
        wait_for(lambda: "030201E0" in lab["rx2"].read_net("igmp"))
        assert losses(lab.measure(pps=200, count=100)) == {"rx2": 0}
        assert lab["rx2"].process.wait(60) == 0
        (limits,) = (
            container["HostConfig"]
            for container in json.loads(docker("inspect", lab["rx2"].container))
        )
        assert (limits["NanoCpus"], limits["Memory"]) == (500_000_000, 64 << 20)
        assert not hasattr(lab["p1"], "container")
    assert len((shared / "own.csv").read_text().splitlines()) == 101
    assert (shared / "own.csv").stat().st_uid == 1234
    assert not any(b"not-for-results" in path.read_bytes() for path in Path("run").rglob("*.*"))


def test_programs_run_and_are_watched_in_a_users_containers(bare_image):
    net = load("chain_a")
    for name in ("tx", "rx2"):
        net.container(name, bare_image, command=[])
    net.app("rx2", "/listen watch 224.1.2.3:5000 --json")
    net.app("tx", "/listen send 224.1.2.3:5000 --ttl 9 --pps 200 --count 200")
    with Lab(net, "overlay", loss="10%", out="run") as lab:
        (trial,) = lab.run_apps()
        assert not lab["rx2"].is_member("224.1.2.3")
    (flow,) = json.loads(Path("run/logs/overlay/rx2.app1.log").read_text().splitlines()[-1])[
        "flows"
    ]
    assert trial.sent == 200 > trial.receivers[0].received == flow["packets"]


@pytest.mark.timed
def test_a_users_own_overlay_stands_in_for_ours(tmp_path):
    script = (
        'exec mcastrelay --no-auth --tap "$MCASTLAB_TAP" --listen "$MCASTLAB_ADDRESS:9" '
        '${MCASTLAB_PARENT:+--parent "$MCASTLAB_PARENT:9"}'
    )
    net, image = load("chain_a"), images.node_image("overlay", print)
    for router in ("p1", "p2"):
        net.container(
            router,
            image,
            command=["sh", "-c", script],
            overlay=True,
            capabilities=["net_bind_service"],
        )
    with Lab(net, "overlay") as lab:
        trial = lab.measure(pps=PPS, count=200)
    assert (trial.forwarder, losses(trial)) == ("own overlay", {"rx2": 0})
    assert (trial.overlay.tree, trial.overlay.packets_per_datagram >= 1) == (None, True)
    assert_seen_as_planned(trial, "chain_a")
    assert len(trial.cpu.daemon_cpu_s) == 2


def test_a_command_that_fails_fails_the_run_with_its_log(bare_image):
    net = load("chain_a")
    net.container("rx2", bare_image, command="/relay --frobnicate")
    with (
        pytest.raises(
            LabError, match=r"(?s)rx2: its command /relay ended with status 2.*frobnicate"
        ),
        Lab(net) as lab,
    ):
        wait_for(lambda: not lab.measure(count=10))


@pytest.mark.parametrize("stage", ["starting", "measuring"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_container_outlives_the_lab_and_others_are_left_alone(bare_image, stage, number):
    other = docker("create", f"--label={RUN_LABEL}=another", bare_image).strip()[:12]
    try:
        before = labelled()
        argv = [
            BIN / "mcastlab",
            "run",
            "chain_a",
            "--runtime",
            "docker",
            "--duration",
            "60s",
            "--out",
            "run",
        ]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, start_new_session=True) as process:
            wait_for(
                lambda: (
                    labelled() - before if stage == "starting" else Path("run/records").exists()
                ),
                300,
            )
            os.killpg(process.pid, number)
        if number == signal.SIGKILL:
            wait_for(lambda: labelled() == before)
            time.sleep(4)
        assert labelled() == before
        assert other in before
    finally:
        docker("rm", other)


def test_an_outdated_image_is_built_again(monkeypatch, tmp_path):
    steps, current = [], images.node_image("overlay", print)
    assert (images.node_image("overlay", steps.append), steps) == (current, [])
    (tmp_path / "mcastrelay").write_bytes((BIN / "mcastrelay").read_bytes() + b"\0")
    find = images.programs.find
    monkeypatch.setattr(
        images.programs,
        "find",
        lambda name: str(tmp_path / name) if name == "mcastrelay" else find(name),
    )
    newer = images.node_image("overlay", steps.append)
    docker("tag", current, "mcastlab-overlay")
    docker("rmi", newer)
    assert newer != current
    assert steps


def test_a_missing_engine_or_image_says_what_to_do(tmp_path):
    done = cli(
        "run",
        "chain_a",
        "--runtime",
        "docker",
        env=os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/none"},
    )
    assert (done.returncode, "Start it, or use --runtime netns" in done.stderr) == (3, True), (
        done.stderr
    )
    Path("net.py").write_text(
        'from mcastlab import load\nnet = load("chain_a")\nnet.container("rx2", "absent/image")\n'
    )
    done = cli("run", "net.py", *SHORT)
    assert (done.returncode, "docker pull absent/image" in done.stderr) == (3, True), done.stderr
    assert not Path("reports").exists()


def test_a_lab_of_containers_stays_up():
    with staying.up("run", "chain_a", "--runtime", "docker") as lab:
        staying.check_streams_and_status(lab)
        staying.check_signals_and_killed_clients(lab)
        staying.check_terminal(lab)
        staying.ok("exec", lab.name, "p1", "--", "test", "-e", "/.dockerenv")
        staying.check_down_during_a_trial(lab, staying.check_measuring(lab))
