"""The models of a study's YAML file. They validate it, and make its JSON Schema."""

from typing import Annotated, Any

from mcastlab.spec import limits
from mcastlab.spec.modes import MODES
from mcastlab.spec.variant import OF_THE_RUN
from mcastlab.spec.yaml_files.keys import Keys, optional, required
from mcastlab.spec.yaml_files.topology_keys import (
    ImpairmentKeys,
    Routing,
    ScheduleKeys,
    TopologyKeys,
    Tree,
)
from mcastlab.spec.yaml_files.validation import ByForm, Table, Takes
from mcastlab.spec.yaml_files.values import (
    AnyText,
    Group,
    Integer,
    ListOf,
    Name,
    Number,
    OneOrMore,
    OrNull,
    Rate,
    Switch,
    Time,
    one_of,
    or_just,
    text,
)

_Mode = Annotated[str, one_of(MODES)]
_Command = Annotated[str, Takes("a command", type="string")]
_USE_FLAG = {
    name: f"It is for the whole run: use --{name.replace('_', '-')}." for name in OF_THE_RUN
}
# The keys of forwarders' options and of thresholds are declared in higher layers, which parse the
# text as they do on the command line.
_TextAsTyped = OrNull[Annotated[str, text("a single value")]]


def _as_in_topology(key: str) -> Any:
    return optional(str(TopologyKeys.model_fields[key].description))


class _OpenKeys(Keys, extra="allow"):
    __pydantic_extra__: dict[str, _TextAsTyped]


class OverlayKeys(_OpenKeys):
    tree: Tree = _as_in_topology("tree")
    fanout: OrNull[Integer] = optional(
        "The most children of a peer (default 4)", 1, limits.MAX_NODES
    )


class VariantKeys(OverlayKeys, ImpairmentKeys, extra="allow"):
    advice = _USE_FLAG

    mode: _Mode = required("How the stream is delivered")
    router: AnyText = optional("For native mode, such as smcroute, pimd or frr")
    forwarder: OrNull[AnyText] = optional("A name such as tinc, or a Python file beside this one")
    command: OrNull[_Command] = optional("Your own overlay daemon, which runs on each peer")
    group: OrNull[Group] = optional("The group to measure (default: the topology's first)")
    rendezvous: OrNull[Name] = _as_in_topology("rendezvous")
    routing: Routing = _as_in_topology("routing")
    reroute: OrNull[AnyText] = _as_in_topology("reroute")
    timers: AnyText = _as_in_topology("timers")


class ThresholdKeys(_OpenKeys):
    example = "max_loss"


class TrafficKeys(Keys):
    synonyms = {"size": "payload", "rate": "load"}

    payload: OrNull[Integer] = optional("Bytes of UDP payload (default 512)", *limits.PAYLOAD_BYTES)
    pps: OrNull[Number] = optional("Packets a second (default 1000)", *limits.PPS)
    load: OrNull[Rate] = optional("In place of pps: the payload's rate")
    count: OrNull[Integer] = optional("Packets to send", 1, limits.MAX_COUNT)
    duration: OrNull[Time] = optional("In place of count (default 2s)")


_Topology = Annotated[
    TopologyKeys | Annotated[str, Takes("a name, a path or a topology", type="string")],
    ByForm(dict),
]
_Variants = Annotated[
    dict[str, Annotated[VariantKeys | _Mode, or_just("mode")]],
    Table("each variant's name, as in ip: native"),
]
_Traffic = Annotated[
    ListOf[TrafficKeys] | TrafficKeys | Annotated[str, Takes("a profile or trials", type="string")],
    ByForm(list, dict),
]


class StudyKeys(ScheduleKeys):
    advice = {name: words for name, words in _USE_FLAG.items() if name != "per_hop"}

    name: AnyText = optional("What reports call it (default: the file's name)")
    topologies: OneOrMore[_Topology] = required(
        "Each is a built-in name, a path relative to this file, or a topology's keys"
    )
    modes: OneOrMore[_Mode] = optional("Default: native and overlay")
    routers: OneOrMore[AnyText] = optional("Native mode runs with each (default auto)")
    variants: OrNull[_Variants] = optional(
        "In place of modes and routers, by name. The first is the baseline"
    )
    impairments: OneOrMore[ImpairmentKeys] = optional(
        "Each goes on every link between two routers; {} is none"
    )
    traffic: _Traffic = optional(
        "quick (the default), thesis, a CSV file relative to this file, or each trial's keys"
    )
    background: OneOrMore[OrNull[AnyText]] = optional(
        "Each is null, or such as: iperf3 SENDER FARTHEST --udp --bitrate 20M"
    )
    repeats: Integer = optional("From 2 on, means have confidence intervals", 1)
    together: Switch = optional("Whether all senders of a topology send at once")
    per_hop: Switch = optional("Whether each packet is timed at each port")
    overlay: OverlayKeys = optional("Options for overlay mode")
    thresholds: ThresholdKeys = optional("The study exits with 1 if one is missed")
