"""What the thesis's study says of its own run."""

import re

from planting import made_up, run_of

from mcastlab.report.study_findings import study_findings
from mcastlab.report.text.conclusions import answer
from mcastlab.spec.profiles import thesis_rows

HOPS = {"chain_a": 2, "chain_b": 4, "chain_c": 7, "tree_d": 3, "tree_e": 4}


def thesis_trials(lost=lambda *_: 0, is_valid=lambda *_: True):
    """Both arguments are asked with a trial's mode, topology, payload and load."""
    return [
        made_up(
            mode,
            row.payload_bytes,
            row.intended_pps,
            latency=us * hops + load / 10,
            lost=lost(mode, topology, payload, load),
            valid=is_valid(mode, topology, payload, load),
            topology=topology,
            hops=hops,
        )
        for topology, hops in HOPS.items()
        for (payload, load), row in thesis_rows().items()
        for mode, us in (("native", 10.0), ("overlay", 90.0))
    ]


def findings(trials):
    return study_findings(run_of(trials, study="thesis")).verdicts


def test_the_thesiss_findings_follow_the_data():
    def verdicts(trials):
        letters = {"confirmed": "y", "not confirmed": "n", "not measurable here": "?"}
        return "".join(letters[finding.verdict] for finding in findings(trials))

    def as_in_2008(mode, topology, payload, load):
        is_heavy = load >= 49 and (payload == 512 or topology.startswith("tree"))
        return 9000 * (mode == "overlay" and (load >= 24 if payload == 32 else is_heavy))

    assert verdicts(thesis_trials(as_in_2008)) == "yyynnyyyyy?yyy"
    assert verdicts(thesis_trials()) == "ynynnynnyn?yyy"


def test_a_finding_is_confirmed_only_in_the_cases_whose_bound_lies_under_its_limit():
    trials = thesis_trials()
    for trial in (trial for trial in trials if trial.topology == "tree_e"):
        for receiver in trial.receivers:
            receiver.sent = receiver.received = 1000
    assert findings(trials)[2].verdict == "confirmed in 60 of 75 cases"
    assert "under 0.30 % in each case. 15 of them have too few" in findings(trials)[2].ours


def test_medians_off_the_line_refute_it_only_if_the_least_latencies_are_off_it_too():
    trials = thesis_trials()
    for trial in trials:
        for latency in (receiver.latency_us for receiver in trial.receivers):
            latency.min = latency.p50 / 2
            latency.p50 *= 3 if trial.topology == "chain_a" else 1
    drifted = findings(trials)[5]
    assert drifted.verdict == "not measurable here"
    assert "least latencies do in 15 of 15 sets of trials, at 5" in drifted.ours
    for trial in trials:
        trial.receivers[0].latency_us.min = trial.receivers[0].latency_us.p50 / 2
    assert findings(trials)[5].verdict == "not confirmed"


def test_everywhere_is_confirmed_only_up_to_the_first_trial_set_aside():
    def is_overloaded(*cell):
        return cell == ("native", "tree_e", 32, 24.8)

    trials = thesis_trials(
        lambda *cell: 4000 * is_overloaded(*cell), lambda *cell: not is_overloaded(*cell)
    )
    found = findings(trials)
    assert found[2].verdict == "confirmed up to 19,928 packets/s"
    assert "tree_e, with 37 B at 40,850 packets/s: up to 40 % loss" in found[2].set_aside
    assert found[3].verdict == "not confirmed on chain_a, chain_b, chain_c and tree_d"
    # One valid trial with that loss refutes it, whatever else is missing.
    trials[0].receivers[0].lost = 4000
    assert findings(trials)[2].verdict == "not confirmed"


def test_a_finding_on_one_valid_trial_of_six_or_on_trials_that_never_ran_has_no_verdict():
    def is_valid(mode, topology, payload, load):
        return mode == "native" or (topology, payload, load) == ("chain_a", 1024, 49.6)

    found = findings(thesis_trials(is_valid=is_valid))[12]
    assert found.verdict == "not measurable here"
    assert found.ours == "Too few cases were measured: 1 of 6."
    chains = findings([trial for trial in thesis_trials() if trial.topology.startswith("chain")])
    assert chains[2].verdict == "confirmed on chain_a, chain_b and chain_c"
    assert chains[2].set_aside == "30 of the 75 cases never ran."
    assert chains[13].verdict == "not measurable here"


def test_the_latency_factor_is_the_same_wherever_it_stands():
    trials = thesis_trials(is_valid=lambda mode, topology, payload, load: load < 80)
    for trial in trials:
        for receiver in trial.receivers:
            receiver.latency_us.trimmed_mean += 100
    results = run_of(trials, study="thesis")
    found = answer(results)
    factor = found.opening.columns["Latency against native"]["overlay"].text
    assert re.fullmatch(r"8\.\d+ \(.* to .*\) times", factor)
    for words in (
        found.opening.sentence,
        *found.details["Latency"],
        study_findings(results).verdicts[0].ours,
    ):
        assert factor in words
