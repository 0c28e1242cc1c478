"""What a report makes of many trials. They are copies of the frozen run's, with figures planted."""

from pathlib import Path
from xml.etree import ElementTree

import pandas
import pytest
from browsing import show
from helpers import FROZEN, cli
from planting import TEMPLATE, made_up, run_of

from mcastlab.report.figures.timeline import tail_points


def test_a_tail_passes_through_the_shares_that_the_records_give():
    for receiver in TEMPLATE.multicast_trials[1].receivers:
        records = pandas.read_csv(FROZEN / receiver.records).drop_duplicates("seq")
        latencies = (records.received_ns - records.sent_ns) / 1000
        points = tail_points(receiver)
        assert receiver.latency_us.p50 in dict(points)
        for latency, share in points:
            assert abs(share / 100 * len(latencies) - (latencies > latency).sum()) <= 1.01


def test_a_report_of_1500_trials_has_its_figures_as_files_and_grows_linearly(browser):
    sizes = {}
    for count in (500, 1500):
        rows = [
            (mode, payload, pps)
            for mode in ("native", "overlay")
            for payload in (64, 1024)
            for pps in range(1000, 6000, 1000)
        ]
        trials = [
            made_up(*row, repeat=repeat, latency=50.0 + repeat % 3, valid=row[2] < 5000)
            for row in rows
            for repeat in range(count // 20)
        ]
        run_of(trials, str(count))
        assert cli("report", count).returncode == 0
        sizes[count] = Path(f"{count}/report.html").stat().st_size
    assert sizes[1500] < 3.1 * sizes[500] < 20e6

    find = show(browser, "1500/report.html")
    captions = " ".join(caption.text for caption in find("figcaption"))
    for words in (
        "against hops",
        "Latency against load at rx6",
        "Bandwidth and jitter",
        "over time",
        "Senders are dark",
    ):
        assert words in captions
    assert find("body")[0].size["height"] < 8000
    assert [flag.text for flag in find("summary .flag")] == ["150 not valid"] * 2
    figures = sorted(Path("1500/figures").glob("*.svg"))
    assert len(figures) == len(find("figure")) == 5
    for path in figures:
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    means = pandas.read_csv("1500/tables/means.csv").query("quantity == 'latency_p50_us'")
    assert set(means.query("intended_pps < 5000")["mean"]) == {51.0}
    assert means.query("intended_pps == 5000")["mean"].isna().all()
    assert means.ci95_margin.max() == pytest.approx(0.189, abs=0.001)
