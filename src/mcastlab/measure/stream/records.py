"""Receivers' per-packet records: kept, read back, and analysed again."""

import gzip
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from mcastlab.backends.network import Network
from mcastlab.backends.pipes import Conversation
from mcastlab.measure.mcastperf import parse, run_analysis
from mcastlab.results import Clock, Spread
from mcastlab.results.folder import RunFolder, write_atomically
from mcastlab.results.parts import ReceiverStats

# What only the receiver can tell. An analysis of its records would only guess at the warnings.
_NOT_IN_RECORDS = ("corrupt", "foreign", "receiver_drops", "checksum_errors", "clock", "warnings")


class PacketRecord(NamedTuple):
    seq: int
    sent_ns: int
    received_ns: int
    bytes: int


def records_name(trial_id: str, node: str) -> str:
    """Returns the name of a node's records in the run's folder."""
    return f"records/{trial_id}-{node}.csv.gz"


class RecordFiles:
    """The files of one trial, by receiver."""

    def __init__(
        self, network: Network, folder: RunFolder | None, trial_id: str, receivers: Iterable[str]
    ) -> None:
        self._nodes, self._folder, self._trial_id = network.nodes, folder, trial_id
        self.paths: dict[str, Path] = {}
        if folder:
            # Made before the testers fill them, so that they belong to the user.
            for name in receivers:
                self.paths[name] = folder.create(records_name(trial_id, name))

    def arguments(self, receiver: str) -> list[str]:
        if receiver not in self.paths:
            return []
        return ["--records", str(self._nodes[receiver].outlet(self.paths[receiver]))]

    def request_scratch_records(self, receivers: Mapping[str, Conversation]) -> None:
        """Has running receivers write records even if the run has no folder."""
        for name, receiver in receivers.items():
            if name not in self.paths:
                self.paths[name] = receiver.node.scratch_file(f"{self._trial_id}.csv.gz")
                receiver.say(f"records {receiver.node.outlet(self.paths[name])}")

    def collect(self) -> None:
        for name, path in self.paths.items():
            self._nodes[name].collect(path)

    def finish(self) -> dict[str, str]:
        """Returns the files' names in the run's folder. Without a folder, removes the files."""
        if self._folder:
            return {name: records_name(self._trial_id, name) for name in self.paths}
        for path in self.paths.values():
            path.unlink()
        return {}


def read_records(path: Path) -> list[PacketRecord]:
    with gzip.open(path, "rt") as file:
        next(file)
        return [PacketRecord(*map(int, line.split(",")[:4])) for line in file]


def _as_csv(records: Iterable[PacketRecord], stats: ReceiverStats) -> str:
    """Returns records as the receiver with these figures would write them."""
    mark, flag = (",clock_step", ",1") if stats.clock_was_set else ("", "")
    rows = (f"{','.join(map(str, record))}{flag}\n" for record in records)
    return "".join([f"{','.join(PacketRecord._fields)}{mark}\n", *rows])


def delivery_spread(
    paths: Mapping[str, Path], receiver_stats: Mapping[str, ReceiverStats]
) -> Spread | None:
    """Returns how far apart receivers got each packet, if there are several on one clock."""
    all_stats = [receiver_stats[name] for name in paths]
    if len(paths) < 2 or any(stats.clock is None or stats.clock_was_set for stats in all_stats):
        return None
    waits = (f"--wait={stats.wait_s:.6f}s" for stats in all_stats)
    sent = max(stats.sent for stats in all_stats)
    output = run_analysis("spread", f"--sent={sent}", *waits, *map(str, paths.values()))
    return None if output == "null" else parse(Spread, output)


def analyse_again(
    stats: ReceiverStats, records: Iterable[PacketRecord], sent: int
) -> ReceiverStats:
    """Returns the figures that a receiver would have with these records, of `sent` packets."""
    flags = f"--sent={sent}", f"--wait={stats.wait_s:.6f}s", "--json"
    output = run_analysis("analyze", "/dev/stdin", *flags, stdin=_as_csv(records, stats))
    kept = {name: getattr(stats, name) for name in _NOT_IN_RECORDS}
    return parse(ReceiverStats, output).model_copy(update=kept)


def on_senders_clock(stats: ReceiverStats, clock: Clock, path: Path) -> ReceiverStats:
    """Takes a receiver's clock offset off its records, and works its figures out from them."""
    offset_ns = round(clock.offset_us * 1e3)
    records = [
        record._replace(received_ns=record.received_ns - offset_ns) for record in read_records(path)
    ]
    write_atomically(path, gzip.compress(_as_csv(records, stats).encode(), compresslevel=1))
    corrected = analyse_again(stats, records, stats.sent)
    corrected.clock = clock
    # A latency below 0 is within the clock's error, of which the trial itself warns.
    kept_codes = ("receiver_drops", "clock_step")
    corrected.warnings = [warning for warning in stats.warnings if warning.code in kept_codes]
    return corrected
