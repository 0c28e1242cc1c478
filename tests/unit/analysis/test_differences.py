"""Which differences between runs are flagged."""

import random

import pytest
from planting import made_up, run_of

from mcastlab.analysis.differences import compare
from mcastlab.analysis.scenarios import scenarios
from mcastlab.results.metrics import LOSS, TRIMMED


@pytest.mark.parametrize("repeats", [1, 5])
def test_only_differences_beyond_the_noise_are_flagged(repeats):
    chance = random.Random(2)

    def run(changed):
        return run_of(
            [
                made_up(
                    mode,
                    64,
                    1000,
                    repeat=repeat,
                    latency=chance.gauss(100, 2) + 150 * (mode in changed),
                    lost=round(chance.gauss(100, 10)) + 200 * (mode in changed),
                )
                for mode in ("native", "overlay")
                for repeat in range(repeats)
            ]
        )

    runs = {"A": run([]), "B": run(["overlay"])}
    found = compare(scenarios(runs), runs).differences
    changed = [difference for difference in found if difference.metric in (LOSS, TRIMMED)]
    assert len(changed) == 2 * 4 * 2
    assert all(
        difference.is_flagged == (difference.mode == "overlay" and difference in changed)
        for difference in found
    )
