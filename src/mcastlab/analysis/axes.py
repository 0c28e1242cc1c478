"""The axes of a study, and each trial's value on each: what a table has a column for."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal

from mcastlab.plan.model import Plan
from mcastlab.results import AnyTrial, BenchmarkMetric, Trial, WatchedReceiver, WatchedTrial
from mcastlab.results.metrics import BY_NAME
from mcastlab.results.migrations import FIRST_OPTIONS
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.modes import TREES_WITH_FANOUT
from mcastlab.spec.options import OptionLabel

# `None` where a trial has no place on the axis, as native mode has no fan-out.
Value = float | str | bool | None
Part = Literal["network", "links", "conditions", "traffic", "variant"]


@dataclass(frozen=True, eq=False)
class Axis:
    # Its column in CSV files.
    name: str
    # With its unit.
    title: str
    part: Part
    read: Callable[[AnyTrial, Plan], Value]
    is_numeric: bool = True


def _of_streams(read: Callable[[Trial], Value]) -> Callable[[AnyTrial, Plan], Value]:
    return lambda trial, _: read(trial) if isinstance(trial, Trial) else None


def _scaled(value: float, factor: float) -> float:
    """Multiplies, and drops the digits that binary fractions add."""
    return float(f"{value * factor:.12g}")


def _link_axis(setting: str, name: str, title: str, factor: float, unset: float | None) -> Axis:
    """Makes an axis whose value is that of the impaired links, or `None` if they differ."""
    field = SETTINGS[setting][0]

    def read(trial: AnyTrial, _: Plan) -> Value:
        values = {getattr(link.impairment, field) or 0 for link in trial.impairments} - {0}
        if not values:
            return unset
        return _scaled(values.pop(), factor) if len(values) == 1 else None

    return Axis(name, title, "links", read)


def _tree(_: AnyTrial, plan: Plan) -> Value:
    if plan.overlay is None or (plan.is_mesh and not plan.tunnels.follow_the_plan):
        return None
    return plan.overlay.tree_function or plan.overlay.tree


def _fanout(_: AnyTrial, plan: Plan) -> Value:
    return plan.overlay.fanout if plan.overlay and plan.overlay.tree in TREES_WITH_FANOUT else None


def _reroute_ms(_: AnyTrial, plan: Plan) -> Value:
    return None if plan.reroute_s is None else _scaled(plan.reroute_s, 1e3)


def is_chain(plan: Plan) -> bool:
    return all(len(node.interfaces) <= 2 for node in plan.nodes.values())


def _most_hops(trial: AnyTrial, plan: Plan) -> Value:
    """Returns a chain's length as it was set, and elsewhere the longest path if all were seen."""
    if not isinstance(trial, Trial):
        return None
    seen = {receiver.name: receiver.hops for receiver in trial.receivers}
    if is_chain(plan):
        paths = plan.paths_from(trial.sender)
        seen |= {path.receiver: path.hops for path in paths if path.receiver in seen}
    known = [hops for hops in seen.values() if hops is not None]
    return max(known) if len(known) == len(seen) else None


def _words(name: str, title: str, part: Part, read: Callable[[AnyTrial, Plan], Value]) -> Axis:
    return Axis(name, title, part, read, is_numeric=False)


TOPOLOGY = _words("topology", "Topology", "network", lambda trial, _: trial.topology)
SENDER = _words("sender", "Sender", "network", _of_streams(lambda trial: trial.sender))
GROUP_SIZE = Axis(
    "group_size", "Receivers", "network", _of_streams(lambda trial: len(trial.receivers))
)
HOPS = Axis("most_hops", "Routers on the longest path", "network", _most_hops)
# By the impairment's name.
LINK_AXES = {
    setting: _link_axis(setting, *rest)
    for setting, rest in {
        "delay": ("link_delay_ms", "Link delay (ms)", 1e3, 0),
        "jitter": ("link_jitter_ms", "Link jitter (ms)", 1e3, 0),
        "loss": ("link_loss_percent", "Link loss (%)", 100, 0),
        "burst": ("link_burst_packets", "Packets lost in a row", 1, None),
        "duplicate": ("link_duplicate_percent", "Link duplication (%)", 100, 0),
        "corrupt": ("link_corrupt_percent", "Link corruption (%)", 100, 0),
        "reorder": ("link_reorder_percent", "Link reordering (%)", 100, 0),
        "rate": ("link_rate_mbps", "Link rate (Mbit/s)", 1e-6, None),
        "queue": ("link_queue_packets", "Link queue (packets)", 1, None),
    }.items()
}
PAYLOAD = Axis(
    "payload_bytes", "Payload (B)", "traffic", _of_streams(lambda trial: trial.payload_bytes)
)
RATE = Axis("intended_pps", "Packets/s", "traffic", _of_streams(lambda trial: trial.intended_pps))
LOAD = Axis(
    "load_mbps",
    "Offered load (Mbit/s)",
    "traffic",
    _of_streams(lambda trial: _scaled(trial.intended_pps * trial.payload_bytes, 8e-6)),
)
FANOUT = Axis("fanout", "Fan-out", "variant", _fanout)
REROUTE = Axis("reroute_ms", "Rerouting after (ms)", "variant", _reroute_ms)
_OF_THE_OVERLAY = (
    _words("mode", "Mode", "variant", lambda trial, _: trial.mode),
    _words("forwarder", "Forwarder", "variant", lambda trial, _: trial.forwarder),
    _words("tree", "Tree", "variant", _tree),
    FANOUT,
)
_OF_ROUTING = (
    _words("routing", "Routing", "variant", lambda _, plan: plan.routing),
    REROUTE,
    _words("timers", "Timers", "variant", lambda _, plan: getattr(plan.timers, "name", None)),
    _words("rendezvous", "Rendezvous", "variant", lambda trial, _: trial.rendezvous),
)
LAB_OPTIONS = (*_OF_THE_OVERLAY, *_OF_ROUTING)
_OF_THE_CASE = (
    *(TOPOLOGY, SENDER, GROUP_SIZE, HOPS),
    *LINK_AXES.values(),
    _words("background", "Background", "conditions", lambda trial, _: "; ".join(trial.background)),
    _words("group", "Group", "conditions", _of_streams(lambda trial: trial.group)),
    *(PAYLOAD, RATE, LOAD),
)


def without_unit(name: str) -> str:
    """Returns the short name that --plot also takes, such as "load" for "load_mbps"."""
    return re.sub(r"_(percent|us|ms|s|mbps|bps|bytes|packets)$", "", name)


# The names that CSV files and --plot have for the lab's own columns, axes and metrics.
_PLOTTED = [axis.name for axis in (*_OF_THE_CASE, *LAB_OPTIONS)] + list(BY_NAME)
_LABS_NAMES = {
    *(*_PLOTTED, *map(without_unit, _PLOTTED)),
    *(*WatchedTrial.model_fields, *WatchedReceiver.model_fields, *BenchmarkMetric.model_fields),
    *("run", "trial", "test", "conditions", "receiver", "quantity", "mean", "trials"),
    *("is_bound", "valid_trials", "reroute_s"),
}
_LABS_PREFIXES = ("ci95", "rtt", "rtp", "ts", "cpu", "expected", "overall", "option", "counter")


@cache
def _option_axis(option: str, title: str, unit: str, is_numeric: bool) -> Axis:
    """Makes each axis once, as axes are compared by identity. A time has the unit "s" or "ms"."""

    def read(_: AnyTrial, plan: Plan) -> Value:
        label = plan.option_labels.get(option)
        if label is None or (label.kind == "time") != bool(unit):
            return None
        value: Value = plan.options[option]
        return _scaled(plan.options[option] or 0, 1e3) if unit == "ms" else value

    name = free_column(f"{option}_{unit}" if unit else option, "option")
    return Axis(name, f"{title} ({unit})" if unit else title, "variant", read, is_numeric)


def free_column(name: str, prefix: str, taken: Collection[str] = ()) -> str:
    """Returns the column for a name that a forwarder chose, with the prefix if the name is in use."""
    stem, _, rest = name.partition("_")
    is_in_use = name in _LABS_NAMES or name in taken or (rest and stem in _LABS_PREFIXES)
    return f"{prefix}_{name}" if is_in_use else name


def forwarder_axes(plans: Iterable[Plan], time_unit: str = "ms") -> list[Axis]:
    """Returns an axis for each option of the plans' forwarders."""
    labels: dict[tuple[str, bool], list[OptionLabel]] = {}
    for by_name in (FIRST_OPTIONS, *(plan.option_labels for plan in plans)):
        for name, label in by_name.items():
            labels.setdefault((name, label.kind == "time"), []).append(label)
    return [
        _option_axis(
            name,
            alike[-1].title,
            time_unit if is_time else "",
            all(label.kind != "word" for label in alike),
        )
        for (name, is_time), alike in labels.items()
    ]


def variant_axes(plans: Iterable[Plan]) -> list[Axis]:
    """Returns the axes that can tell the plans' variants apart."""
    return [*_OF_THE_OVERLAY, *forwarder_axes(plans), *_OF_ROUTING]


def all_axes(plans: Iterable[Plan]) -> list[Axis]:
    return [*_OF_THE_CASE, *variant_axes(plans)]


def values_of(trial: AnyTrial, plan: Plan, axes: Iterable[Axis]) -> dict[str, Value]:
    """Returns the trial's value on each axis, by the axis's name."""
    return {axis.name: axis.read(trial, plan) for axis in axes}


def varying(trials: Iterable[tuple[AnyTrial, Plan]], axes: Iterable[Axis]) -> list[Axis]:
    """Returns the axes on which the trials have two values or more."""
    listed = list(trials)
    return [
        axis
        for axis in axes
        if len({axis.read(trial, plan) for trial, plan in listed} - {None}) > 1
    ]
