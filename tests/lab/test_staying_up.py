"""up, and the commands and library calls that work on a lab that is up."""

import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy
import pytest
import staying
from helpers import BIN, call, causes, cli, losses, stored, tagged_processes, wait_for
from squatting import squatting
from staying import arrived, client, listed, new_name, ok, up, wait_for_stream
from traces import host_state
from unprivileged import UID, run_as_user

from mcastlab import InputError, Lab, LabError, load
from mcastlab.analysis.scenarios import pair_sections
from mcastlab.control import address
from mcastlab.results import RequestTrial

FAILING = """
from mcastlab import load
net = load("chain_a")
net.at("200ms", "link_down", "p1", "p2")
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with up(tmp_path_factory.mktemp("lab") / "run", "chain_a") as shared:
        yield shared


def test_exec_passes_streams_and_status(lab):
    staying.check_streams_and_status(lab)


def test_exec_passes_signals_and_a_killed_client_takes_its_program_along(lab):
    staying.check_signals_and_killed_clients(lab)


def test_exec_gives_a_shell_the_terminal(lab):
    staying.check_terminal(lab)


def test_exec_runs_in_the_callers_folder_and_environment_and_leaves_a_daemon_running(lab):
    script = "(sleep 1; echo late; touch survived; exec sleep 300) & echo $PWD $WORD $!"
    said = ok("exec", lab.name, "tx", "--", "sh", "-c", script, env=os.environ | {"WORD": "w"})
    folder, word, pid, *_ = said.split()
    wait_for(Path("survived").exists)
    assert (folder, word) == (str(Path.cwd()), "w")
    ok("exec", lab.name, "tx", "--", "sh", "-c", f"kill {pid}")


def test_links_are_changed_captured_and_measured_and_down_keeps_every_trial():
    with up("run", "chain_a", "--mode", "overlay") as own:
        staying.check_down_during_a_trial(own, staying.check_measuring(own))


def test_measurements_take_turns_and_each_gets_its_own_trial(lab):
    def measure(count):
        return Lab.attach(lab.name).measure(pps=200, count=count)

    with ThreadPoolExecutor() as pool:
        trials = list(pool.map(measure, [100, 110, 120]))
    assert [trial.receiver("rx2").received for trial in trials] == [100, 110, 120]
    assert len({trial.id for trial in trials}) == 3


def test_an_attached_lab_takes_a_labs_arguments_and_returns_its_types():
    with up("run", "chain_a") as own:
        attached, (sender, *_) = Lab.attach(own.name), load("chain_a").nodes
        trial = attached.measure(count=numpy.int64(20), pps=numpy.float32(500), sender=sender)
        exchange = attached.rtt(sender, iter(["rx2"]), count=5)
        assert (trial.sent, type(exchange)) == (20, RequestTrial)
        assert attached.results.trials[-2:] == [trial, exchange]
        assert (attached.unrouted(), attached.snapshot().receiver("rx2").name) == ([], "rx2")
        with pytest.raises(TypeError, match="packets"):
            attached.measure(packets=1)


@pytest.mark.timed
def test_a_change_from_outside_is_a_condition_and_voids_a_benchmark(lab):
    attached = Lab.attach(lab.name)

    def disturbed(measure):
        since = arrived(lab, "rx2")
        with ThreadPoolExecutor() as pool:
            running = pool.submit(measure)
            wait_for_stream(lab, "rx2", since)
            while not running.done():
                attached.impair("tx", "p1", delay=None)
                wait([running], 0.3)
            return running.result()

    test = "udp tx rx2 --pps 100 --duration 3s"
    trials = [*disturbed(lambda: attached.test(test)), *attached.test(test)]
    assert [(bool(each.interventions), each.repeat) for each in trials] == [(True, 0), (False, 0)]
    assert len(pair_sections({"run": attached.results})) == 2
    bench = disturbed(lambda: attached.benchmark("throughput", payload=64, max_pps=200))
    assert (bench.valid, {metric.value for metric in bench.metrics}) == (False, {None})


def test_another_terminal_fails_a_link_in_the_middle_of_a_trial(lab):
    attached, since = Lab.attach(lab.name), arrived(lab, "rx2")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(attached.measure, pps=100, duration="8s")
        wait_for_stream(lab, "rx2", since)
        attached.link_down("p1", "p2")
        trial = running.result()
    attached.link_up("p1", "p2")
    assert [event.kind for event in trial.events] == ["link_down"]
    assert 0 < losses(trial)["rx2"] < 800


def test_a_killed_measurement_stores_nothing_and_its_events_are_undone():
    Path("failing.py").write_text(FAILING)
    with up("run", "failing.py") as own:
        is_up = [
            "exec",
            own.name,
            "p1",
            "--",
            "grep",
            "-q",
            "up",
            "/sys/class/net/p1-eth1/operstate",
        ]
        with client("measure", own.name, "--pps", "50", "--duration", "10min"):
            wait_for(lambda: cli(*is_up).returncode)
            ok("impair", own.name, "p2", "rx2", "--delay", "1ms", "--one-way")
        wait_for(lambda: not listed(own.name)["measuring"])
        ok(*is_up)
        attached = Lab.attach(own.name)
        assert (attached.results.trials, list(Path("run/records").iterdir())) == ([], [])
        trial = attached.measure(pps=100, count=200)
        assert (trial.id, 0 < losses(trial)["rx2"] < 200) == ("0001", True)
        # What the user changed meanwhile has stayed.
        assert [(state.source, state.down) for state in trial.impairments] == [("p2", False)]
        attached.link_down("p2", "rx2")
        assert losses(attached.measure(pps=100, count=30)) == {"rx2": 30}
        attached.link_down("tx", "p1")
        with pytest.raises(LabError, match="its own link is down"):
            attached.measure()


def test_an_attached_lab_watches_programs_and_survives_a_killed_watcher(lab):
    send = ["mcastperf", "send", "239.9.9.9:5000", "--count=40", "--pps=200", "--ttl=9"]
    dying = f"import os, mcastlab\nwith mcastlab.Lab.attach({lab.name!r}).watch(): os._exit(0)"
    call(sys.executable, "-c", dying)
    wait_for(lambda: not listed(lab.name)["measuring"])
    with Lab.attach(lab.name) as attached:
        with attached.watch("239.9.9.9") as watch:
            attached["tx"].run(send, check=True)
        assert [(trial.sent, losses(trial)) for trial in watch.trials] == [(40, {"rx2": 0})]
        assert attached.results.trials[-1].id == watch.trials[0].id
        Path("feed").write_text(f"#!/bin/sh\nexec {' '.join(send)}\n")
        Path("feed").chmod(0o755)
        (trial,) = attached.run_apps("tx: ./feed", groups=["239.9.9.9"])
        assert trial.sent == 40
        said = attached["rx2"].run("ip -o addr show " + attached["rx2"].interface("p2"), shell=True)
        assert attached["rx2"].address in said.stdout
        with pytest.raises(InputError, match="no link from tx to rx2") as refusal:
            attached.impair("tx", "rx2", loss="1%")
        assert len(refusal.value.problems) == 1
    assert listed(lab.name)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["exec", "rx9"], "has no node 'rx9'"),
        (["impair", "p1", "p2", "--loss", "5"], "loss"),
        (["impair", "p1", "p2"], "name an impairment"),
        (["capture", "tx", "rx2"], "no link from tx to rx2"),
        (["measure", "--pps", "0", "--max-loss", "x"], "2 problems"),
    ],
)
def test_bad_input_names_its_cause(lab, arguments, cause):
    done = cli(arguments[0], lab.name, *arguments[1:])
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_name_is_taken_once_and_a_failed_start_frees_it(lab):
    taken = cli("up", "chain_a", "--name", lab.name)
    assert (taken.returncode, "is up already" in taken.stderr) == (2, True)
    assert not Path("reports").exists()
    name, tag = new_name(), new_name()
    cut = ["chain_a", "--mode", "unicast", "--name", name]
    with client("up", *cut, "--loss", "100%", env=os.environ | {"TAG": tag}):
        wait_for(lambda: "mcastperf" in tagged_processes(tag).values())
        assert listed(name) is None
    wait_for(lambda: not tagged_processes(tag))
    with up("run", "chain_a", name=name):
        assert listed(lab.name)["pid"] != listed(name)["pid"]


def test_a_killed_lab_leaves_nothing_and_is_not_listed():
    before = host_state()
    with up("run", "chain_a", "--mode", "overlay", "--delay", "1ms") as own:
        attached = Lab.attach(own.name)
        attached.measure(count=20)
        with client("exec", own.name, "tx", "--", "sh", "-c", "echo; exec sleep 300") as sleeping:
            sleeping.stdout.readline()
            os.kill(own.pid, signal.SIGKILL)
            assert (sleeping.wait(60), b"has ended" in sleeping.stderr.read()) == (3, True)
        assert listed(own.name) is None
        with pytest.raises(LabError, match="has ended"):
            attached.measure()
    assert (host_state(), len(stored("run")["trials"])) == (before, 1)


def test_a_dead_daemon_is_shown_and_can_be_restarted_but_a_lab_without_nodes_ends():
    with up("run", "chain_a", "--mode", "overlay") as own:

        def kill_all(program):
            for pid, name in tagged_processes(own.tag).items():
                if name == program:
                    os.kill(pid, signal.SIGKILL)

        kill_all("mcastrelay")
        assert "dead daemon: mcastrelay" in wait_for(lambda: listed(own.name)["problem"])
        attached = Lab.attach(own.name)
        for router in ("p1", "p2"):
            attached.restart(router)
        attached.probe()
        assert listed(own.name)["problem"] is None
        attached.kill("p1")
        trial = attached.measure(count=50)
        assert (trial.killed, causes(trial)) == (["p1"], {("dead_daemon", "p1", None)})
        assert "p1 has been killed" in listed(own.name)["problem"]
        kill_all("bash")
        wait_for(lambda: not tagged_processes(own.tag))
    assert "the node has been killed" in stored("run")["error"]


def test_only_the_owner_is_served(lab):
    knock = (
        "import socket, sys; from mcastlab.remote.channel import Channel\n"
        "s = socket.socket(socket.AF_UNIX); s.connect('\\0' + sys.argv[1])\n"
        "try: print(Channel.over(s).request('describe', {}).outcome()['topology'])\n"
        "except ConnectionError: print('refused')"
    )
    knocking = [sys.executable, "-c", knock, address.find(lab.name).address]
    assert (call(*knocking), run_as_user(*knocking).stdout) == ("chain_a\n", "refused\n")
    refused = run_as_user(BIN / "mcastlab", "exec", lab.name, "tx", "--", "true")
    assert (refused.returncode, "is root's" in refused.stderr) == (2, True)


def test_another_users_sockets_take_no_name_and_break_no_command(lab):
    real, name = address.find(lab.name), new_name()

    def named(pid, descriptor):
        return f"mcastlab/0/{name}/{pid}/{descriptor}/".ljust(len(real.address), "0")

    # They point to the stranger's own socket, and to the real lab's, also by a row of their own.
    forged_row = (
        f"\n0: 2 0 00010000 1 1 {real.inode} @mcastlab/0/{name}/{real.pid}/{real.descriptor}/0"
    )
    addresses = [named("PID", "FD"), named(real.pid, real.descriptor), forged_row]
    with squatting(*addresses, f"mcastlab/0/{name}", f"mcastlab/0/{lab.name}"):
        assert (listed(name), listed(lab.name)["problem"]) == (None, None)
        refused = cli("down", name)
        assert (refused.returncode, "you have no lab" in refused.stderr) == (2, True)
        with up("run", "chain:1", name=name):
            assert ok("exec", name, "rx1", "--", "cat", "/proc/sys/kernel/hostname") == "rx1\n"


def test_of_claims_to_one_name_at_one_time_exactly_one_succeeds():
    start = threading.Barrier(4)

    def claim(name):
        start.wait()
        with suppress(InputError):
            return address.claim(name)
        return None

    with ThreadPoolExecutor(start.parties) as pool:
        for _ in range(10):
            claims = list(filter(None, pool.map(claim, [new_name()] * start.parties)))
            for claimed in claims:
                claimed.close()
            assert len(claims) == 1


def test_an_ordinary_user_keeps_a_lab_up():
    name = new_name()

    def as_user(*arguments, **options):
        done = run_as_user(BIN / "mcastlab", *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    try:
        as_user("up", "chain_a", "--mode", "overlay", "--name", name, "--out", "run")
        assert listed(name) is None
        assert name in [each["name"] for each in json.loads(as_user("ls", "--json"))]
        assert as_user("exec", name, "p2", "--", "cat", "/proc/sys/kernel/hostname") == "p2\n"
        as_user("impair", name, "p1", "p2", "--delay", "2ms")
        assert "50 of 50 delivered" in as_user("measure", name, "--count", "50")
        as_user("capture", name, "p1", "p2", "--count", "1", errors="replace")
    finally:
        run_as_user(BIN / "mcastlab", "down", name)
    assert Path("run/report.html").stat().st_uid == UID


def test_bash_completes_commands_labs_and_nodes(lab):
    def completions(line):
        script = """eval "$(mcastlab completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}
            "$(complete -p mcastlab | grep -o '_python_[a-z_]*')" mcastlab; echo ${COMPREPLY[@]}"""
        path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        return set(call("bash", "-c", script, "-", line, env=os.environ | path).split())

    assert completions("mcastlab i") == {"impair", "inventory", "images"}
    assert lab.name in completions("mcastlab down test-")
    assert completions(f"mcastlab exec {lab.name} p") == {"p1", "p2"}
    assert completions(f"mcastlab link {lab.name} p1 ") == {"tx", "p2"}
