"""The models of a topology's YAML file. They validate it, and make its JSON Schema."""

from typing import Annotated, Any

from mcastlab.spec import limits
from mcastlab.spec.event import ACTIONS
from mcastlab.spec.impairment import MAX_QUEUE, SETTINGS, SYNONYMS
from mcastlab.spec.modes import ROUTINGS, TREES
from mcastlab.spec.origin import Place
from mcastlab.spec.yaml_files.keys import Keys, optional, required
from mcastlab.spec.yaml_files.validation import ByForm, Table, Words
from mcastlab.spec.yaml_files.values import (
    AnyText,
    CountOrText,
    Group,
    Integer,
    ListOf,
    Name,
    Number,
    OneOrMore,
    OrNull,
    Rate,
    Share,
    Switch,
    Time,
    one_of,
    or_just,
    text,
)

_Ends = Annotated[list[Name], Words("two nodes, such as [a, b]", minItems=2, maxItems=2)]
_ChainNodes = Annotated[list[Name], Words("two or more nodes, such as [a, b, c]", minItems=2)]
_Command = Annotated[
    Annotated[list[AnyText], Words("a list of words", minItems=0)]
    | Annotated[str, text("a command")],
    ByForm(list),
]
_SEED = optional("Another seed draws anew (default 0)")
_ONE_WAY = optional("Only from the first node to the second")
_RECEIVERS = optional("Those receivers (default: all)")


def _impairment(name: str, *limits: float) -> Any:
    return optional(SETTINGS[name].summary.capitalize(), *limits)


class ImpairmentKeys(Keys):
    synonyms = SYNONYMS

    delay: OrNull[Time] = _impairment("delay")
    jitter: OrNull[Time] = _impairment("jitter")
    loss: OrNull[Share] = _impairment("loss")
    burst: OrNull[Number] = _impairment("burst", 1)
    duplicate: OrNull[Share] = _impairment("duplicate")
    corrupt: OrNull[Share] = _impairment("corrupt")
    reorder: OrNull[Share] = _impairment("reorder")
    rate: OrNull[Rate] = _impairment("rate")
    queue: OrNull[Integer] = _impairment("queue", 1, MAX_QUEUE)


class _CableKeys(ImpairmentKeys):
    cost: OrNull[Integer] = optional(
        "For routing by delay or OSPF; 1 stands for 1 ms", 1, limits.MAX_COST
    )
    mtu: OrNull[Integer] = optional("In bytes (default 1500)", *limits.MTUS)


class LinkKeys(_CableKeys):
    synonyms = {"nodes": "ends", "endpoints": "ends", **SYNONYMS}

    ends: _Ends = required("The two nodes")


class ChainKeys(_CableKeys):
    synonyms = {"ends": "nodes", **SYNONYMS}

    nodes: _ChainNodes = required("Each is linked to the next")


class LinkChangeKeys(ImpairmentKeys):
    synonyms = {"nodes": "ends", "link": "ends", **SYNONYMS}

    ends: _Ends = required("The link's two nodes")
    one_way: Switch = _ONE_WAY


class NodeKeys(Keys):
    name: Name = required("A letter, then up to 31 letters, digits, _ or -")
    peer: Switch = optional("Whether it runs the overlay daemon (default: only routers do)")


class LanKeys(Keys):
    synonyms = {"nodes": "members"}

    members: OneOrMore[Name] = optional("The nodes on it")
    snooping: Switch = optional("A switch that follows IGMP and MLD")
    querier: OrNull[Switch] = optional("Whether the switch itself queries (default true)")
    fast_leave: OrNull[Switch] = optional("Whether a leave closes the port at once")
    flood: OrNull[Switch] = optional("Whether it floods while nobody queries (default true)")
    expiry: OrNull[Time] = optional("A silent member is forgotten after this long")


class AppKeys(Keys):
    node: Name = required("Where it runs")
    command: _Command = required("No shell runs it. A word such as ./feed is beside this file")


_Image = Annotated[str, text("an image's name")]


class ContainerKeys(Keys):
    synonyms = {"env": "environment"}

    image: _Image = required("Such as my/program:1.0")
    command: OrNull[_Command] = optional("Follows the image's entry point")
    environment: Annotated[dict[str, AnyText], Table("NAME: value")] = optional("Its variables")
    volumes: OneOrMore[AnyText] = optional("Each is HOST_PATH:/CONTAINER_PATH, with :ro or without")
    cpus: OrNull[Number] = optional("The most that it may use, such as 0.5", 0.01)
    memory: OrNull[AnyText] = optional("The most that it may use, such as 256m")
    capabilities: OneOrMore[AnyText] = optional("Added to it, such as NET_RAW")
    overlay: Switch = optional("Its command is the node's overlay daemon")


class GraphNodeKeys(Keys):
    synonyms = {"name": "label", "lon": "longitude", "lat": "latitude"}

    id: AnyText = required("What edges call it")
    label: AnyText = optional("Its name (default: its id)")
    longitude: Number = optional("In degrees east", -180, 180)
    latitude: Number = optional("In degrees north", -90, 90)


class GraphEdgeKeys(Keys):
    source: AnyText = required("A node's id")
    target: AnyText = required("A node's id")
    delay: AnyText = optional("Such as 5ms (default: by dist, or else by its ends' coordinates)")
    dist: Number = optional("Its length in km", 0)


_SomeNodes = Annotated[ListOf[AnyText] | CountOrText, ByForm(list)]


class GraphKeys(Keys):
    synonyms = {"path": "file", "links": "edges"}
    basis = "file"

    file: Annotated[str, text("a path")] = optional(
        "GraphML, GML, node-link JSON or a network of SNDlib, relative to this file"
    )
    nodes: ListOf[Annotated[GraphNodeKeys | AnyText, or_just("id")]] = optional(
        "With edges, in place of a file"
    )
    edges: ListOf[GraphEdgeKeys] = optional("With nodes, in place of a file")
    sender: AnyText = required("The node at which the stream begins")
    receivers: _SomeNodes = optional("all (the default), the size of a sample, or a list of nodes")
    peers: _SomeNodes = optional("routers (the default), hosts, the size of a sample, or a list")
    seed: Integer = _SEED


class EventKeys(ImpairmentKeys):
    synonyms = {"at": "time", "ends": "nodes", "link": "nodes", **SYNONYMS}

    time: Time = required("How long into each trial")
    action: Annotated[str, one_of(ACTIONS)] = required("What happens")
    nodes: OneOrMore[Name] = required("A link's two ends, or one node")
    group: OrNull[Group] = optional("For join and leave (default: the trial's)")
    one_way: Switch = _ONE_WAY


class ChurnKeys(Keys):
    nodes: OneOrMore[Name] = _RECEIVERS
    present: Time = required("The mean length of a stay")
    absent: Time = required("The mean length of an absence")
    until: Time = required("When it ends")
    by: Annotated[str, one_of(("leave", "crash"))] = optional("How they go (default leave)")
    seed: Integer = _SEED


class ChannelChangeKeys(Keys):
    nodes: OneOrMore[Name] = _RECEIVERS
    groups: ListOf[Group] = required("They begin in the first, and step through them")
    every: Time = required("The mean time between two changes")
    changes: Integer = required("How many each makes", 1)
    seed: Integer = _SEED


def _event_keys(words: Place) -> dict[str, Place]:
    return {"time": words[0], "action": words[1], "nodes": words.holding(words.content[2:])}


_EventWords = Annotated[
    list[AnyText],
    Words("a time, an action and its nodes, such as [2s, link_down, a, b]", minItems=3, maxItems=4),
]
_Event = Annotated[EventKeys | _EventWords, ByForm(dict, lengthen=_event_keys)]


# The keys that both kinds of file have.
class ScheduleKeys(Keys):
    synonyms = {"at": "events", "change_channels": "channel_changes"}
    ignores_x_keys = True

    events: ListOf[_Event] = optional("What happens at set times in each trial")
    churn: OneOrMore[ChurnKeys] = optional("Receivers that come and go")
    channel_changes: OneOrMore[ChannelChangeKeys] = optional("Receivers that change groups")


class ParentsKeys(Keys):
    parents: Annotated[dict[str, OrNull[Name]], Table("peer: parent")] = required(
        "The parent of each peer but the root"
    )


Tree = Annotated[ParentsKeys | Annotated[str, one_of(TREES)], ByForm(dict)]
Routing = Annotated[str, one_of(ROUTINGS)]
_Nodes = OneOrMore[Annotated[NodeKeys | Name, or_just("name")]]
_Lans = Annotated[
    dict[str, Annotated[LanKeys | OneOrMore[Name], or_just("members")]],
    Table("each LAN's name, as in office: [a, b]"),
]
_Links = ListOf[Annotated[LinkKeys | _Ends, or_just("ends")]]
_Chains = ListOf[Annotated[ChainKeys | _ChainNodes, or_just("nodes")]]
_Configurations = Annotated[
    dict[str, OneOrMore[AnyText]], Table("each router's name, with its lines")
]
_Containers = Annotated[
    dict[str, Annotated[ContainerKeys | _Image, or_just("image")]],
    Table("each node's name, as in rx: my/player"),
]


class TopologyKeys(ScheduleKeys):
    synonyms = {
        "from_graph": "graph",
        "switches": "lans",
        "impair": "impairments",
        "configure": "configurations",
        **ScheduleKeys.synonyms,
    }
    basis = "graph"

    name: AnyText = optional("What reports call it (default: the file's name, or the graph's)")
    groups: OneOrMore[Group] = optional(
        "The groups or ranges that static routers forward. Trials use the first"
    )
    tree: Tree = optional("The overlay's tree: a rule, or each peer's parent")
    rendezvous: OrNull[Name] = optional(
        "PIM's rendezvous point (default: the first sender's router)"
    )
    routing: Routing = optional("Static by hops (the default) or by delay, or FRR's OSPF")
    reroute: OrNull[AnyText] = optional(
        "Static routes are planned anew this long after a link changes"
    )
    timers: AnyText = optional(
        "FRR's: fast, standard, or how long a silent neighbour is waited for"
    )
    graph: GraphKeys = optional("A backbone whose nodes become routers. The other keys add to it")
    senders: _Nodes = optional("End hosts that send the test stream")
    receivers: _Nodes = optional("End hosts at which every trial is measured")
    hosts: _Nodes = optional("End hosts that trials leave alone")
    routers: _Nodes = optional("Routers")
    lans: _Lans = optional("Shared segments and switches, by name")
    links: _Links = optional("Cables. Impairments apply to each direction")
    chains: _Chains = optional("Rows of links that are alike")
    impairments: ListOf[LinkChangeKeys] = optional("Changes to a link, or to one of its directions")
    configurations: _Configurations = optional(
        "Lines for FRR, by router. {NAME} is its interface towards that node"
    )
    apps: ListOf[AppKeys] = optional("Your own programs, which are measured in place of the tester")
    containers: _Containers = optional("Your own images, by node")
