"""Deadlines, limits, and clients that misbehave."""

import json
import os
import random
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import pick, planted, wait_for
from serving import argv, connected, rows, run, serving
from sockets import udp


@pytest.mark.parametrize(
    "line",
    [
        "udp {rx2} --count 20",
        "stream {rx2} --duration 200ms --buffer-depth 200ms",
        "tcp {rx2} --transfer 1",
    ],
)
def test_no_lost_control_packet_causes_a_hang(lab, server, line):
    first = "numgen inc mod 1000000 < 2 drop"
    with planted(
        lab["rx2"],
        f"meta l4proto udp {first}",
        "tcp flags & syn == syn numgen inc mod 1000000 < 1 drop",
        f"tcp flags & psh == psh {first}",
    ):
        found = run(lab, line)
    assert found.get("completed") or found["receivers"][0]["received"] == 20


@pytest.mark.parametrize(
    ("line", "rule", "words"),
    [
        ("udp {rx2}", "meta l4proto udp drop", "no UDP packet has reached"),
        ("stream {rx2}", "meta l4proto udp drop", "no UDP packet has reached"),
        (
            "rtt {rx2} --protocol udp --payload 1 --wait 100ms --warm-up 0",
            "meta l4proto udp drop",
            "no request was answered",
        ),
        ("tcp {rx2}", "drop", "no connection was made"),
        ("udp {rx2}", "tcp flags & psh == psh drop", "has not answered"),
        ("http {rx2}:7703 --count 1 --warm-up 0", "drop", "no request was answered"),
    ],
)
def test_every_wait_has_a_deadline(lab, server, line, rule, words):
    with planted(lab["rx2"], rule):
        output = lab["tx"].run(argv(lab, f"{line} --timeout 500ms"), timeout=60)
    assert (output.returncode in (1, 3), words in output.stdout + output.stderr) == (True, True), (
        output
    )


def test_a_path_that_falls_silent_ends_the_transfer_at_both_ends(lab, server):
    with planted(lab["p2"], "numgen inc mod 1000000 > 40 drop"):
        found = run(lab, "tcp {rx2} --timeout 500ms --duration 1min", status=1)
        wait_for(lambda: rows("server.csv"))
    assert "nothing has come" in found["connections"][0]["result"] + rows("server.csv")[0]["Result"]
    pick(found, network_errors=1, completed=0)


@pytest.mark.parametrize(
    ("limit", "line", "words"),
    [
        ("--allow 192.0.2.0/24,fd00::/8", "tcp {rx2}", "10.0.0.1 is not among"),
        ("--max-duration 5s", "tcp {rx2}", "--max-duration"),
        ("--max-duration 5s", "udp {rx2} --pps 1 --count 6", "--max-duration"),
        ("--max-packets 9", "udp {rx2} --count 10", "--max-packets"),
        ("--max-rate 1mbit", "stream {rx2}", "--max-rate"),
        ("--max-groups 1", "udp {rx2} --group 239.1.1.1:1 --groups 2", "--max-groups"),
        ("--max-sessions 0", "rtt {rx2}", "--max-sessions"),
        ("--max-connections 3", "tcp {rx2} --connections 4", "--max-connections"),
    ],
)
def test_the_server_refuses_what_is_past_its_limits(lab, limit, line, words):
    with serving(lab, *limit.split()):
        assert words in run(lab, line, status=2)
        assert run(lab, "tcp {rx2_6} --transfer 1")["completed"] == 1


def test_the_server_ends_by_itself_after_its_last_test(lab):
    with serving(lab, "--exit-after", "6", "--status-file", "s.csv") as server:
        run(lab, "tcp {rx2} --transfer 1kB --connections 2 --iterations 3")
        assert server.wait(30) == 0
    assert rows("s.csv")[-1]["Completed"] == "6"


def test_the_server_survives_garbage_and_vanished_clients(lab, server):
    def open_files():
        return len(list(Path(f"/proc/{server.pid}/fd").iterdir()))

    # The first session opens /dev/urandom for good.
    run(lab, "udp {rx2} --count 1")
    wait_for(lambda: len(lab["rx2"].run(["ss", "-Htuanp"]).stdout.split("mcastperf")) == 2)
    idle = open_files()
    with connected(lab) as old:
        old.sendall(b"mcastperf 0\n")
        assert b"it speaks version 1, and the client 0" in old.recv(999)
    noise = random.Random(1)
    echo, media = (
        b'mcastperf 1\n"echo"\n',
        b'mcastperf 1\n{"media":{"bit_rate":1e6,"frame_rate":50,"frames":99999,"datagram_bytes":999}}\n',
    )
    for start in [b"", b"m", b"mcastperf 1\n", b"mcastperf 1\n{", echo, media] * 20:
        with connected(lab) as rude:
            rude.sendall(start + noise.randbytes(noise.choice([0, 1, 100, 9000])))
    for line in (
        "tcp {rx2} --pattern pull --rate 1mbit",
        "udp {rx2}",
        "stream {rx2}",
        "rtt {rx2} --pause 1s",
    ):
        wait_for(lambda: open_files() <= idle)
        with lab["tx"].popen(argv(lab, line)) as client:
            wait_for(lambda: open_files() > idle)
            client.kill()
    wait_for(lambda: open_files() <= idle)
    assert run(lab, "udp {rx2} --count 10")["receivers"][0]["received"] == 10


def test_the_server_streams_and_echoes_only_to_who_asked(lab, server):
    def arrived():
        return int(lab["rx3"].path("/sys/class/net/rx3-eth0/statistics/rx_packets").read_text())

    before, media = (
        arrived(),
        b'{"media":{"bit_rate":1e6,"frame_rate":50,"frames":500,"datagram_bytes":999}}',
    )
    with ExitStack() as sockets:
        bystander, own = (sockets.enter_context(udp(lab[name])) for name in ("rx3", "tx"))
        for proposal in (b'"echo"', media):
            control = sockets.enter_context(connected(lab))
            control.sendall(b"mcastperf 1\n" + proposal + b"\n")
            accepted = json.loads(control.recv(999))["accepted"]
            port, proof = (
                (lab["rx2"].address, accepted["udp_port"]),
                bytes.fromhex(accepted["id"].replace("-", "")),
            )
            bystander.sendto(proof, port)
            own.sendto(os.urandom(16), port)
        assert len(own.recv(9999)) == 16
        own.settimeout(0.5)
        with pytest.raises(TimeoutError):
            own.recv(9999)
        own.sendto(proof, port)
        assert len(own.recv(9999)) > 500
    assert arrived() == before
