"""A study as its user declares it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import Any

from mcastlab.spec.origin import Origin
from mcastlab.spec.schedules import Declared, Scheduling
from mcastlab.spec.topology import Topology


@dataclass
class Study(Scheduling):
    """Every combination of its lists is measured, `repeats` times. docs/studies.md has more."""

    name: str
    _: KW_ONLY
    topologies: Sequence[Topology | str | PathLike[str]]
    modes: Sequence[str] = ("native", "overlay")
    # Native mode runs once with each.
    routers: Sequence[str] = ("auto",)
    # Each goes on every link between two routers, as {"delay": "10ms"} does.
    impairments: Sequence[Mapping[str, object]] = ({},)
    # A profile's name or file, or for each trial the keywords of `Lab.measure`.
    traffic: str | PathLike[str] | Sequence[Mapping[str, Any]] = "quick"
    # Each is `None`, or such as "iperf3 SENDER FARTHEST --udp --bitrate 20M".
    background: Sequence[str | None] = (None,)
    repeats: int = 1
    # The keywords of `Lab` for the overlay, such as tree, tunnel and recover.
    overlay: Mapping[str, object] = field(default_factory=dict)
    # In place of modes and routers: by name, a mode and keywords of `Lab`. The first is the baseline.
    variants: Mapping[str, Mapping[str, Any]] | None = None
    # Whether all senders of a topology send at once.
    together: bool = False
    # Whether each packet is timed at each port.
    per_hop: bool = False
    # Such as {"max_loss": "0.1%"}. The flag of the same name overrides each.
    thresholds: Mapping[str, object] = field(default_factory=dict)
    # They are added to every topology.
    events: list[Declared] = field(default_factory=list, init=False)
    origin: Origin = field(default=Origin(), init=False, repr=False, compare=False)
