"""--app, and real programs whose own counts the lab's must equal."""

import csv
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from browsing import show
from feeding import feed
from helpers import BIN, cli, planted, tagged_processes, wait_for

from mcastlab import Lab, LabError, Results, load

GROUP = "239.1.1.3"
# A publisher that has fallen behind would put several samples into a larger datagram.
DDS_SETTINGS = "<MulticastTimeToLive>9</MulticastTimeToLive><MaxMessageSize>1400B</MaxMessageSize>"
DDS = f"env CYCLONEDDS_URI=<General>{DDS_SETTINGS}</General> ddsperf -u"


@pytest.fixture(scope="module", params=["native", "overlay"])
def lab(request, tmp_path_factory):
    net = load("chain_a")
    # DDS sends its data by multicast only to two readers or more.
    net.link("p2", net.receiver("rx3"))
    folder = tmp_path_factory.mktemp("apps") / "run"
    with Lab(net, request.param, out=folder) as running:
        running.said = lambda app: (folder / f"logs/{request.param}/{app}.log").read_text()
        yield running


def losing(lab, packets, which):
    rule = f"{packets} numgen inc mod 9999 {{ {which} }} drop"
    return planted(lab["p1"], rule, family="netdev", hook="ingress", device="p1-eth0")


def test_iperf_2(lab):
    with losing(lab, "udp dport 5001", "10-14, 50, 70"):
        (trial,) = lab.run_apps(
            f"rx2: iperf -s -u -B {GROUP}",
            f"tx: iperf -c {GROUP} -u -T 9 -b 1M -t 2",
            groups=[GROUP],
        )
    lost, total = map(int, re.findall(r"(\d+)/ *(\d+) \(", lab.said("rx2.app1"))[-1])
    rx = trial.receiver("rx2")
    assert (rx.lost, rx.loss_periods, rx.receiver_drops) == (lost, 3, 0)
    # iperf repeats its last datagram, and counts that once.
    assert (lost, total <= trial.sent <= total + 10) == (7, True)


@pytest.mark.timed
def test_ffmpeg(lab):
    source = "-f lavfi -i sine=sample_rate=8000:samples_per_frame=160:duration=4 -c:a pcm_mulaw"
    with losing(lab, "udp dport 5004", "100-102, 130"):
        trials = lab.run_apps(
            f"rx3: ffmpeg -v warning -reorder_queue_size 2 -i rtp://{GROUP}:5004 -f null -",
            f"tx: ffmpeg -v warning -re {source} -f rtp rtp://{GROUP}:5004?ttl=9",
            groups=[GROUP],
        )
    missed = re.findall(r"RTP: missed (\d+) packets", lab.said("rx3.app1"))
    rx = trials[0].receiver("rx3")
    assert (trials[0].sent, rx.lost, rx.rtp.lost, missed) == (200, 4, 4, ["3", "1"])
    assert (trials[0].rtp.lost, rx.rtp.clock_rate, rx.ts) == (0, 8000, None)
    assert trials[0].peak_1ms_bps >= 8 * 172 * 1000 > trials[0].peak_100ms_bps


def test_cyclone_dds(lab):
    with losing(lab, "ip daddr 239.255.0.1 udp dport 7401 udp length > 1000", "20-24, 60"):
        trials = lab.run_apps(
            *(f"{name}: {DDS} -1 sub" for name in ("rx2", "rx3")),
            f"tx: {DDS} -D 4 -Qminmatch:2 -Qinitwait:30 pub 50Hz size 1k",
            groups=["239.255.0.1"],
        )
    (data,) = (trial for trial in trials if trial.port == 7401)
    for number, name in enumerate(("rx2", "rx3"), 1):
        total, lost = map(
            int, re.findall(r"total (\d+) lost (\d+)", lab.said(f"{name}.app{number}"))[-1]
        )
        assert data.receiver(name).lost == lost == 6
        assert 100 < total <= data.receiver(name).received


def test_a_program_that_fails_fails_the_run_and_all_end(lab, tmp_path):
    waiting = f"rx2: env TAG={tmp_path} sh -c 'trap \"\" TERM; sleep 600 & {shlex.join(feed('play', GROUP))}'"
    for app, words in (
        ("tx: sh -c 'echo no licence >&2; exit 7'", r"tx: sh ended with status 7(.|\n)*no licence"),
        ("tx: no-such-program", "tx: cannot run no-such-program: No such file"),
        (
            f"tx: {shlex.join(feed('send', '239.9.9.9', count=3))}",
            "Nothing left tx.*3 packets to 239.9.9.9",
        ),
    ):
        with pytest.raises(LabError, match=words):
            lab.run_apps(waiting, app)
        wait_for(lambda: not tagged_processes(f"TAG={tmp_path}"), 10)


def test_the_command_sets_variants_side_by_side(browser):
    Path("net.py").write_text(
        f"from mcastlab import load\nnet = load('chain_a')\nnet.app('rx2', {feed('play', GROUP)!r})\n"
    )
    video = "-f lavfi -i testsrc2=size=160x120 -c:v mpeg2video -q:v 2"
    done = cli(
        *(
            "run",
            "net.py",
            "--watch",
            GROUP,
            "--duration",
            "3s",
            "--loss",
            "20%",
            "--max-loss",
            "1%",
        ),
        *(
            "--app",
            f"tx: ffmpeg -v warning -re {video} -f mpegts udp://{GROUP}:5000?ttl=9&pkt_size=188",
        ),
        *("--out", "run"),
    )
    assert done.returncode == 1, done.stdout + done.stderr
    results = Results.read("run")
    assert [(check.outcome, check.receiver) for check in results.checks] == [("missed", "rx2")] * 2
    rows = list(csv.DictReader(Path("run/summary.csv").read_text().splitlines()))
    find = show(browser, "run/report.html")
    assert [each.text for each in find("section h3")] == [f"the flow to {GROUP}:5000"]
    assert "Overlay lost" in find(".conclusions")[0].text
    for trial, row, shown in zip(results.trials, rows, find(".content tbody tr")[2:], strict=True):
        (rx,) = trial.receivers
        got = Path(f"run/logs/{trial.mode}/rx2.app1.log").read_text().splitlines()[-1]
        assert rx.received == got.count(",") + 1 + rx.receiver_drops
        assert (row["kind"], row["port"], row["lost"]) == ("watched", "5000", str(rx.lost))
        assert (trial.ts.continuity_errors, row["ts_continuity_errors"]) == (
            0,
            str(rx.ts.continuity_errors),
        )
        assert (row["ts_packet_bytes"], row["ts_sync_errors"]) == ("188", "0")
        assert f" {rx.ts.continuity_errors:,} " in shown.text
    shutil.copytree("run", "copy")
    assert cli("report", "run", "copy", "--out", "both").returncode == 0
    assert (
        f"the flow to {GROUP}:5000,overlay,rx2,loss"
        in Path("both/tables/differences.csv").read_text()
    )


def test_ctrl_c_keeps_what_was_watched():
    Path("feed.sh").write_text(
        f"{shlex.join(feed('send', '224.1.2.3', count=50))}\ntouch sent\nsleep 200\n"
    )
    argv = [BIN / "mcastlab", "run", "chain_a", "--app", "tx: sh feed.sh", "--out", "run"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as command:
        wait_for(Path("sent").exists)
        command.send_signal(signal.SIGINT)
    results = Results.read("run")
    assert (command.returncode, results.status) == (130, "interrupted")
    assert [trial.receivers[0].received for trial in results.trials] == [50]
