"""The columns and rows of a report's CSV files."""

import pandas
import pytest
from helpers import FROZEN
from planted_links import means_of, trial
from planting import TEMPLATE, run_of, summary_of

from mcastlab import Results
from mcastlab.analysis.scenarios import scenarios
from mcastlab.report.page import write_report


def test_the_summary_has_a_column_for_each_axis():
    row = summary_of(trial("overlay", delay_s=0.0003), TEMPLATE.plans["overlay"]).iloc[0]
    assert list(row[["link_delay_ms", "group_size", "load_mbps", "tree"]]) == [
        0.3,
        4,
        0.512,
        "fixed",
    ]


def test_the_releases_means_keep_their_columns_and_values():
    folder = FROZEN.with_name("format_1_study")
    old = pandas.read_csv(folder / "tables/means.csv")
    new = means_of(scenarios({folder.name: Results.read(folder)}))
    assert set(old.columns) <= set(new.columns)
    keys = [name for name in old.columns if name not in ("conditions", "mean", "ci95_margin")]
    both = old.merge(new, on=keys)
    assert len(both) == len(old)
    assert list(both.mean_y) == pytest.approx(list(both.mean_x), nan_ok=True)


def test_a_run_that_has_not_ended_gets_a_whole_summary_until_it_has(tmp_path):
    run, summary = run_of([trial(), trial("overlay")]), tmp_path / "tables" / "summary.csv"
    write_report({"": run.model_copy(update={"status": "running"})}, tmp_path)
    assert list(pandas.read_csv(summary)["trial"]) == [1] * 4 + [2] * 4
    write_report({"": run}, tmp_path)
    assert not summary.exists()
