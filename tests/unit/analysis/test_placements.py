"""Sampled placements are the unit of replication, and a verdict follows from the printed interval."""

import math
import random
import re
from statistics import fmean, stdev

import networkx as nx
import pytest
from planting import made_up, run_of

from mcastlab import Topology, load
from mcastlab.analysis.estimates import Estimate, estimate_of
from mcastlab.analysis.placements import placements
from mcastlab.analysis.scenarios import scenarios
from mcastlab.plan import make_plan
from mcastlab.report.text.conclusions import answer
from mcastlab.report.text.numbers import show_estimate
from mcastlab.results.metrics import MEDIAN

RING = nx.cycle_graph(12)


def sampled(seed, **keywords):
    return Topology.from_graph(RING, sender=0, seed=seed, **keywords)


def random_graph(seed):
    return Topology.from_graph(nx.barabasi_albert_graph(8, 2, seed), sender=0, name=f"g{seed}")


def random_tree(seed):
    net, chance = Topology(f"t{seed}"), random.Random(seed)
    net.link(net.sender("tx"), net.router("p0"))
    for number in range(1, 6):
        net.link(f"p{chance.randrange(number)}", net.router(f"p{number}"))
    net.link("p5", net.receiver("rx"))
    return net


def study_of(topologies, latencies_us=None, repeats=1):
    """`latencies_us` has native's and the overlay's on each topology."""
    trials, plans = [], {}
    for net, both in zip(topologies, latencies_us or [(50, 90)] * len(topologies), strict=True):
        for mode, latency in zip(("native", "overlay"), both, strict=True):
            plans[name := f"{mode}-{len(plans)}"] = make_plan(net, mode)
            for repeat in range(repeats):
                noisy = latency + repeat / 100 * (mode == "overlay")
                trials.append(
                    made_up(mode, 64, 100, latency=noisy, repeat=repeat, topology=net.name)
                )
                trials[-1].plan = name
    return run_of(trials).model_copy(update={"plans": plans})


@pytest.mark.parametrize(
    ("topologies", "draws"),
    [
        ([sampled(seed, receivers=3) for seed in (1, 2, 3)], [0, 1, 2]),
        ([sampled(seed, peers=3) for seed in (1, 2)], [0, 1]),
        ([sampled(seed, receivers=n) for n in (2, 6) for seed in (1, 2, 3)], [0, 1, 2, 0, 1, 2]),
        ([sampled(seed, peers=n) for seed in (1, 2) for n in (2, 4)], [0, 0, 1, 1]),
        ([sampled(0, receivers=[n, 9], name=f"own{n}") for n in (1, 2)], [0, 1]),
        ([random_graph(seed) for seed in (1, 2)], [0, 1]),
        ([random_tree(seed) for seed in (1, 2, 3)], [0, 1, 2]),
        ([sampled(1, receivers=n) for n in (2, 4, 6)], [0, 0, 0]),
        ([sampled(0), sampled(0, peers="hosts")], []),
        (list(map(load, ["chain_a", "chain_b", "chain_c", "tree_d", "tree_e"])), []),
    ],
)
def test_which_topologies_are_draws_of_their_own(topologies, draws):
    found = placements(scenarios({"": study_of(topologies)}))
    assert found == {net.name: draw for net, draw in zip(topologies, draws, strict=False)}


@pytest.mark.parametrize("repeats", [1, 6])
def test_repeats_do_not_narrow_the_interval_over_placements(repeats):
    latencies_us = [(100, 300), (100, 400), (100, 350)]
    results = study_of([sampled(seed, receivers=3) for seed in (1, 2, 3)], latencies_us, repeats)
    logs = [math.log(overlay / native) for native, overlay in latencies_us]
    low, high = (math.exp(fmean(logs) + t * stdev(logs) / math.sqrt(3)) for t in (-4.303, 4.303))
    found = answer(results)
    assert f"({low:.1f} to {high:.1f}) times as high" in found.opening.sentence
    assert "by +250 ± 120 µs" in found.details["Latency"][0]
    assert "each of the 3 sampled placements counts once" in found.opening.caption
    overlay = [trial for trial in results.trials if trial.mode == "overlay"]
    assert show_estimate(estimate_of(MEDIAN, overlay), MEDIAN.unit) == "350 ± 120 µs"


def test_a_lone_placement_has_the_interval_of_its_repeats_and_says_so():
    opening = answer(study_of([sampled(1, receivers=3)], [(100, 130)], repeats=3)).opening
    assert "was 30.010 ± 0.025 µs higher" in opening.sentence
    assert "hold for this one placement" in opening.caption


def test_placements_with_the_same_churn_are_under_the_same_conditions():
    topologies = [sampled(seed, receivers=3) for seed in (1, 2)]
    for net in topologies:
        net.churn(present="1s", absent="1s", until="5s")
    found = scenarios({"": study_of(topologies)})
    assert [scenario.conditions for scenario in found] == ["churn by leave"] * 2


def printed_sides(text):
    """For each interval in the text: 1 if it lies above no change, -1 if below, and else 0."""
    number = r"([-+]?[\d,.]+)"
    ends = [
        (float(low) - 1, float(high) - 1)
        for low, high in re.findall(rf"\({number} to {number}\) times", text)
    ]
    for mean, margin, lower in re.findall(rf"{number} ± {number} [µm]s( lower)?", text):
        mean, margin = (float(each.replace(",", "")) for each in (mean, margin))
        ends.append(sorted((mean + end) * (-1 if lower else 1) for end in (-margin, margin)))
    return {(low > 0) - (high < 0) for low, high in ends}


def test_every_printed_interval_tells_the_verdict_of_the_opening():
    chance, verdicts, by_factor = random.Random(1), [], 0
    results = study_of(list(map(load, ["chain_a", "chain_b", "chain_c"])))
    for _ in range(150):
        change_us = chance.choice([-70, 70, 3000])
        for native, overlay in zip(results.trials[::2], results.trials[1::2], strict=True):
            base_us = 10 ** chance.uniform(3, 3.5)
            for trial, us in (
                (native, base_us),
                (overlay, base_us + change_us * chance.uniform(0.4, 1)),
            ):
                for receiver in trial.receivers:
                    receiver.latency_us.p50 = us
        found = answer(results)
        sentence, cell = found.opening.sentence, found.opening.columns["Latency against native"]
        is_lower = re.search(r"lower|was 0\.\d+ \(", sentence)
        verdicts.append(0 if "not clearly" in sentence else -1 if is_lower else 1)
        by_factor += "±" not in found.details["Latency"][0]
        for text in (sentence, found.details["Latency"][0], str(cell["overlay"])):
            assert printed_sides(text) == {verdicts[-1]}, (sentence, text)
    assert (set(verdicts), by_factor > 10) == ({-1, 0, 1}, True)


def test_rounding_does_not_put_no_change_into_an_interval_or_take_it_out():
    assert (
        show_estimate(Estimate(5.04, 3, 1, 0.04, 10.04, neutral=0), signed=True) == "+5.04 ± 5.00"
    )
    assert show_estimate(Estimate(1.2, 3, None, 1.004, 1.5, neutral=1)) == "1.200 (1.004 to 1.500)"
    assert show_estimate(Estimate(1.2, 3, None, 0.996, 1.6, neutral=1)) == "1.2 (1.0 to 1.6)"
