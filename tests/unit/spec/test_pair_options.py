"""The options of tests between nodes."""

from pathlib import Path

import pytest
from helpers import cli

from mcastlab import InputError, load
from mcastlab.measure.pairs import iperf3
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


def iperf3_output(*, target=0, read=1000, user=0, system=0, **start):
    """What iperf3 says of a TCP test of 1 s, whose sender wrote 1000 bytes."""
    start = {"protocol": "TCP", "num_streams": 1, "reverse": 0, "bytes": 0, "blocks": 0} | start
    sums = {"sum_sent": 1000, "sum_received": read}
    end = {
        name: {"bytes": total, "seconds": 1, "bits_per_second": 8 * total}
        for name, total in sums.items()
    }
    load = {"host_total": user + system, "host_system": system, "remote_total": 1}
    return {
        "start": {"test_start": start, "target_bitrate": target},
        "end": end | {"cpu_utilization_percent": load},
    }


@pytest.mark.parametrize(
    ("target", "cpu_share", "has_kept"), [(0, 1, False), (8000, 0.05, True), (16_000, 0.05, False)]
)
def test_spinning_to_keep_a_rate_is_not_taken_for_work(target, cpu_share, has_kept):
    output = iperf3_output(target=target, user=95, system=5)
    assert iperf3.trial_fields(output, None)["cpu_share"] == cpu_share
    assert iperf3.has_kept_its_rate(output) == has_kept


@pytest.mark.parametrize(("read", "codes"), [(1000, []), (100, ["cut_short"])])
def test_a_transfer_that_iperf3_did_not_see_to_its_end_is_marked(read, codes):
    fields = iperf3.trial_fields(iperf3_output(bytes=1000, read=read), None)
    assert [warning["code"] for warning in fields["warnings"]] == codes
