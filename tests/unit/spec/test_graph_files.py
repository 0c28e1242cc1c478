"""The delays that graphs' files state, in each format and under each usual name."""

import json
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcastlab import InputError, Topology
from mcastlab.plan import make_plan
from mcastlab.plan.paths import rerouted

# On the 50th parallel, one degree of longitude is 71.5 km.
DEGREE_US = 357
SNDLIB_XML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<network xmlns="http://sndlib.zib.de/network" version="1.0">
 <networkStructure>
  <nodes coordinatesType="geographical">
   <node id="a"><coordinates><x>8.0</x><y>50.0</y></coordinates></node>
   <node id="b"><coordinates><x>9.0</x><y>50.0</y></coordinates></node>
   <node id="c"><coordinates><x>11.0</x><y>50.0</y></coordinates></node>
  </nodes>
  <links>
   <link id="L1"><source>a</source><target>b</target><routingCost>7.0</routingCost></link>
   <link id="L2"><source> b </source><target>c</target></link>
  </links>
 </networkStructure>
 <demands><demand id="D"><source>a</source><target>c</target></demand></demands>
</network>
"""
SNDLIB_TEXT = """?SNDlib native format; type: network; version: 1.0
# network three

META (
  unit = MBITPERSEC
)
NODES (
  a ( 8.00 50.00 )
  b (9.00, 50.00)  # the hub
  c ( 11.00 50.00 )
)
# <link_id> ( <source> <target> )
LINKS (
  L1 ( a b ) 0.00 0.00 7.00 0.00 ( 40.00 3290.00 )
  L2 ( b c ) 0.00 0.00 0.00 0.00 ( )
)
DEMANDS (
  D ( a c ) 1 5.00 UNLIMITED
)
"""
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="d" for="edge" attr.name="delay" attr.type="int"><default>20</default></key>
<graph edgedefault="undirected"><node id="a"/><node id="b"/><node id="c"/>
<edge id="e" source="a" target="b"><data key="d">5</data></edge><edge source="b" target="c"/>
</graph></graphml>
"""


def planned(source, sender="a"):
    """Returns the delays between routers in µs, by the two names, and the notes."""
    plan = make_plan(Topology.from_graph(source, sender=sender, receivers=1))
    routers = plan.named("router")
    delays = {
        link.a + link.b: round(link.forward.delay_s * 1e6)
        for link in plan.links
        if link.a in routers and link.b in routers
    }
    return delays, " ".join(plan.notes)


def saved(name, text):
    Path(name).write_text(text)
    return name


def line(*links, places=((8, 50), (9, 50), (11, 50)), names=("lon", "lat"), **of_graph):
    graph = nx.Graph(**of_graph)
    for node, place in zip("abcdefgh", places, strict=False):
        graph.add_node(node, **dict(zip(names, place, strict=True)) if names else {"pos": place})
    nx.add_path(graph, list(graph))
    for ends, attributes in zip(graph.edges, links, strict=False):
        graph.edges[ends].update(attributes)
    return graph


@pytest.mark.parametrize(
    ("attributes", "of_graph"),
    [
        ({"latency": "12 ms"}, {}),
        ({"Latency": 12}, {}),
        ({"LinkDelay": "12"}, {}),
        ({"DELAYMS": 12.0}, {}),
        ({"propagation_delay_us": 12_000}, {}),
        ({"delay_s": 0.012}, {"delay_unit": "us"}),
        ({"delay": "12000000 ns"}, {}),
        ({"latency": 12_000}, {"delay_unit": "us"}),
        ({"LinkDelay": 0.012, "LinkDelayUnits": "Seconds"}, {}),
        ({"rtt": 24}, {}),
        ({"delay": 12, "length": 100}, {}),
        ({"distance": 2400}, {}),
        ({"Length": "2400 km"}, {}),
        ({"length_m": 2_400_000}, {}),
        ({"length": 2_400_000}, {"distance_unit": "m"}),
        ({"fiberLengthMiles": 1491.29}, {}),
    ],
)
def test_each_usual_name_and_unit_gives_the_stated_delay_in_each_format(attributes, of_graph):
    graph = line(attributes, **of_graph)
    nx.write_graphml(graph, "g.graphml")
    nx.write_gml(graph, "g.gml")
    saved("g.json", json.dumps(nx.node_link_data(graph, edges="links")))
    for source in (graph, "g.graphml", "g.gml", "g.json"):
        assert planned(source)[0] == {"ab": 12_000, "bc": pytest.approx(2 * DEGREE_US, abs=1)}


@pytest.mark.parametrize(
    ("attributes", "delay_us", "words"),
    [
        ({"max_delay": 9}, DEGREE_US, "some or all links: 'max_delay'"),
        ({"delays": 9}, DEGREE_US, "some or all links: 'delays'"),
        ({"delay_steps": 9, "weight": 9}, DEGREE_US, "links: 'delay_steps', 'weight'"),
        ({"latency": 7, "delay": 9}, 9000, "some or all links: 'latency'"),
        ({"properties": {"latency": 7}}, 7000, "'latency' has no unit, and is taken as ms"),
        ({"delay": 9}, 9000, "unlike other links they state none: b-c."),
        ({"length": 71_500}, DEGREE_US, "'length' is ignored, as it is not in km"),
        ({"distance": 1.0}, DEGREE_US, "'distance' is ignored, as it is not in km"),
    ],
)
def test_what_is_ignored_or_assumed_is_named(attributes, delay_us, words):
    delays, notes = planned(line(attributes))
    assert (delays["ab"], words in notes) == (delay_us, True), notes


@pytest.mark.parametrize(
    "text",
    [
        GRAPHML,
        GRAPHML.replace('for="edge"', 'for="all"'),
        GRAPHML.replace('for="edge"', ""),
        GRAPHML.replace('attr.name="delay"', "").replace('"d"', '"delay"'),
        GRAPHML.replace('target="c"/>', 'target="c"><data key="d"/></edge>'),
        GRAPHML.replace(' xmlns="http://graphml.graphdrawing.org/xmlns"', ""),
        GRAPHML.replace('<node id="c"/>', "").replace(
            '<node id="b"/>', '<node id="b"><graph><node id="c"/></graph></node>'
        ),
    ],
)
def test_a_graphml_keys_default_holds_where_a_link_has_no_value(text):
    assert planned(saved("g.graphml", text)) == ({"ab": 5000, "bc": 20_000}, "")


def test_defaults_hold_in_a_graph_that_networkx_has_read():
    assert planned(nx.parse_graphml(GRAPHML))[0] == {"ab": 5000, "bc": 20_000}


def test_a_parallel_link_with_the_same_id_does_not_hide_the_quicker_one():
    text = GRAPHML.replace("</graph>", '<edge id="e" source="b" target="a"/></graph>')
    delays, notes = planned(saved("g.graphml", text))
    assert (delays["ab"], "1 are not: a-b." in notes) == (5000, True)


def test_a_power_of_ten_in_gml_is_one_number():
    nodes = 'node [ id 0 label "a" ] node [ id 1 label "b 1e3" ]'
    text = f"graph [ {nodes} edge [ source 0 target 1 delay 5e-02 ] ]"
    assert planned(saved("g.gml", text))[0] == {"ab_1e3": 50}


@pytest.mark.parametrize(("name", "text"), [("g.xml", SNDLIB_XML), ("g.txt", SNDLIB_TEXT)])
def test_sndlibs_links_follow_the_great_circle_and_its_demands_are_no_links(name, text):
    assert planned(saved(name, text)) == ({"ab": DEGREE_US, "bc": 715}, "")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.xml", SNDLIB_XML.replace("geographical", "pixel")),
        ("g.txt", SNDLIB_TEXT.replace("50.00", "250.00")),
    ],
)
def test_sndlibs_pixels_give_no_delay(name, text):
    delays, notes = planned(saved(name, text))
    assert (delays, "a drawing's" in notes) == ({"ab": 0, "bc": 0}, True)


def test_topohubs_lengths_count_only_where_sndlib_has_a_map():
    drawings = set()
    for path in (files("topohub") / "data/sndlib").iterdir():
        data = json.loads(path.read_text())
        net = Topology.from_graph(data, sender=data["nodes"][0]["id"], receivers=1)
        if "'dist' is ignored" in " ".join(net.notes):
            drawings.add(path.name.removesuffix(".json"))
            assert set(planned(data, data["nodes"][0]["id"])[0].values()) == {0}
    # Those whose XML says coordinatesType="pixel".
    assert drawings == {
        *("atlanta", "di-yuan", "france", "giul39", "newyork", "norway", "pioro40", "sun"),
        *("ta1", "ta2", "zib54"),
    }


@pytest.mark.parametrize(
    "places",
    [
        [(10, 20), (60, 95), (80, 60), (30, 5)],
        [(10.5, 20.5), (60.5, 95.5), (80.5, 85.5), (30.5, 5.5)],
    ],
)
def test_a_small_drawing_is_no_map_with_one_mistake(places):
    delays, notes = planned(line(places=places, names=None))
    assert (set(delays.values()), "a drawing's" in notes) == ({0}, True)


def test_a_length_in_pixels_is_ignored():
    graph = line({"length": 500}, places=[(100, 100), (400, 500)], names=("x", "y"))
    delays, notes = planned(graph)
    assert (delays, "'length' is ignored" in notes) == ({"ab": 0}, True)


@pytest.mark.parametrize("names", [("Longitude", "Latitude"), None])
@pytest.mark.parametrize("bad", [(50, 110), (10, 5000), (0, 0), ("east", 50), (1e999, 50)])
def test_one_bad_coordinate_is_named_and_leaves_the_other_links_alone(names, bad):
    delays, notes = planned(line(places=[(8, 50), (9, 50), bad, (11, 50)], names=names))
    assert delays == dict.fromkeys(("ab", "bc", "cd"), DEGREE_US)
    assert "no longitude and latitude of a place: c (" in notes


def test_a_length_that_was_made_of_a_bad_coordinate_is_ignored_and_no_other():
    places = [(8, 50), (9, 50), (9, 140), (11, 50)]
    # A quarter of the way around the earth.
    delays, notes = planned(line({"dist": 100}, {"dist": 10_007.5}, places=places))
    assert (delays["ab"], delays["bc"], "'dist' is ignored" in notes) == (500, DEGREE_US, True)


def test_a_swap_that_is_a_place_too_is_named_and_the_equator_is_a_place():
    assert "may be swapped: c." in planned(line(places=[(8, 50), (9, 50), (50, 11)]))[1]
    assert planned(line(places=[(0, 0), (9, 0)])) == ({"ab": 5004}, "")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("g.txt", SNDLIB_TEXT.replace("network;", "model;"), "it holds a model"),
        ("g.txt", SNDLIB_TEXT.partition("  L2")[0], "ends within the section LINKS"),
        ("g.txt", SNDLIB_TEXT.replace("( b c )", "( b )"), "line 15 is not of the form"),
        ("g.txt", SNDLIB_TEXT.replace("( b c )", "( b C )"), "a link names 'C'"),
        ("g.txt", SNDLIB_TEXT.replace("  c (", "  b ("), "two nodes have the id 'b'"),
        ("g.txt", "a b\n", "SNDlib's native text: it has no section NODES"),
        ("g.xml", SNDLIB_XML.replace("<target>c</target></link>", "</link>"), "lacks its source"),
        ("g.json", '{"graph": 1, "nodes": [], "links": []}', "cannot be read as node-link JSON"),
        ("g.xml", "<network/>", "no <networkStructure>"),
        ("g.graphml", GRAPHML.replace('target="c"', 'target="d"'), "a link names 'd'"),
        ("g.graphml", GRAPHML.replace(">20<", ">2,5<"), "link b-c: its delay '2,5' is not a"),
        ("g.graphml", GRAPHML.replace(">20<", ">1e300<"), "more than a day"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(name, text, words):
    with pytest.raises(InputError, match=words):
        planned(saved(name, text))


@pytest.mark.parametrize("name", ["g.json", "g.gml", "g.graphml", "g.txt"])
def test_a_file_without_end_is_refused_at_the_limit(name):
    Path(name).symlink_to("/dev/zero")
    with pytest.raises(InputError, match="past the limit of 32 MiB"):
        planned(name)


PIECES = ["", "(", ")", "\n", "#", "<", '"', "nan", "-inf", "1e999", "-1", "0", "ü", "\0", "a", " "]


@pytest.mark.parametrize(
    ("name", "text"), [("g.txt", SNDLIB_TEXT), ("g.xml", SNDLIB_XML), ("g.graphml", GRAPHML)]
)
@settings(max_examples=150)
@given(data=st.data())
def test_a_mangled_file_gives_a_plan_or_a_refusal(name, text, data):
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        end = start + data.draw(st.integers(0, 6))
        text = text[:start] + data.draw(st.sampled_from(PIECES)) + text[end:]
    with suppress(InputError):
        assert min(planned(saved(name, text))[0].values()) >= 0


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([*PIECES, "3 km"]),
    lambda values: st.lists(values, max_size=3),
)
NAMES = ["delay", "rtt", "dist", "length", "length_unit", "data", "lon", "lat", "pos", "x", "y"]
ATTRIBUTES = st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=4)


@settings(max_examples=150)
@given(st.lists(ATTRIBUTES, min_size=5, max_size=5))
def test_any_attributes_give_a_plan_or_a_refusal(drawn):
    graph = nx.Graph([("a", "b", drawn[0]), ("b", "c", drawn[1])])
    nx.set_node_attributes(graph, dict(zip("abc", drawn[2:], strict=True)))
    with suppress(InputError):
        assert min(planned(graph)[0].values()) >= 0


def test_a_second_link_between_two_routers_is_had_as_the_refusal_says():
    def twins(add_second):
        net = Topology("twins", reroute="50ms")
        net.chain(net.sender("tx"), net.router("a"), net.router("b"), net.receiver("rx"))
        add_second(net)
        return make_plan(net)

    with pytest.raises(InputError, match="put a LAN of its own between them"):
        twins(lambda net: net.link("a", "b"))
    plan = twins(lambda net: net.lan("spare", "a", "b"))
    (around,) = rerouted(plan, [("a", "b"), ("b", "a")])[0].paths
    assert ("spare" in plan.paths[0].nodes, "spare" in around.nodes) == (False, True)
