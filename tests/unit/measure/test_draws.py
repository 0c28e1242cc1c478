"""Each repeat draws its own churn and channel changes, and its variants share them."""

import random

import pytest

from mcastlab import InputError, Study, load
from mcastlab.experiment.studies import expand
from mcastlab.plan import Plan, make_plan
from mcastlab.plan.events import drawn_events
from mcastlab.plan.workload import check_traffic, default_duration
from mcastlab.spec.traffic import Traffic

GROUPS = ["239.1.1.1", "239.1.1.2"]


def churn(net, seed=0):
    net.churn(present="1s", absent="1s", until="9s", seed=seed)


def zapping(net, seed=0):
    net.groups = GROUPS
    net.change_channels(groups=GROUPS, every="1s", changes=8, seed=seed)


def planned(declare, **keywords):
    declare(net := load("tree_e"), **keywords)
    net.at("500ms", "impair", "p1", "p2", delay="1ms")
    return make_plan(net)


@pytest.mark.parametrize("declare", [churn, zapping])
def test_draws_differ_and_each_follows_from_the_seed_and_the_stored_plan(declare):
    plan = planned(declare)
    stored, reseeded = Plan.model_validate_json(plan.model_dump_json()), planned(declare, seed=1)
    draws = {name: drawn_events(plan, name) for name in "0123"}
    assert draws["0"] == plan.events
    assert len({repr(events) for events in draws.values()}) == 4
    for name, events in draws.items():
        assert drawn_events(stored, name) == events != drawn_events(reseeded, name)
        assert [event.at_s for event in events if event.action == "impair"] == [0.5]
        assert events == sorted(events, key=lambda event: event.at_s)
        assert events[-1].at_s <= plan.schedules[0].until_s


def test_the_first_draw_takes_each_nodes_stays_from_the_seed_and_its_name():
    first = next(event for event in planned(churn, seed=7).events if event.nodes == ["rx4"])
    assert first.at_s == round(random.Random("7 rx4").expovariate(1), 3)


def test_variants_share_a_draw_which_no_other_case_or_repeat_has_however_the_study_is_run():
    def draws(repeats, done=(), seed=1):
        rows = [{"pps": pps, "duration": "10s"} for pps in (100, 200)]
        churn(study := Study("s", topologies=["chain_a", "tree_e"], traffic=rows, repeats=repeats))
        batches = expand(study).still_to_run(done, seed)
        return {cell.key: cell.draw for batch in batches for cell in batch.cells}

    whole = draws(3)
    native = {key: draw for key, draw in whole.items() if "native" in key}
    assert len(set(native.values())) == len(native) == 2 * 2 * 3
    assert all(whole[key.replace("native", "overlay")] == draw for key, draw in native.items())
    begun = draws(1)
    assert begun | draws(3, done=begun, seed=2) == whole


def test_a_trial_lasts_until_the_last_event_of_any_draw():
    assert Traffic.of(duration=default_duration(planned(churn))).duration_s == 14
    check_traffic(Traffic.of(duration="9s"), planned(churn))
    with pytest.raises(InputError, match="churn by leave, which may go on until 9 s"):
        check_traffic(Traffic.of(duration="8.99s"), planned(churn))
    with pytest.raises(InputError, match=r"channel changes, which may go on until 8\.25 s"):
        check_traffic(Traffic.of(duration="8.2s"), planned(zapping))


def test_a_schedule_is_checked_though_its_first_draw_is_empty():
    rare = {"present": "1h", "absent": "1s", "until": "1s"}
    (net := load("tree_e")).churn("rx1", by="crash", **rare)
    assert (make_plan(net).events, make_plan(net).has_events) == ([], True)
    net.churn("p1", **rare)
    net.at("1s", "link_down", "p1", "rx1")
    with pytest.raises(InputError, match=r"(?s)p1 is no receiver.*no other event"):
        make_plan(net)


def test_a_later_draw_leaves_out_an_event_that_finds_its_node_crashed():
    (net := load("tree_e")).churn("rx1", present="5s", absent="1h", until="2s", by="crash")
    net.at("3s", "leave", "rx1")
    plan = make_plan(net)
    actions = {tuple(each.action for each in drawn_events(plan, str(n))) for n in range(30)}
    assert actions == {("leave",), ("crash",)}
