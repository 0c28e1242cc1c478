"""Each kind of 95 % interval holds the truth at least 92 times in 100, and is not needlessly wide."""

import random
from statistics import fmean, median, stdev

import pytest
from lossy_trials import PPS, crashing_relay, event, gilbert, link, trial_with

from mcastlab.analysis.cases import Case
from mcastlab.analysis.costs import Cost
from mcastlab.analysis.differences import _noise
from mcastlab.analysis.estimates import estimate_of
from mcastlab.report.text.numbers import show_estimate
from mcastlab.results.metrics import BY_NAME, GOODPUT, LOSS, MEDIAN
from mcastlab.spec.impairment import Impairment

RUNS = 300
BURSTS = [None, 20]
LOSS_PERIODS = BY_NAME["loss_periods"]


def runs_of(estimate):
    chance = random.Random(1)
    return [estimate(chance) for _ in range(RUNS)]


def assert_holds(estimates, truth, most_width=2.3):
    """The width is held against the 95 % range of the means. Student's t for three trials has 1.8."""
    assert fmean(each.low <= truth <= each.high for each in estimates) >= 0.92
    scatter = 3.92 * stdev(each.mean for each in estimates)
    assert median(each.high - each.low for each in estimates) <= most_width * scatter


def over_a_link(chance, packets, loss, burst, mode="native"):
    lost = {"rx": gilbert(chance, packets, loss, burst)}
    return trial_with(lost, packets, mode, impairments=[link("relay", loss=loss, burst=burst)])


@pytest.mark.parametrize("burst", BURSTS)
@pytest.mark.parametrize(
    ("repeats", "packets", "loss", "most_width"),
    [(2, 600, 0.01, 4.5), (3, 600, 0.01, 2), (3, 1000, 0.1, 2), (8, 200, 0.005, 1.5)],
)
def test_loss_and_what_follows_from_it(burst, repeats, packets, loss, most_width):
    runs = runs_of(
        lambda chance: [over_a_link(chance, packets, loss, burst) for _ in range(repeats)]
    )
    starts = loss + (packets - 1) * (loss / burst if burst else loss * (1 - loss))
    for quantity, truth in ((LOSS, 100 * loss), (GOODPUT, 1 - loss), (LOSS_PERIODS, starts)):
        estimates = [estimate_of(quantity, trials, "rx") for trials in runs]
        assert_holds(
            estimates, truth, max(most_width, 3) if quantity is LOSS_PERIODS else most_width
        )


@pytest.mark.parametrize("burst", [None, 3, 20, 1000])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_link_that_loses_as_much_as_the_bound_goes_unnoticed_one_time_in_twenty(burst, repeats):
    clean = trial_with({"rx": set()}, 600, impairments=[link("relay", loss=0.001, burst=burst)])
    loss, chance = estimate_of(LOSS, [clean] * repeats, "rx").high / 100, random.Random(1)
    unnoticed = fmean(
        not any(gilbert(chance, 600, loss, burst) for _ in range(repeats)) for _ in range(1000)
    )
    # Where a burst outlasts the trial, the bound errs on the safe side.
    assert (0 if burst == 1000 else 0.02) <= unnoticed <= 0.08


def test_only_bursts_on_a_receivers_own_path_widen_its_bound():
    trial = trial_with({"rx": set()}, 600, impairments=[link("other", loss=0.01, burst=20)])
    assert show_estimate(estimate_of(LOSS, [trial], "rx"), LOSS.unit) == "under 0.50 %"


def test_a_datagram_takes_all_its_packets_along():
    trial = trial_with({"rx": set()}, 600, "overlay", impairments=[link("relay", loss=0.001)])
    trial.overlay = trial.overlay.model_copy(update={"packets_per_datagram": 10})
    assert estimate_of(LOSS, [trial], "rx").high == pytest.approx(
        100 * (1 - 0.05 ** (1 / 60)), rel=0.02
    )


def test_bursts_that_an_event_turns_on():
    bursty = event("impair", link=("hub", "relay"), impairment=Impairment(loss=0.01, burst=20))

    def estimate(chance):
        lost = [{"rx": gilbert(chance, 600, 0.01, 20)} for _ in range(3)]
        return estimate_of(LOSS, [trial_with(each, 600, events=[bursty]) for each in lost], "rx")

    assert_holds(runs_of(estimate), 1)


@pytest.mark.parametrize("burst", BURSTS)
@pytest.mark.parametrize("is_shared", [True, False])
def test_the_mean_of_receivers_behind_one_lossy_link_or_each_behind_its_own(burst, is_shared):
    names = [f"rx{number}" for number in range(6)]
    links = [link("relay", loss=0.01, burst=burst)]
    if not is_shared:
        links = [links[0].model_copy(update={"source": "relay", "target": name}) for name in names]

    def trial(chance):
        lost = [gilbert(chance, 600, 0.01, burst) for _ in links] * len(names)
        return trial_with(dict(zip(names, lost, strict=False)), 600, impairments=links)

    assert_holds(runs_of(lambda chance: estimate_of(LOSS, [trial(chance) for _ in range(3)])), 1, 2)


@pytest.mark.parametrize("dropped", [0.3, 1])
def test_spells_of_loss_that_no_setting_tells_of(dropped):
    def trial(chance):
        spells = gilbert(chance, 2000, 0.05, 30)
        return trial_with({"rx": {seq for seq in spells if chance.random() < dropped}}, 2000)

    estimates = runs_of(lambda chance: estimate_of(LOSS, [trial(chance) for _ in range(3)], "rx"))
    assert_holds(estimates, 5 * dropped)


def test_a_relay_that_crashes_in_only_some_draws():
    def trial(chance):
        lost = {"rx": gilbert(chance, 500, 0.1, 200)}
        return trial_with(lost, 500, draw=crashing_relay(200))

    runs = runs_of(lambda chance: [trial(chance) for _ in range(3)])
    assert_holds([estimate_of(LOSS, trials, "rx") for trials in runs], 10)
    assert_holds([estimate_of(BY_NAME["outage_s"], trials, "rx") for trials in runs], 50 / PPS, 3)


@pytest.mark.parametrize("events", [[event("link_down")], []])
def test_an_outage_that_every_repeat_has_is_not_taken_for_a_burst(events):
    def trial(chance):
        return trial_with({"rx": set(range(500, chance.randint(695, 705)))}, 2000, events=events)

    estimates = runs_of(lambda chance: estimate_of(LOSS, [trial(chance) for _ in range(3)], "rx"))
    assert all(8.5 < each.low <= 10 <= each.high < 11.5 for each in estimates)


def case_of(repeats, placement=None, number=0):
    for base, _ in repeats:
        base.id = f"{number:04}"
    return Case("net", "net", "", 64, PPS, repeats, placement)


@pytest.mark.parametrize("burst", BURSTS)
def test_a_difference_in_loss(burst):
    def difference(chance):
        pairs = [
            tuple(over_a_link(chance, 600, loss, burst) for loss in (0.005, 0.02)) for _ in range(3)
        ]
        return Cost([case_of(pairs)], LOSS).difference

    assert_holds(runs_of(difference), 1.5)


@pytest.mark.parametrize("burst", BURSTS)
@pytest.mark.parametrize("repeats", [1, 3])
def test_two_runs_over_the_same_link_are_seldom_told_apart(burst, repeats):
    def is_flagged(chance, other_loss):
        sides = [
            [over_a_link(chance, 600, loss, burst) for _ in range(repeats)]
            for loss in (0.01, other_loss)
        ]
        one, other = (estimate_of(LOSS, side, "rx") for side in sides)
        return abs(one.mean - other.mean) > _noise(LOSS, sides, (one, other), "rx")

    chance = random.Random(1)
    assert sum(is_flagged(chance, 0.01) for _ in range(200)) <= 6
    assert sum(is_flagged(chance, 0.8) for _ in range(20)) >= 18


_QUIET = trial_with({"rx": set()}, 100)


def timed(latency_us):
    (receiver,) = _QUIET.receivers
    latency = receiver.latency_us.model_copy(update={"p50": latency_us})
    return _QUIET.model_copy(
        update={"receivers": [receiver.model_copy(update={"latency_us": latency})]}
    )


def test_one_cases_latency():
    estimates = runs_of(
        lambda chance: estimate_of(MEDIAN, [timed(chance.gauss(90, 5)) for _ in range(3)])
    )
    assert_holds(estimates, 90)


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_factor_and_a_difference_over_placements_with_any_repeats_and_traffic(repeats, rows):
    def cost(chance):
        cases = []
        for placement in range(3):
            overlay_us = chance.gauss(1000, 40)
            for _ in range(rows):
                pairs = [(timed(200), timed(chance.gauss(overlay_us, 5))) for _ in range(repeats)]
                cases.append(case_of(pairs, placement, len(cases)))
        return Cost(cases)

    costs = runs_of(cost)
    assert_holds([each.factor for each in costs], 5)
    assert_holds([each.difference for each in costs], 800)


def test_repeats_narrow_the_interval_over_networks_that_were_not_sampled():
    def difference(chance):
        cases = [
            case_of([(timed(200), timed(chance.gauss(us, 5))) for _ in range(4)], None, us)
            for us in (500, 1000, 1500)
        ]
        return Cost(cases).difference

    assert_holds(runs_of(difference), 800, 1.4)


def test_channels_that_ran_together_share_their_noise():
    def difference(chance):
        drifts_us = [chance.gauss(0, 20) for _ in range(3)]
        cases = [
            case_of([(timed(200), timed(chance.gauss(1000 + us, 1))) for us in drifts_us], None, n)
            for n in range(4)
        ]
        for number, case in enumerate(cases):
            case.repeats[0][0].together = [f"{other:04}" for other in range(4) if other != number]
        return Cost(cases).difference

    assert_holds(runs_of(difference), 800)
