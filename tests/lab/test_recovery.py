"""Tunnels that resend: what arrives, what it costs, and how the lab accounts for the rest."""

import pytest
from helpers import assert_accounted_for, binomial_bounds, causes

from mcastlab import Lab

pytestmark = pytest.mark.timed

STREAM = {"payload": 1316, "pps": 1000, "count": 5000}
ROUTER_LINKS = [(f"p{number}", f"p{number + 1}") for number in range(1, 7)]


def test_six_lossy_links_cost_native_a_ninth_and_the_recovering_overlay_next_to_nothing():
    with Lab("chain_c", "native", delay="5ms", loss="2%") as lab:
        (native,) = lab.measure(**STREAM | {"count": 2000}).receivers
    least, most = binomial_bounds(2000, 1 - 0.98**6)
    assert least < native.lost < most

    with Lab("chain_c", "overlay", delay="5ms", loss="2%", recover="250ms") as lab:
        trials = [lab.measure(**STREAM)]
        for ends in ROUTER_LINKS:
            lab.impair(*ends, burst=5)
        trials.append(lab.measure(**STREAM))
    # What a plain overlay sends over links that lose nothing.
    plain_bytes = 6 * 5000 * (1316 + 74)
    for trial, spread in zip(trials, (1, 3), strict=True):
        (receiver,), overlay = trial.receivers, trial.overlay
        assert receiver.lost <= 2
        assert (receiver.reordered, receiver.duplicates) == (0, 0)
        least, most = binomial_bounds(6 * 5000, 0.02, spread)
        assert least < overlay.recovery.recovered + overlay.recovery.unrecovered < most
        assert overlay.recovery.recovered <= overlay.recovery.resent
        assert plain_bytes < overlay.data_bytes + overlay.control_bytes < 1.1 * plain_bytes


def test_with_time_for_one_try_the_expected_residue_is_left_and_explained():
    # The second request would be answered after 452 ms.
    with Lab(
        "chain_a", "overlay", delay="100ms", loss="15%", recover="400ms", packing=False
    ) as lab:
        trial = lab.measure(pps=1000, count=4000)
    (receiver,), residue = trial.receivers, 0.15 * (1 - 0.85**2)
    least, most = binomial_bounds(4000, residue, spread=1.5)
    assert receiver.expected.loss == pytest.approx(residue)
    assert least < receiver.lost < most
    assert (receiver.lost, receiver.late) == (trial.overlay.recovery.unrecovered, 0)
    assert causes(trial) == {("unrecovered", "p1", "p2")}
    assert_accounted_for(trial)
