"""Variants: how they are declared, named, paired and compared."""

import json
from pathlib import Path

import pandas
import pytest
from browsing import show
from helpers import cli
from planting import TEMPLATE, made_up, run_of

from mcastlab import InputError, Lab, Results, Study, load
from mcastlab.analysis.differences import compare
from mcastlab.analysis.scenarios import scenarios
from mcastlab.experiment.studies import expand
from mcastlab.forwarders.planning import plan_variant, with_run_options
from mcastlab.report.figures.charts import looks_for
from mcastlab.report.recording import open_recorder
from mcastlab.report.text.conclusions import conclusions
from mcastlab.results.folder import RunFolder
from mcastlab.spec.variant import Variant, parse_variants


def recorded(*trials, folder=None):
    """Each trial comes with the name of its variant and the overlay's settings."""
    recorder = open_recorder(TEMPLATE.environment, folder and RunFolder.claim(Path(folder)))
    for trial, name, settings in trials:
        plan = Lab("tree_e", trial.mode, **settings).plan
        trial.id, trial.variant = recorder.next_id(), name or trial.mode
        trial.plan = recorder.add_plan(plan, name)
        recorder.add_trial(trial)
    return recorder.results


def native(name=None, latency=50.0, forwarder="smcroute"):
    trial = made_up("native", 64, 1000, latency=latency)
    trial.forwarder = forwarder
    return trial, name, {}


def overlay(name=None, latency=100.0, **settings):
    return made_up("overlay", 64, 1000, latency=latency), name, settings


def latency_sentences(results):
    return [text.partition(" µs")[0] for text in conclusions(results) if "changed median" in text]


def test_a_variant_is_read_with_its_types_and_wins_over_the_runs_options():
    variant = Variant.parse("wide v6: overlay, tree=measured,fanout=8,auth=No,group=ff0e::1")
    assert (variant.name, variant.mode) == ("wide v6", "overlay")
    plan = plan_variant(with_run_options(variant, {"fanout": 2, "tunnel": "tcp"}), load("chain_a"))
    assert (plan.overlay.tree, plan.overlay.fanout, plan.groups[0]) == ("measured", 8, "ff0e::1")
    assert (plan.options["auth"], plan.options["tunnel"]) == (False, "tcp")


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["overlay"], "NAME:MODE"),
        (["a:overlay,tcp"], "NAME:MODE"),
        (["a:ovelay"], "the mode of a"),
        (["../a:native"], "cannot name a variant"),
        (["=1+1:native"], "cannot name a variant"),
        (["a:overlay,tunel=tcp"], "Did you mean tunnel"),
        (["a:native,tunnel=tcp"], "is for overlay mode"),
        (["a:overlay,router=pimd"], "is for native mode"),
        (["a:overlay,impairer=netem"], "Use --impairer"),
        (["a:overlay,auth=maybe"], "auth takes true or false"),
        (["a:overlay,fanout=many"], "whole number"),
        (["a:overlay,tunnel=tcp,tunnel=udp"], "twice"),
        (["a:native", "A:overlay"], "two variants are named"),
    ],
)
def test_a_bad_variant_is_refused_with_its_cause(texts, cause):
    with pytest.raises(InputError, match=cause):
        [plan_variant(variant, load("chain_a")) for variant in parse_variants(texts)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "native", "forwarder": "tinc"}, "the forwarder in native mode"),
        ({"mode": "overlay", "router": "tinc"}, "router must be one of"),
        ({"mode": "overlay", "forwarder": "tinc", "tree": "measured"}, "does not choose"),
        ({"variant": "a/b"}, "cannot name a variant"),
    ],
)
def test_a_lab_refuses_what_its_forwarder_or_name_cannot_be(options, cause):
    with pytest.raises(InputError, match=cause):
        Lab("chain_a", **options)


def test_each_variant_has_its_plan():
    flags = ["--variant", "ip:native", "--variant", "tcp:overlay,tunnel=tcp", "--no-auth"]
    plans = json.loads(cli("plan", "chain_a", "--json", *flags).stdout)["plans"]
    assert list(plans) == ["ip", "tcp"]
    assert (plans["tcp"]["options"]["tunnel"], plans["tcp"]["options"]["auth"]) == ("tcp", False)
    done = cli("plan", "chain_a", "--mode", "native", *flags)
    assert (done.returncode, "--mode cannot go with it" in done.stderr) == (2, True)


def test_a_study_crosses_its_variants_and_knows_them_by_name():
    def study(*names, **more):
        variants = {name: {"mode": "overlay"} for name in names}
        return expand(Study("s", topologies="chain_a", variants=variants, repeats=2, **more))

    cells = [cell.key for batch in study("a", "b").batches for cell in batch.cells]
    assert len(set(cells)) == len(cells) == 2 * 2 * 3
    assert study("a", "b").digest != study("a", "c").digest
    with pytest.raises(InputError, match="leave modes and routers out"):
        study("a", modes=["unicast"])


def test_tunnels_of_two_kinds_are_no_repeats_of_each_other():
    trials = native(), overlay(latency=100.0), overlay(latency=300.0, tunnel="tcp")
    recorded(*trials, folder="run")
    names = ["native", "overlay over UDP", "overlay over TCP"]
    assert list(pandas.read_csv("run/summary.csv").variant.unique()) == names
    # As a release stored it.
    old = json.loads(Path("run/results.json").read_text())
    for trial in old["trials"]:
        del trial["variant"]
    Path("old.json").write_text(json.dumps(old))
    for results in map(Results.read, ("run", "old.json")):
        assert [(trial.variant, trial.repeat) for trial in results.trials] == [
            (name, 0) for name in names
        ]
        assert latency_sentences(results) == [
            f"Against native, {name} changed median latency by {extra}"
            for name, extra in zip(names[1:], ("+50", "+250"), strict=True)
        ]


@pytest.mark.parametrize("is_miscounted", [False, True])
def test_every_router_is_compared(is_miscounted):
    results = recorded(native(), native(latency=60.0, forwarder="pimd"), overlay())
    assert [trial.repeat for trial in results.trials] == [0, 0, 0]
    # A release stored the second router's trial as a repeat of the first's.
    results.trials[1].repeat = int(is_miscounted)
    assert [(text.split(" changed")[0], text[-3:]) for text in latency_sentences(results)] == [
        ("Against native by pimd, native by smcroute", "-10"),
        ("Against native by pimd, overlay", "+40"),
        ("Against native by smcroute, overlay", "+50"),
    ]


def test_the_first_named_variant_is_the_baseline_whatever_its_mode():
    results = recorded(overlay("one"), native("ip"), overlay("two", latency=110.0))
    assert list(scenarios({"": results})[0].variants) == ["one", "ip", "two"]
    assert latency_sentences(results) == [
        "Against one, ip changed median latency by -50",
        "Against one, two changed median latency by +10",
    ]


def test_variants_under_other_conditions_are_said_not_to_be_compared():
    trials = native("ip"), overlay("fast")
    trials[1][0].intended_pps = 2000
    assert "so the two are not compared" in conclusions(recorded(*trials))[1]


def test_runs_differ_in_stress_stretch_cpu_and_control_traffic():
    def run(name, fanout):
        entry = trial, _, _ = overlay(name, tree="measured", fanout=fanout)
        trial.cpu.per_packet_us = 10.0 * fanout
        trial.overlay.control_bps, trial.overlay.control_datagrams = 8000.0 * fanout, 100 * fanout
        for receiver in trial.receivers:
            receiver.link_stress, receiver.delay_stretch = fanout, 4 / fanout
        return recorded(entry)

    runs = {"A": run("narrow", 1), "B": run("wide", 4)}
    comparison = compare(scenarios(runs), runs)
    assert {
        difference.metric.name for difference in comparison.differences if difference.is_flagged
    } == {
        "link_stress",
        "delay_stretch",
        "cpu_per_packet_us",
        "control_bps",
    }
    assert {difference.variants for difference in comparison.differences} == {("narrow", "wide")}
    assert not comparison.left_out


def test_a_comparison_says_what_it_left_out(browser):
    run_of([made_up("native", 64, 1000), made_up("overlay", 64, 1000)], "A")
    run_of([made_up("native", 64, 1000, valid=False)], "B")
    assert cli("report", "A", "B", "--out", "both").returncode == 0
    reasons = [item.text for item in show(browser, "both/report.html")(".left-out li")]
    assert "Loss (%) is not valid in B (4 times)." in reasons
    assert "A: overlay has no counterpart with the same topology and traffic." in reasons


def test_many_variants_all_look_different():
    assert len(set(looks_for(map(str, range(30))).values())) == 30
