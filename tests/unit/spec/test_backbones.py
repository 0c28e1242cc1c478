"""Published graphs as topologies, with paths, stress and stretch held against NetworkX."""

import json
import math
from collections import Counter
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

import networkx as nx
import pytest
from helpers import cli
from settings import setting_of

from mcastlab import InputError, Topology
from mcastlab.measure.evaluate import cost
from mcastlab.plan import make_plan
from mcastlab.plan.graph import Graph
from mcastlab.plan.paths import along_tree, rerouted

PUBLISHED = [
    "sndlib/polska",
    "sndlib/geant",
    "topozoo/Geant2012",
    "topozoo/TataNld",
    "gabriel/300/0",
]
ZOO_GML = """graph [
  label "Small"
  node [ id 0 label "New York" Longitude -74.00597 Latitude 40.71427 ]
  node [ id 1 label "Zürich" Longitude 8.55 Latitude 47.36667 ]
  node [ id 2 label "None" hyperedge 1 ]
  node [ id 3 label "None" Longitude -0.12574 Latitude 51.50853 ]
  node [ id 4 label "3" Longitude 2.3488 Latitude 48.85341 ]
  node [ id 5 label "Island" Longitude -21.9 Latitude 64.1 ]
  edge [ source 0 target 3 LinkLabel "a" ]
  edge [ source 0 target 3 LinkLabel "b" ]
  edge [ source 3 target 4 ]
  edge [ source 4 target 2 ]
  edge [ source 2 target 1 ]
  edge [ source 1 target 1 ]
]
"""


def published(key):
    data = json.loads(files("topohub").joinpath(f"data/{key}.json").read_text())
    graph = nx.node_link_graph(data, edges="edges")
    for *_, attributes in graph.edges(data=True):
        attributes["us"] = round(attributes["dist"] * 5)
    return graph


def routers_of(graph, plan):
    """The graph with the plan's names."""
    return nx.relabel_nodes(graph, dict(zip(graph, plan.named("router"), strict=True)))


def delays_us(plan):
    return {ends: round(link.delay_s * 1e6) for ends, link in plan.impairments().items()}


def length_us(graph, nodes):
    return nx.path_weight(graph, [name for name in nodes if name in graph], "us")


@pytest.mark.parametrize("key", PUBLISHED)
def test_paths_and_stress_are_those_of_networkx(key):
    graph = published(key)
    net = Topology.from_graph(graph, sender=next(iter(graph)))
    native, unicast = make_plan(net, "native"), make_plan(net, "unicast")
    named = routers_of(graph, native)
    distances, paths = nx.single_source_dijkstra(named, native.paths[0].nodes[1], weight="us")
    assert len(native.paths) == len(graph) - 1
    assert native.paths == unicast.paths
    copies = Counter()
    for path in native.paths:
        routers = path.nodes[1:-1]
        assert (path.receiver, length_us(named, routers)) == (
            f"rx_{routers[-1]}",
            distances[routers[-1]],
        )
        if len(list(nx.all_shortest_paths(named, routers[0], routers[-1], "us"))) == 1:
            assert routers == paths[routers[-1]]
        copies.update(pairwise(path.nodes))
    assert unicast.link_stress("tx") == copies
    assert native.link_stress("tx") == dict.fromkeys(copies, 1)


@pytest.mark.parametrize("key", PUBLISHED)
def test_an_overlay_of_hosts_has_the_stress_and_stretch_that_networkx_gives(key):
    graph = published(key)
    # No two ways are then equally long.
    for number, (*_, attributes) in enumerate(graph.edges(data=True)):
        attributes["us"] += number * 7 % 13
        attributes["delay"] = f"{attributes['us']}us"
    net = Topology.from_graph(graph, sender=next(iter(graph)), receivers=9, peers="hosts", seed=1)
    setting = setting_of(net, "overlay")
    hosts = ["tx", *setting.plan.named("receiver")]
    parents = {name: hosts[(place - 1) // 2] if place else None for place, name in enumerate(hosts)}
    plan, named = along_tree(setting.plan, parents), routers_of(graph, setting.plan)
    named.add_edges_from(((name, plan.nodes[name].interfaces[0].peer) for name in hosts), us=0)

    def way(one, other):
        return nx.dijkstra_path(named, one, other, "us")

    tunnels = [way(parent, name) for name, parent in parents.items() if parent]
    assert plan.link_stress("tx") == Counter(ends for nodes in tunnels for ends in pairwise(nodes))
    for path in plan.paths:
        overlay_us = sum(length_us(named, way(*ends)) for ends in pairwise(path.relays))
        stretch = cost.delay_stretch(Graph.of(plan), path, setting.links)
        assert stretch == pytest.approx(overlay_us / length_us(named, way("tx", path.receiver)))
    assert max(plan.link_stress("tx").values()) > 1


def test_london_reaches_vienna_through_europe_and_still_does_when_a_link_fails():
    graph = published("sndlib/geant")
    net = Topology.from_graph(graph, sender="uk1", receivers=["at1.at"])
    plan = make_plan(net)
    named, (path,) = routers_of(graph, plan), plan.paths
    assert length_us(named, path.nodes) == pytest.approx(6600, abs=50)
    (by_hops,) = make_plan(net, routes={"routing": "hops"}).paths
    assert "ny1_ny" in by_hops.nodes
    for ends in pairwise(path.nodes[1:-1]):
        (around,) = rerouted(plan, [ends, ends[::-1]])[0].paths
        rest = nx.restricted_view(named, [], [ends])
        assert around.nodes[1:-1] == nx.dijkstra_path(rest, "uk1_uk", "at1_at", "us")


def test_a_zoo_file_keeps_its_labels_and_says_what_was_assumed():
    Path("small.gml").write_text(ZOO_GML)
    plan = make_plan(Topology.from_graph("small.gml", sender="new york"))
    assert {name: plan.nodes[name].label for name in plan.named("router")} == {
        "New_York": "New York",
        "Zurich": "Zürich",
        "None": "None",
        "None_2": "None",
        "n3": "3",
    }
    delays = delays_us(plan)
    # New York is 5,570 km from London, and Paris 490 km from Zürich.
    assert delays["New_York", "None_2"] == pytest.approx(5570 * 5, rel=0.002)
    assert delays["n3", "None"] == delays["None", "Zurich"] == pytest.approx(490 * 2.5, rel=0.01)
    assert [note.split(":")[0].split(" only")[0] for note in plan.notes] == [
        "Left out, as no link leads there from the sender",
        "Put amid their neighbours, for want of coordinates",
        "Of parallel links",
    ]


def test_each_format_gives_the_same_network():
    graph = nx.Graph()
    for number, name in enumerate(["New York", "at1.at", "Zürich", "tx"]):
        graph.add_node(str(number), label=name, Longitude=10.0 * number, Latitude=45.0)
    nx.add_cycle(graph, list(graph))
    graph.edges["0", "1"]["dist"], graph.edges["1", "2"]["delay"] = 1000.0, "2ms"
    nx.write_graphml(graph, "net.GraphML")
    nx.write_gml(nx.relabel_nodes(graph, dict(graph.nodes(data="label"))), "net.gml")
    Path("net.gml").write_bytes(
        b"\xef\xbb\xbf" + Path("net.gml").read_bytes().replace(b"\n", b"\r\n")
    )
    Path("net.json").write_text(json.dumps(nx.node_link_data(graph, edges="links")), "utf-8-sig")
    sources = [
        graph,
        nx.node_link_data(graph, edges="edges"),
        "net.GraphML",
        "net.gml",
        Path("net.json"),
    ]
    found = [delays_us(make_plan(Topology.from_graph(each, sender="at1"))) for each in sources]
    assert found == found[:1] * len(sources)
    assert (found[0]["New_York", "at1_at"], found[0]["Zurich", "at1_at"]) == (5000, 2000)
    assert found[0]["Zurich", "ntx"] == pytest.approx(785.8 * 5, rel=0.001)


def test_a_drawing_is_not_taken_for_a_map_and_a_directed_graph_keeps_both_delays():
    drawn = nx.random_geometric_graph(8, 2, seed=1)
    plan = make_plan(Topology.from_graph(drawn, sender=0))
    assert set(delays_us(plan).values()) == {0}
    assert "no delays" in plan.notes[0]
    directed = nx.MultiDiGraph(
        [("a", "b", {"delay": 3}), ("b", "a", {"delay": 5}), ("a", "b", {"delay": 4})]
    )
    delays = delays_us(make_plan(Topology.from_graph(directed, sender="a")))
    assert (delays["a", "b"], delays["b", "a"]) == (3000, 5000)


def test_samples_follow_their_seed_and_nest():
    graph = published("sndlib/geant")

    def sample(size, seed):
        net = Topology.from_graph(graph, sender="uk1", receivers=size, peers=3, seed=seed)
        assert sum(node.peer for node in net.nodes if node.role == "router") == 3
        return {node.name for node in net.nodes if node.role == "receiver"}

    assert sample(4, 1) == sample(4, 1) < sample(12, 1) != sample(12, 2)
    assert len(sample(21, 0)) == 21
    assert "rx_uk1_uk" not in sample(21, 0)


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ([(1, 2, {"dist": 5}), (2, 3, {})], {}, "but not n2-n3, and there are no coordinates"),
        ([(1, 2, {"dist": -5})], {}, "link n1-n2: its dist -5 is not a number from 0 up"),
        ([(1, 2, {"delay": math.inf})], {}, "its delay inf"),
        ([(1, 2, {"delay": "5 parsec"})], {}, "not a time"),
        ([(1, 2), (3, 4)], {"receivers": [4]}, "no link leads from the sender to 4"),
        ([(1, 2)], {"receivers": 2}, "a sample has 1 to 1 nodes here"),
        ([(1, 2)], {"peers": "rooters"}, "peers: it has no node 'rooters'"),
        ([(1, 1)], {}, "has no link to any other node"),
    ],
)
def test_what_a_graph_leaves_open_is_refused_by_name(edges, options, message):
    with pytest.raises(InputError, match=message):
        Topology.from_graph(nx.Graph(edges), sender=1, **options)


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("a.gml", ZOO_GML, [], "needs a sender"),
        ("a.gml", ZOO_GML, ["--sender", "None"], "could be any of None (id 2), None_2 (id 3)"),
        ("a.gml", ZOO_GML, ["--sender", "Zürih"], "Did you mean Zürich?"),
        ("a.gml", ZOO_GML[:200], ["--sender", "3"], "cannot be read as GML"),
        ("a.graphml", "<html/>", ["--sender", "3"], "cannot be read as GraphML"),
        ("a.json", "[1]", ["--sender", "3"], 'it needs a list of "nodes"'),
        (
            "a.json",
            '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": "a", "target": "B"}]}',
            ["--sender", "a"],
            "a link names 'B', which is no node's id",
        ),
        ("a.py", "", ["--receivers", "3"], "--receivers is for a graph's file"),
    ],
)
def test_the_command_names_what_is_wrong_with_a_file(name, content, flags, message):
    Path(name).write_text(content)
    done = cli("plan", name, *flags)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_label_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    Path("a.gml").write_text(ZOO_GML)
    done = cli("plan", "a.gml", "--sender", "Zurich")
    assert (done.returncode, "(Z\\xfcrich)" in done.stdout) == (0, True), done.stderr


def test_the_command_tells_a_number_of_receivers_from_a_node_of_that_name():
    Path("a.gml").write_text(ZOO_GML)

    def receivers(text):
        done = cli("plan", "a.gml", "--sender", "Zürich", "--receivers", text, "--json")
        return [path["receiver"] for path in json.loads(done.stdout)["plans"]["native"]["paths"]]

    assert (len(receivers("3")), receivers("3,")) == (3, ["rx_n3"])
