"""A forwarder's counters and options in the CSV files, on the page and for --plot."""

import io

import pandas
import pytest
from helpers import FROZEN
from planted_links import by_heading
from planting import TEMPLATE, made_up, run_of

from mcastlab import Results
from mcastlab.analysis.axes import free_column
from mcastlab.analysis.scenarios import scenarios
from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.report.export.tidy_tables import benchmark_rows, mean_rows
from mcastlab.report.figures import rendering
from mcastlab.report.figures.charts import looks_for
from mcastlab.report.figures.marks import heights
from mcastlab.report.figures.plot_requests import requested_figures
from mcastlab.report.page import report_files
from mcastlab.report.tables.trials import trial_grid
from mcastlab.results import Spread
from mcastlab.results.migrations import FIRST_OPTIONS
from mcastlab.spec.options import OptionLabel

COUNTERS = {"floods": "Floods", "lost": "Its losses", "k": "Its k", "control_bytes": "Control"}


@pytest.fixture
def run():
    trials = [made_up("overlay", 64, pps, lost=3) for pps in (100, 100, 200)]
    for trial, floods in zip(trials, (10, 20, None), strict=True):
        trial.counters = {"floods": floods, "lost": 77, "k": 5, "control_bytes": 9}
    plan = TEMPLATE.plans["overlay"]
    labels = dict.fromkeys(("k", "hops"), OptionLabel(title="An option", kind="number"))
    changes = {"options": {"k": 2, "hops": 99}, "option_labels": labels, "counter_titles": COUNTERS}
    plans = TEMPLATE.plans | {"overlay": plan.model_copy(update=changes)}
    return run_of([*trials, made_up("native", 64, 100)]).model_copy(update={"plans": plans})


def test_counters_and_options_have_columns_that_overwrite_none(run):
    summary = pandas.read_csv(io.StringIO(SummaryTable(run.plans).text(run.trials)))
    names = ["floods", "lost", "counter_lost", "k", "counter_k", "option_hops", "hops"]
    assert list(summary.iloc[0][names]) == [10, 3, 77, 2, 5, 99, run.trials[0].receivers[0].hops]
    assert summary.query("trial > 2")["floods"].isna().all()


def test_a_counter_has_a_mean_a_column_on_the_page_and_a_plot(run):
    found = scenarios({"": run})
    (mean,) = (row for row in mean_rows(found) if row["quantity"] == "floods")
    assert (mean["mean"], mean["valid_trials"], mean["receiver"]) == (15, 2, "all")
    assert by_heading(trial_grid(found[0].sections[0]))["Floods"] == ["n/a", "10", "20"]
    looks = looks_for(["native", "overlay"])
    floods, control = requested_figures(["floods:load", "control:load"], found, looks)
    assert heights(floods.rows[0][0].marks) == [15]
    # The short name stays the lab's own, though the counter's would be the same.
    assert control.caption.startswith("Control traffic")


def test_every_column_of_the_lab_is_kept_from_forwarders():
    frozen, bench = Results.read(FROZEN), Results.read(FROZEN.with_name("format_1_bench"))
    means = list(mean_rows(scenarios({"": frozen})))
    columns = {
        *SummaryTable({}).columns,
        *means[0],
        *(row["quantity"] for row in means),
        *next(benchmark_rows({"": bench})),
    }
    options = {name + unit for name in FIRST_OPTIONS for unit in ("", "_s", "_ms")}
    assert {name for name in columns - options if free_column(name, "option") == name} == set()


def test_a_link_stress_that_is_not_known_is_never_shown_as_one(monkeypatch):
    monkeypatch.setattr(rendering, "paint", lambda chart: ('<svg width="9pt"></svg>', b""))
    unknown, known = made_up("overlay", 64, 100), made_up("native", 64, 100)
    unknown.link_stress, unknown.delivery_spread_us = [], Spread.of([1, 2])
    for receiver in unknown.receivers:
        receiver.link_stress = receiver.delay_stretch = None
    files = report_files({"": run_of([known, unknown])})
    assert "Link stress is 1 where it is known." in files["report.html"]
    means = pandas.read_csv(io.StringIO(files["tables/means.csv"]))
    assert set(means[means["quantity"].str.contains("stress|stretch")]["variant"]) == {"native"}
    known.link_stress[0].copies = 2
    page = report_files({"": run_of([known, unknown])})["report.html"]
    assert "The copies with overlay are not known." in page
