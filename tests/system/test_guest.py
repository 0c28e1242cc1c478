"""The guest kernel, and the doctor that tries it."""

import json
import os
import signal
from pathlib import Path

import plugins
import pytest
import staying
from delivery import assert_seen_as_planned
from helpers import cli, stored, wait_for
from traces import finished_trials, running

from mcastlab import Results
from mcastlab.system import abilities

pytestmark = pytest.mark.guest
LOOK_AROUND = """
cat; cat given.txt; ls /sys/class/net
echo kept > "out, odd/file"
touch /usr/not-mine 2>/dev/null || echo read-only
echo scratch > given.txt
echo to stderr >&2; exit 42
"""


def test_a_guest_has_no_nic_writes_only_its_folder_and_passes_its_streams_and_status():
    Path("given.txt").write_text("from the host\n")
    done = cli("guest", "--out", "out, odd", "sh", "-c", LOOK_AROUND, input="typed\n")
    assert (done.returncode, done.stdout) == (42, "typed\nfrom the host\nlo\nread-only\n"), (
        done.stderr
    )
    assert done.stderr.endswith("to stderr\n")
    assert (Path("out, odd/file").read_text(), Path("given.txt").read_text()) == (
        "kept\n",
        "from the host\n",
    )


def test_a_command_that_does_not_read_its_input_gets_signals():
    script = "trap 'exit 9' TERM; sleep 1; echo ready; for i in $(seq 200); do sleep 1; done"
    with (
        Path("/dev/zero").open("rb") as zeros,
        staying.client("guest", "sh", "-c", script, stdin=zeros) as process,
    ):
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.wait(60) == 9


@pytest.mark.timed
def test_what_is_named_is_never_substituted():
    arguments = ["run", "chain_a", "--router", "smcroute", "--impairer", "netem", "--delay", "5ms"]
    arguments += ["--pps", "100", "--count", "50", "--max-p99", "1ms"]
    plugins.write_files()
    arguments += ["--variant=ip:native", "--variant=relay:overlay", plugins.flag("file")]
    needs_guest = any(map(abilities.obstacle, ["multicast_routing", "netem"]))
    if needs_guest:
        refused = cli(*arguments, "--kernel", "host")
        assert (refused.returncode, "which this kernel lacks" in refused.stderr) == (3, True)
    done = cli(*arguments, "--out", "run")
    results = stored("run")
    assert done.returncode == 1, done.stderr
    assert [
        (trial["forwarder"], trial["receivers"][0]["received"]) for trial in results["trials"]
    ] == [
        ("smcroute", 50),
        ("mcastrelay", 50),
        ("tree", 50),
    ]
    for trial in Results.read("run").trials:
        assert_seen_as_planned(trial, "chain_a")
    # The status must come from the threshold, which 5 ms of netem cannot meet.
    assert (results["status"], [check["metric"] for check in results["checks"]]) == (
        "complete",
        ["p99_us"] * 3,
    )
    for trial, check in zip(results["trials"], results["checks"], strict=True):
        assert trial["receivers"][0]["latency_us"]["min"] >= 5000 < check["value"]
        is_emulated = results["environment"]["emulated_cpu"]
        assert check["outcome"] == ("not_valid" if is_emulated else "missed")
        assert check["message"] in done.stdout
    machine = results["environment"]
    assert (machine["kernel"], machine["impairer"]) == ("guest" if needs_guest else "host", "netem")
    assert [substitute["used"] for substitute in machine["substitutes"]] == [
        "guest kernel"
    ] * needs_guest
    assert all(substitute["message"] in done.stdout for substitute in machine["substitutes"])


def test_the_doctor_tries_each_ability():
    done = cli("doctor", "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert {
        "namespaces",
        "tap",
        "multicast_routing",
        "pim",
        "netem",
        "nftables",
        "docker",
        "guest",
    } <= checks.keys()
    assert all(checks[name]["ok"] for name in ("namespaces", "tap", "nftables", "frr", "guest"))
    assert checks["multicast_routing"]["ok"] == Path("/proc/net/ip_mr_vif").exists()
    assert all(
        check["ok"] or (check["consequence"] and check["remedy"]) for check in checks.values()
    )


@pytest.mark.timed
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_guest_dies_with_its_parent_and_passes_on_ctrl_c(number):
    Path("p.csv").write_text("payload_bytes,pps,count\n64,100,20\n64,10,2000\n")
    with running("chain:1", "--mode", "native", "--kernel", "guest", "--profile", "p.csv") as (
        process,
        named,
    ):
        wait_for(finished_trials if number == signal.SIGINT else lambda: named("qemu"), seconds=250)
        os.killpg(process.pid, number)
        output, errors = process.communicate(timeout=120)
    if number == signal.SIGINT:
        results = stored("run")
        assert (process.returncode, results["status"]) == (130, "interrupted"), errors
        assert (results["environment"]["kernel"], results["trials"][0]["forwarder"]) == (
            "guest",
            "smcroute",
        )
        assert ("is up in native mode" in output, results["trials"][0]["sent"]) == (True, 20)
        is_emulated = "its CPU is emulated" in output
        assert results["environment"]["emulated_cpu"] == is_emulated
        assert ("The CPU was emulated" in Path("run/report.html").read_text()) == is_emulated
        assert not (is_emulated and results["trials"][0]["timing_valid"])


@pytest.mark.timeout(900)
def test_a_lab_stays_up_in_a_guest():
    with staying.up("run", "chain_a", "--kernel", "guest", "--router", "smcroute") as lab:
        staying.check_streams_and_status(lab)
        staying.check_signals_and_killed_clients(lab)
        staying.check_terminal(lab)
        staying.check_down_during_a_trial(lab, staying.check_measuring(lab))
    kinds = {trial["forwarder"] for trial in stored("run")["trials"]}
    assert (stored("run")["environment"]["kernel"], kinds) == ("guest", {"smcroute"})
