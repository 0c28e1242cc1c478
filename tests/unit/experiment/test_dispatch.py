"""What a failure means in a study over many machines."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from mcastlab import LabError
from mcastlab.experiment.dispatch import MachineLost, dispatch


def outcomes(failure, done):
    """Runs six batches on three machines. `failure` gives the error for a machine and a batch."""

    def run(machine, batch):
        if error := failure(machine, batch):
            raise error
        return batch

    with ThreadPoolExecutor(3) as pool:
        for machine, batch in dispatch(range(6), "abc", run, pool, lambda message: None):
            assert batch not in done
            done[batch] = machine
    return done


def test_a_batch_that_fails_everywhere_costs_no_other():
    done = {}
    with pytest.raises(LabError, match=r"(?s)could run 1 of the study's 6 batches.*no probe"):
        outcomes(lambda machine, batch: batch == 0 and LabError("no probe"), done)
    assert sorted(done) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("kind", [LabError, MachineLost])
def test_the_work_of_broken_machines_goes_to_the_sound_one(kind):
    done = outcomes(lambda machine, batch: machine != "c" and kind("broken"), {})
    assert done == dict.fromkeys(range(6), "c")


def test_the_study_ends_when_all_machines_are_lost():
    with pytest.raises(LabError, match="no machine is left"):
        outcomes(lambda machine, batch: MachineLost("no answer"), {})
