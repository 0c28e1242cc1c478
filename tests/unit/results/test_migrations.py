"""Runs in which every overlay's plan has mcastrelay's options, whoever ran it."""

import json
from pathlib import Path

import pytest
from helpers import ROOT, stored

from mcastlab import Lab, Results
from mcastlab.analysis import axes
from mcastlab.results.migrations import is_same_plan, plan_for_digest

FROZEN = ROOT / "tests/frozen/format_1"
NAMES = ("tunnel", "packing", "auth", "datapath", "recover_ms", "rendezvous")


def run_by(mode, forwarder, **overlay):
    run = stored(FROZEN)
    run["trials"] = [
        trial | {"forwarder": forwarder} for trial in run["trials"] if trial["mode"] == mode
    ]
    run["plans"]["overlay"]["overlay"] |= overlay
    Path("old.json").write_text(json.dumps(run))
    return Results.read("old.json")


@pytest.mark.parametrize(
    ("mode", "forwarder", "overlay", "values"),
    [
        ("overlay", "mcastrelay", {}, ["udp", True, True, "user", 0, None]),
        ("overlay", "mcastrelay", {"recover_s": 0.25}, ["udp", True, True, "user", 250, None]),
        ("overlay", "tinc", {"tunnel": "tcp"}, ["tcp", None, True, None, None, None]),
        ("overlay", "mine", {}, [None] * 6),
        ("native", "smcroute", {}, [None] * 6),
        ("native", "pimd", {}, [*[None] * 5, "p2"]),
    ],
)
def test_only_the_options_that_a_forwarder_obeyed_have_a_value(mode, forwarder, overlay, values):
    results = run_by(mode, forwarder, **overlay)
    Path("again.json").write_text(results.to_json())
    assert Results.read("again.json") == results
    plan = results.plans[mode]
    found = axes.values_of(results.trials[0], plan, axes.all_axes([plan]))
    assert [found[name] for name in NAMES] == values


@pytest.mark.parametrize(
    ("options", "overlay"),
    [
        ({}, {}),
        ({"recover": "250ms"}, {"recover_s": 0.25}),
        ({"datapath": "kernel"}, {"packing": False, "auth": False, "datapath": "kernel"}),
    ],
)
def test_todays_plan_has_the_labels_and_the_digest_of_the_stored_one(options, overlay):
    old = run_by("overlay", "mcastrelay", **overlay).plans["overlay"]
    new = Lab("tree_e", "overlay", **options).plan
    assert (old.options, old.option_labels) == (new.options, new.option_labels)
    first = {"tree": "fixed", "fanout": 4, "tunnel": "udp", "packing": True, "auth": True}
    assert json.dumps(first | overlay, separators=(",", ":")) in plan_for_digest(new)
    assert is_same_plan(new.model_copy(update={"overlay": old.overlay}), new)
    assert not is_same_plan(old, Lab("tree_e", "overlay", tunnel="tcp").plan)
