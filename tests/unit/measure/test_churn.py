"""Models of many events, and what is made of their records: crashes, channel changes and feeds."""

from itertools import pairwise
from statistics import fmean

import pytest
from settings import receiver_with

from mcastlab import InputError, load
from mcastlab.measure.evaluate.outages import OutageAnalysis, latest_departures_s
from mcastlab.measure.stream import channels
from mcastlab.measure.stream.feeds import Delivery
from mcastlab.measure.stream.records import PacketRecord
from mcastlab.plan import make_plan
from mcastlab.plan.events import groups_left
from mcastlab.results import Event, Spread

GROUPS = ["239.1.1.1", "239.1.1.2", "239.1.1.3"]


def churned(seed, by="leave"):
    net = load("tree_e")
    net.churn(present="300ms", absent="100ms", until="200s", by=by, seed=seed)
    return make_plan(net).events


def test_churn_makes_thousands_of_events_with_the_stays_that_were_asked_for():
    events = churned(1)
    assert 3600 < len(events) < 4400
    assert events == churned(1) != churned(2)
    assert [event.at_s for event in churned(1, "crash")] == [event.at_s for event in events]
    own = [event for event in events if event.nodes == ["rx4"]]
    stays = [later.at_s - earlier.at_s for earlier, later in pairwise(own)]
    assert [event.action for event in own[:3]] == ["leave", "join", "leave"]
    assert (fmean(stays[::2]), fmean(stays[1::2])) == pytest.approx((0.1, 0.3), rel=0.25)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda net: net.churn(present="1ms", absent="1ms", until="1h"),
            "past the limit of 20,000",
        ),
        (
            lambda net: net.churn(present="0s", absent="1s", until="9s"),
            "present must be at least 1ms",
        ),
        (
            lambda net: net.churn("p1", present="1s", absent="1s", until="99s"),
            "churn: p1 is no receiver",
        ),
        (lambda net: net.at("1s", "crash", "p1"), "only a receiver or a plain host can crash"),
        (
            lambda net: [net.at("1s", act, "rx1") for act in ("crash", "leave")],
            "needs a restart first",
        ),
        (
            lambda net: (net.at("1s", "crash", "rx1"), net.at("2s", "link_up", "p1", "rx1")),
            "no other event",
        ),
        (lambda net: net.at("1s", "join", "rx1", group="239.9.9.9"), "which tree_e does not route"),
        (
            lambda net: net.change_channels(groups=GROUPS[:1], every="1s", changes=3),
            "two or more groups",
        ),
    ],
)
def test_bad_schedules_are_named(change, message):
    change(net := load("tree_e"))
    with pytest.raises(InputError, match=message):
        make_plan(net)


def happened(*events):
    return [Event(at_s=at_s, kind=kind, node=node, message="") for at_s, kind, node in events]


def test_a_crashed_host_is_owed_nothing_until_it_has_joined_again():
    events = happened((0.2, "crash", "rx"), (0.5, "restart", "rx"), (0.595, "join", "rx"))
    owed = OutageAnalysis(0, 100, events).owed("rx", receiver_with([]))
    assert owed == [True] * 20 + [False] * 40 + [True] * 40
    assert not any(OutageAnalysis(0, 100, events[:1], absent={"rx"}).owed("rx", receiver_with([])))


@pytest.mark.parametrize("heard_by_others", [range(100), range(10)])
def test_what_a_late_sender_sent_after_a_leave_is_not_owed(heard_by_others):
    # The packets due from 0.15 s on were held up until 0.25 s.
    left_ns = [(25 if 15 <= seq < 25 else seq) * 10**7 for seq in range(100)]
    records = {
        name: [PacketRecord(seq, left_ns[seq], left_ns[seq], 32) for seq in heard]
        for name, heard in (("rx", range(15)), ("other", heard_by_others))
    }
    departures_s = latest_departures_s(records, 0, 100, 100, most_late_s=0.1)
    analysis = OutageAnalysis(0, 100, happened((0.2, "leave", "rx")), departures_s=departures_s)
    assert analysis.owed("rx", receiver_with([])) == [True] * 15 + [False] * 85


def test_what_the_sender_stamped_before_a_leave_and_sent_after_it_is_not_owed():
    came_ns = [(25 if 17 <= seq < 25 else seq) * 10**7 for seq in range(100)]
    stamped_ns = [(25 if 20 <= seq < 25 else seq) * 10**7 for seq in range(100)]
    records = {
        name: [PacketRecord(seq, stamped_ns[seq], came_ns[seq], 32) for seq in heard]
        for name, heard in (("rx", range(17)), ("other", range(100)))
    }
    departures_s = latest_departures_s(records, 0, 100, 100, most_late_s=0.05)
    analysis = OutageAnalysis(0, 100, happened((0.2, "leave", "rx")), departures_s=departures_s)
    assert analysis.owed("rx", receiver_with([])) == [True] * 17 + [False] * 83


def test_repair_is_not_counted_from_what_other_hosts_do():
    events = happened((0.1, "kill", "p1"), (0.3, "leave", "other"), (0.35, "crash", "third"))
    records = [
        PacketRecord(seq, seq * 10**7, seq * 10**7, 32) for seq in (*range(10), *range(40, 100))
    ]
    OutageAnalysis(0, 100, events).account(receiver := receiver_with(records), records)
    assert receiver.repair_s == pytest.approx(0.3)


def test_a_channel_change_runs_from_its_join_to_its_own_first_packet():
    net = load("chain_a")
    net.groups = GROUPS
    net.change_channels(groups=GROUPS, every="1s", changes=5)
    events = make_plan(net).events
    orders = [None, *(event for event in events if event.group == GROUPS[1])]
    times_ns = [0, 1_000_000_000, 2_000_000_000, 4_000_000_000, 5_000_000_000]
    records = [
        PacketRecord(0, 0, at_ns, 32) for at_ns in (1_030_000_000, 1_031_000_000, 5_000_000_001)
    ]
    left = groups_left(events, GROUPS[0])
    changes = list(channels.changes_to(GROUPS[1], left, orders, times_ns, records))
    assert [(change.left, change.time_ms) for change in changes] == [
        (GROUPS[0], 30),
        (GROUPS[0], None),
    ]
    summary = channels.summarise(changes)
    assert (summary.time_ms.count, summary.failed, len(left)) == (1, 1, 5)


def test_a_feed_has_lost_what_was_owed_and_came_late_or_never():
    records = [
        PacketRecord(0, 0, 5, 32),
        PacketRecord(0, 0, 9, 32),
        PacketRecord(2, 0, 2 * 10**9, 32),
    ]
    delivery = Delivery.of(receiver_with([]), records, [True, True, True, False])
    assert (delivery.lost, delivery.latency_ns) == ({1, 2}, {0: 5})


def test_a_spread_has_the_percentiles_of_rfc_2330():
    spread = Spread.of([-2, 7, 7, 4, 18, -5])
    assert (spread.min, spread.p50, spread.p90, spread.max, Spread.of([])) == (-5, 4, 18, 18, None)
