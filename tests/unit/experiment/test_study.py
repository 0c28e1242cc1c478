"""Studies: checked, crossed and shuffled."""

import pytest
from helpers import cli

from mcastlab import InputError, Study
from mcastlab.experiment.running import Countdown
from mcastlab.experiment.studies import expand
from mcastlab.spec.catalog import load_study, shipped


def test_the_shipped_studies_are_sound_and_the_thesis_has_150_measurements():
    cells = {name: len(expand(load_study(name)).cells) for name in shipped("studies")}
    assert cells == {
        "background": 48,
        "delays": 96,
        "larger": 90,
        "group_size": 36,
        "recovery": 24,
        "sweep": 96,
        "thesis": 150,
        "video": 72,
    }
    assert "150 trials on 10 networks, with 11.4 min" in cli("study", "thesis", "--dry-run").stdout


def test_the_order_is_shuffled_by_the_seed_and_one_repeat_follows_another():
    study = expand(Study("s", topologies=["chain_a", "tree_e"], traffic="thesis", repeats=4))
    batches = study.batches
    one, again, other = (
        [cell.key for batch in study.still_to_run(set(), seed) for cell in batch.cells]
        for seed in (1, 1, 2)
    )
    assert one == again != other
    assert (
        sorted(one)
        == sorted(other)
        == sorted({cell.key for batch in batches for cell in batch.cells})
    )
    repeats = [key.split("/")[2] for key in one]
    assert repeats == sorted(repeats)
    assert {batch.variant_runs[0].variant.mode for batch in study.still_to_run(set(), 1)} == {
        "native",
        "overlay",
    }


def test_the_time_left_follows_the_pace_so_far():
    batches, now = (
        expand(Study("s", topologies="chain_a", traffic={"duration": "10s"}, repeats=50)).batches,
        [0],
    )
    countdown = Countdown(batches, 100, lambda: now[0])
    assert str(countdown) == "[0/100, 18 min left]"
    for cell in [cell for batch in batches for cell in batch.cells][:50]:
        now[0] += 20
        countdown.finish(cell.key)
    assert countdown.seconds_left() == pytest.approx(1000, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {
                "topologies": ["chain_z", "chain_a", "chain_a"],
                "traffic": [{"payload": 1}, {"size": 5}],
            },
            ["chain_z", "two topologies", "payload must", "'size'"],
        ),
        ({"topologies": [], "modes": "native"}, ["topologies is empty"]),
        (
            {"topologies": "chain_a", "modes": ["magic"], "repeats": 0, "impairments": ["10ms"]},
            ["'magic'", "repeats", "dictionaries"],
        ),
        ({"topologies": "chain_a", "impairments": {"delay": 5}}, ["with its unit"]),
        ({"topologies": "chain_a", "background": "iperf3 tx rx9"}, ["no node 'rx9'"]),
        ({"topologies": "chain_a", "repeats": 10**9}, ["past a study's limit"]),
    ],
)
def test_a_bad_study_names_its_causes(settings, words):
    with pytest.raises(InputError) as caught:
        expand(Study("s", **settings))
    assert [word for word in words if word not in str(caught.value)] == []
