"""The names of a trial's conditions."""

import pytest
from planted_links import CORE, backbone, by_heading, changed, found_in, trial, with_plans
from planting import run_of

from mcastlab.analysis.scenarios import scenarios
from mcastlab.report.tables.settings import conditions_grid
from mcastlab.results.conditions import LONGEST_NAME
from mcastlab.spec.event import TimedEvent


def names_of(*trials):
    return [scenario.conditions for scenario in found_in(*trials)]


def test_a_name_says_what_was_set():
    assert names_of(trial(), trial(delay_s=0.01, loss=0.02), trial(links=CORE[:1], loss=0.01)) == [
        "",
        "delay 10 ms, loss 2 %",
        "loss 1 % on p2→p1",
    ]
    assert names_of(backbone(0.03456)) == ["delay 1 ms to 34.6 ms"]


def test_long_names_keep_what_differs_and_the_table_has_the_rest():
    tests = [[], ["iperf3 tx rx7 --udp --bitrate 40M"], ["iperf3 tx rx7"]]
    trials = [changed(trial(rate_bps=1e8, queue=100), background=each) for each in tests]
    assert names_of(*trials) == [
        "no background",
        "beside iperf3 --udp --bitrate 40M",
        "beside iperf3",
    ]
    details = by_heading(conditions_grid({"": run_of(trials)}))["Detail"]
    assert details.count("100 Mbit/s on every link between routers") == 3
    assert "iperf3 tx rx7 --udp --bitrate 40M" in details


@pytest.mark.parametrize(
    "trials",
    [
        [backbone(0.002), backbone(0.003)],
        [trial(links=CORE[:3], loss=0.01), trial(links=CORE[3:6], loss=0.01)],
        [trial(loss=0.0100000001), trial(loss=0.01)],
        [changed(trial(), groups=count) for count in (1, 8)],
        [changed(trial(), interventions=["x" * 200 + end]) for end in "ab"],
        [changed(trial(), background=[f"iperf3 tx {name}"]) for name in ("rx1", "rx7")],
    ],
    ids=["delays", "links", "digits", "groups", "interventions", "background"],
)
def test_conditions_that_read_alike_share_no_name(trials):
    one, other = names_of(*trials)
    assert one != other
    assert max(len(one), len(other)) <= LONGEST_NAME


@pytest.mark.parametrize("count", [1, 20])
def test_schedules_that_differ_in_one_setting_are_not_pooled(count):
    def events(loss):
        event = TimedEvent(at_s=1, action="impair", nodes=["p1", "p2"], fields={"loss": loss})
        return {"events": [event] * count}

    found = scenarios({"": with_plans("native", {"a": events(0.01), "b": events(0.05)})})
    names = ["loss 1 % on p1-p2 at 1 s", "loss 5 % on p1-p2 at 1 s"]
    assert [each.conditions for each in found] == (
        names if count == 1 else ["20 events (A)", "20 events (B)"]
    )
