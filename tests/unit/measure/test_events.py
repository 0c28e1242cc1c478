"""Checking timed events, and working out outages from records."""

import pytest
from helpers import with_events
from settings import receiver_with

from mcastlab import InputError
from mcastlab.measure.evaluate.outages import OutageAnalysis
from mcastlab.measure.stream.records import PacketRecord
from mcastlab.plan import make_plan
from mcastlab.results import Event


@pytest.mark.parametrize(
    ("events", "arrived", "is_cut_off"),
    [
        ({"link_down": 0.985}, range(99), True),
        ({"link_down": 0.985}, [*range(98), 99], False),
        ({"link_down": 0.2}, [*range(20), *range(40, 99)], False),
        ({"link_down": 0.5, "leave": 0.6}, range(50), True),
        ({"leave": 0.5, "link_down": 0.9}, range(48), False),
    ],
)
def test_a_receiver_is_cut_off_if_nothing_came_after_a_failure(events, arrived, is_cut_off):
    happened = [
        Event(at_s=at_s, kind=kind, node="rx" if kind == "leave" else None, message=kind)
        for kind, at_s in events.items()
    ]
    records = [PacketRecord(seq, seq * 10**7, seq * 10**7 + 1000, 64) for seq in arrived]
    OutageAnalysis(0, 100, happened).account(receiver := receiver_with(records), records)
    assert receiver.is_cut_off == is_cut_off


def test_outages_are_exact():
    lost = {10, 11, *range(30, 60), *range(95, 100)}
    records = [
        PacketRecord(seq, seq * 10**7, seq * 10**7 + 2 * 10**6, 32)
        for seq in range(100)
        if seq not in lost
    ]
    events = [
        Event(at_s=at, kind=kind, message="")
        for at, kind in ((0.295, "link_down"), (0.55, "link_up"))
    ]
    OutageAnalysis(0, 100, events).account(receiver := receiver_with(records), records)
    assert [tuple(dict(outage).values()) for outage in receiver.outages] == [
        (0.3, 0.3, 30, 0.052),
        (0.95, 0.05, 5, None),
    ]
    assert (receiver.outage_s, receiver.longest_outage_s, receiver.repair_s) == (0.35, 0.3, 0.052)


def test_all_that_is_wrong_with_events_is_told_at_once():
    net = with_events(
        "chain_a",
        (1, "kill", "p1"),
        ("1s", "explode", "p1"),
        ("1s", "link_down", "p1"),
        ("1s", "link_down", "tx", "p2"),
        ("1s", "leave", "p1"),
        ("1s", "restart", "p2"),
        ("1s", "impair", "p1", "p2"),
    )
    with pytest.raises(InputError) as caught:
        make_plan(net)
    assert len(caught.value.problems) == 7


def test_a_receiver_that_never_was_a_member_is_owed_nothing():
    leave = Event(at_s=0, kind="leave", node="rx", message="")
    OutageAnalysis(0, 100, [leave]).account(receiver := receiver_with([]), [])
    assert (receiver.sent, receiver.lost, receiver.outage_s) == (0, 0, 0)
    assert (receiver.name, receiver.longest_outage_s) == ("rx", None)
