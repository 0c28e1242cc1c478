"""Estimates, their intervals, and the digits that they are shown with."""

import random

import pytest
from planting import TEMPLATE, made_up

from mcastlab.analysis.estimates import Estimate, estimate_of, student_t
from mcastlab.report.text.numbers import show_estimate, show_value
from mcastlab.results.metrics import CPU, LOSS, MEDIAN, METRICS


def short_trial(lost, sent=200):
    trial = made_up("native", 64, 1000)
    for receiver in trial.receivers:
        receiver.sent, receiver.lost, receiver.received = sent, lost, sent - lost
    return trial


def test_no_loss_is_an_exact_bound_to_which_further_receivers_add_nothing():
    for receiver in (None, "rx7"):
        estimate = estimate_of(LOSS, [short_trial(0)], receiver)
        assert show_estimate(estimate, LOSS.unit) == "under 1.5 %"
        assert (1 - estimate.high / 100) ** 200 == pytest.approx(0.05)
    assert show_estimate(estimate_of(LOSS, [short_trial(0)] * 3), LOSS.unit) == "under 0.50 %"
    # 0.0333 is rounded up.
    assert show_estimate(Estimate.of_no_loss(9000)) == "under 0.034"


def test_repeats_that_lose_the_same_by_chance_still_have_an_interval():
    assert show_estimate(estimate_of(LOSS, [short_trial(1)] * 3), LOSS.unit) == "0.5 (0.2 to 1.5) %"


def test_the_trial_is_the_unit_and_not_the_packet():
    trials = [short_trial(lost, 1_000_000) for lost in (90_000, 100_000, 110_000)]
    assert show_estimate(estimate_of(LOSS, trials), LOSS.unit) == "10.0 ± 2.5 %"
    assert estimate_of(LOSS, trials[:1]).margin is None


def test_an_interval_of_rare_loss_holds_the_truth_at_least_95_times_in_100():
    chance, trials = random.Random(1), [short_trial(lost) for lost in range(12)]
    estimates = [
        estimate_of(
            LOSS, [trials[sum(chance.random() < 0.006 for _ in range(200))] for _ in range(3)]
        )
        for _ in range(1000)
    ]
    assert sum(each.low <= 0.6 <= each.high for each in estimates) >= 950


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([12.3456], "12.3"),
        ([40123.456], "40,123"),
        ([0.000123456], "0.000123"),
        ([2, 2, 2], "2"),
        ([0.1, 0.1, 0.1], "0.100"),
        ([121.2, 127.2, 133.2], "127 ± 15"),
        ([125.2, 127.2, 129.2], "127 ± 5"),
        ([39_923, 40_123, 40_323], "40,100 ± 500"),
    ],
)
def test_digits_end_where_the_interval_begins(values, shown):
    assert show_estimate(Estimate.of(values)) == shown


def test_an_interval_stays_where_the_quantity_can_be():
    trials = [made_up("native", 64, 1000, latency=latency) for latency in (10.0, 90.0)]
    assert show_estimate(estimate_of(MEDIAN, trials), MEDIAN.unit) == "50 (0 to 560) µs"


def test_a_quantity_is_read_from_its_field_and_is_unknown_without_it():
    trial = TEMPLATE.multicast_trials[1]
    values = {quantity.name: quantity.value(trial, "rx7") for quantity in METRICS}
    assert len(values) == len(METRICS)
    assert values["latency_p999_us"] == trial.receiver("rx7").latency_us.p999
    assert values["link_copies_total"] == sum(link.copies for link in trial.link_stress)
    assert CPU.value(trial) == trial.cpu.per_packet_us > 0
    assert show_value(values["ts_delay_factor_ms"]) == "n/a"


@pytest.mark.parametrize(
    ("confidence", "freedom", "table"),
    [(0.95, 2, 4.303), (0.95, 5, 2.571), (0.95, 30, 2.042), (0.99, 5, 4.032), (0.99, 10, 3.169)],
)
def test_students_t_is_that_of_the_tables(confidence, freedom, table):
    assert student_t(confidence, freedom) == pytest.approx(table, abs=0.004)


def test_intervals_hold_the_true_mean_95_times_in_100():
    chance = random.Random(1)
    estimates = [Estimate.of([chance.gauss(10, 2) for _ in range(4)]) for _ in range(4000)]
    assert (
        0.93
        < sum(abs(estimate.mean - 10) <= estimate.margin for estimate in estimates) / 4000
        < 0.97
    )
