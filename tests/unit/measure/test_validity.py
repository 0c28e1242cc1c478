"""Which circumstances void a trial's counts, which its timings, and which are only remarks."""

import pytest
from helpers import FROZEN, warning_codes

from mcastlab import Results
from mcastlab.measure.evaluate.cost import SlowRoute
from mcastlab.measure.evaluate.validity import ValidityEvidence, judge
from mcastlab.report.text.conclusions import conclusions
from mcastlab.results import Clock, CpuLoad, Finding, Notice

RUN = Results.read(FROZEN)
SATURATED = {"saturated": True, "peak": 1.0}


def fresh(kind="multicast", causes=(), **cpu):
    trial = next(trial for trial in RUN.trials if trial.kind == kind).model_copy(deep=True)
    trial.warnings = []
    trial.cpu = CpuLoad(**{"cpus": 64, "mean": 0.1, "peak": 0.1, "saturated": False} | cpu)
    if kind == "multicast":
        trial.diagnosis = [
            Finding(cause=cause, node="p2", packets=5, message="") for cause in causes
        ]
    return trial


def verdict(trial, **circumstances):
    judge(trial, ValidityEvidence(**{"duration_s": 2} | circumstances))
    return trial.valid, trial.timing_valid, warning_codes(trial)


@pytest.mark.parametrize(
    "cause", ["configured_loss", "queue_overflow", "link_down", "event", "ttl"]
)
def test_loss_that_is_explained_stands_on_a_busy_machine(cause):
    trial = fresh(causes=[cause], **SATURATED)
    assert verdict(trial, backlog_drops=9) == (True, False, {"cpu_saturated"})


@pytest.mark.parametrize("cause", ["unknown", "relay_overflow", "late", "no_route"])
def test_any_other_loss_stands_only_on_an_idle_one(cause):
    causes = ["configured_loss", cause]
    assert verdict(fresh(causes=causes)) == (True, True, set())
    assert verdict(fresh(causes=causes, **SATURATED)) == (
        False,
        False,
        {"cpu_saturated", "loss_under_saturation"},
    )
    assert verdict(fresh(causes=causes), backlog_drops=1) == (False, True, {"kernel_backlog"})
    assert verdict(fresh(causes=causes), impairer_overruns=1) == (False, True, {"impairer_overrun"})


def test_a_daemon_that_fills_one_of_many_cpus_is_named():
    trial = fresh(causes=["relay_overflow"], busy_daemons=["p2/mcastrelay"])
    assert verdict(trial)[:2] == (False, False)
    assert all(
        "p2/mcastrelay needed all of one CPU" in warning.message for warning in trial.warnings
    )


@pytest.mark.parametrize(("cause", "is_starved"), [("relay_overflow", True), ("unknown", False)])
def test_a_short_wait_for_a_cpu_counts_only_at_a_relay_that_overflowed(cause, is_starved):
    trial = fresh(causes=[cause], daemon_wait_s={"p2/mcastrelay": 0.4})
    assert verdict(trial)[0] != is_starved


@pytest.mark.parametrize(("explicable", "is_valid"), [(7, True), (6, False)])
@pytest.mark.parametrize("kind", ["udp", "stream"])
def test_a_test_between_nodes_may_lose_what_its_impairers_dropped(kind, explicable, is_valid):
    trial = fresh(kind, **SATURATED)
    if kind == "udp":
        for receiver in trial.receivers:
            receiver.lost = 7
    else:
        trial.dropped = 7
    assert verdict(trial, explicable_loss=explicable)[0] == is_valid


def test_tcp_is_void_if_the_cpu_was_its_limit_but_not_if_it_kept_its_rate():
    def is_valid(cpu_share, **circumstances):
        trial = fresh("iperf3", daemon_cpu_s={"rx1/iperf3": 2.0})
        trial.protocol, trial.lost, trial.cpu_share = "tcp", None, cpu_share
        return verdict(trial, **circumstances)[0]

    assert [is_valid(0.1), is_valid(1), is_valid(1, has_kept_its_rate=True)] == [True, False, True]


@pytest.mark.parametrize("code", ["sender_short", "sender_stopped", "failed_sends", "cut_short"])
def test_the_testers_own_warnings_void_counts(code):
    trial = fresh()
    trial.warnings = [Notice(code=code, message="")]
    assert verdict(trial) == (False, True, {code})


@pytest.mark.parametrize(
    ("circumstances", "code"),
    [
        ({"emulated_cpu": True}, "emulated_cpu"),
        ({"second_cpu": True}, "second_cpu"),
        ({"clock_step_s": -0.001}, "clock_step"),
        ({"impairer_tardy_share": 0.02}, "impairer_late"),
    ],
)
def test_these_void_timings_alone(circumstances, code):
    assert verdict(fresh(), **circumstances) == (True, False, {code})


def test_a_step_of_the_clock_that_only_a_receiver_saw_voids_timings():
    trial = fresh()
    trial.receivers[0].warnings = [Notice(code="clock_step", message="")]
    assert verdict(trial) == (True, False, {"clock_step"})


@pytest.mark.parametrize(("error_us", "codes"), [(49, set()), (51, {"clock_error"})])
def test_clocks_must_agree_to_half_the_median(error_us, codes):
    trial = fresh()
    trial.receivers[0].latency_us.p50 = 100
    trial.receivers[0].clock = Clock(offset_us=3e6, error_us=error_us, source="frames")
    assert verdict(trial) == (True, not codes, codes)


def test_remarks_void_nothing_and_a_slow_route_is_among_the_conclusions():
    trial = fresh()
    remarks = {
        "capturing": True,
        "moved_peers": (("p3", "p2", "p1"),),
        "slow_routes": (SlowRoute("rx4", 0.05, 0.004),),
    }
    assert verdict(trial, **remarks) == (True, True, {"capture", "tree_differs", "slow_route"})
    said = " ".join(conclusions(RUN.model_copy(update={"trials": [trial]})))
    assert "routing by hops takes 50 ms to rx4, where the network has a path of 4 ms" in said


def test_without_root_an_overflow_of_a_small_buffer_is_the_machines():
    def overflowed():
        return fresh(causes=["relay_overflow"])

    assert verdict(overflowed(), most_buffer_bytes=212_992) == (False, True, {"small_buffers"})
    assert verdict(overflowed(), most_buffer_bytes=4 << 20) == (True, True, set())
    assert verdict(fresh(causes=["configured_loss"]), most_buffer_bytes=212_992) == (
        True,
        True,
        set(),
    )
    assert verdict(fresh(), lacks_second_cpu=True) == (True, True, {"no_second_cpu"})
