"""Tests that test_no_root.py has pytest run as an ordinary user, beside a busy thread of numpy's."""

import os
import signal
import socket
import subprocess
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from mcastlab import InputError, Lab
from mcastlab.plan import linux


def identity():
    return (
        os.getresuid(),
        [Path(f"/proc/self/ns/{kind}").readlink() for kind in ("user", "net", "mnt", "uts")],
        sorted(
            path.read_text()
            for path in Path("/proc/self/task").glob("*/children")
            if path.read_text()
        ),
        len(list(Path("/proc/self/fd").iterdir())),
    )


def test_a_caller_that_computes_in_another_thread_gets_its_lab_and_stays_as_it_was():
    # A fork of this process would hang in OpenBLAS.
    matrix, done = np.ones((300, 300)), threading.Event()

    def compute():
        while not done.is_set():
            matrix @ matrix

    before, thread = identity(), threading.Thread(target=compute, daemon=True)
    thread.start()
    try:
        with Lab("chain:1", "overlay") as lab:
            assert identity()[:2] == before[:2]
            done.set()
            sleeper = lab["tx"].popen(["sleep", "600"])
    finally:
        done.set()
        thread.join()
    assert (os.getuid() != 0, sleeper.returncode) == (True, -signal.SIGKILL)
    assert identity() == before


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab("chain:1", "native")


def test_a_program_is_the_callers_child_in_the_nodes_namespaces(lab):
    with lab["rx1"].popen(["sleep", "600"]) as process:
        status = Path(f"/proc/{process.pid}/status").read_text()
        assert f"PPid:\t{os.getpid()}\n" in status
        assert "SigBlk:\t0000000000000000" in status
        assert sorted(path.name for path in Path(f"/proc/{process.pid}/fd").iterdir()) == [*"012"]
        for kind in ("pid", "net", "mnt", "uts"):
            assert Path(f"/proc/{process.pid}/ns/{kind}").samefile(
                f"/proc/{lab['rx1'].pid}/ns/{kind}"
            )
        assert os.getsid(process.pid) == process.pid
        process.terminate()
    assert process.returncode == -signal.SIGTERM


def test_popen_takes_its_usual_options(lab):
    reading, writing = os.pipe()
    script = f"cat; id -u; hostname; pwd; echo $A; umask >&2; echo passed >&{writing}; exit 7"
    done = lab["tx"].run(
        script,
        shell=True,
        executable="/bin/bash",
        input="given\n",
        cwd="/usr",
        env={"A": "b c"},
        umask=0o27,
        pass_fds=[writing],
        stderr=subprocess.STDOUT,
    )
    assert (done.returncode, done.stdout) == (7, "given\n0\ntx\n/usr\nb c\n0027\n")
    assert os.read(reading, 99) == b"passed\n"
    with lab["tx"].popen(["sleep", "600"], start_new_session=False) as process:
        assert os.getpgid(process.pid) == os.getpgrp()
        process.kill()


def test_a_program_that_cannot_start_says_why(lab):
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        lab["tx"].run(["no-such-program"])
    with pytest.raises(FileNotFoundError, match="/no/such/folder"):
        lab["tx"].run(["true"], cwd="/no/such/folder")
    with pytest.raises(InputError, match=r"without root.*preexec_fn"):
        lab["tx"].run(["true"], preexec_fn=os.getpid)
    with pytest.raises(InputError, match=r"without root.*partial"):
        lab["tx"].in_network(lambda: 1)


def test_a_socket_made_in_a_node_comes_back_and_files_are_the_users(lab):
    with lab["tx"].in_network(partial(socket.socket, type=socket.SOCK_DGRAM)) as made:
        made.bind((lab["tx"].address, 0))
    lab["tx"].run(["touch", "made"], check=True)
    assert Path("made").stat().st_uid == os.getuid()


def test_tcpdump_runs_as_people_type_it(lab):
    argv = ["tcpdump", "-i", "rx1-eth0", "-c", "1", "-w", "one.pcap", "icmp"]
    with lab["rx1"].popen(argv, stderr=subprocess.PIPE, text=True) as tcpdump:
        assert "listening on" in tcpdump.stderr.readline()
        lab["tx"].run(["ping", "-c1", "-W30", "rx1"], check=True)
        assert tcpdump.wait(60) == 0


def test_the_settings_of_a_node_take_effect(lab):
    for name, value in linux.sysctls(lab.plan, lab.plan.nodes["p1"]).items():
        if Path("/proc/sys", name).exists():
            assert lab["p1"].run(["cat", f"/proc/sys/{name}"]).stdout.strip() == value, name
