"""The network's figure in a report, checked on its data and without drawing it."""

import math
from importlib.resources import files
from itertools import combinations

import pytest

from mcastlab import Lab, Topology
from mcastlab.analysis.scenarios import Scenario
from mcastlab.report.figures.charts import LETTER_WIDTH, PAGE_WIDTH
from mcastlab.report.network.figure import network_figure
from mcastlab.report.network.map_layout import points_on


def test_a_backbone_of_50_fits_a_page_with_every_name_clear_of_the_others():
    net = Topology.from_graph(files("topohub") / "data/sndlib/germany50.json", sender="Berlin")
    plan = Lab(net).plan
    sketch = network_figure(Scenario.without_streams(plan), {})
    assert (sketch.size[0] <= PAGE_WIDTH, sketch.font_size >= 7) == (True, True)
    at = {label.text: label.at for label in sketch.labels}
    assert at.keys() == set(plan.named("router"))
    assert at["Flensburg"][1] < at["Frankfurt"][1] < at["Muenchen"][1]
    for one, other in combinations(at, 2):
        across, down = (
            abs(a - b) / sketch.font_size for a, b in zip(at[one], at[other], strict=True)
        )
        assert across > LETTER_WIDTH * len(one + other) / 2 or down > 1, (one, other)
    assert sum(len(dots.xs) for dots in sketch.dots) == 50


def test_no_link_on_a_map_seems_to_end_at_a_node_that_it_passes():
    net = Topology.from_graph(files("topohub") / "data/sndlib/geant.json", sender="uk1")
    sketch = network_figure(Scenario.without_streams(Lab(net).plan), {})
    spots = {spot for dots in sketch.dots for spot in zip(dots.xs, dots.ys, strict=True)}
    curves = [curve for strokes in sketch.strokes for curve in strokes.curves]
    assert (len(spots), len(curves)) == (22, 36)
    for curve in curves:
        others = spots - {curve[0], curve[2]}
        assert min(math.dist(at, spot) for at in points_on([curve], 200) for spot in others) > 4


@pytest.mark.parametrize("name", ["chain:32", "chain:250", "tree:4,3", "iptv"])
def test_any_network_fits_a_page_legibly(name):
    sketch = network_figure(Scenario.without_streams(Lab(name).plan), {})
    assert sketch.size[0] <= PAGE_WIDTH + 0.01
    assert (sketch.size[1] < 8.1 * 72, sketch.font_size >= 7) == (True, True)
