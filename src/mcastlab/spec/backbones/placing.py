"""Makes a topology of a graph: its routers and links, and the hosts and peers on it."""

import random
from collections.abc import Hashable, Sequence
from typing import Any

import networkx as nx

from mcastlab.errors import InputError, Problems
from mcastlab.spec import limits, units
from mcastlab.spec.backbones.delays import Ends, LinkDelays
from mcastlab.spec.backbones.files import read_graph
from mcastlab.spec.backbones.geography import Coordinates
from mcastlab.spec.backbones.naming import RECEIVER_PREFIX, SENDER, Names
from mcastlab.spec.topology import Site, Topology


class _Backbone:
    """The part of a graph that the sender is in."""

    def __init__(self, graph: Any, sender: object) -> None:
        self.names, self.notes = Names(graph), list[str]()
        self.sender = self.names.find(sender)
        simple = nx.Graph(graph.edges())
        simple.add_nodes_from(graph)
        reached = nx.node_connected_component(simple, self.sender)
        self.nodes = [node for node in graph if node in reached]
        if apart := [self.names.of[node] for node in graph if node not in reached]:
            self.notes.append(
                f"Left out, as no link leads there from the sender: {units.first_few(apart)}."
            )
        simple.remove_nodes_from(graph.nodes - reached)
        coordinates = Coordinates.of(graph)
        self.positions = {
            node: coordinates.on_earth[node] for node in self.nodes if node in coordinates.on_earth
        }
        delays = LinkDelays(graph, simple, self.names, coordinates)
        self.delays_s = delays.seconds
        self.notes += delays.notes()

    def choose(self, what: str, asked: Any, among: Sequence[Hashable], seed: int) -> list[Hashable]:
        """Returns the named nodes, or a sample. A seed's smaller samples lie within its larger."""
        if type(size := units.plain(asked)) is int:
            if not 1 <= size <= len(among):
                raise InputError(
                    f"{what}: a sample has 1 to {len(among):,} nodes here, not {size}."
                )
            chosen = set(random.Random(f"{what} {seed}").sample(among, len(among))[:size])
        else:
            problems, chosen = Problems(), set()
            for name in units.as_list(asked):
                with problems.catching(what):
                    if (node := self.names.find(name)) not in self.nodes:
                        raise InputError(f"no link leads from the sender to {name}.")
                    chosen.add(node)
            problems.raise_if_any()
        return [node for node in self.nodes if node in chosen]

    def add_links(self, net: Topology) -> None:
        done: set[Ends] = set()
        for (one, other), delay_s in self.delays_s.items():
            # netem keeps whole microseconds.
            delay, ends = f"{round(delay_s * 1e6)}us", (self.names.of[one], self.names.of[other])
            if (other, one) in done:
                net.impair(*ends, one_way=True, delay=delay)
            else:
                net.link(*ends, delay=delay)
            done.add((one, other))


def _is_word(asked: object, word: str) -> bool:
    return isinstance(asked, str) and asked == word


def _title(stem: str, receivers: int | None, peers: str | None, seed: int) -> str:
    """Returns a name that sets the topologies of one graph apart, as a study needs."""
    parts = [receivers and f"{receivers} receiver{'' if receivers == 1 else 's'}", peers]
    return ", ".join(str(part) for part in (stem[:40], *parts, seed and f"seed {seed}") if part)


def make_topology(
    source: Any, sender: object, receivers: object, peers: object, seed: int, name: str | None
) -> Topology:
    graph, stem = read_graph(source)
    if len(graph) > limits.MAX_NODES:
        raise InputError(
            f"{stem} has {len(graph):,} nodes, past the limit of {limits.MAX_NODES:,}."
        )
    problems = Problems()
    with problems.catching(stem):
        backbone = _Backbone(graph, sender)
        others = [node for node in backbone.nodes if node != backbone.sender]
        if not others:
            raise InputError(f"{sender} has no link to any other node.")
        is_to_all = _is_word(receivers, "all")
        served = others if is_to_all else backbone.choose("receivers", receivers, others, seed)
        if _is_word(peers, "routers"):
            relaying, placement = backbone.nodes, None
        elif _is_word(peers, "hosts"):
            relaying, placement = [], "hosts as peers"
        else:
            relaying = backbone.choose("peers", peers, backbone.nodes, seed)
            placement = f"{len(relaying)} of the routers as peers"
    problems.raise_if_any()

    title = _title(stem, None if is_to_all else len(served), placement, seed)
    net, names = Topology(name or title, routing="delay"), backbone.names
    net.backbone = _title(f"{stem} from {names.of[backbone.sender]}", None, placement, 0)
    net.notes = backbone.notes
    sites = {
        node: Site(names.labels[node], backbone.positions.get(node)) for node in backbone.nodes
    }
    net.sender(SENDER, peer=backbone.sender not in relaying)
    net.sites[SENDER] = sites[backbone.sender]
    for node in backbone.nodes:
        net.router(names.of[node], peer=node in relaying)
        net.sites[names.of[node]] = sites[node]
    net.link(SENDER, names.of[backbone.sender])
    backbone.add_links(net)
    for node in served:
        host = net.receiver(RECEIVER_PREFIX + names.of[node], peer=node not in relaying)
        net.link(names.of[node], host)
        net.sites[host.name] = sites[node]
    return net
