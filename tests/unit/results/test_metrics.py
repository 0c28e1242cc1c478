"""One row of the table of metrics is all that a stored figure needs."""

import json
import sys
from pathlib import Path
from typing import get_args

import pandas
import pytest
from helpers import call
from planting import made_up, run_of
from pydantic import BaseModel

from mcastlab import InputError
from mcastlab.results import WatchedReceiver, WatchedTrial
from mcastlab.results.metrics import BY_NAME, METRICS
from mcastlab.results.thresholds import CRITERIA, parse_thresholds
from mcastlab.spec.thresholds import LIMIT_UNITS, NUMBER, PACKETS
from mcastlab.testing import assert_channel_change

# Adds two rows before anything else has read the table, and prints what came of them.
WITH_NEW_ROWS = """
import argparse, contextlib, io, json, pathlib
from mcastlab.results import metrics
from mcastlab.results.metrics import Metric, Threshold

metrics.METRICS += (
    Metric("reorder_late_us", "Overtaking", unit="µs", is_timing=True, headline="Lag µs",
           threshold=Threshold("max_lag")),
    Metric("span_s", "Span", "duration_s", unit="s", is_timing=False, of_trial=True,
           headline="Span s", threshold=Threshold("min_span")),
)
from mcastlab import Results, testing
from mcastlab.analysis.scenarios import scenarios
from mcastlab.cli import job_options, schema
from mcastlab.errors import Problems
from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.report.figures import rendering
from mcastlab.report.page import write_report
from mcastlab.report.tables import means
from mcastlab.report.text.checks import final_checks
from mcastlab.spec.catalog import load_study
from mcastlab.results.thresholds import parse_thresholds

run, parser = Results.read("run"), argparse.ArgumentParser()
job_options.add_threshold_arguments(parser)
flags = job_options.read_thresholds(parser.parse_args(["--max-lag=2ms", "--min-span=1s"]), Problems())
pathlib.Path("summary.csv").write_text(SummaryTable(run.plans).text(run.trials))
rendering.paint = lambda chart: ('<svg width="9pt"></svg>', b"")
write_report({"run": run}, pathlib.Path("."), ["reorder_late:load"])
testing.assert_lag(run.trials[0], at_most="2ms")
testing.assert_span(run.trials[0], at_least="1s")
try:
    testing.assert_lag(run.trials[1], at_most="2ms", receivers="rx1")
except AssertionError as error:
    failure = str(error)
with contextlib.redirect_stdout(io.StringIO()) as printed:
    schema.execute(argparse.Namespace(kind="study"))
(scenario,) = found = scenarios({"run": run})
grids = {"delivery": means.delivery_grid(found), "cost": means.cost_grid(found),
         "each": means.receiver_means_grid(scenario), "terminal": means.brief_grid(scenario.sections[0])}
print(json.dumps({
    "means": {name: {f"{column.group} {column.heading}".strip(): cell.text
                     for column, cell in zip(grid.columns, grid.rows[0].cells)}
              for name, grid in grids.items()},
    "flags": flags,
    "study": parse_thresholds(load_study("s.yml").thresholds),
    "schema": json.loads(printed.getvalue())["properties"]["thresholds"]["properties"],
    "checks": [(c.trial, c.metric, c.outcome) for c in final_checks(run.trials, flags)],
    "failure": failure,
}))
"""


def test_a_new_row_reaches_every_output_and_every_kind_of_threshold():
    trials = [made_up("native", 64, pps) for pps in (100, 200, 300, 400)]
    for trial, late_us in zip(trials, (1234, 2500, None, 1), strict=True):
        trial.duration_s = trial.intended_pps / 50 if late_us else 0.5
        for receiver in trial.receivers:
            receiver.reorder_late_us = late_us
    trials[3].timing_valid = False
    run_of(trials, "run")
    Path("s.yml").write_text("topologies: [tree_e]\nthresholds: {max_lag: 2ms, min_span: 1s}\n")
    found = json.loads(call(sys.executable, "-c", WITH_NEW_ROWS))

    assert found["flags"] == found["study"] == {"max_lag": 2000, "min_span": 1}
    assert found["schema"]["max_lag"]["description"] == "Overtaking at any receiver, at most"
    outcomes = {"0001": "met", "0002": "missed", "0003": "not_measured", "0004": "not_valid"}
    assert set(map(tuple, found["checks"])) == {
        *((trial, "reorder_late_us", outcome) for trial, outcome in outcomes.items()),
        *((trial, "span_s", "missed" if trial == "0003" else "met") for trial in outcomes),
    }
    assert "rx1: overtaking is 2.5 ms, over the limit of 2 ms" in found["failure"]
    first = pandas.read_csv("summary.csv").iloc[0]
    assert list(first[["reorder_late_us", "span_s"]]) == [1234, 2]
    means = pandas.read_csv("tables/means.csv").query("quantity == 'reorder_late_us'")
    assert set(means["mean"].dropna()) == {1234, 2500}
    for table, heading, text in (
        ("delivery", "Overtaking (µs) Mean", "1,234"),
        ("each", "Overtaking (µs)", "1,234"),
        ("cost", "Span (s)", "2"),
        ("terminal", "Lag µs", "1,234"),
        ("terminal", "Span s", "2"),
    ):
        assert found["means"][table][heading] == text
    page = Path("report.html").read_text()
    for part in ("<th>Overtaking (µs)</th>", "<td>1,234</td>", "<th>Span (s)</th>"):
        assert part in page
    assert "Overtaking against offered load" in page


def has_path(model, names):
    if not (names and (field := model.model_fields.get(names[0]))):
        return not names
    kinds = (field.annotation, *get_args(field.annotation))
    parts = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
    return any(has_path(part, names[1:]) for part in parts) if len(names) > 1 else True


def test_each_row_has_its_own_names_and_reads_a_field_that_exists():
    assert len(BY_NAME) == len(METRICS)
    assert len(CRITERIA) == sum(bool(metric.threshold) for metric in METRICS)
    assert all(key.startswith(("max_", "min_")) for key in CRITERIA)
    assert not has_path(WatchedReceiver, ["rtp", "lots"])
    for metric in METRICS:
        if metric.outputs and isinstance(metric.source, str):
            holder = WatchedTrial if metric.of_trial else WatchedReceiver
            assert has_path(holder, (metric.source or metric.name).split(".")), metric.name


@pytest.mark.parametrize(
    ("unit", "given", "limit", "shown"),
    [
        (LIMIT_UNITS["ms"], "0.25s", 250, "250 ms"),
        (LIMIT_UNITS["%"], "7%", 7, "7 %"),
        (LIMIT_UNITS["Mbit/s"], "500kbit", 0.5, "500 kbit/s"),
        (PACKETS, "1e3", 1000, "1,000"),
        (NUMBER, 1.5, 1.5, "1.5"),
    ],
)
def test_a_limit_is_in_its_metrics_unit(unit, given, limit, shown):
    assert (unit.parse(given), unit.show(limit)) == (limit, shown)


@pytest.mark.parametrize("given", ["", "x", "-1", "1.5", "nan", "inf", True, [], 10**400, "1e999"])
def test_a_bad_count_is_refused_by_its_key(given):
    with pytest.raises(InputError, match="max_unwanted: give a number of packets from 0 up"):
        parse_thresholds({"max_unwanted": given})


def test_an_assertion_on_channel_changes_fails_where_none_was_made():
    with pytest.raises(AssertionError, match="no trial has the slowest channel change"):
        assert_channel_change(made_up("native", 64, 100), at_most="1s")
