"""The options of tests between nodes."""

from pathlib import Path

import pytest
from helpers import cli

from mcastlab import InputError, load
from mcastlab.plan import make_plan
from mcastlab.plan.workload import check_pair_test
from mcastlab.spec import iperf3_options
from mcastlab.spec.pair_test import PairTest


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("tcp", "KIND CLIENT SERVER"),
        ("sctp tx rx2", "kind of test must be"),
        ("tcp tx rx22", "Did you mean rx2"),
        ("tcp tx rx2 --conections 2", "--conections"),
        ("udp tx rx2 --duration 5", "with its unit"),
        ("rtt tx rx2,p1", "one server"),
        ("http tx rx2 --size many", "--size"),
        ("tcp tx rx2 --help", "runs no test"),
    ],
)
def test_a_bad_test_is_refused_before_anything_is_built(test, words):
    done = cli("run", "chain_a", "--test", test)
    assert (done.returncode, words in done.stderr, Path("reports").exists()) == (2, True, False), (
        done.stderr
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--bidir", "one direction"),
        ("--bid", "one direction"),
        ("-uO2", "cannot --omit"),
        ("-Rc 10.0.0.9", "chooses their addresses"),
        ("-p 9", "chooses their addresses"),
        ("--logfile x", "reads iperf3's result"),
        ("--json-stream", "reads iperf3's result"),
        ("--gsro", "whose effect it knows"),
        ("--time 1 2", "neither a flag"),
    ],
)
def test_iperf3s_flags_are_refused_however_they_are_spelt(options, words):
    with pytest.raises(InputError, match=words):
        check_pair_test(PairTest.parse(f"iperf3 tx rx2 {options}"), make_plan(load("chain_a")))


def test_iperf3s_other_flags_are_passed_on():
    flags = iperf3_options.parse(["-uRb1M", "--par", "2", "--timestamps", "-i0.5"])
    assert iperf3_options.arguments(flags) == [
        *("--udp", "--reverse", "--bitrate=1M", "--parallel=2", "--interval=0.5")
    ]
