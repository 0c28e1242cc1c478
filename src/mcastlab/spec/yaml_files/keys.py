"""Every key of a topology's file and of a study's. Both the reader and the JSON Schemas go by this."""

from mcastlab.spec import limits
from mcastlab.spec.event import ACTIONS
from mcastlab.spec.impairment import MAX_QUEUE, SETTINGS
from mcastlab.spec.modes import DATAPATHS, MODES, ROUTINGS, TREES, TUNNELS
from mcastlab.spec.topology import NODE_NAME
from mcastlab.spec.variant import OF_THE_RUN
from mcastlab.spec.yaml_files.shapes import (
    CountOrText,
    Either,
    Key,
    ListOf,
    Number,
    OrNull,
    Record,
    Row,
    Schema,
    Shape,
    Switch,
    Table,
    Text,
    or_just,
    word,
)


def _quantity(wanted: str, unit: str) -> Text:
    return Text(wanted, {"type": "string", "pattern": rf"^\s*[0-9.][0-9.eE+-]*\s*({unit})\s*$"})


def _required(shape: Shape, description: str) -> Key:
    return Key(shape, description, is_required=True)


def _optional(shape: Shape, description: str) -> Key:
    return Key(OrNull(shape), description)


_TEXT, _SWITCH = Text(), Switch()
_TEXTS = ListOf(_TEXT, takes_one=True)
_TIME = _quantity("a time, such as 10ms", "[uUµμmM]?[sS]|min|MIN|[hH]")
_SHARE = _quantity("a percentage, such as 0.5%", "%")
_RATE = _quantity("a rate, such as 100mbit", "[kKmMgG]?[bB]([iI][tT](/s)?|ps|/s)")
_GROUP = Text("a group's address", {"type": "string"})
_NAME = Text("a node's name", {"type": ["string", "boolean"], "pattern": f"^{NODE_NAME.pattern}$"})
_NAMES = ListOf(_NAME, takes_one=True)
_ENDS = Row(_NAME, "two nodes, such as [a, b]", 2, 2)
_COMMAND = Either(list, Row(_TEXT, "a list of words", 0), Text("a command"))
_SEED = Key(Number(), "Another seed draws anew (default 0)")

_SETTING_SHAPES: dict[str, Shape] = {
    "delay": _TIME,
    "jitter": _TIME,
    "loss": _SHARE,
    "burst": Number(1, is_whole=False),
    "duplicate": _SHARE,
    "corrupt": _SHARE,
    "reorder": _SHARE,
    "rate": _RATE,
    "queue": Number(1, MAX_QUEUE),
}
_IMPAIRMENTS = {
    name: _optional(_SETTING_SHAPES[name], summary.capitalize())
    for name, (_, _, summary) in SETTINGS.items()
}
_LINK_SYNONYMS = {"latency": "delay", "bandwidth": "rate", "bw": "rate"}
_CABLE = {
    "cost": _optional(
        Number(1, limits.MAX_COST), "For routing by delay or OSPF; 1 stands for 1 ms"
    ),
    "mtu": _optional(Number(*limits.MTUS), "In bytes (default 1500)"),
    **_IMPAIRMENTS,
}
_ONE_WAY = Key(_SWITCH, "Only from the first node to the second")

_PARENTS = _required(Table(OrNull(_NAME), "peer: parent"), "The parent of each peer but the root")
_TREE = Key(
    Either(dict, Record({"parents": _PARENTS}), word(TREES)),
    "The overlay's tree: a rule, or each peer's parent",
)
_ROUTING = {
    "rendezvous": _optional(_NAME, "PIM's rendezvous point (default: the first sender's router)"),
    "routing": Key(word(ROUTINGS), "Static by hops (the default) or by delay, or FRR's OSPF"),
    "reroute": _optional(_TEXT, "Static routes are planned anew this long after a link changes"),
    "timers": Key(_TEXT, "FRR's: fast, standard, or how long a silent neighbour is waited for"),
}

NODE = Record(
    {
        "name": _required(_NAME, "A letter, then up to 31 letters, digits, _ or -"),
        "peer": Key(_SWITCH, "Whether it runs the overlay daemon (default: only routers do)"),
    }
)
LAN = Record(
    {
        "members": Key(_NAMES, "The nodes on it"),
        "snooping": Key(_SWITCH, "A switch that follows IGMP and MLD"),
        "querier": _optional(_SWITCH, "Whether the switch itself queries (default true)"),
        "fast_leave": _optional(_SWITCH, "Whether a leave closes the port at once"),
        "flood": _optional(_SWITCH, "Whether it floods while nobody queries (default true)"),
        "expiry": _optional(_TIME, "A silent member is forgotten after this long"),
    },
    {"nodes": "members"},
)
LINK = Record(
    {"ends": _required(_ENDS, "The two nodes"), **_CABLE},
    {"nodes": "ends", "endpoints": "ends", **_LINK_SYNONYMS},
)
CHAIN = Record(
    {
        "nodes": _required(
            Row(_NAME, "two or more nodes, such as [a, b, c]", 2), "Each is linked to the next"
        ),
        **_CABLE,
    },
    {"ends": "nodes", **_LINK_SYNONYMS},
)
IMPAIRMENT = Record(
    {"ends": _required(_ENDS, "The link's two nodes"), "one_way": _ONE_WAY, **_IMPAIRMENTS},
    {"nodes": "ends", "link": "ends", **_LINK_SYNONYMS},
)
APP = Record(
    {
        "node": _required(_NAME, "Where it runs"),
        "command": _required(
            _COMMAND, "No shell runs it. A word such as ./feed is beside this file"
        ),
    }
)
CONTAINER = Record(
    {
        "image": _required(Text("an image's name"), "Such as my/program:1.0"),
        "command": _optional(_COMMAND, "Follows the image's entry point"),
        "environment": Key(Table(_TEXT, "NAME: value"), "Its variables"),
        "volumes": Key(_TEXTS, "Each is HOST_PATH:/CONTAINER_PATH, with :ro or without"),
        "cpus": _optional(Number(0.01, is_whole=False), "The most that it may use, such as 0.5"),
        "memory": _optional(_TEXT, "The most that it may use, such as 256m"),
        "capabilities": Key(_TEXTS, "Added to it, such as NET_RAW"),
        "overlay": Key(_SWITCH, "Its command is the node's overlay daemon"),
    },
    {"env": "environment"},
)

_GRAPH_NODE = Record(
    {
        "id": _required(_TEXT, "What edges call it"),
        "label": Key(_TEXT, "Its name (default: its id)"),
        "longitude": Key(Number(-180, 180, is_whole=False), "In degrees east"),
        "latitude": Key(Number(-90, 90, is_whole=False), "In degrees north"),
    },
    {"name": "label", "lon": "longitude", "lat": "latitude"},
)
_GRAPH_EDGE = Record(
    {
        "source": _required(_TEXT, "A node's id"),
        "target": _required(_TEXT, "A node's id"),
        "delay": Key(_TEXT, "Such as 5ms (default: by dist, or else by its ends' coordinates)"),
        "dist": Key(Number(0, is_whole=False), "Its length in km"),
    }
)
_SOME_NODES = Either(list, ListOf(_TEXT), CountOrText())
GRAPH = Record(
    {
        "file": Key(
            Text("a path"),
            "GraphML, GML, node-link JSON or a network of SNDlib, relative to this file",
            is_basis=True,
        ),
        "nodes": Key(ListOf(or_just("id", _GRAPH_NODE)), "With edges, in place of a file"),
        "edges": Key(ListOf(_GRAPH_EDGE), "With nodes, in place of a file"),
        "sender": _required(_TEXT, "The node at which the stream begins"),
        "receivers": Key(
            _SOME_NODES, "all (the default), the size of a sample, or a list of nodes"
        ),
        "peers": Key(_SOME_NODES, "routers (the default), hosts, the size of a sample, or a list"),
        "seed": _SEED,
    },
    {"path": "file", "links": "edges"},
)

EVENT = Record(
    {
        "time": _required(_TIME, "How long into each trial"),
        "action": _required(word(ACTIONS), "What happens"),
        "nodes": _required(_NAMES, "A link's two ends, or one node"),
        "group": _optional(_GROUP, "For join and leave (default: the trial's)"),
        "one_way": _ONE_WAY,
        **_IMPAIRMENTS,
    },
    {"at": "time", "ends": "nodes", "link": "nodes", **_LINK_SYNONYMS},
)
_SHORT_EVENT = Either(
    dict,
    EVENT,
    Row(_TEXT, "a time, an action and its nodes, such as [2s, link_down, a, b]", 3, 4),
    lambda row: {"time": row[0], "action": row[1], "nodes": row.holding(row.content[2:])},
)
_RECEIVERS = Key(_NAMES, "Those receivers (default: all)")
CHURN = Record(
    {
        "nodes": _RECEIVERS,
        "present": _required(_TIME, "The mean length of a stay"),
        "absent": _required(_TIME, "The mean length of an absence"),
        "until": _required(_TIME, "When it ends"),
        "by": Key(word(("leave", "crash")), "How they go (default leave)"),
        "seed": _SEED,
    }
)
CHANNEL_CHANGE = Record(
    {
        "nodes": _RECEIVERS,
        "groups": _required(ListOf(_GROUP), "They begin in the first, and step through them"),
        "every": _required(_TIME, "The mean time between two changes"),
        "changes": _required(Number(1), "How many each makes"),
        "seed": _SEED,
    }
)
_SCHEDULE = {
    "events": Key(ListOf(_SHORT_EVENT), "What happens at set times in each trial"),
    "churn": Key(ListOf(CHURN, takes_one=True), "Receivers that come and go"),
    "channel_changes": Key(ListOf(CHANNEL_CHANGE, takes_one=True), "Receivers that change groups"),
}
_SCHEDULE_SYNONYMS = {"at": "events", "change_channels": "channel_changes"}

_NODES = ListOf(or_just("name", NODE), takes_one=True)
TOPOLOGY = Record(
    {
        "name": Key(_TEXT, "What reports call it (default: the file's name, or the graph's)"),
        "groups": Key(
            ListOf(_GROUP, takes_one=True),
            "The groups or ranges that static routers forward. Trials use the first",
        ),
        "tree": _TREE,
        **_ROUTING,
        "graph": Key(
            GRAPH, "A backbone whose nodes become routers. The other keys add to it", is_basis=True
        ),
        "senders": Key(_NODES, "End hosts that send the test stream"),
        "receivers": Key(_NODES, "End hosts at which every trial is measured"),
        "hosts": Key(_NODES, "End hosts that trials leave alone"),
        "routers": Key(_NODES, "Routers"),
        "lans": Key(
            Table(or_just("members", LAN), "each LAN's name, as in office: [a, b]"),
            "Shared segments and switches, by name",
        ),
        "links": Key(ListOf(or_just("ends", LINK)), "Cables. Impairments apply to each direction"),
        "chains": Key(ListOf(or_just("nodes", CHAIN)), "Rows of links that are alike"),
        "impairments": Key(ListOf(IMPAIRMENT), "Changes to a link, or to one of its directions"),
        "configurations": Key(
            Table(_TEXTS, "each router's name, with its lines"),
            "Lines for FRR, by router. {NAME} is its interface towards that node",
        ),
        "apps": Key(ListOf(APP), "Your own programs, which are measured in place of the tester"),
        "containers": Key(
            Table(or_just("image", CONTAINER), "each node's name, as in rx: my/player"),
            "Your own images, by node",
        ),
        **_SCHEDULE,
    },
    {
        "from_graph": "graph",
        "switches": "lans",
        "impair": "impairments",
        "configure": "configurations",
        **_SCHEDULE_SYNONYMS,
    },
    takes_own_keys=True,
)

OVERLAY = Record(
    {
        "tree": _TREE,
        "fanout": _optional(Number(1, limits.MAX_NODES), "The most children of a peer (default 4)"),
        "tunnel": Key(word(TUNNELS), "What tunnels run over"),
        "packing": Key(_SWITCH, "Whether several packets may share a datagram"),
        "auth": Key(_SWITCH, "Whether tunnels have a key"),
        "recover": _optional(_TEXT, "What a tunnel lost is resent for at most this long; or never"),
        "datapath": Key(word(DATAPATHS), "What copies the packets"),
    }
)
_USE_FLAG = {name: f"It is for the whole run: use --{name}." for name in OF_THE_RUN}
VARIANT = Record(
    {
        "mode": _required(word(MODES), "How the stream is delivered"),
        "router": Key(_TEXT, "For native mode, such as smcroute, pimd or frr"),
        "forwarder": _optional(_TEXT, "Such as tinc"),
        "group": _optional(_GROUP, "The group to measure (default: the topology's first)"),
        **_ROUTING,
        **OVERLAY.keys,
        **_IMPAIRMENTS,
    },
    _LINK_SYNONYMS,
    advice=_USE_FLAG,
)
TRAFFIC = Record(
    {
        "payload": _optional(Number(*limits.PAYLOAD_BYTES), "Bytes of UDP payload (default 512)"),
        "pps": _optional(Number(*limits.PPS, is_whole=False), "Packets a second (default 1000)"),
        "load": _optional(_RATE, "In place of pps: the payload's rate"),
        "count": _optional(Number(1, limits.MAX_COUNT), "Packets to send"),
        "duration": _optional(_TIME, "In place of count (default 2s)"),
    },
    {"size": "payload", "rate": "load"},
)
THRESHOLDS = Record(
    {
        "max_loss": _optional(_SHARE, "At any receiver"),
        "max_p99": _optional(_TIME, "Of any receiver's latency"),
        "max_outage": _optional(_TIME, "Any receiver's longest"),
        "max_unwanted": _optional(Number(0), "Packets at any host that is no member"),
        "max_channel_change": _optional(_TIME, "The slowest"),
    }
)
_STRING: Schema = {"type": "string"}
STUDY = Record(
    {
        "name": Key(_TEXT, "What reports call it (default: the file's name)"),
        "topologies": _required(
            ListOf(
                Either(dict, TOPOLOGY, Text("a name, a path or a topology", _STRING)),
                takes_one=True,
            ),
            "Each is a built-in name, a path relative to this file, or a topology's keys",
        ),
        "modes": Key(ListOf(word(MODES), takes_one=True), "Default: native and overlay"),
        "routers": Key(_TEXTS, "Native mode runs with each (default auto)"),
        "variants": _optional(
            Table(or_just("mode", VARIANT), "each variant's name, as in ip: native"),
            "In place of modes and routers, by name. The first is the baseline",
        ),
        "impairments": Key(
            ListOf(Record(_IMPAIRMENTS, _LINK_SYNONYMS), takes_one=True),
            "Each goes on every link between two routers; {} is none",
        ),
        "traffic": Key(
            Either(
                list, ListOf(TRAFFIC), Either(dict, TRAFFIC, Text("a profile or trials", _STRING))
            ),
            "quick (the default), thesis, a CSV file relative to this file, or each trial's keys",
        ),
        "background": Key(
            ListOf(OrNull(_TEXT), takes_one=True),
            "Each is null, or such as: iperf3 SENDER FARTHEST --udp --bitrate 20M",
        ),
        "repeats": Key(Number(1), "From 2 on, means have confidence intervals"),
        "together": Key(_SWITCH, "Whether all senders of a topology send at once"),
        "overlay": Key(OVERLAY, "Options for overlay mode"),
        "thresholds": Key(THRESHOLDS, "The study exits with 1 if one is missed"),
        **_SCHEDULE,
    },
    _SCHEDULE_SYNONYMS,
    takes_own_keys=True,
    advice=_USE_FLAG,
)

FILES = {"topology": TOPOLOGY, "study": STUDY}


def json_schema(kind: str) -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"An mcastlab {kind}",
        **FILES[kind].schema(),
    }
