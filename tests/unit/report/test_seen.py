"""Reports of what was seen on the links: fractions, gaps with their reasons, and times of hops."""

import io

import pandas
import pytest
from lossy_trials import trial_with
from planting import TEMPLATE, made_up, run_of, with_hop_times, with_links, without_paths
from rich.console import Console

from mcastlab import Lab
from mcastlab.analysis import axes
from mcastlab.analysis.clumping import Clumping
from mcastlab.analysis.differences import compare
from mcastlab.analysis.scenarios import scenarios
from mcastlab.analysis.sweeps import sweeps_along
from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.report.export.tidy_tables import csv_tables
from mcastlab.report.figures.along_path import path_figure
from mcastlab.report.figures.charts import Series, looks_for
from mcastlab.report.figures.marks import heights
from mcastlab.report.network import figure
from mcastlab.report.page import report_files
from mcastlab.report.text.terminal import summary, trial_line
from mcastlab.results import Finding, LinkState, Spread
from mcastlab.results.metrics import STRESS
from mcastlab.spec.impairment import Impairment

HIDDEN, SILENT = "The tunnels could not be told apart.", "No packet reached it."
LOOKS = looks_for(["native", "overlay"])


def trial_of(mode="native", **figures):
    return made_up(mode, 64, figures.pop("pps", 1000), **figures)


def scenario_of(*trials):
    (found,) = scenarios({"": run_of(list(trials))})
    return found


def printed(*trials):
    console = Console(file=io.StringIO(), width=200)
    console.print(*summary(run_of(list(trials))))
    return " ".join(console.file.getvalue().split())


def table(name, *trials):
    runs = {"": run_of(list(trials))}
    return pandas.read_csv(
        io.StringIO(csv_tables(runs, scenarios(runs), [], {})[f"tables/{name}.csv"])
    )


def test_what_was_not_seen_stays_empty_and_has_its_reason_once():
    trials = [
        trial
        for pps in (1000, 2000)
        for trial in (
            without_paths(with_links(trial_of(pps=pps)), SILENT, ["rx7"]),
            without_paths(trial_of("overlay", pps=pps, lost=3), HIDDEN),
        )
    ]
    run = run_of(trials)
    for text in (report_files({"": run})["report.html"], printed(*trials)):
        assert (text.count(HIDDEN), text.count(SILENT), text.count("None")) == (1, 1, 0)
        assert f"In native mode, the path to rx7 is not known. {SILENT}" in text
    rows = pandas.read_csv(io.StringIO(SummaryTable(run.plans).text(trials)))
    unseen = rows[(rows["mode"] == "overlay") | (rows.receiver == "rx7")]
    assert unseen[["hops", "most_hops", "link_stress", "delay_stretch"]].isna().all(axis=None)
    assert set(unseen.path_note) == {HIDDEN, SILENT}
    assert len(rows) == sum(len(trial.receivers) for trial in trials)


def test_a_receiver_keeps_the_hops_of_the_repeat_that_saw_its_path():
    seen = with_links(trial_of())
    trials = [seen, without_paths(with_links(trial_of(repeat=1)), SILENT, ["rx7"])]
    means = table("means", *trials)
    assert set(means[means.receiver == "rx7"].hops) == {seen.receiver("rx7").hops}
    for order in (trials, trials[::-1]):
        assert scenario_of(*order).receivers["rx7"] == seen.receiver("rx7").hops


def test_a_chain_whose_path_was_not_seen_keeps_its_place_in_a_sweep():
    plans = {f"chain:{length}": Lab(f"chain:{length}").plan for length in (2, 3, 5)}
    trials = []
    for name, plan in plans.items():
        trial = without_paths(trial_of(topology=name), HIDDEN)
        trial.plan, trial.sender, trial.receivers = name, plan.paths[0].sender, trial.receivers[:1]
        trial.receivers[0].name = plan.paths[0].receiver
        trials.append(trial)
    run = run_of(trials).model_copy(update={"plans": plans})
    (sweep,) = sweeps_along(axes.HOPS, scenarios({"": run}))
    assert sweep.places == [2, 3, 5]


def test_an_unknown_path_may_cross_any_link_with_bursts():
    trial = without_paths(trial_of(), HIDDEN)
    bursty = Impairment(loss=0.01, burst=20)
    trial.impairments = [LinkState(source="p3", target="p5", impairment=bursty)]
    assert Clumping.of([trial], "rx7").burst == pytest.approx(19.8)


def test_a_stress_that_only_loss_has_lowered_is_no_finding():
    trial = with_links(trial_of(lost=300), share=0.97)
    trial.delivery_spread_us = Spread.of([1, 2])
    assert not scenario_of(trial).sections[0].has_detours
    page = report_files({"": run_of([trial])})["report.html"]
    assert ("Largest link stress" in page, "Link stress is at most 1" in page) == (False, True)


@pytest.mark.parametrize(("share", "is_flagged"), [(0.968, False), (0.8, True)])
def test_two_runs_differ_in_stress_only_by_more_than_chance(share, is_flagged):
    runs = {
        str(kept): run_of([with_links(trial_of("overlay", lost=300), share=kept)])
        for kept in (0.97, share)
    }
    found = compare(scenarios(runs), runs).differences
    assert {one.is_flagged for one in found if one.metric is STRESS} == {is_flagged}


@pytest.mark.parametrize("most_boxes", [120, 0])
def test_the_map_has_measured_copies_and_loss_and_only_known_tunnels(most_boxes, monkeypatch):
    monkeypatch.setattr(figure, "_MOST_BOXES", most_boxes)

    def drawn(*trials):
        sketch = figure.network_figure(scenario_of(*trials), LOOKS)
        tunnels = [stroke for stroke in sketch.strokes if stroke.name]
        return {label.text for label in sketch.labels}, len(tunnels)

    trials = [
        with_links(trial_of("overlay", valid=valid), {("p3", "p5"): lost})
        for lost, valid in ((100, True), (300, True), (9000, False))
    ]
    for trial, copies in zip(trials, (2.5, 3, 9), strict=True):
        next(link for link in trial.link_stress if link.target == "p5").copies = copies
    labels, tunnels = drawn(*trials)
    assert ({"×2.75", "2 %"} if most_boxes else {"×2.75, 2 % lost"}) <= labels
    if most_boxes:
        assert "0\N{EN DASH}2 %" in drawn(with_links(trial_of()), *trials)[0]
    assert tunnels == len(trials[0].overlay.tree) - 1
    for trial in trials:
        trial.overlay.tree = None
    assert drawn(*trials) == (labels, 0)
    names, tunnels = drawn(without_paths(trial_of("overlay"), HIDDEN))
    assert (tunnels, [text for text in names if "×" in text]) == (0, [])


def test_the_map_tells_idle_links_from_those_that_carried_the_flow():
    trial = with_links(trial_of())
    trial.link_stress = [link for link in trial.link_stress if link.target != "rx7"]
    sketch = figure.network_figure(scenario_of(trial), LOOKS)
    dotted = [curve for stroke in sketch.strokes if stroke.look.dashes for curve in stroke.curves]
    assert len(dotted) == len(TEMPLATE.plans[trial.plan].links) - len(trial.link_stress) > 0


def test_link_use_has_a_row_for_each_link_that_was_seen():
    trial = with_links(trial_of(), {("p3", "p5"): 97}, share=0.97)
    rows = table("link_use", trial, without_paths(trial_of("overlay"), HIDDEN))
    assert len(rows) == len(trial.links)
    (lossy,) = rows[rows.lost > 0].itertuples()
    assert (lossy.source, lossy.packets, lossy.loss, lossy.copies) == ("p3", 9700, 0.01, 0.97)


def test_times_of_hops_come_from_the_middle_valid_trial_in_figure_table_and_terminal():
    trials = [with_hop_times(with_links(trial_of()), us, 7) for us in (30, 10, 20, 900, 800)]
    trials[3].timing_valid = trials[4].valid = False
    slowest = max(trials[2].receivers, key=lambda receiver: receiver.latency_us.p50)
    (plot,) = path_figure(scenario_of(*trials))
    ((steps, so_far),) = plot.rows
    assert list(steps.x.names.values()) == slowest.path
    in_nodes, on_links = (heights([mark]) for mark in steps.marks if isinstance(mark, Series))
    assert (set(in_nodes), set(on_links)) == ({20}, {7})
    rows = table("hop_latency", *trials).query(f"trial == 3 and receiver == '{slowest.name}'")
    assert list(rows[rows.part == "so_far"].p50_us) == heights(so_far.marks)
    assert f"{slowest.path[1]} 20 40 {slowest.path[2]} 7 14 34" in printed(*trials)
    assert not list(path_figure(scenario_of(*trials[3:])))
    assert "The times of hops are not shown" in printed(*trials[3:])


def test_the_terminal_says_whose_packets_each_finding_at_one_place_counts():
    def finding(towards, packets, *receivers):
        message = f"hub→{towards}: configured loss ({packets} packets)."
        place = {"cause": "configured_loss", "node": "hub", "towards": towards}
        return Finding(**place, packets=packets, message=message, receivers=list(receivers))

    diagnosis = [finding("relay", 3, "rx1"), finding("relay", 5, "rx2"), finding("rx3", 2, "rx3")]
    lines = trial_line(trial_with({}, 100, diagnosis=diagnosis)).plain.splitlines()
    assert [line.strip() for line in lines[1:]] == [
        "hub→relay: configured loss (3 packets). Affects rx1.",
        "hub→relay: configured loss (5 packets). Affects rx2.",
        "hub→rx3: configured loss (2 packets).",
    ]
