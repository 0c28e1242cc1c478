"""A real program behind a channel."""

import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from channels import channel_pair
from helpers import wait_for

from mcastlab import remote
from mcastlab.remote.channel import WINDOW_BYTES, Disconnected, in_background
from mcastlab.remote.process import RemoteProcess, report_failed_start, serve_process

WAITING = "for i in $(seq 600); do sleep 0.1; done"


def answer(connection):
    argv = connection.receive()[1]
    try:
        process = subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    except OSError as error:
        connection.send("done", report_failed_start(connection, "there", error))
    else:
        connection.send("done", serve_process(connection, process, process.send_signal))


@contextmanager
def running(script, streams=(PIPE, PIPE, PIPE), **options):
    argv = ["sh", "-c", script] if isinstance(script, str) else script
    with channel_pair() as (client, server):
        in_background(server.serve, answer)
        with RemoteProcess(client.request("run", argv), argv, streams, **options) as process:
            yield process


def test_streams_and_status_are_passed_on(tmp_path):
    data = random.Random(1).randbytes(3 * WINDOW_BYTES)
    (tmp_path / "in").write_bytes(data)
    with (
        (tmp_path / "in").open("rb") as source,
        (tmp_path / "out").open("wb") as sink,
        running("cat; echo $$ >&2; exit 7", (source.fileno(), sink.fileno(), PIPE)) as process,
    ):
        assert (process.wait(30), (tmp_path / "out").read_bytes()) == (7, data)
        assert int(process.stderr.read()) == process.pid


def test_a_program_gets_signals_while_its_input_and_its_output_are_stuck():
    script = (
        f"trap 'echo caught >&2; kill -9 $! $$' USR1; yes & sleep 0.3; echo ready >&2; {WAITING}"
    )
    with (
        Path("/dev/zero").open("rb") as zeros,
        running(script, (zeros.fileno(), PIPE, PIPE)) as process,
    ):
        assert process.stderr.readline() == b"ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stderr.readline() == b"caught\n"
        process.stdout.close()
        assert process.wait(30) == -signal.SIGKILL


def test_a_program_whose_client_goes_is_killed_even_if_it_ignores_the_hangup():
    with running(f"trap '' HUP; echo; {WAITING}") as process:
        process.wait_for_start(30)
        process.stdout.readline()
        process.connection.close()
        with pytest.raises(Disconnected):
            process.wait(30)
        wait_for(lambda: not Path(f"/proc/{process.pid}").exists())


def test_a_daemon_that_holds_the_pipes_does_not_delay_the_end_and_may_write_on(tmp_path):
    late = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo late; touch {tmp_path}/alive"
    with running(f"timeout 60 sh -c '{late}' & echo early") as process:
        assert (process.wait(30), process.stdout.read()) == (0, b"early\n")
    (tmp_path / "go").touch()
    wait_for((tmp_path / "alive").exists)


@pytest.mark.parametrize("needs_reader", [False, True])
def test_output_without_a_reader_is_dropped_or_ends_the_program(needs_reader):
    reading, writing = os.pipe()
    os.close(reading)
    script = f"head -c {3 * WINDOW_BYTES} /dev/zero"
    with (
        os.fdopen(writing),
        running(script, (None, writing, PIPE), needs_reader=needs_reader) as process,
    ):
        if needs_reader:
            with pytest.raises(BrokenPipeError):
                process.wait(30)
        else:
            assert process.wait(30) == 0


def test_output_that_cannot_be_stored_is_an_error_and_no_success():
    with (
        Path("/dev/full").open("wb") as full,
        running("echo figures", (None, full.fileno(), PIPE)) as process,
        pytest.raises(OSError, match="No space"),
    ):
        process.wait(30)


def test_a_missing_program_has_a_shells_status():
    with running(["no-such-program"]) as process:
        assert process.wait(30) == 127
        assert (
            process.stderr.read()
            == b"mcastlab: there: no-such-program: No such file or directory.\n"
        )


def test_both_ends_need_only_the_standard_library_whatever_their_package_is_named():
    """As on hosts and in a guest's first process."""
    script = "import sys; sys.path += sys.argv[1:]; import remote.process; print('mcastlab' in sys.modules)"
    argv = [sys.executable, "-I", "-S", "-B", "-c", script, Path(remote.__file__).parents[1]]
    assert subprocess.check_output(argv) == b"False\n"
