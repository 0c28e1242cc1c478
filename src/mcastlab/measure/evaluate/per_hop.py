"""What `--per-hop` adds to a trial: the times along each path, and the records of each packet."""

import csv
import gzip
from collections.abc import Collection, Sequence
from dataclasses import replace

from mcastlab.measure.diagnosis.findings import Diagnosis
from mcastlab.measure.diagnosis.suspects import Gap, Shortfall
from mcastlab.measure.evaluate.outages import in_time, lost_runs
from mcastlab.measure.observe.seen_flow import SeenPath
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.stream.records import read_records, records_name
from mcastlab.results import HopLatency, Receiver, Trial
from mcastlab.results.folder import RunFolder

# No node's name has a dot.
_TIMES, _LOSSES = "per-hop.times", "per-hop.lost"


def latencies(seen: SeenPath, unknown_clocks: Collection[str]) -> list[HopLatency]:
    """Returns the times along a path. One between two nodes needs both their clocks."""
    return [
        HopLatency(
            source=source,
            target=target,
            in_node_us=step.in_node_us,
            on_link_us=None if {source, target} & {*unknown_clocks} else step.on_link_us,
            so_far_us=None if target in unknown_clocks else step.so_far_us,
        )
        for (source, target), step in zip(seen.path.links(), seen.steps, strict=True)
    ]


def _gaps(receiver: Receiver, folder: RunFolder, trial_id: str) -> list[Gap]:
    """Returns the gaps of a receiver that was owed every packet."""
    records = read_records(folder.path / records_name(trial_id, receiver.name))
    arrived = {record.seq for record in in_time(receiver, records)}
    return [Gap(run, 0, 0) for run in lost_runs([True] * receiver.sent, arrived)]


def store_records(
    trial: Trial,
    folder: RunFolder,
    sight: Sight,
    diagnosis: Diagnosis,
    shortfalls: Sequence[Shortfall],
) -> None:
    """Writes each packet's time at each port, and each lost packet's last place."""
    if sight.sightings is None:
        return
    trial.hop_records, trial.loss_records = (
        records_name(trial.id, own) for own in (_TIMES, _LOSSES)
    )
    sight.write_hops(diagnosis.seen, folder.create(trial.hop_records))
    with gzip.open(folder.create(trial.loss_records), "wt", compresslevel=1, newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(("seq", "receiver", "node", "towards", "cause"))
        for receiver, shortfall in zip(trial.receivers, shortfalls, strict=True):
            if receiver.lost and shortfall.gaps is None:
                shortfall = replace(shortfall, gaps=_gaps(receiver, folder, trial.id))
            for loss, suspect in diagnosis.account(shortfall):
                place = receiver.name, suspect.node, suspect.towards, suspect.cause
                rows.writerows((seq, *place) for seq in loss.numbers or ())
