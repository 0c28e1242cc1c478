"""How the sender and the kernel's forwarding share the CPUs."""

import pytest

from mcastlab import load
from mcastlab.measure.stream.commands import TRIAL_PORT, Flow, Stream
from mcastlab.measure.stream.second_cpu import halfway
from mcastlab.plan import make_plan
from mcastlab.spec.traffic import Traffic


@pytest.mark.parametrize(
    ("name", "links"),
    [
        ("chain_c", [("p3", "p4")]),
        ("tree_e", [("p2", "p3")]),
        # Its sender sits in the middle, so no one link has half of the tree behind it.
        ("tree_d", [("p3", "p2"), ("p5", "p6")]),
    ],
)
def test_the_second_cpu_gets_half_of_the_work(name, links):
    plan = make_plan(load(name), "native")
    assert halfway(plan, "tx", plan.paths_from("tx")) == links


@pytest.mark.parametrize(("pps", "spin"), [(2000, "--spin=25us"), (20_000, "--spin=0us")])
def test_a_fast_sender_does_not_spin(pps, spin):
    stream = Stream(make_plan(load("chain_a"), "native"), Flow("tx", "224.1.2.3"), TRIAL_PORT)
    assert spin in stream.sender(Traffic(512, pps, 100), 255, 1)
