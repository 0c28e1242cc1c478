"""Nothing is left behind, and nothing else is touched."""

import os
import resource
import secrets
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bpf_objects import held_by, is_in_kernel
from helpers import PPS, causes, losses, planted, stored, tagged_processes, wait_for
from port_counters import stated_links
from traces import finished_trials, host_state, running

from mcastlab import Lab, LabError


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("stage", ["bash", "mcastrelay", "mcastwire", "second trial"])
def test_a_signal_at_any_stage_leaves_nothing_and_keeps_finished_trials(stage, number):
    Path("p.csv").write_text("payload_bytes,pps,count\n64,1000,50\n64,100,6000\n")
    arguments = [
        "tree_e",
        "--mode",
        "overlay",
        "--delay",
        "1ms",
        "--impairer",
        "userspace",
        "--profile",
        "p.csv",
    ]
    with running(*arguments) as (process, named):
        wait_for(
            lambda: (
                finished_trials() and named("mcastperf")
                if stage == "second trial"
                else named(stage)
            )
        )
        if stage == "second trial":
            # The observer attaches its programs for each trial.
            wait_for(lambda: "link" in dict(held_by(named("mcastperf"))))
        bpf_objects = held_by(named("mcastperf"))
        # The terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        _, errors = process.communicate(timeout=60)
    wait_for(lambda: not any(map(is_in_kernel, bpf_objects)))
    results = stored("run")
    if number != signal.SIGKILL:
        assert (process.returncode, errors, results["status"]) == (
            128 + number,
            "mcastlab: interrupted.\n",
            "interrupted",
        )
    if stage == "second trial":
        assert {kind for kind, _ in bpf_objects} == {"prog", "map", "link"}
        assert [trial["sent"] for trial in results["trials"]] == [50]
        assert Path("run/report.html").exists() == (number != signal.SIGKILL)


def test_a_daemon_that_dies_fails_the_run_and_shows_its_log():
    with running("chain_a", "--mode", "overlay", "--pps", "100", "--count", "6000") as (
        process,
        named,
    ):
        wait_for(lambda: Path("run/records").exists())
        os.kill(max(named("mcastrelay")), signal.SIGKILL)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 3
    assert "dead daemon: mcastrelay was killed by SIGKILL" in errors
    assert "| $ mcastrelay --tap" in errors
    assert (stored("run")["status"], stored("run")["trials"]) == ("failed", [])


def test_a_forked_child_does_not_keep_a_dead_callers_lab_alive():
    tag = secrets.token_hex(8)
    script = "import os, sys, mcastlab\nmcastlab.Lab('chain_a').start()\n"
    script += "if os.fork(): os.kill(os.getpid(), 9)\nsys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"TAG": tag}, stdin=-1
    ) as caller:
        assert caller.wait() == -9
        wait_for(lambda: len(tagged_processes(tag)) == 1)


def test_the_callers_process_is_left_as_it_was():
    def state():
        return {
            "namespaces": [
                Path(f"/proc/thread-self/ns/{kind}").readlink()
                for kind in ("net", "mnt", "pid_for_children")
            ],
            "files": len(list(Path("/proc/self/fd").iterdir())),
            "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
            "threads": threading.active_count(),
            "children": sorted(
                path.read_text() for path in Path("/proc/self/task").glob("*/children")
            ),
            "rest": (Path.cwd(), dict(os.environ), signal.getsignal(signal.SIGINT), host_state()),
        }

    before = state()
    for mode in ("native", "overlay"):
        with Lab("tree_e", mode, delay="1ms") as lab:
            node = lab["rx1"]
            sleeper = node.popen(["sleep", "600"])
            lab.mininet["p3"].cmd("setsid sleep 600 &")
        assert sleeper.returncode == -signal.SIGKILL
        assert state() == before
    with pytest.raises(LabError, match="closed"):
        node.run(["true"])
    with pytest.raises(LabError, match="not running"):
        lab.measure()


def test_two_labs_at_once_do_not_disturb_each_others_counts():
    with (
        Lab("tree_e", "native") as one,
        Lab("tree_e", "native") as other,
        ThreadPoolExecutor() as pool,
        planted(one["p5"], "udp dport { 5000, 7701 } numgen inc mod 10 == 0 drop"),
    ):
        lossy, whole = pool.map(lambda lab: lab.measure(pps=PPS, count=2000), (one, other))
    assert losses(lossy) == {"rx1": 0, "rx4": 0, "rx6": 200, "rx7": 200}
    assert {
        (receiver.received, receiver.duplicates, receiver.foreign) for receiver in whole.receivers
    } == {(2000, 0, 0)}
    # Both have the same addresses, and the kernel's tracepoints see both.
    links = stated_links(whole)
    assert {(packets, lost) for packets, _, lost in links.values()} == {(2000, 0)}
    assert {link: packets for link, (packets, _, _) in stated_links(lossy).items()} == {
        link: 1800 if link[0] in ("p5", "p6", "p7") else 2000 for link in links
    }
    assert (causes(lossy), whole.diagnosis) == ({("firewall", "p5", None)}, [])
