"""One verdict for commands, JUnit and assertions: only a figure that was measured meets a threshold."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pandas
import pytest
from helpers import FROZEN, cli
from planting import TEMPLATE, made_up, summary_of

from mcastlab import InputError, Results
from mcastlab.measure.evaluate.idle_events import events_without_traffic
from mcastlab.measure.watching.silences import find_silences
from mcastlab.report.export.junit import junit_xml
from mcastlab.report.recording import open_recorder
from mcastlab.report.text.checks import final_checks, verdict_line
from mcastlab.results import (
    BenchmarkMetric,
    Bystander,
    ChannelChange,
    ChannelChanges,
    Event,
    Latency,
    Notice,
    Outage,
)
from mcastlab.results.parts import Bins
from mcastlab.spec.impairment import Impairment
from mcastlab.spec.thresholds import Thresholds
from mcastlab.testing import (
    assert_delivered,
    assert_latency,
    assert_loss,
    assert_outage,
    assert_unwanted,
)

# Each threshold, and the assertion that says the same.
ALIKE = {
    "loss": (Thresholds(max_loss=0.01), lambda trial: assert_loss(trial, at_most="1%")),
    "p99": (Thresholds(max_p99=1e6), lambda trial: assert_latency(trial, at_most="1s")),
    "outage": (Thresholds(max_outage=1), lambda trial: assert_outage(trial, at_most="1s")),
    "unwanted": (Thresholds(max_unwanted=0), assert_unwanted),
}


def trial_with(each=None, **fields):
    trial = made_up("native", 64, 1000)
    trial.bystanders, trial.duration_s, trial.sent = [], 10.0, 10_000
    for receiver in trial.receivers:
        receiver.longest_loss_period = receiver.longest_outage_s = receiver.unwanted = 0
        receiver.bins = Bins(sent=[100] * 3, received=[100] * 3)
    trial.receivers = [receiver.model_copy(update=each) for receiver in trial.receivers]
    return trial.model_copy(update=fields)


def recorded(trials, thresholds, error=None, earlier=None):
    recorder = open_recorder(TEMPLATE.environment, None, thresholds, earlier=earlier)
    recorder.results.plans = TEMPLATE.plans
    for trial in trials:
        recorder.add_trial(trial.model_copy(update={"id": recorder.next_id()}))
    recorder.finish(error)
    return recorder.results


def outcomes(results):
    return {check.outcome for check in results.checks}


def remark(code, subject=None):
    return [Notice(code=code, subject=subject, message="So it was.")]


def outage(start_s, duration_s, repair_s):
    one = Outage(start_s=start_s, duration_s=duration_s, lost=9, repair_s=repair_s)
    return {"outages": [one], "longest_outage_s": duration_s}


NOTHING_CAME = {"received": 0, "lost": 2, "sent": 2, "latency_us": Latency()}
SILENT_AT_THE_END = {"longest_loss_period": 100, "bins": Bins(sent=[99, 99], received=[99, 0])}


def failure(up_s, kind="link_down", **fields):
    down = Event(at_s=1.2, kind=kind, link=("a", "b"), message="down", **fields)
    end = "impair" if kind == "impair" else "link_up"
    return {
        "intended_pps": 0.5,
        "events": [down, Event(at_s=up_s, kind=end, link=("a", "b"), message="up")],
    }


CASES = [
    *((name, trial_with(), "met") for name in ALIKE),
    *(
        (name, trial_with(valid=False, warnings=remark("sender_short")), "not_valid")
        for name in ALIKE
    ),
    *(
        (name, trial_with(valid=False, warnings=remark("sender_link_down")), "not_measured")
        for name in ALIKE
    ),
    *(
        (name, trial_with(warnings=remark("silent_group", "239.9.9.9")), "not_measured")
        for name in ALIKE
    ),
    *((name, trial_with(warnings=remark("source_silent")), "met") for name in ALIKE),
    *((name, trial_with({"sent": 0}), "not_measured") for name in ("loss", "p99", "outage")),
    ("loss", trial_with({"lost": 101}), "missed"),
    ("loss", trial_with(timing_valid=False), "met"),
    ("p99", trial_with(timing_valid=False), "not_valid"),
    ("p99", trial_with(NOTHING_CAME), "not_measured"),
    ("outage", trial_with(NOTHING_CAME), "not_measured"),
    ("outage", trial_with(outage(1, 0.5, 0.5)), "met"),
    ("outage", trial_with(outage(1, 1.5, 1.5)), "missed"),
    ("outage", trial_with(outage(9.5, 0.5, None)), "not_measured"),
    ("outage", trial_with(SILENT_AT_THE_END), "not_measured"),
    ("outage", trial_with({"longest_loss_period": 2}, intended_pps=1), "met"),
    ("outage", trial_with({"longest_loss_period": 1}, **failure(4)), "not_measured"),
    ("outage", trial_with({"longest_loss_period": 1}, **failure(2.1)), "met"),
    (
        "outage",
        trial_with(
            {"longest_loss_period": 1}, **failure(4, "impair", impairment=Impairment(loss=1))
        ),
        "not_measured",
    ),
    (
        "outage",
        trial_with(
            {"longest_loss_period": 1}, **failure(4, "impair", impairment=Impairment(loss=0.1))
        ),
        "met",
    ),
    # It fell between two packets, and then it met some which all arrived.
    ("outage", trial_with(**failure(2.7)), "not_measured"),
    ("outage", trial_with(**failure(9)), "met"),
    ("outage", trial_with(outage(1, 0.5, 0.5) | {"is_cut_off": True}), "not_measured"),
    ("unwanted", trial_with({"unwanted": 1}), "missed"),
    ("unwanted", trial_with({"unwanted": None}), "not_measured"),
    ("unwanted", trial_with(bystanders=[Bystander(name="pc", unwanted=None)]), "not_measured"),
    ("unwanted", trial_with(bystanders=None), "not_measured"),
    ("unwanted", trial_with(warnings=remark("idle_receiver", "rx1")), "met"),
    ("loss", trial_with(warnings=remark("idle_receiver", "rx1")), "not_measured"),
]
VERDICTS = {"met": "passed", "not_valid": "inconclusive"}
IN_JUNIT = {"met": set(), "not_valid": {"error"}}


@pytest.mark.parametrize(("name", "trial", "outcome"), CASES)
def test_the_verdict_junit_and_the_assertion_agree(name, trial, outcome):
    thresholds, assertion = ALIKE[name]
    results = recorded([trial], thresholds)
    assert outcomes(results) - {"met"} == {outcome} - {"met"}
    assert results.verdict == VERDICTS.get(outcome, "failed")
    assert verdict_line(results).startswith(results.verdict.capitalize())
    cases = ElementTree.fromstring(junit_xml("t", results, None)).findall("*/testcase")
    faults = {part.tag for case in cases for part in case} - {"system-out"}
    assert faults == IN_JUNIT.get(outcome, {"failure"})
    assert len({case.get("name") for case in cases}) == len(cases) == 1 + len(results.checks)
    if outcome == "met":
        assertion(trial)
    else:
        with pytest.raises(AssertionError):
            assertion(trial)


def test_a_miss_outweighs_a_void_trial_and_only_a_whole_run_passes():
    limit, void = Thresholds(max_loss=0), trial_with(valid=False)
    assert recorded([void, trial_with({"lost": 1})], limit).verdict == "failed"
    assert recorded([void, trial_with()], limit).verdict == "inconclusive"
    for trials in ([], [trial_with()]):
        assert recorded(trials, limit, KeyboardInterrupt()).verdict == "inconclusive"
    assert recorded([trial_with({"lost": 1})], limit, KeyboardInterrupt()).verdict == "failed"
    assert recorded([void], None).verdict is None


def test_a_threshold_that_no_trial_has_a_figure_for_fails_by_name():
    results = recorded([trial_with()], Thresholds(max_loss=0, max_channel_change=1000))
    (check,) = (check for check in results.checks if check.outcome != "met")
    assert (results.verdict, check.trial, check.metric) == ("failed", None, "channel_change_ms")
    assert "channel_change_ms at the run" in junit_xml("t", results, None)
    assert recorded([], Thresholds(max_loss=0)).verdict == "failed"


def test_a_change_that_brought_no_packet_is_the_slowest():
    def changes(*times_ms):
        each = [
            ChannelChange(receiver="rx1", at_s=1, left="a", joined="b", time_ms=time_ms)
            for time_ms in times_ms
        ]
        trial = trial_with(channel_changes=ChannelChanges(time_ms=None, failed=0, changes=each))
        (check,) = recorded([trial], Thresholds(max_channel_change=100)).checks
        return check.value, check.outcome

    assert changes(5, 99, 7) == (99, "met")
    assert changes(101, 5) == (101, "missed")
    assert changes(None, 5, None, 7) == (None, "not_measured")


def test_trials_that_a_playbook_adds_leave_the_earlier_checks():
    first = recorded([trial_with({"lost": 1})], Thresholds(max_loss=0))
    both = recorded([trial_with({"lost": 1})], Thresholds(max_loss=0.5), earlier=first)
    found = {(check.trial, check.outcome) for check in both.checks}
    assert (found, both.verdict) == ({("0001", "missed"), ("0002", "met")}, "failed")


def test_junit_names_carry_the_flow():
    xml = junit_xml("t", recorded([trial_with()], Thresholds(max_loss=0)), None)
    assert 'name="trial 0001, tx to 224.1.2.3, 64 B at 1,000 packets/s: loss at rx1"' in xml


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"value": 1000}, "met"),
        ({"value": 1000, "at_least": True, "by_machine": True}, "met"),
        ({"value": 999}, "missed"),
        ({"value": 999, "at_least": True, "by_machine": True}, "not_valid"),
        ({"value": 999, "at_least": True}, "not_measured"),
        ({"value": None, "by_machine": True}, "not_valid"),
        ({"value": None}, "not_measured"),
    ],
)
def test_a_benchmark_is_inconclusive_only_where_the_machine_held_it_back(fields, outcome):
    stored = Results.read(FROZEN.with_name("format_1_bench")).benchmarks[0]
    metric = BenchmarkMetric(name="rate", subject="32 B", unit="packets/s", **fields)
    trial = stored.model_copy(update={"kind": "throughput", "metrics": [metric], "plan": "native"})
    assert outcomes(recorded([trial], Thresholds(min_pps=1000))) == {outcome}


def test_an_assertion_on_nothing_fails():
    trial = trial_with()
    trial.receiver("rx4").sent = 0
    assert_delivered(trial, ["rx1"])
    for assertion in (assert_delivered, assert_loss, assert_latency, assert_outage):
        with pytest.raises(AssertionError, match=r"rx4: .* not measured \(it was owed no packet"):
            assertion(trial)
        with pytest.raises(AssertionError, match="no trial has"):
            assertion([])
        with pytest.raises(InputError, match="no receiver is named"):
            assertion(trial, receivers=[])
    trial.events = [Event(at_s=0, kind="crash", node="rx4", message="rx4 crashed")]
    assert_delivered(trial)
    with pytest.raises(AssertionError, match="rx4"):
        assert_delivered(trial, ["rx1", "rx4"])


def test_a_least_outage_is_met_by_one_that_has_not_ended():
    assert_outage(trial_with(outage(9.5, 0.5, None)), at_least="400ms")
    with pytest.raises(AssertionError, match="only known to be at least 500 ms"):
        assert_outage(trial_with(outage(9.5, 0.5, None)), at_least="600ms")


def test_tables_and_thresholds_have_one_longest_outage_also_without_events():
    stored = json.loads((FROZEN / "results.json").read_text())
    trial = stored["trials"][0]
    trial |= {"valid": True, "intended_pps": 100}
    trial["receivers"][0] |= {"longest_loss_period": 7, "outages": None}
    Path("results.json").write_text(json.dumps(stored | {"trials": [trial]}))
    assert cli("report", ".").returncode == 0
    name = trial["receivers"][0]["name"]
    (trial,) = Results.read(".").trials
    row = summary_of(trial, TEMPLATE.plans[trial.plan]).iloc[0]
    (mean,) = pandas.read_csv("tables/means.csv").query(
        f"quantity == 'longest_outage_s' and receiver == '{name}'"
    )["mean"]
    check = recorded([trial], Thresholds(max_outage=1)).checks[0]
    assert float(row["longest_outage_s"]) == mean == check.value == 0.07


def test_a_run_from_before_verdicts_gets_that_of_its_checks():
    assert Results.read(FROZEN).verdict is None
    stored = json.loads((FROZEN / "results.json").read_text())
    check = {"trial": "0001", "receiver": "rx1", "metric": "loss", "limit": 0, "value": 0}
    for outcome, verdict in (VERDICTS | {"missed": "failed"}).items():
        stored["checks"] = [check | {"outcome": outcome, "message": "So."}]
        Path("results.json").write_text(json.dumps(stored))
        assert Results.read(".").verdict == verdict


def test_a_watch_from_before_verdicts_keeps_its_own_and_meets_no_new_threshold():
    stored = Results.read(FROZEN.with_name("format_1_watch"))
    assert (stored.verdict, len(stored.checks)) == ("passed", 4)
    again = final_checks(stored.trials, Thresholds(max_loss=1))
    assert [check.receiver for check in again if check.outcome != "met"] == ["the watch"]


@pytest.mark.parametrize(
    ("down_s", "up_s", "is_idle"),
    [
        (0, 0.9, True),
        (0, 1.1, False),
        (0, None, False),
        (2.1, 2.9, True),
        (2.1, 3.1, False),
        (4.1, None, True),
    ],
)
def test_a_failure_counts_only_if_it_met_traffic(down_s, up_s, is_idle):
    events = [Event(at_s=down_s, kind="link_down", link=("a", "b"), message="down")]
    events.append(Event(at_s=down_s + 0.01, kind="link_up", link=("a", "c"), message="another"))
    if up_s:
        events.append(Event(at_s=up_s, kind="link_up", link=("b", "a"), message="up"))
    assert any(events_without_traffic(events, (), "g", [(1, 2), (3, 4)])) == is_idle


def test_a_silence_is_long_beside_the_flows_own_pace():
    def silences(times_s, until_s=0):
        return [(each.start_s, each.duration_s) for each in find_silences(times_s, until_s)]

    steady = [number / 100 for number in range(101)]
    assert silences([*steady, *(3 + each for each in steady)], 4.5) == [(1, 2)]
    assert silences(steady, 10) == [(1, 9)]
    frames = [frame / 25 + packet * 1e-5 for frame in range(50) for packet in range(30)]
    assert silences(frames, 2) == silences(list(range(30)), 35) == silences([0]) == []


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run chain_a --test=tcp,tx,rx2 --max-outage=1s", "needs multicast"),
        ("run chain_a --test=udp,tx,rx2 --max-unwanted=0", "needs multicast"),
        ("run chain_a --test=stream,tx,rx2 --count=9 --max-p99=1s", "measures no latency"),
        ("run chain_a --test=iperf3,tx,rx2 --max-loss=1%", "only with --udp"),
        ("run failover --test=udp,tx,rx3 --max-loss=1%", "events do not run"),
        ("run chain_a --max-channel-change=1s", "leave one measured group"),
        ("run chain_a --app=tx:true --no-join --max-channel-change=1s", "leave one measured"),
        ("run iptv --app=headend:true --watch=239.1.0.1 --max-channel-change=1s", "leave one"),
        ("study s.yml --dry-run", "leave one measured group"),
        ("run failover --mode=unicast --max-loss=1%", "its kill would test nothing"),
        ("bench failover --max-p99=1s", "events do not run during a benchmark"),
        ("bench chain_a --max-pps=200 --min-pps=1000", "stops at --max-pps 200"),
        ("bench chain_a --mode=native --max-join-delay=1s", "smcroute does not"),
        ("bench chain_a --mode=unicast --max-loss=1%", "unicast has no groups"),
        ("bench chain_a --only=groups --max-p99=1s", "needs the benchmark latency"),
        ("bench chain_a --max-outage=1s", "is for run and study"),
    ],
)
def test_what_could_never_be_checked_is_refused_before_the_run(command, words):
    Path("s.yml").write_text("topologies: [chain_a]\nthresholds: {max_channel_change: 1s}\n")
    done = cli(*(word.replace(",", " ") for word in command.split()))
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert not Path("reports").exists()
