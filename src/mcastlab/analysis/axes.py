"""The axes of a study, and each trial's value on each: what a table has a column for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from mcastlab.plan.model import Plan
from mcastlab.results import AnyTrial, Trial
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.modes import TREES_WITH_FANOUT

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
    """Without the digits that binary fractions add."""
    return float(f"{value * factor:.12g}")


def _link_axis(setting: str, name: str, title: str, factor: float, unset: float | None) -> Axis:
    """Its value is that of the links which have the impairment, and `None` if they differ in it."""
    field = SETTINGS[setting][0]

    def read(trial: AnyTrial, _: Plan) -> Value:
        values = {getattr(link.impairment, field) or 0 for link in trial.impairments} - {0}
        if not values:
            return unset
        return _scaled(values.pop(), factor) if len(values) == 1 else None

    return Axis(name, title, "links", read)


def _tree(_: AnyTrial, plan: Plan) -> Value:
    return (plan.overlay.tree_function or plan.overlay.tree) if plan.overlay else None


def _fanout(_: AnyTrial, plan: Plan) -> Value:
    return plan.overlay.fanout if plan.overlay and plan.overlay.tree in TREES_WITH_FANOUT else None


def _obeys(trial: AnyTrial, option: str) -> bool:
    """A plan has all of the relay's options, of which another forwarder follows few or none."""
    is_relay = trial.forwarder == "mcastrelay"
    return is_relay or (trial.forwarder == "tinc" and option in ("tunnel", "auth"))


def _overlay_option(name: str, title: str) -> Axis:
    def read(trial: AnyTrial, plan: Plan) -> Value:
        return getattr(plan.overlay, name, None) if _obeys(trial, name) else None

    return Axis(name, title, "variant", read, is_numeric=False)


def _recover_ms(trial: AnyTrial, plan: Plan) -> Value:
    return _scaled(plan.recover_s or 0, 1e3) if _obeys(trial, "recover") else None


def _reroute_ms(_: AnyTrial, plan: Plan) -> Value:
    return None if plan.reroute_s is None else _scaled(plan.reroute_s, 1e3)


def _rendezvous(trial: AnyTrial, plan: Plan) -> Value:
    """Each native plan has one, which only PIM uses."""
    is_pim = trial.forwarder in ("pimd", "frr")
    return plan.rendezvous.router if plan.rendezvous and is_pim else None


def _words(name: str, title: str, part: Part, read: Callable[[AnyTrial, Plan], Value]) -> Axis:
    return Axis(name, title, part, read, is_numeric=False)


TOPOLOGY = _words("topology", "Topology", "network", lambda trial, _: trial.topology)
SENDER = _words("sender", "Sender", "network", _of_streams(lambda trial: trial.sender))
GROUP_SIZE = Axis(
    "group_size", "Receivers", "network", _of_streams(lambda trial: len(trial.receivers))
)
HOPS = Axis(
    "most_hops",
    "Routers on the longest path",
    "network",
    _of_streams(lambda trial: max(receiver.hops for receiver in trial.receivers)),
)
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
RECOVER = Axis("recover_ms", "Time to recover (ms)", "variant", _recover_ms)
REROUTE = Axis("reroute_ms", "Rerouting after (ms)", "variant", _reroute_ms)
OPTIONS = (
    _words("mode", "Mode", "variant", lambda trial, _: trial.mode),
    _words("forwarder", "Forwarder", "variant", lambda trial, _: trial.forwarder),
    _words("tree", "Tree", "variant", _tree),
    FANOUT,
    _overlay_option("tunnel", "Tunnel"),
    _overlay_option("packing", "Packing"),
    _overlay_option("auth", "Key"),
    _overlay_option("datapath", "Data path"),
    RECOVER,
    _words("routing", "Routing", "variant", lambda _, plan: plan.routing),
    REROUTE,
    _words("timers", "Timers", "variant", lambda _, plan: getattr(plan.timers, "name", None)),
    _words("rendezvous", "Rendezvous", "variant", _rendezvous),
)
AXES = (
    *(TOPOLOGY, SENDER, GROUP_SIZE, HOPS),
    *LINK_AXES.values(),
    _words("background", "Background", "conditions", lambda trial, _: "; ".join(trial.background)),
    _words("group", "Group", "conditions", _of_streams(lambda trial: trial.group)),
    *(PAYLOAD, RATE, LOAD),
    *OPTIONS,
)


def values_of(trial: AnyTrial, plan: Plan, axes: Iterable[Axis] = AXES) -> dict[str, Value]:
    """By each axis's name."""
    return {axis.name: axis.read(trial, plan) for axis in axes}


def varying(trials: Iterable[tuple[AnyTrial, Plan]], axes: Iterable[Axis] = AXES) -> list[Axis]:
    """The axes on which those trials have two values or more."""
    listed = list(trials)
    return [axis for axis in axes if len({axis.read(*each) for each in listed} - {None}) > 1]
