"""From made-up counters and events to findings that add up to each receiver's loss."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from settings import quiet_counters, setting_of

from mcastlab.backends.impairers.base import Drops
from mcastlab.forwarders.base import RelayState, RouteState
from mcastlab.measure.diagnosis.events import EarlierChanges
from mcastlab.measure.diagnosis.suspects import Gap, Shortfall, Suspect, share_out
from mcastlab.results import Event


def explain(setting, counter_delta, lost, events=(), **known):
    """Each receiver's findings, as (cause, node, packets)."""
    shortfalls = [
        Shortfall(setting.paths[name], 1000, count, **known) for name, count in lost.items()
    ]
    findings = setting.explain(counter_delta, shortfalls, events)
    found = {
        name: [
            (finding.cause, finding.node, finding.packets)
            for finding in findings
            if name in finding.receivers
        ]
        for name in lost
    }
    assert {name: sum(entry[2] for entry in each) for name, each in found.items()} == lost
    return found


def relays(plan, **counters):
    everyone = frozenset(plan.parents())
    return {
        name: RelayState(
            parent, everyone, True, frozenset(plan.groups), Counter(counters), Counter()
        )
        for name, parent in plan.parents().items()
    }


def event(at_s, kind, node=None, link=None):
    return Event(at_s=at_s, kind=kind, node=node, link=link, message="")


@given(st.integers(0, 500), st.lists(st.tuples(st.integers(1, 300), st.floats(0.1, 300))))
def test_shares_keep_their_bounds_and_leave_only_what_no_suspect_can_take(lost, counts):
    shares = share_out(lost, [Suspect("", "", None, "", *count) for count in counts])
    assert all(0 <= share <= most for share, (most, _) in zip(shares, counts, strict=True))
    assert sum(shares) == min(lost, sum(most for most, _ in counts))


def test_exact_counters_give_exact_findings_that_receivers_share():
    setting = setting_of("tree_e", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p3", "p5"): Drops(lost=40), ("p5", "p7"): Drops(overflowed=5)}
    assert explain(setting, counter_delta, {"rx1": 0, "rx6": 40, "rx7": 45}) == {
        "rx1": [],
        "rx6": [("configured_loss", "p3", 40)],
        "rx7": [("configured_loss", "p3", 40), ("queue_overflow", "p5", 5)],
    }


def test_even_one_packet_that_no_counter_explains_is_shown():
    setting = setting_of("chain_a", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(lost=99)}
    for node, port, packets in (("tx", 0, 1000), ("p1", 1, 901), ("p2", 1, 900)):
        counter_delta.counters[node][f"{node}-eth{port}/tx_packets"] = packets
    assert explain(setting, counter_delta, {"rx2": 100}) == {
        "rx2": [("configured_loss", "p1", 99), ("unknown", "p2", 1)]
    }


def test_fragments_are_not_called_packets():
    setting = setting_of("chain_b", payload=6000, loss="5%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(lost=300), ("p2", "p3"): Drops(lost=100)}
    assert explain(setting, counter_delta, {"rx4": 320}) == {
        "rx4": [("configured_loss", "p1", 240), ("configured_loss", "p2", 80)]
    }


def test_the_copies_of_other_receivers_explain_nothing():
    setting = setting_of("tree_e", "unicast", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p2", "p3"): Drops(lost=300)}
    found = explain(setting, counter_delta, {"rx4": 110, "rx6": 280})
    assert found["rx4"] == [("configured_loss", "p2", 110)]
    assert [cause for cause, _, _ in found["rx6"]] == ["configured_loss", "unknown"]


@pytest.mark.parametrize(("datagrams", "causes"), [(1000, 2), (250, 1)])
def test_a_lost_datagram_explains_several_packets_only_if_any_were_packed(datagrams, causes):
    setting = setting_of("chain_a", "overlay", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.relays = relays(setting.plan, packets=1000, datagrams=datagrams)
    counter_delta.drops = {("p1", "p2"): Drops(lost=10)}
    assert len(explain(setting, counter_delta, {"rx2": 47})["rx2"]) == causes


def test_a_missing_route_takes_what_the_links_before_it_left():
    setting = setting_of("chain_b", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.drops = {("p1", "p2"): Drops(lost=10), ("p3", "p4"): Drops(lost=1)}
    counter_delta.routes = {"p2": RouteState(), "p3": RouteState()}
    assert explain(setting, counter_delta, {"rx4": 1000}) == {
        "rx4": [("configured_loss", "p1", 10), ("no_route", "p2", 990)]
    }


@pytest.mark.parametrize(("lost", "cause"), [(18, "no_route"), (1000, "ttl")])
def test_a_branch_that_was_pruned_for_a_while_is_not_blamed_on_the_ttl(lost, cause):
    setting = setting_of("chain_a")
    counter_delta = quiet_counters(setting.plan)
    route = RouteState(frozenset({"p1-eth1"}), matched=1000, forwarded={"p1-eth1": 1000 - lost})
    counter_delta.routes = {"p1": route}
    assert explain(setting, counter_delta, {"rx2": lost}) == {"rx2": [(cause, "p1", lost)]}


def test_a_kill_is_blamed_on_the_killed_and_not_on_its_full_queues():
    setting = setting_of("tree_e", "overlay", loss="1%")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.relays = relays(setting.plan)
    counter_delta.counters["p5"]["tap0/tx_dropped"] = 300
    counter_delta.drops = {("p2", "p3"): Drops(lost=2)}
    kill, stray = [event(0.5, "kill", "p5")], Gap(0.1, 0.102, 2)
    assert explain(
        setting, counter_delta, {"rx6": 402}, kill, gaps=[stray, Gap(0.501, 0.9, 400)]
    ) == {"rx6": [("event", "p5", 400), ("configured_loss", "p2", 2)]}
    found = explain(setting, counter_delta, {"rx4": 9}, kill, gaps=[stray, Gap(0.6, 0.607, 7)])
    assert [cause for cause, _, _ in found["rx4"]] == ["configured_loss", "unknown"]


def test_each_failure_has_its_own_outage_and_earlier_loss_is_not_laid_at_its_door():
    setting = setting_of("chain_b")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.down = {("p3", "p4")}
    events = [
        event(2, "link_down", link=("p2", "p1")),
        event(3, "link_up", link=("p2", "p1")),
        event(8, "link_down", link=("p3", "p4")),
    ]
    gaps = [Gap(1, 1.05, 5), Gap(2.01, 3.01, 100), Gap(8.01, 10, 199)]
    assert explain(setting, counter_delta, {"rx4": 304}, events, gaps=gaps) == {
        "rx4": [("link_down", "p1", 100), ("link_down", "p3", 199), ("unknown", "rx4", 5)]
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
    counter_delta = quiet_counters(setting.plan)
    counter_delta.relays = relays(setting.plan)
    ((found, node, _),) = explain(setting, counter_delta, {"rx6": lost})["rx6"]
    assert (found, node == "p5") == (cause, cause == "event")


def test_a_tunnel_that_went_down_is_named_or_else_the_change_that_took_it_down():
    setting = setting_of("tree_e", "overlay")
    counter_delta = quiet_counters(setting.plan)
    counter_delta.relays = relays(setting.plan)
    for name in ("p3", "p5"):
        counter_delta.relays[name].counters["changes"] = 2
    found = explain(setting, counter_delta, {"rx4": 5, "rx6": 300})
    assert (found["rx6"], found["rx4"][0][0]) == ([("no_route", "p5", 300)], "unknown")
    earlier = EarlierChanges([event(1, "link_up", link=("p5", "p3"))], set())
    assert explain(replace(setting, earlier_changes=earlier), counter_delta, {"rx6": 300}) == {
        "rx6": [("event", "p3", 300)]
    }
