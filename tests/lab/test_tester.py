"""mcastperf on its own, inside a lab's namespaces."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import analyze, pick, planted, wait_for

from mcastlab import Lab

GROUP = "224.1.2.3:5000"
SEQ = "udp dport 5000 @th,160,32"


@pytest.fixture(scope="module")
def lab():
    with Lab("chain_a") as lab:
        yield lab


@contextmanager
def receiving(lab, *arguments):
    argv = ["mcastperf", "recv", GROUP, "--json", "--wait", "500ms", *arguments]
    with lab["rx2"].popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_for(lambda: "030201E0" in lab["rx2"].read_net("igmp"))
            yield process
        finally:
            process.kill()


def result(process):
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return json.loads(output)


def send_argv(count, pps=1000, payload=100):
    return [
        "mcastperf",
        "send",
        GROUP,
        "--json",
        f"--pps={pps}",
        f"--count={count}",
        f"--payload={payload}",
    ]


def send(lab, *arguments, **options):
    return json.loads(lab["tx"].run(send_argv(*arguments, **options), check=True).stdout)


def test_recv_and_watch_name_what_their_own_host_drops(lab):
    def watch(*before):
        argv = [*before, "mcastperf", "watch", GROUP, "--json"]
        return lab["rx2"].popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    with (
        planted(lab["p2"], f"{SEQ} 7 drop"),
        planted(lab["rx2"], f"{SEQ} {{ 1, 2, 50 }} drop", hook="input"),
        watch() as exact,
        watch("setpriv", "--bounding-set=-net_raw") as by_counters,
    ):
        try:
            wait_for(lambda: "030201E0     2" in lab["rx2"].read_net("igmp"))
            # They start to count just after they have joined.
            time.sleep(0.5)
            send(lab, 100)
        finally:
            exact.terminate()
            by_counters.terminate()
        seen, counted = (result(each)["host_drops"] for each in (exact, by_counters))
    assert (seen["at_port"] - 96, counted["at_port"]) == (seen["firewall"], None)
    assert (seen["firewall"], counted["firewall"], seen["rp_filter"]) == (3, 3, 0)


def test_what_comes_only_on_another_interface_or_fails_rp_filter_is_named(lab):
    def complaint(*command):
        with lab["tx"].popen(send_argv(20_000)) as sender:
            try:
                wait_for(lambda: arrived() > before + 5)
                done = lab["rx2"].run(["mcastperf", *command])
            finally:
                sender.kill()
        assert done.returncode == 3
        return done.stderr

    def arrived():
        return int(lab["rx2"].path("/sys/class/net/rx2-eth0/statistics/rx_packets").read_text())

    before = arrived()
    assert "that came on rx2-eth0" in complaint("watch", GROUP, "--duration=1s", "--interface=lo")
    unreachable = ["blackhole", lab.plan.address("tx", like="224.1.2.3")]
    lab["rx2"].run(["ip", "route", "add", *unreachable], check=True)
    lab["rx2"].set_sysctls({"net/ipv4/conf/all/rp_filter": "1"})
    try:
        before = arrived()
        assert "by rp_filter" in complaint("recv", GROUP, "--timeout=1s")
    finally:
        lab["rx2"].set_sysctls({"net/ipv4/conf/all/rp_filter": "0"})
        lab["rx2"].run(["ip", "route", "del", *unreachable], check=True)


def test_recv_ends_by_itself_without_the_first_and_last_packets(lab):
    with (
        planted(lab["p2"], f"{SEQ} {{ 0, 1, 99 }} drop"),
        receiving(lab, "--records", "r.csv") as receiver,
    ):
        send(lab, 100)
        found = result(receiver)
    pick(found, sent=100, received=97, lost=3, loss_periods=2)
    again = json.loads(analyze("r.csv", "--sent", "100").stdout)
    pick(
        again,
        latency_us=found["latency_us"],
        jitter_us=found["jitter_us"],
        lost=3,
        receiver_drops=None,
    )


def test_duplicates_corruption_and_foreign_packets_are_counted_apart(lab):
    rules = [
        f"{SEQ} 10 drop",
        f'{SEQ} {{ 20, 21 }} dup to 224.1.2.3 device "{lab["p2"].interface("rx2")}"',
        f"{SEQ} {{ 30, 31, 32 }} @th,640,32 set 0",
    ]
    noise = "import socket; [socket.socket(2, 2).sendto(b'x' * n, ('224.1.2.3', 5000)) for n in (0, 5, 32, 100)]"
    with planted(lab["p2"], *rules), receiving(lab, "--stream", "7") as receiver:
        lab["rx2"].run([sys.executable, "-Sc", noise], check=True)
        lab["tx"].run([*send_argv(5), "--stream", "8"], check=True)
        lab["tx"].run([*send_argv(100), "--stream", "7"], check=True)
        found = result(receiver)
    pick(
        found,
        received=96,
        lost=4,
        duplicates=2,
        corrupt=3,
        foreign=9,
        reordered=0,
        receiver_drops=0,
    )


def test_bad_checksums_are_not_called_socket_drops(lab):
    lab.impair("p1", "p2", corrupt="100%")
    try:
        (receiver,) = lab.measure(payload=1400, pps=1000, count=200).receivers
    finally:
        lab.impair("p1", "p2", corrupt=None)
    assert receiver.checksum_errors > 150
    assert receiver.receiver_drops == 0


def test_failed_sends_are_neither_sent_nor_lost(lab):
    with (
        planted(
            lab["tx"],
            "udp dport { 5000, 7701 } numgen inc mod 1000 { 0, 40, 98, 99 } drop",
            hook="output",
        ),
        receiving(lab) as receiver,
    ):
        sent = send(lab, 100)
        pick(result(receiver), sent=96, received=96, lost=0)
    pick(sent, sent=96, failed_sends=4)


def test_the_receivers_own_drops_are_counted_even_at_the_tail(lab):
    with receiving(lab, "--buffer", "10000") as receiver:
        receiver.send_signal(signal.SIGSTOP)
        send(lab, 500, pps=5000)
        receiver.send_signal(signal.SIGCONT)
        found = result(receiver)
    assert 400 < found["receiver_drops"] == found["lost"]


def test_an_interrupted_sender_is_not_mistaken_for_loss(lab):
    with (
        receiving(lab) as receiver,
        lab["tx"].popen(send_argv(60_000), stdout=-1, stderr=-1) as sender,
    ):
        before = lab["rx2"].read_net("snmp")
        wait_for(lambda: lab["rx2"].read_net("snmp") != before)
        sender.send_signal(signal.SIGINT)
        sent = result(sender)["sent"]
        pick(result(receiver), sent=sent, lost=0)
    assert 0 < sent < 60_000


def test_a_late_joiner_is_not_owed_the_past(lab):
    with lab["tx"].popen(send_argv(1500), stdout=subprocess.DEVNULL):
        counter = lab["rx2"].path("/sys/class/net/rx2-eth0/statistics/rx_packets")
        start = int(counter.read_text())
        wait_for(lambda: int(counter.read_text()) > start + 300)
        with receiving(lab) as receiver:
            found = result(receiver)
    assert found["sent"] <= 1250
    assert found["lost"] < 100
    assert [warning["code"] for warning in found["warnings"]] == ["joined_late"]


def test_between_two_clocks_latency_is_unknown_unless_the_offset_is_given(lab):
    shifted = ["env", "MCASTPERF_CLOCK_SHIFT=-3s", *send_argv(50)]
    with (
        receiving(lab, "--records", "r.csv") as plain,
        receiving(lab, "--clock-offset", "3s") as told,
    ):
        wait_for(lambda: lab["rx2"].read_net("udp").count(":1388 ") == 2)
        lab["tx"].run(shifted, check=True)
        unknown, known = result(plain), result(told)
    assert (unknown["received"], unknown["latency_us"]["p50"], unknown["warnings"][0]["code"]) == (
        50,
        None,
        "two_clocks",
    )
    assert 0 < known["latency_us"]["min"] < 100_000
    assert unknown["pdv_us"]["p50"] < 100_000
    assert json.loads(analyze("r.csv", "--sent", "50").stdout)["latency_us"]["p50"] is None


def test_a_monitor_keeps_overlapping_streams_apart(lab):
    rounds = [*send_argv(100), "--repeat", "3", "--pause", "0s", "--acks"]
    with (
        planted(lab["p2"], f"{SEQ} 99 drop"),
        receiving(lab, "--monitor", "--acks", "--records", "r.csv") as monitor,
    ):
        with lab["tx"].popen(
            [*send_argv(40), "--repeat", "2", "--pause", "0s"], stdout=subprocess.DEVNULL
        ):
            sent = list(map(json.loads, lab["tx"].run(rounds, check=True).stdout.splitlines()))
        found = [json.loads(monitor.stdout.readline()) for _ in range(5)]
        monitor.send_signal(signal.SIGINT)
        assert monitor.wait(30) == 0
    assert (
        sorted((counts["sent"], counts["lost"], counts["foreign"]) for counts in found)
        == [(40, 0, 0)] * 2 + [(100, 1, 0)] * 3
    )
    assert [output["acknowledgements"][0]["acknowledged"] for output in sent] == [99] * 3
    assert len(list(Path().glob("r-?.csv"))) == 5


def test_a_flood_of_duplicates_makes_no_negative_loss(lab):
    again = f'dup to 224.1.2.3 device "{lab["p2"].interface("rx2")}" '
    with (
        planted(lab["p2"], f"{SEQ} 7 drop", f"udp dport 5000 {again * 30}"),
        receiving(lab) as receiver,
    ):
        send(lab, 200)
        pick(result(receiver), received=199, lost=1, duplicates=199 * 30, replicated=199)


def test_records_go_to_disk_not_to_memory(lab):
    def resident_kib():
        return int(Path(f"/proc/{receiver.pid}/status").read_text().split("RssAnon:")[1].split()[0])

    with receiving(lab, "--linger", "60s") as receiver:
        before = resident_kib()
        send(lab, 200_000, pps=50_000, payload=32)
        grown = resident_kib() - before
        receiver.terminate()
        assert result(receiver)["received"] > 190_000
    # The records alone would take 4,700 KiB.
    assert grown < 1500


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("recv 224.1.2.3:5000 --timeout 50ms", 3, "no stream arrived"),
        ("recv 224.1.2.3", 2, "ADDRESS:PORT"),
        ("recv 224.1.2.3:5000 --records /proc/version/x", 2, "cannot write"),
        ("recv 224.1.2.3:5000 --interface nope", 2, "no interface"),
        ("send 224.1.2.3:5000 --pps 0 --count 1 --payload 32", 2, "0.01"),
        ("send 224.1.2.3:5000 --pps 1 --count 1 --payload 31", 2, "32"),
        ("send 224.1.2.3:5000 --pps max", 2, "needs a --count"),
        ("send 224.1.2.3:5000 --ramp-to 9", 2, "needs --repeat"),
        ("send 10.0.0.1:5000 --groups 2", 2, "not the first of 2"),
        ("send overlay", 3, "no relay is running"),
        ("tcp 224.1.2.3", 2, "is a group"),
        ("tcp -6 10.0.0.1", 2, "family"),
        ("tcp 10.0.0.1 --block 9..1", 2, "range"),
        ("stream 10.0.0.1 --rate 1kbit", 2, "frames of 4 bytes"),
        ("stream 10.0.0.1 --frame-rate nan", 2, "frame rate"),
        ("http https://10.0.0.1", 2, "no TLS"),
        ("analyze /nonexistent --sent 1", 2, "No such file"),
        ("analyze /dev/zero --sent 1", 2, "no header"),
    ],
)
def test_failures_name_their_cause(lab, arguments, status, words):
    done = lab["rx2"].run(["mcastperf", *arguments.split()])
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
