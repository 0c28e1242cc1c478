"""What a path's impairments predict, how long to wait for them, and what its route costs."""

from dataclasses import replace

import pytest
from settings import setting_of

from mcastlab import Topology, load
from mcastlab.forwarders import tinc
from mcastlab.forwarders.container_overlay import CONTAINER_OVERLAY
from mcastlab.measure.evaluate import cost
from mcastlab.measure.observe.sightings import WayCount
from mcastlab.plan.graph import Graph
from mcastlab.spec.impairment import Impairment


def expected(*arguments, **options):
    setting = setting_of(*arguments, **options)
    (path,) = setting.paths.values()
    found = setting.predictor.expect(path)
    return found.delay_us, found.loss, found.note


@pytest.mark.parametrize(
    ("options", "delay_us", "loss"),
    [
        ({}, 0, 0),
        ({"delay": "10ms", "loss": "10%"}, 30_000, 0.271),
        # Frames of 125 bytes take 1 ms on each link.
        ({"rate": "1mbit", "payload": 83, "pps": 100}, 3000, 0),
        ({"delay": "8ms", "reorder": "25%"}, 18_000, 0),
        ({"corrupt": "10%"}, 0, 0.271),
        # Two fragments, on three links.
        ({"loss": "10%", "payload": 1473}, 0, 1 - 0.9**6),
        ({"loss": "10%", "payload": 1472}, 0, 0.271),
    ],
)
def test_delays_add_up_and_chances_of_arriving_multiply(options, delay_us, loss):
    assert expected("chain_b", **options) == (delay_us, pytest.approx(loss), None)


def test_a_duplicate_makes_up_for_a_loss():
    assert expected("chain_a", loss="20%", duplicate="50%")[1] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("mode", "options", "words"),
    [
        ("native", {"rate": "1mbit", "payload": 84}, "over a link's rate"),
        ("native", {"loss": "10%", "burst": 3, "payload": 3000}, "Fragments"),
        ("overlay", {"loss": "1%", "relays": {"tunnel": "tcp"}}, "TCP turns loss"),
    ],
)
def test_what_cannot_be_worked_out_is_unknown_with_its_reason(mode, options, words):
    _, loss, note = expected("chain_a", mode, **options)
    assert (loss, words in note) == (None, True)


def test_unicast_copies_share_a_links_rate():
    def loss(mode):
        setting = setting_of("tree_e", mode, rate="1mbit", payload=83, pps=400)
        return setting.predictor.expect(setting.paths["rx7"]).loss

    assert (loss("native"), loss("unicast")) == (0, None)


def test_the_waiting_time_covers_the_slowest_that_a_link_has_been():
    setting = setting_of("chain_a", payload=83, count=100)
    worst = Impairment(delay_s=2, jitter_s=1).at_worst(Impairment(rate_bps=10_000, queue=50))
    worst = worst.at_worst(Impairment())
    waiting = setting.at_worst({("p1", "p2"): worst}, has_changed=True).waiting("rx2")
    # 51 frames of the stream take 5.1 s, and as many full ones 61.8 s.
    assert (waiting.listen_s, waiting.wait_s) == pytest.approx((1 + 3 + 5.1, 1 + 3 + 61.7712))
    assert setting.waiting("rx2").wait_s == 1


def test_other_traffic_in_a_queue_is_waited_for():
    setting = setting_of("chain_a", payload=83, count=10, rate="1mbit")
    alone, behind = (setting.waiting("rx2", {("p1", "p2"): queued}) for queued in (0, 500_000))
    assert (alone.listen_s, behind.listen_s) == pytest.approx((1.02, 5))


def test_a_route_that_is_slower_than_the_network_is_found():
    net = Topology("triangle")
    a, b, c = map(net.router, "abc")
    net.chain(net.sender("tx"), a, net.receiver("near"))
    net.link(a, c, delay="50ms")
    net.chain(a, b, c, delay="2ms")
    net.link(c, net.receiver("far"))

    def slow_routes(topology):
        setting = setting_of(topology)
        return cost.slow_routes(Graph.of(setting.plan), "tx", setting.paths, setting.links)

    assert slow_routes(net) == (cost.SlowRoute("far", 0.05, 0.004),)
    assert slow_routes(load("failover")) == slow_routes(load("wide_area")) == ()


@pytest.mark.parametrize(
    ("forwarder", "payload", "frames", "loss"),
    [
        (tinc.FORWARDER, 1410, None, 0.1),
        (tinc.FORWARDER, 1411, None, 0.19),
        # Only what was seen tells how this one wraps a packet.
        (CONTAINER_OVERLAY, 1200, 1, 0.1),
        (CONTAINER_OVERLAY, 1472, 2, 0.19),
    ],
)
def test_another_overlay_may_cut_a_long_packet_in_two(forwarder, payload, frames, loss):
    setting = setting_of("chain_a", "overlay", payload=payload, loss="10%")
    steps = [
        WayCount.model_construct(is_tcp=False, packets=1, frames=count, bytes=payload, spared=0)
        for count in ((1, frames, 1) if frames else ())
    ]
    predictor = replace(setting, forwarder=forwarder).predictor
    found = predictor.expect(setting.paths["rx2"], steps=steps)
    assert found.loss == pytest.approx(loss)
