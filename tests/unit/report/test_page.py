"""The report in a real browser, and results that stay readable."""

import json
import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas
import pytest
from browsing import show
from helpers import FROZEN, cli, stored
from planting import made_up, run_of
from selenium.webdriver.common.by import By

from mcastlab import Results
from mcastlab.experiment.studies import expand
from mcastlab.report.text.conclusions import conclusions


@pytest.fixture
def run():
    return Path(shutil.copytree(FROZEN, "run"))


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = Path(shutil.copytree(FROZEN, tmp_path_factory.mktemp("drawn") / "run"))
    assert cli("report", folder).returncode == 0
    return folder


def rewrite(run, change):
    results = stored(run)
    change(results)
    (run / "results.json").write_text(json.dumps(results))


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize(
    "folder", sorted(FROZEN.parent.glob("format_*")), ids=lambda path: path.name
)
def test_a_frozen_run_opens_whole_and_is_drawn(folder):
    assert contains(json.loads(Results.read(folder).to_json()), stored(folder))
    assert cli("report", folder, "--out", "drawn").returncode == 0
    assert "<svg" in Path("drawn/report.html").read_text()


def test_a_frozen_study_is_still_known_as_its_definitions_and_so_resumes():
    folder = FROZEN.with_name("format_1_study")
    expansion, results = (
        expand(runpy.run_path(folder / "definition.py")["study"]),
        Results.read(folder),
    )
    assert (expansion.digest, len(expansion.cells)) == (results.study.digest, results.study.cells)
    assert expansion.still_to_run({trial.cell for trial in results.trials}, seed=0) == []


def test_the_page_shows_the_topology_and_every_stored_figure(browser, drawn):
    find = show(browser, drawn / "report.html")
    results = stored(drawn)
    assert {label.text for label in find(".network [id^=node-] text")} == results["plans"][
        "native"
    ]["nodes"].keys()
    assert len(find(".network [id^=tunnel-]")) == 6
    plot = find("section .plot svg")[0]
    assert plot.size["height"] > 100
    assert all(
        word in plot.text for word in ("native", "overlay", "rx7", "Loss", "Latency", "expected")
    )
    for trial in (trial for trial in results["trials"] if trial["kind"] == "multicast"):
        for receiver in trial["receivers"]:
            cells = [
                cell.text
                for cell in find(
                    f"tr[data-trial='{trial['id']}'][data-receiver={receiver['name']}] td"
                )
            ]
            assert cells[1:5] == [
                trial["mode"],
                *(f"{receiver[key]:,}" for key in ("hops", "received", "lost")),
            ]
            assert cells[7:9] == [
                f"{receiver['expected']['delay_us']:,.0f}",
                f"{receiver['latency_us']['p50']:,.0f}",
            ]


def test_each_kind_of_test_has_its_own_plot_and_figures(browser, drawn):
    sections = show(browser, drawn / "report.html")("section")[1:]
    trials = Results.read(drawn).pair_trials
    titles = {
        "tcp": "under load",
        "udp": "one-way",
        "rtt": "Median round trip",
        "stream": "Frames dropped",
        "http": "answer's head",
        "iperf3": "Goodput",
    }
    assert [trial.kind for trial in trials] == [*titles] * 2
    for section, trial, words in zip(sections, trials, titles.values(), strict=False):
        plot = section.find_element(By.CSS_SELECTOR, "svg").text
        assert all(text in plot for text in (words, "native", "overlay"))
        cells = section.find_elements(By.CSS_SELECTOR, f"tr[data-trial='{trial.id}'] td")
        figures = trial.figures()[0]
        first = figures.goodput_bps / 1e6 if figures.goodput_bps else 100 * figures.loss
        assert float(cells[2].text.split()[0]) == pytest.approx(first, rel=0.005)


def test_trials_that_are_not_valid_stand_apart_and_enter_no_conclusion(browser, run):
    def void_the_overlay(results):
        results["trials"][7] |= {
            "valid": False,
            "warnings": [{"code": "sender_short", "message": "Too slow."}],
        }

    assert any("overlay changed" in conclusion for conclusion in conclusions(Results.read(run)))
    rewrite(run, void_the_overlay)
    cli("report", run)
    find = show(browser, run / "report.html")
    (text,) = (element.text for element in find(".conclusions"))
    assert ("Overlay lost" in text, "overlay changed" in text, "Native lost" in text) == (
        False,
        False,
        True,
    )
    assert (len(find("tr[data-trial='0008'] .void")), len(find("tr[data-trial='0001'] .void"))) == (
        36,
        0,
    )
    assert "Trial 0008 is not valid. Too slow." in [notice.text for notice in find(".notice")]


def test_the_stated_cost_is_computed_from_the_medians():
    results = Results.read(FROZEN)
    for trial, medians in zip(
        results.multicast_trials, ([10, 10, 20, 20], [30, 40, 60, 100]), strict=True
    ):
        for receiver, median in zip(trial.receivers, medians, strict=True):
            receiver.latency_us.p50 = median
    assert any("by +42.5 µs, to 3.83 times" in conclusion for conclusion in conclusions(results))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda stored: stored.update(format=2), "Upgrade mcastlab"),
        (lambda stored: stored.pop("format"), "no format number"),
        (
            lambda stored: stored["trials"][0]["receivers"][0].update(lost="many"),
            "trials.0.receivers.0.lost",
        ),
        (lambda stored: stored["plans"].clear(), "plan of trial 0001"),
        (lambda stored: stored["plans"]["overlay"]["nodes"].pop("p3"), "damaged"),
        (lambda stored: stored["trials"][0]["receivers"].clear(), "damaged"),
        (lambda stored: stored["trials"].clear(), "no finished trial"),
    ],
)
def test_damaged_or_newer_results_get_a_message(run, damage, words):
    rewrite(run, damage)
    done = cli("report", run)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_cut_or_missing_file_gets_a_message(run):
    (run / "results.json").write_text((run / "results.json").read_text()[:500])
    done = cli("report", run, "nowhere")
    assert (
        done.returncode,
        "is damaged" in done.stderr,
        "nowhere: No such file" in done.stderr,
    ) == (2, True, True)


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
