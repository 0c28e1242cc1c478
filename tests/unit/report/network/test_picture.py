"""Layouts, and the picture that `plan --draw` writes."""

from importlib.resources import files
from itertools import combinations, pairwise
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import pytest
from helpers import cli

from mcastlab import Lab, Topology, load
from mcastlab.report.network.drawing import BOX_HEIGHT, draw
from mcastlab.report.network.picture import Picture

SNDLIB = files("topohub") / "data/sndlib"


def of_graph(graph, **options):
    return Topology.from_graph(nx.convert_node_labels_to_integers(graph), sender="0", **options)


def in_one_place():
    graph = nx.wheel_graph(7)
    nx.set_node_attributes(graph, [8.5, 47.4], "pos")
    return of_graph(graph)


def ring_with_a_large_lan():
    net = load("failover")
    net.lan("floor", "p4", *(net.receiver(f"desk{number}") for number in range(40)))
    return net


NETWORKS = {
    "germany50": lambda: Topology.from_graph(SNDLIB / "germany50.json", sender="Berlin"),
    "geant": lambda: Topology.from_graph(SNDLIB / "geant.json", sender="uk1"),
    "ring": lambda: of_graph(nx.cycle_graph(24), receivers=4),
    "grid": lambda: of_graph(nx.grid_2d_graph(5, 5)),
    "clique": lambda: of_graph(nx.complete_graph(8)),
    "comb": lambda: of_graph(nx.path_graph(20)),
    "one place": in_one_place,
    "large LAN": ring_with_a_large_lan,
}
BUILT_IN = ["tree_e", "chain:1", "chain:32", "tree:3,4", "campus", "iptv", "market_data"]


def drawn(name):
    return draw(Lab(NETWORKS[name]() if name in NETWORKS else name).plan)


def elements(svg, kind):
    every = ElementTree.fromstring(svg).iter()
    return [each for each in every if kind in each.get("class", "").split()]


def ends(svg, kind):
    return {frozenset(each.get("data-ends").split()) for each in elements(svg, kind)}


@pytest.mark.parametrize("name", [*BUILT_IN, *NETWORKS])
def test_boxes_lie_within_a_picture_of_handy_size_and_never_on_each_other(name):
    drawing = drawn(name)
    assert max(drawing.width, drawing.height) < 2000
    for box in drawing.boxes.values():
        assert box.width / 2 < box.x < drawing.width - box.width / 2
        assert BOX_HEIGHT / 2 < box.y < drawing.height - BOX_HEIGHT / 2
    for one, other in combinations(drawing.boxes.values(), 2):
        is_beside = abs(one.x - other.x) > (one.width + other.width) / 2
        assert is_beside or abs(one.y - other.y) > BOX_HEIGHT, (one, other)


@pytest.mark.parametrize("name", [*BUILT_IN, "comb", "ring"])
def test_no_link_passes_behind_a_box_of_a_plain_network(name):
    drawing = drawn(name)
    for cable in drawing.cables:
        points = [cable.at(step / 50) for step in range(51)]
        touched = {box for box in drawing.boxes.values() if any(map(box.holds, points))}
        assert touched == {cable.one, cable.other}


def test_a_backbone_keeps_its_map():
    boxes = drawn("germany50").boxes
    southwards = [boxes[name].y for name in ("Flensburg", "Hannover", "Frankfurt", "Muenchen")]
    eastwards = [boxes[name].x for name in ("Aachen", "Frankfurt", "Erfurt", "Dresden")]
    assert (southwards, eastwards) == (sorted(southwards), sorted(eastwards))


def test_the_file_has_the_planned_tree_and_its_tunnels():
    done = cli("plan", "iptv", "--mode", "native,overlay", "--draw", "net.svg")
    assert (done.returncode, "paths in overlay mode" in done.stdout) == (0, True)
    svg = Path("net.svg").read_text()
    assert {each.text for each in elements(svg, "name")} == Lab("iptv").plan.nodes.keys()
    way = ["headend", "ingest", "core1", "edge", "access", "tv1"]
    assert ends(svg, "tree") == {*map(frozenset, pairwise(way)), frozenset(("access", "tv2"))}
    assert ends(svg, "tunnel") == set(map(frozenset, pairwise(["core2", *way[1:4]])))
    assert sorted(each.text for each in elements(svg, "set")) == ["1 ms", "1 ms", "3 ms", "3 ms"]


@pytest.mark.parametrize(
    ("name", "cause"), [("net.png", "must end in .svg"), ("/dev/null/net.svg", "Not a directory")]
)
def test_a_file_that_cannot_be_drawn_is_refused(name, cause):
    done = cli("plan", "tree_e", "--draw", name)
    assert (done.returncode, cause in done.stderr, list(Path().iterdir())) == (2, True, [])


def test_users_text_stays_text():
    plan, text = Lab("tree_e").plan, '"/><script>x()</script>&網'
    plan.topology = plan.nodes["p1"].label = f"{text}\x01\ud800"
    svg = Picture(plan).as_planned().encode()
    tips = [each.text for each in ElementTree.fromstring(svg).findall(".//{*}title")]
    assert sum(f"{text}\ufffd\ufffd" in tip for tip in tips) == 2
