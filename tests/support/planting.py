"""Trials that are copies of the frozen run's, with figures planted."""

import io
from pathlib import Path

import pandas
from helpers import FROZEN

from mcastlab import Results
from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.results import Notice, StudyFacts

TEMPLATE = Results.read(FROZEN)


def made_up(
    mode, payload, pps, *, lost=0, latency=50.0, repeat=0, valid=True, topology="tree_e", hops=None
):
    trial = TEMPLATE.multicast_trials[mode == "overlay"].model_copy(deep=True)
    trial.payload_bytes, trial.intended_pps, trial.offered_pps, trial.repeat = (
        payload,
        pps,
        pps,
        repeat,
    )
    trial.valid, trial.timing_valid, trial.topology = valid, True, topology
    trial.impairments, trial.diagnosis = [], []
    trial.warnings = [] if valid else [Notice(code="sender_short", message="Too slow.")]
    for receiver in trial.receivers:
        receiver.sent, receiver.lost, receiver.received, receiver.loss_periods, receiver.hops = (
            10_000,
            lost,
            10_000 - lost,
            lost,
            hops or receiver.hops,
        )
        receiver.latency_us.p50 = receiver.latency_us.trimmed_mean = latency
        receiver.bins.mean_latency_us = [latency] * len(receiver.bins.sent)
        receiver.expected.loss = 0
    return trial


def run_of(trials, folder=None, study=None):
    for number, trial in enumerate(trials, 1):
        trial.id = f"{number:04}"
    results = TEMPLATE.model_copy(
        update={
            "trials": trials,
            "study": study and StudyFacts(name=study, digest="", cells=len(trials)),
        }
    )
    if folder:
        Path(folder).mkdir()
        Path(folder, "results.json").write_text(results.to_json())
    return results


def summary_of(trial, plan):
    """Returns one trial's summary.csv, as pandas reads it."""
    return pandas.read_csv(io.StringIO(SummaryTable({trial.plan: plan}).text([trial])))
