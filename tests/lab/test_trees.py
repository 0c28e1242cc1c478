"""Planned trees on a live network: the relays form them, and the links carry what the plan says."""

from contextlib import ExitStack

import pytest
from delivery import assert_perfect
from helpers import planted

from mcastlab import Lab, Topology

WATCHED = [("tx", "west"), ("middle", "east"), ("east", "middle")]


def farthest_first(peers):
    order = sorted(peers.names[1:], key=lambda name: -peers.delay_s(peers.root, name))
    return dict(zip(order, [peers.root, *order], strict=False))


@pytest.mark.timed
@pytest.mark.parametrize(
    ("tree", "parents", "copies", "delays_ms"),
    [
        ("star", {"a": "tx", "b": "tx", "c": "tx"}, [3, 2, 0], {"a": 11, "b": 32, "c": 33}),
        ("mst", {"a": "tx", "b": "a", "c": "b"}, [1, 1, 0], {"a": 11, "b": 34, "c": 39}),
        (farthest_first, {"c": "tx", "b": "c", "a": "b"}, [1, 1, 1], {"a": 61, "b": 38, "c": 33}),
    ],
)
def test_stress_and_stretch_are_what_the_links_show(tree, parents, copies, delays_ms):
    net = Topology("line", tree=tree)
    west, middle, east = (net.router(name, peer=False) for name in ("west", "middle", "east"))
    net.link(net.sender("tx", peer=True), west)
    net.link(west, middle, delay="10ms")
    net.link(middle, east, delay="20ms")
    for name, router, delay in (("a", middle, "1ms"), ("b", east, "2ms"), ("c", east, "3ms")):
        net.link(router, net.receiver(name, peer=True), delay=delay)
    with Lab(net, "overlay", packing=False) as lab, ExitStack() as rules:
        hook = {"family": "netdev", "hook": "ingress"}
        readers = [
            rules.enter_context(
                planted(
                    lab[far], "meta length 560-700 counter", device=lab[far].interface(near), **hook
                )
            )
            for near, far in WATCHED
        ]
        trial = lab.measure(pps=200, count=100)
        counted = [read()[0] / 100 for read in readers]
    assert_perfect(trial)
    assert trial.overlay.tree == {"tx": None, **parents}
    stated = {(stress.source, stress.target): stress.copies for stress in trial.link_stress}
    assert counted == copies == [stated.get(ends, 0) for ends in WATCHED]
    for name, direct_ms in {"a": 11, "b": 32, "c": 33}.items():
        receiver = trial.receiver(name)
        assert receiver.delay_stretch == pytest.approx(delays_ms[name] / direct_ms)
        assert receiver.expected.delay_us == 1000 * delays_ms[name] <= receiver.latency_us.min
