"""Faults planted at random are each put at their place, for each flow, and given their cause.

SEEDS=100 tries that many networks with root, and a quarter as many without.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import fault_trials
import pytest
from unprivileged import run_as_user

SEEDS = int(os.environ.get("SEEDS", "4"))
CAUSES = {"firewall", "ttl", "mtu", "rp_filter", "queue_overflow", "configured_loss", "no_route"}
CAUSES |= {"membership_expired", "configured_loss or queue_overflow"}


@pytest.mark.timeout(300 + 30 * SEEDS)
def test_every_loss_is_at_its_place_and_nearly_all_have_their_cause():
    # They mostly wait.
    with ThreadPoolExecutor(4) as threads:
        outcomes = list(threads.map(fault_trials.run_seed, range(SEEDS)))
    assert {outcome.seed: outcome.errors for outcome in outcomes if outcome.errors} == {}
    assert {cause for outcome in outcomes for cause in outcome.lost} == CAUSES
    for outcome in outcomes:
        assert outcome.explained >= 0.99 * outcome.lost.total(), outcome


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_without_root_the_place_is_exact_and_no_cause_is_wrong(seed):
    done = run_as_user(sys.executable, "-B", fault_trials.__file__, seed)
    assert done.returncode == 0, done.stderr
    outcome = fault_trials.Outcome(**json.loads(done.stdout))
    assert (outcome.errors, outcome.wrong_causes) == ([], [])
    assert len(outcome.lost) > 4
