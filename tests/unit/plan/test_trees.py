"""The rules for the overlay's tree, against brute force and known cases; and users' own rules."""

import math
import random
from collections import Counter
from functools import partial
from itertools import combinations, pairwise, product

import networkx as nx
import numpy as np
import pytest
from helpers import cli

from mcastlab import InputError, Lab, Peers, Study, Topology, load
from mcastlab.experiment.studies import expand
from mcastlab.plan import geometry
from mcastlab.plan.overlay import is_one_tree
from mcastlab.plan.tree_rules import RULES
from mcastlab.results.variants import traits
from mcastlab.spec.limits import MAX_NODES


def peers_of(count, delay, fanout=4):
    return Peers(
        tuple(map(str, range(count))),
        lambda one, other: delay(int(one), int(other)),
        lambda one, other: int(one != other),
        {},
        fanout,
    )


def scattered(count, seed):
    chance = random.Random(seed)
    return [(chance.random(), chance.random()) for _ in range(count)]


def in_a_plane(points, **options):
    return peers_of(len(points), lambda a, b: math.dist(points[a], points[b]), **options)


def tree_of(topology, tree, **options):
    return Lab(topology, "overlay", tree=tree, **options).plan.parents()


def depth_s(peers, parents, name):
    above = parents.get(name)
    return peers.delay_s(above, name) + depth_s(peers, parents, above) if above else 0


@pytest.mark.parametrize("seed", range(5))
def test_no_tree_is_shorter_than_the_minimum_spanning_one(seed):
    peers = in_a_plane(scattered(6, seed))

    def length(edges):
        return sum(peers.delay_s(str(one), str(other)) for one, other in edges)

    every = (nx.from_prufer_sequence(code).edges for code in product(range(6), repeat=4))
    assert length(RULES["mst"](peers).items()) == pytest.approx(min(map(length, every)))


@pytest.mark.parametrize("seed", range(5))
def test_with_room_for_all_each_peer_gets_its_shortest_path(seed):
    chance = random.Random(seed)
    delays = {ends: chance.randint(1, 50) / 1e3 for ends in product(range(12), repeat=2)}
    peers = peers_of(12, lambda *ends: delays[ends], fanout=11)
    mesh = nx.DiGraph((*ends, {"weight": delay}) for ends, delay in delays.items())
    parents = RULES["spt"](peers)
    assert {int(name): depth_s(peers, parents, name) for name in peers.names} == pytest.approx(
        nx.single_source_bellman_ford_path_length(mesh, 0)
    )


@pytest.mark.parametrize(("seed", "fanout"), list(product(range(3), (1, 2, 3))))
def test_under_a_fanout_the_nearest_peer_joins_next_where_there_is_room(seed, fanout):
    peers, wanted = in_a_plane(scattered(15, seed), fanout=fanout), {}
    while outside := set(peers.names[1:]) - wanted.keys():
        free = [name for name in ("0", *wanted) if Counter(wanted.values())[name] < fanout]
        parent, child = min(
            product(free, outside),
            key=lambda ends: depth_s(peers, wanted, ends[0]) + peers.delay_s(*ends),
        )
        wanted[child] = parent
    assert RULES["spt"](peers) == wanted


def compass_by_brute_force(points):
    """Triangles whose circle is empty, and each point's neighbour at the least angle to the root."""
    spots, neighbours = [complex(*point) for point in points], {}
    for corners in combinations(range(len(spots)), 3):
        a, b, c = (spots[corner] for corner in corners)
        ratio = (c - a) / (b - a)
        centre = a + (b - a) * (ratio - abs(ratio) ** 2) / (2j * ratio.imag)
        if all(abs(spot - centre) > abs(a - centre) - 1e-9 for spot in spots):
            for corner in corners:
                neighbours.setdefault(corner, set()).update(set(corners) - {corner})

    def angle(here, other):
        return abs(np.angle((spots[other] - spots[here]) / (spots[0] - spots[here])))

    return {here: min(neighbours[here], key=partial(angle, here)) for here in range(1, len(spots))}


@pytest.mark.parametrize("seed", range(8))
def test_compass_routing_follows_the_delaunay_triangulation(seed):
    points = scattered(20, seed)
    wanted = compass_by_brute_force(points)
    assert geometry.compass_tree(np.array(points)) == wanted
    # Delays that are distances in a plane give that plane back.
    by_delays = RULES["delaunay"](in_a_plane(points))
    assert {int(child): int(parent) for child, parent in by_delays.items()} == wanted


@pytest.mark.parametrize(
    ("points", "parents"),
    [
        ([(0, 0)], {}),
        ([(0, 0), (1, 1)], {1: 0}),
        ([(0, 0), (1, 0), (0, 1)], {1: 0, 2: 0}),
        ([(5, 5)] * 3, {1: 0, 2: 0}),
        ([(0.1, 0.3), (0.4, 1.2), (0, 0), (0.2, 0.6)], {1: 3, 2: 0, 3: 0}),
        ([(0, 0), (2, 0), (2, 0), (1, 0), (0, 0)], {1: 3, 2: 1, 3: 0, 4: 0}),
    ],
)
def test_few_points_and_those_on_a_line_or_in_one_place(points, parents):
    assert geometry.compass_tree(np.array(points, float)) == parents


@pytest.mark.parametrize(("rule", "seed"), list(product(RULES, range(10))))
def test_each_rule_makes_one_tree_of_a_grid_full_of_ties(rule, seed):
    chance = random.Random(seed)
    points = [(chance.randrange(4), chance.randrange(4)) for _ in range(1 + seed**2 // 2)]
    parents = RULES[rule](in_a_plane(points))
    assert len(parents) == len(points) - 1
    assert is_one_tree({"0": None, **parents})
    assert parents == RULES[rule](in_a_plane(points))


@pytest.mark.parametrize("delay", [{}, {"delay": "5ms"}])
def test_on_a_chain_all_rules_but_the_star_follow_the_links(delay):
    along = {"p1": None} | {f"p{child}": f"p{parent}" for parent, child in pairwise(range(1, 8))}
    for rule in ("mst", "spt", "delaunay"):
        assert tree_of("chain_c", rule, **delay) == along
    plan = Lab("chain_c", "overlay", tree="star", **delay).plan
    assert plan.parents() == dict.fromkeys(along, "p1") | {"p1": None}
    assert plan.paths[0].relays == ["p1", "p7"]


def test_coordinates_come_before_delays_and_the_date_line_parts_nobody():
    graph = nx.star_graph(["root", "far", "near", "middle"])
    for name, longitude in {"root": 170, "near": 178, "middle": -175, "far": -160}.items():
        graph.nodes[name]["pos"] = longitude, 10
    net = Topology.from_graph(graph, sender="root")
    line = {"root": None, "near": "root", "middle": "near", "far": "middle"}
    assert tree_of(net, "delaunay") == line
    del net.sites["far"]
    assert tree_of(net, "delaunay")["far"] == "root"


def test_no_topology_has_room_for_more_children_than_a_relay_takes():
    assert MAX_NODES - 1 <= 1000


def in_a_row(peers):
    return {child: parent for parent, child in pairwise(peers.names)}


def test_a_function_is_given_the_peers_and_its_tree_is_planned_and_named():
    given = []

    def nosy(peers):
        given.append(peers)
        return in_a_row(peers) | {peers.root: None}

    net = load("wide_area")
    net.tree = nosy
    net.impair("bern", "london", one_way=True, delay="9ms")
    plan = Lab(net, "overlay").plan
    (peers,) = given
    assert (peers.root, peers.names[1], len(peers.names), peers.fanout) == ("tx", "bern1", 9, 4)
    assert (peers.delay_s("tx", "boston1"), peers.delay_s("boston1", "tx")) == (0.044, 0.043)
    assert (peers.links("tx", "boston1"), peers.links("tx", "tx")) == (6, 0)
    assert plan.paths[-1].relays == list(peers.names)
    assert traits("mcastrelay", plan)["tree"] == "on the tree of nosy"
    Lab(net, "native")
    assert len(given) == 1


@pytest.mark.parametrize(
    ("rule", "options", "words"),
    [
        (lambda peers: None, {}, "tree lambda: it must return a dictionary"),
        (lambda peers: {"p2": "p1"}, {}, "no parent to p3, p4"),
        (lambda peers: in_a_row(peers) | {"p1": "p2"}, {}, "p1 is the root"),
        (lambda peers: in_a_row(peers) | {"p3": "p4"}, {}, "p3, p4 lead into a loop"),
        (lambda peers: in_a_row(peers) | {"p4": "p4"}, {}, "p4 lead into a loop"),
        (lambda peers: in_a_row(peers) | {"tx": "p1"}, {}, "'tx' is no peer"),
        (lambda peers: in_a_row(peers) | {"p2": ["p1"]}, {}, r"\['p1'\] is no peer"),
        (lambda peers: peers.delay_s("p1", "rx4"), {}, "'rx4' is no peer"),
        (lambda peers: 1 / 0, {}, r"ZeroDivisionError in .*test_trees.py, line \d+"),
        (lambda: None, {}, "raised TypeError"),
        (RULES["star"], {"fanout": 2}, "p1 has 3 children, and the fanout is 2"),
        ("mst", {"fanout": 2}, "this one is mst"),
        ("custom", {}, "tree must be one of"),
        ({"p2": "p1"}, {}, "tree must be one of"),
    ],
)
def test_what_is_no_tree_is_refused(rule, options, words):
    with pytest.raises(InputError, match=words):
        tree_of("chain_b", rule, **options)


def test_a_study_calls_a_function_once_and_sends_its_tree_to_other_machines():
    calls = []

    def drawn(peers):
        calls.append(peers)
        rest = random.Random(len(calls)).sample(peers.names[1:], len(peers.names) - 1)
        return {child: parent for parent, child in pairwise([peers.root, *rest])}

    net = load("tree_e")
    net.tree = drawn
    variants = {
        "ip": {"mode": "native"},
        "own": {"mode": "overlay"},
        "other": {"mode": "overlay", "tree": lambda peers: in_a_row(peers)},
        "mst": {"mode": "overlay", "tree": "mst"},
    }
    study = Study("trees", topologies=[net], variants=variants, overlay={"fanout": 2}, repeats=2)
    experiment = expand(study)
    for batch in experiment.batches:
        assert [run.blueprint for run in batch.variant_runs] == [0, 1, 2, 3]
    assert len(calls) == 1


def test_the_flag_and_a_variant_choose_a_rule():
    variants = ["--variant", "a:overlay", "--variant", "b:overlay,tree=star"]
    shown = cli("plan", "tree_e", "--tree", "spt", "--fanout", "1", *variants).stdout
    assert "runs on a shortest-path tree" in shown
    assert "runs on a star" in shown
