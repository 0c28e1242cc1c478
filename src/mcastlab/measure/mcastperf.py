"""What mcastperf prints, as typed models, and its analyses that run on this machine.

A receiver's figures are `ReceiverStats`, which is stored as it is.
"""

import subprocess
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, Field, RootModel, ValidationError

from mcastlab.errors import LabError
from mcastlab.results import Content, Notice
from mcastlab.results.parts import PacingError, ReceiverStats
from mcastlab.spec.model import Model
from mcastlab.system import programs

M = TypeVar("M", bound=BaseModel)


class SenderStats(Model):
    """The output of `mcastperf send`."""

    payload_bytes: int
    intended_pps: float
    offered_pps: float | None
    sent: int
    sent_per_target: list[int]
    failed_sends: int
    duration_s: float
    pacing_error_us: PacingError
    send_cpu_us: float | None
    warnings: list[Notice]


class FlowKey(NamedTuple):
    source: str
    group: str
    port: int


class _FlowContent(Content):
    content_warnings: list[Notice] = Field(validation_alias="warnings")


class Tally(Model):
    """What a tap saw of one flow on one device."""

    device: int
    source: str
    group: str
    port: int
    # The flow's number in the tap's file of sightings.
    number: int
    packets: int
    checksum_errors: int
    # Whether the flow also had packets just before the watch, or just after it.
    is_clipped: bool
    content: _FlowContent | None

    @property
    def key(self) -> FlowKey:
        return FlowKey(self.source, self.group, self.port)


class MembershipChange(Model):
    """One part of a join or a leave. What a host had joined before its tap started has the time 0."""

    at_ns: int
    group: str
    # `None` stands for all sources.
    source: str | None
    joins: bool


class UnicastTally(Model):
    """What a sender's programs sent to one host by unicast."""

    packets: int
    payload_bytes: int
    # For each DDS writer: its samples to this host alone, and its samples by multicast.
    samples: list[tuple[int, int]]


class TapReport(Model):
    """The output of `mcastperf tap`. Its device 0 is the host's output, and the rest are inputs."""

    flows: list[Tally]
    # The joins and leaves of the host's own IP stack, and those that the lab made for the host.
    changes: list[MembershipChange]
    held: list[MembershipChange]
    unicast: dict[str, UnicastTally]
    multicast_samples: int
    has_dds: bool
    # A group, an IP protocol's number, and the packets.
    not_udp: list[tuple[str, int, int]]
    dropped: int
    over_limit: int
    clock_was_set: bool
    # Equal for taps that read the same clock.
    clock: int


class SeqRun(Model):
    """Packets with consecutive numbers. `end` is the first that is not among them."""

    start: int
    end: int


class MatchedStats(ReceiverStats):
    """A watched receiver's figures, with the packets whose match is in doubt."""

    ambiguous_seqs: list[int] = Field(validation_alias="uncertain")
    uncountable_seqs: list[int] = Field(validation_alias="uncountable")
    # What the host accepted, and none of its sockets wanted.
    runs_without_socket: list[SeqRun] = Field(validation_alias="without_socket")


class MatchedFlow(Model):
    """What `mcastperf match` found of one flow, with a receiver for each port that it was given."""

    sent: int
    bytes: int
    least_bytes: int
    most_bytes: int
    ttl: int
    first_ns: int
    receivers: list[MatchedStats]


class MatchOutput(RootModel[list[MatchedFlow]], defer_build=True):
    """The output of `mcastperf match`."""


def parse(model: type[M], output: str) -> M:
    try:
        return model.model_validate_json(output)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the start"
        raise LabError(
            f"cannot read mcastperf's output at {where}: {first['msg']}. "
            "Is that mcastperf of another release than mcastlab?"
        ) from error


def run_analysis(*arguments: str, stdin: str = "") -> str:
    """Runs one of mcastperf's analyses on this machine, and returns what it printed."""
    argv, environment = ["mcastperf", *arguments], programs.environment()
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise LabError(f"cannot analyse a receiver's records: {done.stderr.strip()}")
    return done.stdout.strip()
