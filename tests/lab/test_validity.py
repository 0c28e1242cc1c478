"""A trial that the machine limited says so."""

import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from helpers import PPS, causes, planted, tagged_processes, wait_for, warning_codes

from mcastlab import Lab, load
from mcastlab.system import cpu_clocks

pytestmark = pytest.mark.timed


@contextmanager
def hogs(lab):
    spin = "import os, sys, time\nos.sched_setaffinity(0, [int(sys.argv[1])])\n"
    spin += "end = time.time() + 300\nwhile time.time() < end: pass"
    with ExitStack() as running:
        for cpu in os.sched_getaffinity(0):
            hog = running.enter_context(lab["tx"].popen([sys.executable, "-Sc", spin, str(cpu)]))
            running.callback(hog.kill)
        yield


def test_a_sender_that_falls_short_voids_the_trial():
    with Lab("chain_a") as lab:
        trial = lab.measure(pps=5_000_000, count=20_000)
    assert (trial.valid, trial.sent, trial.receivers[0].lost) == (False, 20_000, 0)
    assert trial.offered_pps < 0.98 * trial.intended_pps
    assert "sender_short" in warning_codes(trial)


def test_failed_sends_void_the_trial_and_are_not_lost():
    with (
        Lab("tree_e", "unicast") as lab,
        planted(
            lab["tx"], f"ip daddr {lab['rx4'].address} numgen inc mod 10 == 0 drop", hook="output"
        ),
    ):
        trial = lab.measure(pps=PPS, count=100)
    assert (trial.valid, trial.failed_sends) == (False, 10)
    assert [(receiver.sent, receiver.lost) for receiver in trial.receivers] == [
        (100, 0),
        (90, 0),
        (100, 0),
        (100, 0),
    ]


@pytest.mark.alone
def test_saturated_cpus_void_timings_always_and_counts_only_with_unexplained_loss():
    every_tenth = "udp dport { 5000, 7701 } numgen inc mod 10 == 0"
    with Lab("chain_a", "overlay") as lab, hogs(lab):
        with planted(lab["rx2"], f"{every_tenth} drop"):
            filtered = lab.measure(pps=200, count=400)
        # What is then dropped is no longer the packet that was followed, so it has no cause.
        with planted(lab["rx2"], f"{every_tenth} udp dport set 9"):
            lossy = lab.measure(pps=200, count=400)
    assert (filtered.cpu.saturated, filtered.timing_valid) == (True, False)
    assert [trial.receivers[0].lost for trial in (filtered, lossy)] == [40, 40]
    assert "loss_under_saturation" in warning_codes(lossy) - warning_codes(filtered)
    assert not lossy.valid


def test_cpu_load_is_not_fooled_by_a_stream_in_step_with_the_scheduler():
    with Lab("chain_c", "overlay") as lab:
        trial = lab.measure(pps=1000, count=1000)
    own_share = sum(trial.cpu.daemon_cpu_s.values()) / trial.duration_s / trial.cpu.cpus
    assert 0 < 0.8 * own_share < trial.cpu.mean <= trial.cpu.peak <= 1


@pytest.mark.parametrize(("is_stolen", "is_held"), [(True, True), (True, False), (False, True)])
def test_a_hypervisors_pause_voids_the_timings_that_it_spoilt(monkeypatch, is_stolen, is_held):
    """No test can make a hypervisor pause, so this stops a relay and plants the kernel's count."""
    stolen = {0: 0.0}
    monkeypatch.setattr(cpu_clocks, "stolen_s", lambda cpus: dict(stolen))

    def pause(pid):
        os.kill(pid, signal.SIGSTOP if is_held else 0)
        time.sleep(0.1)
        os.kill(pid, signal.SIGCONT)
        stolen[0] += 0.1 * is_stolen

    with Lab("chain_a", "overlay") as lab:
        timer = threading.Timer(1.5, pause, lab["p2"].daemons[0].pids[:1])
        timer.start()
        trial = lab.measure(pps=200, count=600)
        timer.join()
    latency = trial.receivers[0].latency_us
    was_held = latency.max - latency.p50 > 10_000
    assert (trial.cpu.paused_s, trial.receivers[0].lost) == (0.1 * is_stolen, 0)
    assert was_held >= is_held
    assert ("cpu_paused" in warning_codes(trial)) == (is_stolen and was_held)
    assert not (is_stolen and was_held and trial.timing_valid)


def is_a_tester(pid, name):
    with suppress(OSError):
        return (
            name == "mcastperf" and b"\0observe\0" not in Path(f"/proc/{pid}/cmdline").read_bytes()
        )
    return False


@pytest.mark.timeout(120)
def test_a_receiver_that_drops_packets_itself_voids_the_trial(monkeypatch):
    monkeypatch.setenv("TAG", tag := f"slow-receiver-{os.getpid()}")

    def testers():
        return [pid for pid, name in tagged_processes(tag).items() if is_a_tester(pid, name)]

    def suspend_the_receiver():
        wait_for(lambda: len(testers()) == 2)
        (receiver,) = (
            pid for pid in testers() if Path(f"/proc/{pid}/ns/net").samefile(f"/proc/{node}/ns/net")
        )
        os.kill(receiver, signal.SIGSTOP)
        wait_for(lambda: len(testers()) == 1)
        os.kill(receiver, signal.SIGCONT)

    with Lab("chain:1", "unicast") as lab:
        node = lab["rx1"].pid
        meddler = threading.Thread(target=suspend_the_receiver)
        meddler.start()
        trial = lab.measure(payload=60_000, pps=1000, count=2500)
        meddler.join()
    assert 0 < trial.receivers[0].receiver_drops == trial.receivers[0].lost
    assert (trial.valid, "receiver_drops" in warning_codes(trial)) == (False, True)
    assert causes(trial) == {("slow_receiver", "rx1", None)}


@pytest.mark.alone
def test_a_rate_that_one_cpu_cannot_forward_gets_a_second_and_no_valid_timings(start_lab):
    lab = start_lab("chain:30")
    most = 1e6 / lab.measure(pps=3000, count=1000).cpu.per_packet_us
    heavy, light = lab.measure(pps=3 * most, count=3000), lab.measure(pps=500, count=100)
    assert ("second_cpu" in warning_codes(heavy), heavy.timing_valid) == (True, False)
    assert "second_cpu" not in warning_codes(light)
    steering = (
        lab[name].path("/sys/class/net").glob("*/queues/rx-0/rps_cpus") for name in lab.plan.nodes
    )
    assert {int(path.read_text().replace(",", ""), 16) for paths in steering for path in paths} == {
        0
    }


@pytest.mark.alone
def test_loss_that_is_explained_stays_valid_on_a_saturated_machine():
    net = load("chain_b")
    net.at("500ms", "link_down", "p3", "p4")
    net.at("700ms", "link_up", "p3", "p4")
    with Lab(net, "overlay", loss="3%") as lab, hogs(lab):
        trial = lab.measure(pps=200, count=600)
    assert (trial.cpu.saturated, trial.receivers[0].lost > 40) == (True, True)
    assert "loss_under_saturation" not in warning_codes(trial), trial.diagnosis


@pytest.mark.alone
def test_a_daemon_that_takes_all_of_one_cpu_is_named():
    spin = "import time\nend = time.time() + 300\nwhile time.time() < end: pass"
    with Lab("chain_a") as lab:
        lab["p2"].start_daemon(["env", sys.executable, "-Sc", spin])
        trial = lab.measure(pps=100, count=100)
    assert (trial.cpu.busy_daemons, trial.timing_valid) == (["p2/env"], False)
