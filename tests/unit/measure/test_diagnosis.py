"""From made-up stops, counters and events to findings that add up to each receiver's loss."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from settings import BY_BPF, BY_SOCKETS, diagnose, quiet_counters, setting_of

from mcastlab.backends.impairers.base import Drops
from mcastlab.forwarders.base import RelayState, RouteState
from mcastlab.measure.diagnosis.events import EarlierChanges
from mcastlab.measure.observe.seen_flow import Stop
from mcastlab.results import Event

FIREWALL = "NETFILTER_DROP in nf_hook_slow"


def explain(setting, counter_delta, stops, events=(), **known):
    """Each receiver's findings, as (cause, node, packets)."""
    findings = diagnose(setting, counter_delta, stops, events, **known)
    return {
        name: [(own.cause, own.node, own.packets) for own in findings if name in own.receivers]
        for name in stops
    }


def on_link(node, towards, *reasons, **seen):
    return Stop(node, towards, is_on_link=True, reasons=reasons, **seen)


def in_tunnel(node, towards, *reasons):
    return on_link(node, towards, *reasons, tunnel=(node, towards), was_in_tunnel=True)


def with_relays(plan):
    """No counter has moved, and each relay has all its tunnels."""
    reading, everyone = quiet_counters(plan), frozenset(plan.parents())
    reading.relays = {
        name: RelayState(parent, everyone, True, frozenset(plan.groups), Counter(), Counter())
        for name, parent in plan.parents().items()
    }
    return reading


def event(at_s, kind, node=None, link=None):
    return Event(at_s=at_s, kind=kind, node=node, link=link, message="")


ANY_STOP = st.sampled_from(
    [
        *(on_link("p1", "p2", "LOSS"), on_link("p1", "p2"), on_link("p2", "rx2")),
        *(Stop("p1", "p2"), Stop("p2", "rx2", reasons=(FIREWALL,)), Stop("p1", is_astray=True)),
        Stop("rx2", has_arrived=True),
    ]
)


@given(
    st.lists(st.tuples(ANY_STOP, st.integers(1, 100)), max_size=10),
    st.tuples(*[st.integers(0, 200)] * 3),
    st.sampled_from([(), [event(0.3, "link_down", link=("p1", "p2"))], [event(0.5, "kill", "p2")]]),
    st.sampled_from([BY_BPF, BY_SOCKETS]),
)
def test_findings_add_up_and_no_counter_explains_more_than_it_counted(runs, counts, events, means):
    setting, (overflowed, dropped, late) = setting_of("chain_a", loss="1%"), counts
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(overflowed=overflowed)}
    stops = {range(100 * n, 100 * n + count): stop for n, (stop, count) in enumerate(runs)}
    known = {"abilities": means, "receiver_drops": dropped, "late": late}
    found = Counter()
    for finding in diagnose(setting, counter_delta, {"rx2": stops}, events, **known):
        found[finding.cause] += finding.packets
    assert found.total() == sum(count for _, count in runs)
    assert found["queue_overflow"] <= overflowed
    assert found["slow_receiver"] <= dropped
    assert found["late"] <= late


def test_receivers_share_the_findings_of_the_links_that_they_share():
    setting = setting_of("tree_e", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p3", "p5"): Drops(lost=40), ("p5", "p7"): Drops(overflowed=5)}
    shared = {range(40): on_link("p3", "p5", "LOSS")}
    stops = {"rx1": {}, "rx6": shared, "rx7": shared | {range(50, 55): on_link("p5", "p7")}}
    findings = diagnose(setting, counter_delta, stops)
    assert [(finding.message, finding.receivers) for finding in findings] == [
        ("p3→p5: configured loss (40 packets).", ["rx6", "rx7"]),
        ("p5→p7: queue overflow (5 packets).", ["rx7"]),
    ]


@pytest.mark.parametrize(
    ("link", "reasons", "counted"),
    # On a link with a rate mcastwire tells of each frame, so other traffic's loss explains nothing.
    [({}, (), 99), ({"rate": "10mbit"}, ("LOSS",), 120)],
)
def test_even_one_packet_that_nothing_explains_is_shown(link, reasons, counted):
    setting = setting_of("chain_a", loss="1%", **link)
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(lost=counted)}
    stops = {range(99): on_link("p1", "p2", *reasons), range(200, 201): on_link("p1", "p2")}
    assert explain(setting, counter_delta, {"rx2": stops}) == {
        "rx2": [("configured_loss", "p1", 99), ("unknown", "p1", 1)]
    }


def test_fragments_are_not_called_packets():
    setting = setting_of("chain_b", payload=6000, loss="5%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(lost=300), ("p2", "p3"): Drops(lost=100)}
    stops = {range(250): on_link("p1", "p2", "LOSS"), range(300, 370): on_link("p2", "p3", "LOSS")}
    assert explain(setting, counter_delta, {"rx4": stops}) == {
        "rx4": [("configured_loss", "p1", 250), ("configured_loss", "p2", 70)]
    }


def test_a_counter_explains_nothing_that_was_lost_at_another_place():
    setting = setting_of("tree_e", "unicast")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p2", "p3"): Drops(overflowed=300)}
    queued = {range(100): on_link("p2", "p3")}
    stops = {"rx4": queued, "rx6": queued | {range(200, 380): on_link("p3", "p5")}}
    assert explain(setting, counter_delta, stops) == {
        "rx4": [("queue_overflow", "p2", 100)],
        "rx6": [("queue_overflow", "p2", 100), ("unknown", "p3", 180)],
    }


@pytest.mark.parametrize(
    ("mode", "stop", "found"),
    [
        ("overlay", in_tunnel("p1", "p2"), [("queue_overflow", "p1", 47)]),
        ("native", on_link("p1", "p2"), [("queue_overflow", "p1", 10), ("unknown", "p1", 37)]),
    ],
)
def test_a_dropped_frame_explains_several_packets_only_in_a_tunnel(mode, stop, found):
    setting = setting_of("chain_a", mode)
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(overflowed=10)}
    assert explain(setting, counter_delta, {"rx2": {range(47): stop}}) == {"rx2": found}


def test_a_missing_route_takes_what_the_links_before_it_left():
    setting = setting_of("chain_b", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(lost=10), ("p3", "p4"): Drops(lost=1)}
    counter_delta.routes = {"p2": RouteState(), "p3": RouteState()}
    stops = {range(10): on_link("p1", "p2", "LOSS"), range(10, 1000): Stop("p2", "p3")}
    assert explain(setting, counter_delta, {"rx4": stops}) == {
        "rx4": [("configured_loss", "p1", 10), ("no_route", "p2", 990)]
    }


@pytest.mark.parametrize(
    ("seen", "cause"),
    [
        # The branch was pruned for a while.
        ({}, "no_route"),
        ({"had_last_ttl": True}, "ttl"),
        ({"reasons": (FIREWALL,)}, "firewall"),
        ({"reasons": (FIREWALL,), "had_last_ttl": True}, "firewall"),
        ({"reasons": ("IP_RPFILTER in ip_rcv_finish_core",)}, "rp_filter"),
        ({"reasons": ("PKT_TOO_BIG in ip_forward",)}, "mtu"),
        ({"reasons": ("NOMEM in ip_forward",)}, "unknown"),
    ],
)
def test_a_router_that_has_the_route_is_judged_by_what_was_seen_there(seen, cause):
    setting = setting_of("chain_a")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.routes = {"p1": RouteState(frozenset({"p1-eth1"}))}
    stops = {"rx2": {range(18): Stop("p1", "p2", **seen)}}
    assert explain(setting, counter_delta, stops) == {"rx2": [(cause, "p1", 18)]}


def test_a_stop_in_a_tunnel_that_was_not_understood_names_no_place():
    setting = setting_of("chain_a", "overlay", loss="1%")
    stops = {"rx2": {range(10): in_tunnel("p1", "p2", "LOSS")}}
    (finding,) = diagnose(setting, with_relays(setting.plan), stops, note="It compresses.")
    assert (finding.cause, finding.node) == ("unknown", "rx2")
    assert "at a place that is not known. It compresses" in finding.message


def test_a_kill_is_blamed_on_the_killed_and_not_on_its_full_queues():
    setting = setting_of("tree_e", "overlay", loss="1%")
    counter_delta = with_relays(setting.plan)
    counter_delta.counters["p5"]["UdpRcvbufErrors"] = 300
    stray = {range(100, 102): in_tunnel("p2", "p3", "LOSS")}
    at_killed = Stop("p5", "p6", tunnel=("p3", "p5"), was_in_tunnel=True)
    stops = {
        "rx6": stray | {range(501, 901): at_killed},
        "rx4": stray | {range(600, 607): in_tunnel("p3", "p4")},
    }
    assert explain(setting, counter_delta, stops, [event(0.5, "kill", "p5")]) == {
        "rx6": [("configured_loss", "p2", 2), ("event", "p5", 400)],
        "rx4": [("configured_loss", "p2", 2), ("unknown", "p3", 7)],
    }


def test_each_failure_has_its_own_outage_and_earlier_loss_is_not_laid_at_its_door():
    setting = setting_of("chain_b", pps=100)
    counter_delta = quiet_counters(setting.plan)
    counter_delta.down = {("p3", "p4")}
    events = [
        event(2, "link_down", link=("p2", "p1")),
        event(3, "link_up", link=("p2", "p1")),
        event(8, "link_down", link=("p3", "p4")),
    ]
    stops = {
        range(100, 105): on_link("p1", "p2"),
        range(201, 301): on_link("p1", "p2"),
        range(801, 1000): on_link("p3", "p4"),
    }
    assert explain(setting, counter_delta, {"rx4": stops}, events) == {
        "rx4": [("unknown", "p1", 5), ("link_down", "p1", 100), ("link_down", "p3", 199)]
    }


@pytest.mark.parametrize(
    ("unreached", "is_overdue", "lost", "cause"),
    [
        ({"rx6"}, False, 1000, "event"),
        ({"rx6"}, True, 700, "event"),
        ({"rx6"}, True, 1000, "unknown"),
        (set(), False, 700, "unknown"),
    ],
)
def test_an_earlier_restart_is_blamed_only_while_its_path_may_be_recovering(
    unreached, is_overdue, lost, cause
):
    changes = [event(1, "restart", "p5"), event(2, "restart", "p4")]
    earlier = EarlierChanges(changes, unreached, is_overdue)
    setting = replace(setting_of("tree_e", "overlay"), earlier_changes=earlier)
    stops = {"rx6": {range(lost): Stop("p3", "p5", tunnel=("p3", "p5"))}}
    (finding,) = diagnose(setting, with_relays(setting.plan), stops)
    assert (finding.cause, finding.node) == (cause, "p3")
    assert ("restart of p5" in finding.message) == (cause == "event")


def test_a_tunnel_that_went_down_is_named_or_else_the_change_that_took_it_down():
    setting = setting_of("tree_e", "overlay")
    counter_delta = with_relays(setting.plan)
    for name in ("p3", "p5"):
        counter_delta.relays[name].counters["changes"] = 2
    stops = {
        "rx4": {range(5): Stop("p3", "p4", tunnel=("p3", "p4"))},
        "rx6": {range(300): Stop("p3", "p5", tunnel=("p3", "p5"))},
    }
    found = explain(setting, counter_delta, stops)
    assert found == {"rx4": [("unknown", "p3", 5)], "rx6": [("no_route", "p3", 300)]}
    earlier = EarlierChanges([event(1, "link_up", link=("p5", "p3"))], set())
    after_change = explain(replace(setting, earlier_changes=earlier), counter_delta, stops)
    assert after_change == found | {"rx6": [("event", "p3", 300)]}
