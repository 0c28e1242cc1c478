"""What one direction of a link does to packets."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from mcastlab.errors import InputError, Problems, suggestion
from mcastlab.spec import units
from mcastlab.spec.model import Model

MAX_DELAY_S = 10.0
RATES_BPS = (8e3, 100e9)
DEFAULT_QUEUE = 1000
MAX_QUEUE = 100_000


def _packets(most: int) -> Callable[[object], float]:
    def parse(value: Any) -> float:
        try:
            if 1 <= (number := float(value)) <= most:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise InputError(f"{value!r} is not a number of packets from 1 to {most:,}.")

    return parse


def _queue(value: object) -> int:
    if not (packets := _packets(MAX_QUEUE)(value)).is_integer():
        raise InputError(f"{value!r} is not a whole number of packets.")
    return int(packets)


def _rate(value: object) -> float:
    if not RATES_BPS[0] <= (bps := units.bits_per_second(value)) <= RATES_BPS[1]:
        raise InputError(f"{value!r} is not between 8kbit and 100gbit.")
    return bps


class Setting(NamedTuple):
    """An impairment as users write it."""

    # The field of `Impairment` that it sets.
    field: str
    parse: Callable[[object], float]
    summary: str


SETTINGS = {
    "delay": Setting("delay_s", units.seconds, "one-way delay, such as 10ms"),
    "jitter": Setting(
        "jitter_s", units.seconds, "the delay varies evenly by up to this, either way"
    ),
    "loss": Setting("loss", units.fraction, "share of packets lost, such as 1%"),
    "burst": Setting("burst", _packets(1000), "make loss bursty: mean packets lost in a row"),
    "duplicate": Setting("duplicate", units.fraction, "share of packets sent twice"),
    "corrupt": Setting("corrupt", units.fraction, "share of packets with one bit flipped"),
    "reorder": Setting("reorder", units.fraction, "share of packets that skip the delay"),
    "rate": Setting("rate_bps", _rate, "capacity for whole Ethernet frames, such as 100mbit"),
    "queue": Setting(
        "queue", _queue, f"packets that may wait for that rate (default {DEFAULT_QUEUE})"
    ),
}
# Words that users try, each with the setting that they mean.
SYNONYMS = {"latency": "delay", "bandwidth": "rate", "bw": "rate"}


def parse_settings(settings: Mapping[str, object]) -> dict[str, float | None]:
    """Returns the fields of `Impairment` that the settings change. `None` restores a default."""
    problems = Problems()
    fields: dict[str, float | None] = {}
    for name, value in settings.items():
        if name not in SETTINGS:
            problems.add(f"{name!r} is no impairment.{suggestion(name, SETTINGS)}")
            continue
        field, parse, _ = SETTINGS[name]
        with problems.catching(name):
            fields[field] = (
                Impairment.model_fields[field].default if value is None else parse(value)
            )
    problems.raise_if_any()
    return fields


class Impairment(Model):
    delay_s: float = 0.0
    jitter_s: float = 0.0
    loss: float = 0.0
    burst: float | None = None
    duplicate: float = 0.0
    corrupt: float = 0.0
    reorder: float = 0.0
    rate_bps: float | None = None
    queue: int | None = None

    def __bool__(self) -> bool:
        return any(self.__dict__.values())

    @property
    def only_delays(self) -> bool:
        """Whether every packet arrives, once and in order."""
        return not self.model_copy(update={"delay_s": 0.0})

    def changed(self, fields: Mapping[str, float | None]) -> Self:
        """Returns a copy with the fields set. Raises if a link cannot have them together."""
        new = self.model_copy(update=fields)
        faults = {
            f"delay is over the limit of {MAX_DELAY_S:g} s.": new.delay_s > MAX_DELAY_S,
            "jitter needs a delay at least as long.": new.jitter_s > new.delay_s,
            "reorder needs a delay for packets to skip.": new.reorder and not new.delay_s,
            "queue needs a rate: without one no packet waits.": new.queue and not new.rate_bps,
            "burst needs a loss above 0%.": new.burst and not new.loss,
            "burst is too short for that much loss: the most is burst / (burst + 1).": (
                new.burst and new.loss > new.burst / (new.burst + 1)
            ),
        }
        if found := [message for message, applies in faults.items() if applies]:
            raise InputError(*found)
        return new

    def at_worst(self, other: "Impairment") -> "Impairment":
        """Returns an impairment that delays a packet at least as long as a mix of the two can."""
        both = (self, other)
        limited = [impairment for impairment in both if impairment.rate_bps]
        return Impairment(
            delay_s=max(impairment.delay_s + impairment.jitter_s for impairment in both),
            duplicate=max(impairment.duplicate for impairment in both),
            rate_bps=min(
                (impairment.rate_bps for impairment in both if impairment.rate_bps), default=None
            ),
            queue=max((impairment.queue_packets for impairment in limited), default=None),
        )

    def time_to_pass_s(self, waiting_bytes: float) -> float:
        """Returns the longest time that a packet takes, behind `waiting_bytes` in the queue."""
        queueing_s = 8 * waiting_bytes / self.rate_bps if self.rate_bps else 0
        return self.delay_s + self.jitter_s + queueing_s

    @property
    def queue_packets(self) -> int:
        return self.queue or DEFAULT_QUEUE

    @property
    def loss_transitions(self) -> tuple[float, float]:
        """Gilbert's chances per packet that a run of losses begins, and that it ends."""
        if not self.burst:
            return self.loss, 1 - self.loss
        return min(1.0, self.loss / (1 - self.loss) / self.burst), 1 / self.burst

    def __str__(self) -> str:
        parts = [
            self.delay_s and f"delay {units.show_time(self.delay_s)}",
            self.jitter_s and f"jitter {units.show_time(self.jitter_s)}",
            self.loss and f"loss {units.show_share(self.loss)}",
            self.burst and f"bursts of {self.burst:g}",
            self.duplicate and f"duplicate {units.show_share(self.duplicate)}",
            self.corrupt and f"corrupt {units.show_share(self.corrupt)}",
            self.reorder and f"reorder {units.show_share(self.reorder)}",
            self.rate_bps and f"rate {units.show_rate(self.rate_bps)}",
            self.queue and f"queue {self.queue}",
        ]
        return ", ".join(str(part) for part in parts if part) or "unimpaired"
