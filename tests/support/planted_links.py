"""Planted trials whose links or plans differ."""

import io

import pandas
from planting import TEMPLATE, made_up, run_of

from mcastlab.analysis.scenarios import scenarios
from mcastlab.report.export.csv_text import csv_text
from mcastlab.report.export.tidy_tables import mean_rows
from mcastlab.results import LinkState
from mcastlab.spec.impairment import Impairment

CORE = [ends for ends in TEMPLATE.plans["native"].impairments() if ends[0][0] == ends[1][0] == "p"]


def trial(mode="native", links=CORE, **fields):
    made = made_up(mode, 64, 1000)
    if fields:
        impairment = Impairment(**fields)
        made.impairments = [LinkState(source=a, target=b, impairment=impairment) for a, b in links]
    return made


def changed(made, **fields):
    return made.model_copy(update=fields)


def with_plans(mode, changes):
    """A run with one trial for each change to the plan, by the name of its variant."""
    results = run_of([changed(trial(mode), plan=name, variant=name) for name in changes])
    plans = {name: TEMPLATE.plans[mode].model_copy(update=each) for name, each in changes.items()}
    return results.model_copy(update={"plans": TEMPLATE.plans | plans})


def found_in(*trials):
    return scenarios({"": run_of(list(trials))})


def by_heading(grid):
    headings = [f"{column.group} {column.heading}".strip() for column in grid.columns]
    return {name: [row.cells[at].text for row in grid.rows] for at, name in enumerate(headings)}


def backbone(last_delay_s):
    made, delays_s = trial(delay_s=1), [0.001 * n for n in range(1, len(CORE))] + [last_delay_s]
    for link, delay_s in zip(made.impairments, delays_s, strict=True):
        link.impairment = Impairment(delay_s=delay_s)
    return made


def means_of(found):
    rows = list(mean_rows(found))
    return pandas.read_csv(io.StringIO(csv_text(list(rows[0]), rows)))
