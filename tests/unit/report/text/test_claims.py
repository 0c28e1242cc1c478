"""What a report claims, and that no claim reaches beyond the trials that were valid."""

import random
import re

import pandas
import pytest
from browsing import show
from helpers import FROZEN, cli
from planting import made_up, run_of

from mcastlab import Results
from mcastlab.analysis.differences import compare
from mcastlab.analysis.pooling import mean_over_cases
from mcastlab.analysis.scenarios import scenarios
from mcastlab.report.text.conclusions import answer, conclusions
from mcastlab.results import WatchedTrial
from mcastlab.results.multicast import Outage
from mcastlab.results.parts import Event, Latency, Notice


def said(trials):
    return " ".join(conclusions(run_of(trials)))


def cells(trials, heading):
    column = answer(run_of(trials)).opening.columns[heading]
    return {variant: (cell.text, cell.note) for variant, cell in column.items()}


def pair(pps=1000, overlay_us=200.0, *, timed=True, **both):
    overlay = made_up("overlay", 64, pps, latency=overlay_us, **both)
    if not timed:
        overlay.timing_valid = False
        overlay.warnings = [Notice(code="cpu_saturated", message="Busy.")]
    return [made_up("native", 64, pps, **both), overlay]


def test_the_opening_is_one_sentence_and_a_row_for_each_variant():
    trials = [
        each for n, us in enumerate((190.0, 200.0, 210.0)) for each in pair(1000, us, repeat=n)
    ]
    assert conclusions(run_of(trials))[0] == (
        "On tree_e, median latency was 4.0 (3.5 to 4.5) times as high with overlay as with native; "
        "no packet was lost (under 0.010 %)."
    )
    assert cells(trials, "Median latency") == {
        "native": ("50 µs", ""),
        "overlay": ("200 ± 25 µs", ""),
    }
    assert cells(trials, "Loss")["native"] == ("under 0.010 %", "")
    assert cells(trials, "Latency against native")["overlay"][1] == "+150 ± 25 µs"


def test_a_difference_within_its_interval_is_not_called_one():
    trials = [each for n, us in enumerate((48.0, 52.0, 56.0)) for each in pair(1000, us, repeat=n)]
    assert "was not clearly different (+2 ± 10 µs) with overlay" in said(trials)


def test_a_receiver_that_got_nothing_moves_neither_side_of_a_comparison():
    native, overlay = pair(overlay_us=60.0)
    native.receivers[0].latency_us.p50, overlay.receivers[0].latency_us.p50 = 5000.0, None
    assert "changed median latency by +10 µs" in said([native, overlay])


def test_a_claim_names_its_range_and_the_figures_of_what_was_set_aside():
    trials = [each for pps in (1000, 2000, 3000, 5000) for each in pair(pps)]
    trials += pair(4000, 9000.0, timed=False) + pair(6000, lost=4000, valid=False)
    words = said(trials)
    assert "(in 4 of 6 cases, complete up to 3,000 packets/s)" in words
    assert "no valid trial lost a packet, but the 2 trials set aside lost up to 40 %." in words
    assert "in 4 of 6 cases (all up to 3,000 packets/s, and 1 more up to 5,000)." in words
    assert "In the pairs set aside, the factor was 4 to 180." in words
    assert "64 B at 4,000 packets/s, and showed a median latency of 9,000 µs." in words
    assert cells(trials, "Loss")["native"] == (
        "under 0.030 %",
        "set aside: up to 40 % at a receiver",
    )


def test_a_lone_variant_and_repeated_cases_say_how_much_they_rest_on():
    trials = [
        pair(pps, timed=pps < 4000 or not repeat, repeat=repeat)[1]
        for pps in (1000, 2000, 3000, 4000)
        for repeat in range(3)
    ]
    assert (
        "was 200 µs with overlay (in 10 of 12 trials, enough for 3 of 4 cases, complete up to 3,000"
        in conclusions(run_of(trials))[0]
    )


def test_of_many_variants_the_sentence_names_the_best_and_the_worst():
    trials = [made_up("overlay", 64, 1000, latency=100.0 + 10 * n, lost=100 * n) for n in range(5)]
    for trial, name in zip(trials, "abcde", strict=True):
        trial.variant = name
    results = run_of(trials).model_copy(update={"named_variants": list("abcde")})
    assert conclusions(results)[0] == (
        "On tree_e, median latency against a was 10 µs higher with b at best, and 40 µs higher with e "
        "at worst; loss was under 0.030 % with a at best, and 4 % with e at worst."
    )


def test_variants_stand_side_by_side_only_in_cases_that_each_measured():
    trials = [*pair(1000, lost=100), made_up("overlay", 64, 2000, lost=7000)]
    assert conclusions(run_of(trials))[0].endswith(
        "loss was 1 % with native and 1 % with overlay (in the 1 of 2 cases that each of them measured)."
    )
    assert cells(trials, "Valid trials")["native"] == ("1 of 1", "one case not run")
    assert cells(trials, "Loss")["overlay"][0] == "1 to 70 %"


def test_one_valid_trial_of_six_carries_no_verdict():
    trials = [each for n in range(6) for each in pair(repeat=n, valid=n == 0)]
    words = said(trials)
    assert "too few pairs of trials have valid timings to compare latency; too few trials" in words
    assert "changed median" not in words
    assert cells(trials, "Loss")["native"][0] == "not measurable here"
    runs = {"A": run_of(pair()), "B": run_of(trials)}
    comparison = compare(scenarios(runs), runs)
    assert not comparison.differences
    assert comparison.left_out["Loss (%)", "too_few", "B"] == 8


def test_a_case_weighs_the_same_however_many_of_its_trials_survived():
    assert mean_over_cases([[10, 10, 10, 10, 10], [30, 30]]).mean == 20


@pytest.mark.parametrize("counts", [(3, 3, 3), (5, 2, 1), (1, 1, 1)])
def test_an_interval_over_cases_holds_their_true_mean(counts):
    chance, cases = random.Random(3), list(zip((10, 12, 14), (1, 2, 1), counts, strict=True))
    estimates = [
        mean_over_cases(
            [chance.gauss(mean, spread) for _ in range(count)] for mean, spread, count in cases
        )
        for _ in range(2000)
    ]
    assert sum(each.low <= 12 <= each.high for each in estimates) >= 0.93 * 2000


def test_what_is_true_by_construction_is_no_finding():
    trials = pair()
    assert not re.search(r"on a link|stretch|1 of 1", said(trials))
    assert "Largest link stress" not in answer(run_of(trials)).opening.columns
    trials[1].link_stress[0].copies = 3
    assert "In overlay mode, the paths put up to 3 copies of a packet on a link." in said(trials)
    assert cells(trials, "Largest link stress") == {"native": ("1", ""), "overlay": ("3", "")}


def test_a_few_control_packets_beside_a_video_do_not_set_its_figures():
    def flow(port, packets, latency):
        trial = made_up("native", 64, 1000, latency=latency)
        trial.sent = packets
        for receiver in trial.receivers:
            receiver.sent = receiver.received = packets
        fields = dict(trial) | {"kind": "watched", "port": port, "joined": True}
        return WatchedTrial.model_construct(**fields)

    trials = [flow(5000, 200, 50.0), flow(5001, 2, 900.0)]
    assert "was 50 µs with native; no packet was lost (under 1.5 %)." in said(trials)
    assert ":5001 has too few packets (2)" in said(trials)


def test_channels_are_compared_too_and_their_shared_control_traffic_counts_once():
    (native, overlay), (native_2, overlay_2) = pair(), pair(overlay_us=800.0)
    trials = [native, native_2, overlay, overlay_2]
    results = run_of(trials)
    for main, channel in (trials[:2], trials[2:]):
        main.together, channel.together = [channel.id], [main.id]
        channel.is_channel, channel.group = True, "239.1.0.2"
    overlay.overlay.control_bps, overlay_2.overlay.control_bps = 7000.0, 7100.0
    words = " ".join(conclusions(results))
    assert "in 2 pairs. In single cases the factor was 4 to 16." in words
    assert "Overlay sent 7 kbit/s of control traffic." in words


def with_events(trial, outage_s):
    trial.events = [Event(at_s=1.0, kind="link_down", message="It went down")]
    trial.duration_s, trial.sent = 10.0, 10_000
    outage = Outage(start_s=1.0, duration_s=outage_s, lost=round(1000 * outage_s), repair_s=None)
    for receiver in trial.receivers:
        receiver.outages = [outage] if outage_s else []
        receiver.longest_outage_s = outage_s
    return trial


@pytest.mark.parametrize("cut", ["nobody", "a trial set aside", "the other variant"])
def test_no_outage_is_claimed_only_where_no_table_has_one(cut):
    trials = [with_events(made_up("native", 64, 1000, repeat=n), 0) for n in range(3)]
    if cut == "a trial set aside":
        trials.append(with_events(made_up("native", 64, 1000, repeat=3, valid=False), 1.5))
        assert "an outage of up to 1.50 s" in said(trials)
        assert cells(trials, "Longest outage") == {"native": ("none", "set aside: 1.50 s")}
    elif cut == "the other variant":
        trials.append(with_events(made_up("overlay", 64, 1000), 1.5))
        assert "the longest outage was none with native and 1.50 s with overlay" in said(trials)
    assert ("no receiver lost 3 packets in a row" in said(trials)) == (cut == "nobody")


def test_an_outage_that_the_trials_end_cut_short_is_only_a_least_length():
    words = said([with_events(made_up("native", 64, 1000), 9.0)])
    assert "the longest outage was 9 s or more (a trial ended first) with native" in words
    assert "lasted 9 s and had not ended with the trial." in words
    assert "lasted 2 s." in said([with_events(made_up("native", 64, 1000), 2.0)])


def test_loss_begins_only_above_a_rate_that_had_none():
    def onset(*losses, **second):
        trials = [made_up("native", 64, 1000 * n, lost=lost) for n, lost in enumerate(losses, 1)]
        trials[1] = trials[1].model_copy(update=second)
        return re.findall("began (between .*?) packets/s", said(trials))

    assert onset(0, 0, 10) == ["between 2,000 and 3,000"]
    assert onset(0, 9000, 10, valid=False) == ["between 1,000 and 3,000"]
    assert onset(10, 10, 10) == onset(0, 0, 0) == onset(0, 50, background=["iperf3 tx rx1"]) == []


@pytest.mark.parametrize(
    ("fast_us", "fast_cpu_us", "packing", "words"),
    [
        (90.0, 20.0, 1.0, []),
        (
            20.0,
            20.0,
            1.0,
            ["from 100 µs at 100 packets/s to 20 µs at 5,000", "same work more slowly"],
        ),
        (20.0, 100.0, 1.0, ["from 100 µs at 100 packets/s to 20 µs at 5,000", "do not show why"]),
        (20.0, 20.0, 4.0, ["from 100 µs at 100 packets/s to 20 µs at 5,000", "do not show why"]),
    ],
)
def test_falling_latency_is_told_and_explained_only_as_far_as_the_trials_show(
    fast_us, fast_cpu_us, packing, words
):
    slow, fast = (
        made_up("overlay", 64, 100, latency=100.0),
        made_up("overlay", 64, 5000, latency=fast_us),
    )
    slow.cpu.per_packet_us, fast.cpu.per_packet_us = 100.0, fast_cpu_us
    fast.overlay.packets_per_datagram = packing
    sentences = answer(run_of([slow, fast])).details.get("Load", [])
    assert all(part in sentence for part, sentence in zip(words, sentences, strict=True))


def test_a_run_of_benchmarks_opens_with_their_rates():
    opening = answer(Results.read(FROZEN.with_name("format_1_bench"))).opening
    assert "at least 500 packets/s with overlay" in opening.sentence
    assert opening.variants == ["overlay"]


def test_a_comparison_shows_its_estimates_and_the_trials_set_aside(browser):
    for name, least in (("A", 99.0), ("B", 399.0)):
        trials = [
            made_up(
                "native", 64, 1000, latency=least + n, repeat=n, lost=3200 * (n == 3), valid=n < 3
            )
            for n in range(4)
        ]
        run_of(trials, name)
    assert cli("report", "A", "B", "--out", "both").returncode == 0
    find = show(browser, "both/report.html")
    assert find(".opening")[0].text.startswith("4 of 9 figures differ from those of A")
    shown = [cell.text for cell in find(".differences tbody tr:first-child td")[-3:-1]]
    assert shown == ["100.0 ± 2.5\n3 of 4 trials", "400.0 ± 2.5\n3 of 4 trials"]
    assert "100.0 ± 2.5 µs" in find(".variants")[0].text
    assert "32 %" in find(".set-aside")[0].get_attribute("textContent")
    assert pandas.read_csv("both/tables/differences.csv").flagged.sum() == 4


def test_a_remark_is_not_given_as_the_reason_to_set_a_trial_aside():
    trials = pair(timed=False)
    trials[1].warnings.insert(0, Notice(code="low_ttl", message="Its TTL is 1."))
    assert "(overlay): the CPUs were saturated." in said(trials)


def test_a_stream_that_never_arrived_has_no_latency_to_open_with():
    trial = made_up("native", 64, 1000)
    for receiver in trial.receivers:
        receiver.received, receiver.lost, receiver.latency_us = 0, receiver.sent, Latency()
    assert ", no packet arrived; loss was 100 %" in said([trial])
