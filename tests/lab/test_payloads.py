"""mcastperf watch and inspect on ffmpeg's streams, against planted losses and against tshark."""

import csv
import gzip
import json
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from feeding import playing
from helpers import BIN, planted, wait_for

from mcastlab import Lab, Results, load

GROUP, GROUP6 = "239.1.1.1", "ff0e::1"
AUDIO, TS_IN_RTP, TS, UNALIGNED, FRAGMENTS, FRAGMENTS6 = PORTS = range(5000, 5012, 2)
WITH_FEC, COLUMN_FEC, ROW_FEC = 5020, 5022, 5024
LOSSY = (AUDIO, TS_IN_RTP, TS, UNALIGNED)
_VIDEO = "-c:v mpeg2video -q:v 2 -flush_packets 0"
_OUTPUTS = [
    f"-map 1 -c:a pcm_mulaw -f rtp rtp://{GROUP}:{AUDIO}?ttl=9",
    f"-map 0 {_VIDEO} -f rtp_mpegts -fec prompeg=l=5:d=5 rtp://{GROUP}:{WITH_FEC}?ttl=9",
    f"-map 0 {_VIDEO} -f rtp_mpegts rtp://{GROUP}:{TS_IN_RTP}?ttl=9",
    f"-map 0 {_VIDEO} -f mpegts udp://{GROUP}:{TS}?ttl=9&pkt_size=1316",
    f"-map 0 {_VIDEO} -f mpegts udp://{GROUP}:{UNALIGNED}?ttl=9",
    f"-map 0 {_VIDEO} -f mpegts udp://{GROUP}:{FRAGMENTS}?ttl=9&pkt_size=3948",
    f"-map 0 {_VIDEO} -f mpegts udp://[{GROUP6}]:{FRAGMENTS6}?ttl=9&pkt_size=3948",
]
FFMPEG = (
    "ffmpeg -nostdin -v error -re -f lavfi -i testsrc2=size=160x120:duration=3 "
    f"-re -f lavfi -i sine=sample_rate=8000:samples_per_frame=160:duration=3 {' '.join(_OUTPUTS)}"
)
# Sends MPEG-TS in RTP with the numbers in its arguments.
SEND_NUMBERS = f"""
import socket, struct, sys, time
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 9)
for number in map(int, sys.argv[1:]):
    header = struct.pack("!BBHIIBHB", 0x80, 33, number, 90 * number, 1, 0x47, 256, 0x10 | number % 16)
    sender.sendto(header + bytes([number % 256]) * 184, ("{GROUP}", 5000))
    time.sleep(0.001)
"""
CAPTURES = {
    "ethernet": ("rx2", "-i rx2-eth0 --time-stamp-precision=nano"),
    "cooked": ("rx2", "-i any -y LINUX_SLL"),
    "router": ("p1", "-i any -y LINUX_SLL2"),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The folder of the captures, the datagrams dropped by port, and what `watch` said."""
    folder, net = tmp_path_factory.mktemp("captures"), load("chain_a")
    net.groups = [GROUP, GROUP6]
    # Never a stream's first or last, which nothing could miss.
    rules = [
        f"udp dport {port} numgen inc mod 9999 {{ 10, 20, 21, 40 }} counter drop" for port in LOSSY
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        Lab(net, router="nftables") as lab,
        planted(lab["p2"], *rules) as counters,
        ExitStack() as running,
    ):

        def start(node, command):
            process = running.enter_context(lab[node].popen(command.split(), **pipes))
            running.callback(process.kill)
            return process

        programs = [start("rx2", f"mcastperf watch {GROUP}:{TS_IN_RTP} --json")]
        wait_for(lambda: "010101EF" in lab["rx2"].read_net("igmp"))
        for name, (node, flags) in CAPTURES.items():
            programs.append(
                start(
                    node,
                    f"tcpdump {flags} -Z root --immediate-mode -s 4000 -B 32768 -w {folder / name}",
                )
            )
            assert any("listening" in line for line in programs[-1].stderr)
        lab["tx"].run(FFMPEG.split(), check=True, timeout=120)
        # By its end, the streams' last packets have been written.
        lab.measure(pps=10, count=5)
        for process in programs:
            process.send_signal(signal.SIGINT)
        said = [process.communicate(timeout=60)[0] for process in programs]
        return folder, dict(zip(LOSSY, counters(), strict=True)), json.loads(said[0])


def inspect(*arguments, **options):
    return subprocess.run(
        [BIN / "mcastperf", "inspect", *arguments], capture_output=True, **options
    )


def report(*arguments, **options):
    return json.loads(inspect(*arguments, "--json", check=True, **options).stdout)


def port_of(flow):
    return int(flow["destination"].rpartition(":")[2])


def by_port(found):
    flows = {port_of(flow): flow for flow in found["flows"]}
    return {port: flows[port] for port in PORTS}


def counts(flow):
    rtp, ts = flow["rtp"] or {}, flow["ts"] or {}
    return flow["packets"], flow["bytes"], rtp.get("lost"), ts.get("pids")


def codes(found):
    return [warning["code"] for warning in found["warnings"]]


def tshark(path, *arguments):
    decoding = [f"-dudp.port=={port},rtp" for port in (AUDIO, TS_IN_RTP)]
    decoding += [f"-dudp.port=={port},mp2t" for port in (TS, FRAGMENTS, FRAGMENTS6)]
    argv = ["tshark", "-n", "-r", path, *decoding, *arguments]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def test_it_finds_the_planted_losses_and_no_others(recorded):
    folder, dropped, _ = recorded
    flows = by_port(report(folder / "ethernet"))
    assert set(dropped.values()) == {4}
    assert [flows[port]["rtp"] and flows[port]["rtp"]["lost"] for port in PORTS] == [4, 4] + [
        None
    ] * 4
    assert flows.pop(AUDIO)["ts"] is None
    for port, flow in flows.items():
        errors = flow["ts"]["continuity_errors"]
        assert 2 <= errors <= 12 if port in LOSSY else errors == 0
        assert (flow["ts"]["media_loss_rate"] > 0) == (port in LOSSY)


def test_parity_streams_are_rtp_and_no_mpeg_ts(recorded):
    flows = {port_of(flow): flow for flow in report(recorded[0] / "ethernet")["flows"]}
    assert flows[WITH_FEC]["ts"]["continuity_errors"] == 0
    for flow in (flows[COLUMN_FEC], flows[ROW_FEC]):
        assert (flow["rtp"]["expected"], flow["rtp"]["lost"]) == (flow["packets"], 0)
        assert flow["ts"] is None


def test_it_agrees_with_tshark(recorded):
    path = recorded[0] / "ethernet"
    flows, table = by_port(report(path)), tshark(path, "-q", "-z", "rtp,streams")
    for port in (AUDIO, TS_IN_RTP):
        row = re.search(rf" {port} +0x(\w+) .*? (\d+) +(\d+) \(.*?%\)((?: +[\d.]+)+)", table)
        rtp = flows[port]["rtp"]
        assert (rtp["ssrcs"], rtp["packets"], rtp["lost"]) == (
            [int(row[1], 16)],
            int(row[2]),
            int(row[3]),
        )
        assert rtp["jitter_max_us"] / 1e3 == pytest.approx(
            float(row[4].split()[-1]), rel=0.01, abs=0.002
        )
    fields = tshark(path, "-Y", "udp", "-T", "fields", "-e", "udp.dstport", "-e", "mp2t.cc.drop")
    rows = [line.split("\t") for line in fields.splitlines()]
    for port in (TS_IN_RTP, TS, FRAGMENTS, FRAGMENTS6):
        drops = [marks for to, marks in rows if to == str(port)]
        assert flows[port]["packets"] == len(drops)
        assert flows[port]["ts"]["continuity_errors"] == sum(
            len(marks.split(",")) for marks in drops if marks
        )


def test_watch_sees_what_a_capture_shows(recorded):
    folder, _, watched = recorded
    (live,), captured = watched["flows"], by_port(report(folder / "ethernet"))[TS_IN_RTP]
    assert (counts(live), live["source"], codes(watched)) == (
        counts(captured),
        captured["source"],
        [],
    )
    assert live["rtp"]["jitter_mean_us"] == pytest.approx(
        captured["rtp"]["jitter_mean_us"], rel=0.1
    )


def test_the_figures_are_the_same_however_the_capture_was_saved(recorded):
    path = recorded[0] / "ethernet"
    wanted = report(path)
    subprocess.run(["editcap", "-F", "pcapng", path, "a.pcapng"], check=True)
    subprocess.run(["editcap", "-F", "pcap", path, "a.pcap"], check=True)
    assert report("a.pcapng") == wanted
    assert report("-", input=gzip.compress(Path("a.pcapng").read_bytes())) == wanted
    for other in ("a.pcap", recorded[0] / "cooked"):
        for port, flow in by_port(report(other)).items():
            assert counts(flow) == counts(by_port(wanted)[port])
            assert flow["duration_s"] == pytest.approx(by_port(wanted)[port]["duration_s"], abs=0.1)


def test_a_router_sees_each_packet_twice_and_no_duplicate(recorded):
    flows = report(recorded[0] / "router", "--destination", f"{GROUP}:{AUDIO}")["flows"]
    seen = sorted(
        (flow["outgoing"], flow["rtp"]["lost"], flow["rtp"]["duplicates"]) for flow in flows
    )
    assert seen == [(False, 0, 0), (True, 0, 0)]


def test_a_short_snap_length_keeps_rtp_and_gives_no_continuity(recorded):
    path = recorded[0] / "ethernet"
    subprocess.run(["editcap", "-s", "96", path, "short"], check=True)
    whole, short = by_port(report(path)), by_port(report("short"))
    for port in PORTS:
        assert counts(short[port]) == (*counts(whole[port])[:3], None)
        assert codes(short[port]) == ([] if port == AUDIO else ["snap_length"])


def test_a_file_that_is_cut_off_counts_up_to_there(recorded):
    path = recorded[0] / "ethernet"
    subprocess.run(["editcap", "-r", "-F", "pcap", path, "first", "1-400"], check=True)
    subprocess.run(["editcap", "-r", "-F", "pcap", path, "more", "1-401"], check=True)
    found = report("-", input=Path("more").read_bytes()[:-5])
    assert (found["flows"], codes(found)[0]) == (report("first")["flows"], "cut_off")


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "it is empty"), (b"seq,bytes\n" * 9, "no pcap or pcapng"), (None, "cannot read")],
)
def test_what_is_no_capture_is_refused(content, words):
    if content is not None:
        Path("file").write_bytes(content)
    done = inspect("file", text=True)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_viewer_who_zaps_away_and_back_loses_only_what_it_was_owed():
    net = load("chain_a")
    net.groups = [GROUP]
    with Lab(net, out="run") as lab, lab.watch(GROUP, join=False):

        def send(*numbers):
            lab["tx"].run([sys.executable, "-c", SEND_NUMBERS, *map(str, numbers)], check=True)

        # These reach its port unasked, and one is missing.
        send(*range(5), *range(6, 10))
        for spell in ([*range(10, 50)], [*range(203, 220), *range(222, 250)]):
            with playing(lab["rx2"], GROUP):
                # Linux sends its reports some milliseconds after a join or a leave.
                time.sleep(0.3)
                send(*spell)
                time.sleep(0.3)
            time.sleep(0.3)
    (trial,) = Results.read("run").trials
    rtp, ts = trial.receivers[0].rtp, trial.receivers[0].ts
    assert (rtp.packets, rtp.expected, rtp.lost, rtp.restarts) == (85, 87, 2, 0)
    assert (ts.continuity_errors, trial.ts.continuity_errors) == (1, 3)
    row = next(csv.DictReader(Path("run/summary.csv").read_text().splitlines()))
    columns = ("rtp_expected", "rtp_lost", "rtp_repaired", "rtp_restarts", "content_warnings")
    assert [row[column] for column in columns] == ["87", "2", "0", "0", ""]
