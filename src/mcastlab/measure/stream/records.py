"""Receivers' per-packet records: kept, read back, and analysed again."""

import gzip
import json
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mcastlab.backends.network import Network
from mcastlab.backends.pipes import Conversation
from mcastlab.errors import LabError
from mcastlab.results import Clock, Spread
from mcastlab.results.folder import RunFolder, write_atomically
from mcastlab.system import programs

# What the receiver counted, and no record tells.
_OF_THE_SOCKET = ("corrupt", "foreign", "receiver_drops", "checksum_errors", "clock")
_CLOCK_STEP = "clock_step"


class Record(NamedTuple):
    seq: int
    sent_ns: int
    received_ns: int
    bytes: int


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
                self.paths[name] = folder.create(f"records/{trial_id}-{name}.csv.gz")

    def arguments(self, receiver: str) -> list[str]:
        if receiver not in self.paths:
            return []
        return ["--records", str(self._nodes[receiver].outlet(self.paths[receiver]))]

    def keep_for_a_moment(self, receivers: Mapping[str, Conversation]) -> None:
        """Has running receivers write records even if the run has no folder."""
        for name, receiver in receivers.items():
            if name not in self.paths:
                self.paths[name] = receiver.node.scratch_file(f"{self._trial_id}.csv.gz")
                receiver.say(f"records {receiver.node.outlet(self.paths[name])}")

    def collect(self) -> None:
        for name, path in self.paths.items():
            self._nodes[name].collect(path)

    def finish(self) -> dict[str, str]:
        """Returns the files' names in the run's folder. Without one, it removes them."""
        if self._folder:
            return {
                name: str(path.relative_to(self._folder.path)) for name, path in self.paths.items()
            }
        for path in self.paths.values():
            path.unlink()
        return {}


def read_records(path: Path) -> list[Record]:
    with gzip.open(path, "rt") as file:
        next(file)
        return [Record(*map(int, line.split(",")[:4])) for line in file]


def clock_was_set(heard: Mapping[str, Any]) -> bool:
    return any(warning["code"] == _CLOCK_STEP for warning in heard.get("warnings", ()))


def as_csv(records: Iterable[Record], heard: Mapping[str, Any]) -> str:
    """The records as the receiver whose figures are `heard` would write them."""
    mark, flag = (f",{_CLOCK_STEP}", ",1") if clock_was_set(heard) else ("", "")
    rows = (f"{','.join(map(str, record))}{flag}\n" for record in records)
    return "".join([f"{','.join(Record._fields)}{mark}\n", *rows])


def ask_tester(*arguments: str, given: str = "") -> Any:
    """Runs one of mcastperf's analyses on this machine, and returns its JSON."""
    done = subprocess.run(
        ["mcastperf", *arguments],
        input=given,
        capture_output=True,
        text=True,
        env=programs.environment(),
    )
    if done.returncode:
        raise LabError(f"cannot analyse a receiver's records: {done.stderr.strip()}")
    return json.loads(done.stdout)


def delivery_spread(
    paths: Mapping[str, Path], heard: Mapping[str, Mapping[str, Any]]
) -> Spread | None:
    """Needs two receivers, and all of their records on one clock."""
    figures = [heard[name] for name in paths]
    if len(figures) < 2 or any(each["clock"] is None or clock_was_set(each) for each in figures):
        return None
    waits = (f"--wait={each['wait_s']:.6f}s" for each in figures)
    sent = max(each["sent"] for each in figures)
    found = ask_tester("spread", f"--sent={sent}", *waits, *map(str, paths.values()))
    return None if found is None else Spread.model_validate(found)


def analyse_again(heard: Mapping[str, Any], records: Iterable[Record], sent: int) -> dict[str, Any]:
    """The receiver's figures, had those been its records and that many packets been sent."""
    flags = f"--sent={sent}", f"--wait={heard['wait_s']:.6f}s", "--json"
    again: dict[str, Any] = ask_tester(
        "analyze", "/dev/stdin", *flags, given=as_csv(records, heard)
    )
    again |= {name: heard[name] for name in _OF_THE_SOCKET}
    # Nobody has sorted or rounded these records, whatever they look like.
    return again | {"warnings": heard["warnings"]}


def on_senders_clock(heard: Mapping[str, Any], clock: Clock, path: Path) -> dict[str, Any]:
    """Takes a receiver's clock offset off its records, and works its figures out from them."""
    offset_ns = round(clock.offset_us * 1e3)
    records = [
        record._replace(received_ns=record.received_ns - offset_ns) for record in read_records(path)
    ]
    write_atomically(path, gzip.compress(as_csv(records, heard).encode(), compresslevel=1))
    # A latency below 0 is within the clock's error, of which the trial itself warns.
    warnings = [
        warning
        for warning in heard["warnings"]
        if warning["code"] in ("receiver_drops", _CLOCK_STEP)
    ]
    return analyse_again(heard, records, heard["sent"]) | {"clock": clock, "warnings": warnings}
