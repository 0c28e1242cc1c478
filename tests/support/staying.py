"""Labs that stay up, and what holds for them wherever their nodes live."""

import json
import os
import secrets
import select
import signal
import subprocess
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from helpers import BIN, call, cli, losses, stored, tagged_processes, wait_for

from mcastlab import Results


class Up(NamedTuple):
    name: str
    folder: Path
    pid: int
    # In the environment of all its processes.
    tag: str


def listed(name):
    return next((lab for lab in json.loads(ok("ls", "--json")) if lab["name"] == name), None)


def ok(*arguments, **options):
    done = cli(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_name():
    return f"test-{secrets.token_hex(4)}"


@contextmanager
def up(folder, *arguments, name=None):
    """Afterwards none of its processes is left, however it has ended."""
    name, tag = name or new_name(), secrets.token_hex(8)
    try:
        argv = [BIN / "mcastlab", "up", *arguments, "--name", name, "--out", folder, "--retries=0"]
        call(*argv, env=os.environ | {"TAG": tag}, timeout=800)
        yield Up(name, Path(folder).absolute(), listed(name)["pid"], tag)
    finally:
        cli("down", name)
    wait_for(lambda: not tagged_processes(tag))
    assert listed(name) is None


@contextmanager
def client(*arguments, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BIN / "mcastlab", *arguments], **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def arrived(lab, node):
    counter = f"/sys/class/net/{node}-eth0/statistics/rx_packets"
    return int(ok("exec", lab.name, node, "--", "cat", counter))


def wait_for_stream(lab, node, since):
    wait_for(lambda: arrived(lab, node) > since + 30, 200)


def check_streams_and_status(lab):
    script = 'cat; cat /proc/sys/kernel/hostname >&2; printf "%s" "$1"; exit 7'
    data = secrets.token_bytes(1_500_000)
    with client(
        "exec", lab.name, "tx", "--", "sh", "-c", script, "-", "a 'b' $c", stdin=subprocess.PIPE
    ) as process:
        assert process.communicate(data, 200) == (data + b"a 'b' $c", b"tx\n")
    assert process.returncode == 7
    assert (
        ok("exec", lab.name, "tx", "--", "getent", "hosts", "rx2").split()[0]
        == (listed(lab.name)["nodes"]["rx2"])
    )
    missing = cli("exec", lab.name, "tx", "--", "no-such-program")
    assert (missing.returncode, "no-such-program: No such file" in missing.stderr) == (127, True)


def check_signals_and_killed_clients(lab):
    script = "trap 'exit 9' TERM; echo $$; for i in $(seq 300); do sleep 1; done"
    # Its input is never read, and must not hold the signal up.
    with (
        Path("/dev/zero").open("rb") as zeros,
        client("exec", lab.name, "p1", "--", "sh", "-c", script, stdin=zeros) as process,
    ):
        process.stdout.readline()
        process.terminate()
        assert process.wait(100) == 9
    stubborn = "trap '' HUP PIPE; echo $$; head -c 99999999 /dev/zero; sleep 300"
    with client("exec", lab.name, "p1", "--", "sh", "-c", stubborn) as process:
        is_there = [
            "exec",
            lab.name,
            "p1",
            "--",
            "test",
            "-e",
            f"/proc/{int(process.stdout.readline())}",
        ]
        # Nobody reads its output, and that holds up no other client.
        ok(*is_there)
    wait_for(lambda: cli(*is_there).returncode == 1)


def check_terminal(lab):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    before, seen = termios.tcgetattr(ours), b""

    def expect(text, *, typing=b""):
        nonlocal seen
        deadline, poller = time.monotonic() + 120, select.poll()
        poller.register(ours, select.POLLIN)
        while text not in seen:
            assert time.monotonic() < deadline, seen
            os.write(ours, typing)
            while text not in seen and poller.poll(1000):
                seen += os.read(ours, 4096)
        seen = seen.partition(text)[2]

    argv = ["setsid", "--ctty", BIN / "mcastlab", "exec", lab.name, "rx2"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(argv, **streams, env=os.environ | {"SHELL": "/bin/sh"}) as process:
        try:
            expect(b"# ")
            expect(b"31 97", typing=b"stty size\r")
            termios.tcsetwinsize(ours, (40, 120))
            expect(b"40 120", typing=b"stty size\r")
            os.write(ours, b"sh -c 'echo now$((6 * 7)); exec sleep 300'\r")
            expect(b"now42")
            os.write(ours, b"\x03")
            expect(b"# ")
            os.write(ours, b"exit 5\r")
            assert process.wait(100) == 5
            assert termios.tcgetattr(ours) == before
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def check_measuring(lab):
    """On chain_a. Returns how many trials it has added."""

    def measure(out, *options, status=0):
        done = cli("measure", lab.name, "--pps", "100", "--count", "60", "--out", out, *options)
        assert done.returncode == status, done.stdout + done.stderr
        (trial,) = Results.read(out).trials
        return trial

    assert ok("impair", lab.name, "p1", "p2", "--loss", "100%", "--one-way").endswith(
        "p1→p2: loss 100 %\np2→p1: unimpaired\n"
    )
    lossy = measure("lossy", "--max-loss", "1%", "--junit", "junit.xml", status=1)
    assert (losses(lossy), lossy.diagnosis[0].cause) == ({"rx2": 60}, "configured_loss")
    assert "<failure" in Path("junit.xml").read_text()
    ok("impair", lab.name, "p2", "p1", "--clear")
    assert "p1→p2: down" in ok("link", lab.name, "p1", "p2", "down")
    assert "60 delivered" in (said := ok("measure", lab.name, "--pps", "100", "--count", "60"))
    assert ": 0 of 60" in said
    ok("link", lab.name, "p1", "p2", "up")
    with client("capture", lab.name, "p2", "rx2", "--filter", "udp port 7701") as capture:
        assert b"listening on" in capture.stderr.readline()
        whole = measure("whole", "--payload", "64")
        capture.send_signal(signal.SIGINT)
        Path("link.pcap").write_bytes(capture.communicate(timeout=100)[0])
    assert (losses(whole), capture.returncode) == ({"rx2": 0}, 0)
    assert call("tcpdump", "-nr", "link.pcap").count("length 64") == 60
    assert ["capture" in {w.code for w in each.warnings} for each in (lossy, whole)] == [
        False,
        True,
    ]
    records = whole.receiver("rx2").records
    assert Path("whole", records).read_bytes() == (lab.folder / records).read_bytes()
    assert (Path("whole/report.html").exists(), stored("whole")["status"]) == (True, "complete")
    return 3


def check_down_during_a_trial(lab, trials):
    since = arrived(lab, "rx2")
    with client("measure", lab.name, "--pps", "50", "--duration", "10min") as measuring:
        wait_for_stream(lab, "rx2", since)
        assert f"Report: {lab.folder}/report.html" in ok("down", lab.name)
        assert measuring.wait(100) == 3
    results = stored(lab.folder)
    assert (results["status"], len(results["trials"])) == ("complete", trials)
    assert (lab.folder / "report.html").exists()
    with suppress(FileNotFoundError):
        assert Path(f"/proc/{lab.pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
