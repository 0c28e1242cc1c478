"""Trials that are copies of the frozen run's, with figures planted."""

import io
from itertools import pairwise
from pathlib import Path

import pandas
from helpers import FROZEN

from mcastlab import Results
from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.results import HopLatency, LinkUse, Notice, Spread, StudyFacts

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


def with_links(trial, lost=None, share=1):
    """Gives a trial `links`. `share` of the packets enter each, and `lost` is by direction."""
    trial.sent = 10_000
    for link in trial.link_stress:
        link.copies *= share
    trial.links = [
        LinkUse(
            source=link.source,
            target=link.target,
            packets=round(link.copies * trial.sent),
            bytes=round(link.copies * trial.sent) * 100,
            lost=(lost or {}).get((link.source, link.target), 0),
        )
        for link in trial.link_stress
    ]
    for receiver in trial.receivers:
        receiver.link_stress *= share
    return trial


def without_paths(trial, note, names=None):
    """Takes the paths of the named receivers away, or of all together with the links."""
    for receiver in trial.receivers:
        if names is None or receiver.name in names:
            receiver.path = receiver.hops = receiver.link_stress = receiver.delay_stretch = None
            receiver.path_note, receiver.expected = note, None
    if names is None:
        trial.links, trial.link_stress, trial.links_note = None, None, note
        if trial.overlay:
            trial.overlay.tree = trial.overlay.tree_changed = None
    return trial


def with_hop_times(trial, in_node_us, on_link_us):
    """Gives every hop these medians, and twice as much at p99. Latency is their sum."""

    def spread(median):
        return Spread.of([median] * 9 + [2 * median])

    for receiver in trial.receivers:
        receiver.hop_latency_us = [
            HopLatency(
                source=source,
                target=target,
                in_node_us=spread(in_node_us) if number > 1 else None,
                on_link_us=spread(on_link_us),
                so_far_us=spread(number * (in_node_us + on_link_us) - in_node_us),
            )
            for number, (source, target) in enumerate(pairwise(receiver.path), 1)
        ]
        receiver.latency_us.p50 = receiver.hop_latency_us[-1].so_far_us.p50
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
