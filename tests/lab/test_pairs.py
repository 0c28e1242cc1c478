"""Tests between two nodes in the lab, and our figures beside those of iperf3, iperf 2 and mgen."""

import csv
import os
import re
import sys
from pathlib import Path

import pytest
from helpers import binomial_bounds, cli, planted, relay_status, stored, wait_for, warning_codes

from mcastlab import InputError, Lab, LabError, Results


@pytest.fixture(scope="module")
def lossy():
    with Lab("chain_a", rate="10mbit", delay="2ms", queue=100) as lab:
        lab.impair("p1", "p2", loss="1%", one_way=True)
        yield lab


@pytest.mark.timed
def test_tcp_agrees_with_iperf3_on_a_thin_lossy_link(lossy):
    # A window that the link can hold leaves neither tool with seconds of data in its socket.
    ours, theirs = (
        lossy.tcp("tx", "rx2", duration="4s", window="64KiB"),
        lossy.iperf3("tx", "rx2", time=4, window="64K"),
    )
    assert ours.goodput_bps == pytest.approx(theirs.goodput_bps, rel=0.2)
    assert 6e6 < ours.goodput_bps < 10e6 * 1448 / 1514
    assert (ours.retransmits > 0, theirs.retransmits > 0) == (True, True)


@pytest.mark.timed
@pytest.mark.parametrize(("mbit", "loss"), [(5, 0.01), (20, None)])
def test_udp_agrees_with_iperf3_on_it(lossy, mbit, loss):
    (ours,) = lossy.udp("tx", "rx2", load=f"{mbit}mbit", payload=1000, duration="3s").receivers
    theirs = lossy.iperf3("tx", "rx2", udp=True, bitrate=f"{mbit}M", length=1000, time=3)
    assert ours.goodput_bps == pytest.approx(theirs.goodput_bps, rel=0.08)
    assert ours.loss == pytest.approx(theirs.lost / theirs.packets, abs=0.04)
    if loss:
        least, most = binomial_bounds(ours.sent, loss)
        assert max(least, 0) < ours.lost < most


def test_iperf3_is_started_again_if_its_opening_datagram_is_lost():
    first, rest = "numgen inc mod 1000000 == 0 counter drop", "counter"
    with Lab("chain_a") as lab:
        with planted(lab["rx2"], f"udp dport 7704 {first}") as counts:
            trial = lab.iperf3("tx", "rx2", udp=True, bitrate="1M", time=1)
            assert (counts(), trial.lost, trial.packets > 0) == ([1], 0, True)
        with (
            planted(lab["rx2"], f"udp dport 7710 {first}", f"udp dport 7710 {rest}") as counts,
            lab.background("iperf3 tx rx2 --udp --bitrate 2M"),
        ):
            dropped, passed = counts()
        assert (dropped, passed > 10, len(lab.results.trials)) == (1, True, 1)


@pytest.mark.timed
def test_multicast_agrees_with_iperf_2_and_mgen():
    def every_tenth():
        return planted(lab["rx2"], "udp length > 900 numgen inc mod 10 == 5 drop")

    def await_member():
        wait_for(lambda: "030201E0" in lab["rx2"].read_net("igmp"))

    with Lab("chain_a", delay="20ms", rate="10mbit") as lab:
        with every_tenth():
            (ours,) = lab.measure(payload=1000, pps=500, count=1000).receivers

        with (
            every_tenth(),
            lab["rx2"].popen(
                ["iperf", "-sue", "-B", "224.1.2.3", "-l", "1000", "-i", "1"], stdout=-1, text=True
            ) as server,
        ):
            await_member()
            sending = "iperf -uc 224.1.2.3 -T 9 -l 1000 -b 500pps -n 2000000 --trip-times"
            lab["tx"].run(sending.split(), check=True)
            reports = (line for line in server.stdout if "%" in line)
            second = next(line for line in reports if re.search(r" 1\.0+-", line))
            report = next(line for line in reports if re.search(r" 0\.0+-", line))
            server.kill()
        lost, mean_ms = map(float, re.search(r" (\d+)/\s*\d+ \(.*%\)\s*([\d.]+)/", report).groups())
        # Its whole time runs on after the stream. On a busy machine it sends fewer than 500 a second.
        mbps, offered = map(float, re.search(r"([\d.]+) Mbits/sec.*/\s*(\d+) \(", second).groups())
        goodput_bps = mbps * 1e6 * 500 / offered
        assert (lost, goodput_bps) == (2 * ours.lost, pytest.approx(ours.goodput_bps, rel=0.05))
        assert mean_ms * 1e3 == pytest.approx(ours.latency_us.mean, abs=3000)

        listen = [
            "mgen",
            "flush",
            "event",
            "LISTEN UDP 5001",
            "event",
            "JOIN 224.1.2.3",
            "output",
            "log",
        ]
        with every_tenth(), lab["rx2"].popen(listen) as receiver:
            await_member()
            lab["tx"].run(
                [
                    "mgen",
                    "ttl",
                    "9",
                    "event",
                    "ON 1 UDP DST 224.1.2.3/5001 PERIODIC [500 1000] COUNT 1000",
                ],
                timeout=60,
            )
            wait_for(lambda: "seq>999 " in Path("log").read_text())
            receiver.kill()
    times = re.findall(r":([\d.]+) RECV .* sent>\d+:\d+:([\d.]+)", Path("log").read_text())
    delays = sorted((float(came) - float(left)) % 60 for came, left in times)
    assert (len(delays), delays[450] * 1e6) == (
        ours.received,
        pytest.approx(ours.latency_us.p50, abs=3000),
    )


def test_the_overlay_is_measured_to_one_logical_address_and_to_all():
    def delivered():
        return {name: relay_status(lab[name])["counters"]["delivered"] for name in ("p3", "p7")}

    with Lab("tree_e", "overlay") as lab:
        for way, bystander_gets_them in (("each", False), ("all", True)):
            before = delivered()
            trial = lab.udp("p1", ["p4", "p7"], overlay=way, count=200, acks=True)
            assert [(receiver.name, receiver.received) for receiver in trial.receivers] == [
                ("p4", 200),
                ("p7", 200),
            ]
            assert [
                (acknowledgement.receiver, acknowledgement.acknowledged)
                for acknowledgement in trial.acknowledgements
            ] == [
                ("p4", 200),
                ("p7", 200),
            ]
            assert (delivered()["p3"] - before["p3"] >= 200) == bystander_gets_them
        joining = lab.udp("rx6", ["rx1", "tx"], group="239.5.5.1:5000", groups=30, count=300)
        assert [(receiver.hops, receiver.lost) for receiver in joining.receivers] == [
            (5, 0),
            (4, 0),
        ]
        with lab["p6"].popen(
            ["mcastperf", "recv", "overlay", "--json", "--stream", "1", "--control"],
            stdin=-1,
            stdout=-1,
        ) as receiver:
            receiver.stdout.readline()
            lab["p1"].run(
                ["mcastperf", "send", "overlay:p6", "--stream", "1", "--count", "50"], check=True
            )
            receiver.stdin.write(b"50\n")
            receiver.stdin.flush()
            assert b'"received":50,' in receiver.stdout.read()
        assert (
            "no peer in this tree has the address p9"
            in lab["p1"].run(["mcastperf", "send", "overlay:p9"]).stderr
        )


@pytest.mark.timed
def test_request_time_to_the_labs_web_server_and_to_the_users():
    with Lab("chain_a", "unicast", delay="10ms") as lab:
        kept, new = (
            lab.http("tx", "rx2", size=5000, count=5, reconnect=reconnect).cases[0]
            for reconnect in (False, True)
        )
        assert [(case.bytes, case.answered, case.rtt_us.min // 20_000) for case in (kept, new)] == [
            (5000, 5, 1),
            (5000, 5, 2),
        ]
        Path("page").write_text("x" * 77)
        serve = "import http.server as h, socketserver as s\n"
        serve += "s.TCPServer(('', 8080), h.SimpleHTTPRequestHandler).serve_forever()"
        lab["rx2"].popen([sys.executable, "-c", serve], stderr=-3)
        wait_for(lambda: ":1F90 " in lab["rx2"].read_net("tcp"))
        assert lab.http("tx", "rx2", port=8080, path="page", count=2).cases[0].bytes == 77
        with pytest.raises(LabError, match="404"):
            lab.http("tx", "rx2", port=8080, path="nothing", count=2)


def test_tcp_that_only_the_cpu_limits_is_not_valid():
    with Lab("chain_a", "unicast") as lab:
        trial = lab.tcp("tx", "rx2", duration="1s")
    assert (trial.valid, "machine_limited" in warning_codes(trial)) == (False, True)


@pytest.mark.alone
def test_tests_from_the_command_line_land_in_the_run():
    tests = [
        "udp p1 rx2 --count 50 --repeat 2 --pause 0s",
        "tcp rx2 tx --transfer 1MB --rate 40mbit",
        "stream tx rx2 --duration 300ms",
    ]
    options = [word for test in tests for word in ("--test", test)]
    env = os.environ | {"SUDO_UID": "1234", "SUDO_GID": "1234"}
    done = cli(
        "run",
        "chain_a",
        "--mode",
        "native",
        "--group",
        "ff0e::1",
        *options,
        "--max-loss",
        "0%",
        "--out",
        "run",
        env=env,
    )
    results = stored("run")
    assert [(trial["id"], trial["kind"], trial["repeat"]) for trial in results["trials"]] == [
        ("0001", "udp", 0),
        ("0002", "udp", 1),
        ("0003", "tcp", 0),
        ("0004", "stream", 0),
    ], done.stderr
    assert {check["outcome"] for check in results["checks"]} == {"met"}
    assert len(results["checks"]) == 4
    assert Results.read("run").trials[2].sent_bytes == 1_000_000
    assert "[fd00:" in Path("run", results["trials"][2]["files"][0]).read_text()
    assert {path.stat().st_uid for path in Path("run").rglob("*")} == {1234}
    with Path("run/summary.csv").open() as file:
        assert [
            (row["kind"], bool(row["latency_p50_us"]), bool(row["rtt_p50_us"]))
            for row in csv.DictReader(file)
        ][1:] == [("udp", True, False), ("tcp", False, True), ("stream", False, False)]
    assert Path("run/report.html").read_text().count('class="plot"') == 3


def test_options_that_only_the_tool_can_judge_get_its_message(lossy):
    with pytest.raises(InputError, match="needs a --count"):
        lossy.udp("tx", "rx2", pps="max")
    with pytest.raises(InputError, match="iperf3"):
        lossy.iperf3("tx", "rx2", nonsense=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_iperf3s_loss_includes_the_tail_and_nothing_that_is_still_under_way(reverse):
    first_hundred = "udp length > 900 numgen inc mod 1000000 >= 100 counter drop"
    options = {"udp": True, "bitrate": "2M", "length": 1000, "time": 1, "reverse": reverse}
    with Lab("chain_a", "unicast", delay="100ms") as lab:
        whole = lab.iperf3("tx", "rx2", **options)
        with planted(lab["p1"], first_hundred) as counts:
            cut = lab.iperf3("tx", "rx2", **options)
            assert (cut.packets - cut.lost, [cut.lost]) == (100, counts())
        assert "mcastlab" not in lab["tx"].run(["nft", "list", "tables"]).stdout
    assert (whole.lost, 240 < whole.packets < 400, cut.lost > 100) == (0, True, True)


def test_iperf3_over_udp_is_refused_where_a_duplicate_would_hide_a_loss():
    with Lab("chain_a", duplicate="1%") as lab, pytest.raises(InputError, match="duplicate"):
        lab.iperf3("tx", "rx2", udp=True)


def test_iperf3_that_falls_short_of_its_rate_or_of_its_transfer_is_not_valid(lossy):
    short = lossy.iperf3("tx", "p1", udp=True, bitrate="100G", length=100, time=1)
    cut = lossy.iperf3("tx", "rx2", bytes="64K", length="64K", window="1M")
    assert (short.valid, "sender_short" in warning_codes(short)) == (False, True)
    assert (cut.valid, "cut_short" in warning_codes(cut)) == (False, True)


@pytest.mark.timed
def test_an_echo_on_a_long_path_is_not_taken_for_lost():
    with Lab("chain_a", "unicast") as lab:
        lab.impair("p1", "p2", delay="1.1s", one_way=True)
        (case,) = lab.rtt("tx", "rx2", protocol="udp", payload=1, count=1, warm_up=0).cases
    assert (case.answered, case.lost) == (1, 0)
