"""Which doubt about a flow's counts is told, and whether its losses keep their places."""

from types import SimpleNamespace

import pytest

from mcastlab import Lab
from mcastlab.measure.observe.seen_flow import SeenFlow


@pytest.mark.parametrize("has_gaps", [False, True])
def test_doubtful_copies_leave_losses_their_places_unless_a_packet_was_missed(has_gaps):
    flow = SimpleNamespace(links=[], receivers=[], unexplained_at=[], has_gaps=has_gaps)
    sightings = SimpleNamespace(reasons=[], tunnels=SimpleNamespace(puzzling=[], mixing=[1]))
    seen = SeenFlow.of(Lab("chain_a", "overlay").plan, [flow], sightings)
    assert (seen.links, seen.has_missed) == (None, has_gaps)
    assert seen.obstacle == ("The observer missed some packets." if has_gaps else None)
    assert ("further copies" in seen.note) != has_gaps
