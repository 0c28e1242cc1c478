"""What a report's figures show, checked on their data and without drawing them."""

import math

import pandas
import pytest
from helpers import FROZEN
from planting import TEMPLATE, made_up, run_of

from mcastlab import InputError, Lab
from mcastlab.analysis.estimates import estimate_of
from mcastlab.analysis.scenarios import scenarios, variant_ranks
from mcastlab.report.figures.charts import Spans, looks_for
from mcastlab.report.figures.marks import heights
from mcastlab.report.figures.plot_requests import requested_figures
from mcastlab.report.figures.selection import chapter_charts, overview_charts
from mcastlab.report.figures.timeline import tail_points
from mcastlab.results import Event, LinkState, Outage, Spread
from mcastlab.results.metrics import MEDIAN
from mcastlab.spec.impairment import Impairment

LOOKS = looks_for(["native", "overlay"])


def charts_of(trials, ending, *, everything=False):
    found = scenarios({"": run_of(trials)})
    chapters = chapter_charts(found, LOOKS, everything=everything)
    every = overview_charts(found, LOOKS, everything=everything)
    every += [chart for chapter in chapters for chart in chapter]
    return [chart for chart in every if chart.title.endswith(ending)]


def asked(results, text):
    runs = {"": results}
    return requested_figures([text], scenarios(runs), looks_for(variant_ranks(runs)))


def panels(plot):
    return {panel.y.label: panel for row in plot.rows for panel in row}


def points(series):
    return [(x, y) for x, y in zip(series.xs, series.ys, strict=True) if not math.isnan(y)]


def lossy(percent, delay_s=0.005, **figures):
    trial = made_up("native", 64, 1000, **figures)
    impairment = Impairment(delay_s=delay_s, loss=percent / 100)
    trial.impairments = [LinkState(source="p2", target="p3", impairment=impairment)]
    return trial


def test_trials_that_differ_only_in_their_links_loss_make_a_curve():
    trials = [lossy(percent, lost=90 * percent) for percent in (0, 1, 10)]
    (plot,) = charts_of(trials, "against link_loss_percent")
    assert points(panels(plot)["Loss (%)"].marks[0]) == [(0, 0), (1, 0.9), (10, 9)]
    assert "delay 5 ms" in plot.caption
    assert charts_of(trials, "against conditions") == []

    trials = [lossy(percent, percent / 1000) for percent in (1, 2, 10)]
    assert charts_of(trials, "against link_loss_percent") == []
    assert len(charts_of(trials, "against conditions")) == 1


def test_a_point_is_the_tables_estimate_and_a_void_trial_stands_apart():
    repeats = [lossy(1, latency=latency) for latency in (40.0, 50.0, 63.0)]
    trials = [*repeats, lossy(1, latency=900.0, valid=False), lossy(2, latency=70.0)]
    (plot,) = asked(run_of(trials), "latency_p50:link_loss")
    means, intervals, void = panels(plot)["Median latency (µs)"].marks
    estimate = estimate_of(MEDIAN, repeats)
    assert points(means) == [(1, 51), (2, 70)]
    assert (intervals.places, intervals.lows, intervals.highs) == (
        [1],
        [estimate.low],
        [estimate.high],
    )
    assert (points(void), void.is_hollow) == ([(1, 900)], True)
    assert "4 of 5 trials are valid" in plot.caption


def test_a_figure_can_be_asked_for_at_one_receiver_and_along_names():
    trials = [made_up("native", 64, 1000, topology=name) for name in ("a", "b")]
    trials[1].receiver("rx4").latency_us.p50 = 90.0
    for text, medians in (
        ("latency_p50@rx4:topology", [50, 90]),
        ("latency_p50_us:topology", [50, 60]),
    ):
        ((panel,),) = asked(run_of(trials), text)[0].rows
        assert (list(panel.x.names.values()), heights(panel.marks)) == (["a", "b"], medians)


def test_along_fan_out_native_multicast_is_a_level_line():
    trials, plans = [made_up("native", 64, 1000, latency=10.0)], {}
    for fanout in (2, 8):
        trials.append(made_up("overlay", 64, 1000, latency=100.0 * fanout))
        trials[-1].plan = f"fan{fanout}"
        plans[f"fan{fanout}"] = Lab("tree_e", "overlay", tree="measured", fanout=fanout).plan
    results = run_of(trials)
    results.plans = results.plans | plans
    ((panel,),) = asked(results, "latency_p50:fanout")[0].rows
    assert list(map(points, panel.marks)) == [[(2, 10), (8, 10)], [(2, 200), (8, 800)]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("loss", "takes QUANTITY:AXIS"),
        ("los:load", "Did you mean loss"),
        ("loss:colour", "There are: topology, sender"),
        ("loss:fanout", "Some do in: intended_pps, load"),
        ("loss:tunnel", "in tunnel alone"),
        ("loss@rx9:load", "no receiver rx9"),
        ("cpu_per_packet@rx1:load", "of the whole network"),
        ("rtp_lost:load", "have no rtp_lost"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused(text, cause):
    trials = [made_up(mode, 64, pps) for mode in LOOKS for pps in (1000, 2000)]
    with pytest.raises(InputError, match=cause):
        asked(run_of(trials), text)


def test_the_close_look_takes_the_worst_receiver_and_has_no_empty_panel():
    trial = made_up("native", 64, 1000)
    for receiver in trial.receivers:
        receiver.bins.received = receiver.bins.sent
    trial.receiver("rx4").latency_us.p99 = 1e6
    (plot,) = charts_of([trial], "close look")
    assert "at rx4" in plot.caption
    assert ("Loss (%)" in panels(plot), "lost no packet" in plot.caption) == (False, True)

    nearest = trial.receiver("rx1")
    nearest.lost, nearest.bins.received = 1, [0, *nearest.bins.sent[1:]]
    void = made_up("overlay", 64, 1000, valid=False)
    void.receiver("rx7").lost = 5000
    (plot,) = charts_of([trial, void], "close look")
    assert "at rx1" in plot.caption
    assert panels(plot)["Loss (%)"].marks[0].ys[:2] == [100, 0]


def test_outages_lie_beside_their_events():
    trials = [made_up(mode, 64, 1000) for mode in ("native", "overlay")]
    assert charts_of(trials, "outages") == []
    for trial in trials:
        trial.events = [Event(at_s=0.1, kind="link_down", link=("p3", "p5"), message="")]
    cut_off = trials[0].receiver("rx6")
    cut_off.outages = [Outage(start_s=0.125, duration_s=0.25, lost=250, repair_s=None)]
    (plot,) = charts_of(trials, "outages")
    ((panel,),) = plot.rows
    (bars,) = (mark for mark in panel.marks if isinstance(mark, Spans))
    assert (bars.lows, bars.highs, panel.y.names) == ((0.125,), (0.375,), {0: "rx6"})
    assert panel.events == [(0.1, "link down p3-p5")]
    assert "none with overlay" in plot.caption


def test_each_sender_has_the_same_weight_in_a_distribution_however_many_trials_were_valid():
    trials = [made_up("overlay", 64, 1000, valid=valid) for valid in (True, True, True, False)]
    for trial, sender, stretch in zip(trials, "aabb", (1.0, 1.0, 2.0, 9.0), strict=True):
        trial.sender = sender
        trial.delivery_spread_us = Spread.of([stretch * value for value in range(1, 101)])
        for receiver in trial.receivers:
            receiver.delay_stretch = stretch
    (plot,) = charts_of(trials, "distributions")
    stretch, spread = plot.rows[0]
    assert points(stretch.marks[0]) == [(1, 0), (1, 50), (2, 100)]
    assert spread.marks[0].xs == pytest.approx([4 / 3 * value for value in (1, 50, 90, 99, 100)])
    assert "Link stress is 1 throughout" in plot.caption


def test_of_many_senders_only_the_worst_has_figures_of_its_own():
    trials = [made_up("native", 64, 1000, lost=number == 20) for number in range(32)]
    for number, trial in enumerate(trials):
        trial.sender = f"tx{number}"
    assert len(charts_of(trials, "")) < 8
    assert ["from tx20" in plot.title for plot in charts_of(trials, "close look")] == [True]
    (plot,) = charts_of(trials, "against sender")
    assert heights(panels(plot)["Loss (%)"].marks) == [0.01 * (each == 20) for each in range(32)]
    assert len(charts_of(trials[:7], "close look", everything=True)) == 7


def test_variants_differ_in_grey():
    looks = looks_for(map(str, range(6))).values()
    assert len({look.marker for look in looks}) == len({look.dashes for look in looks}) == 6


def test_a_tail_passes_through_the_shares_that_the_records_give():
    for receiver in TEMPLATE.multicast_trials[1].receivers:
        records = pandas.read_csv(FROZEN / receiver.records).drop_duplicates("seq")
        latencies = (records.received_ns - records.sent_ns) / 1000
        points = tail_points(receiver)
        assert receiver.latency_us.p50 in dict(points)
        for latency, share in points:
            assert abs(share / 100 * len(latencies) - (latencies > latency).sum()) <= 1.01
