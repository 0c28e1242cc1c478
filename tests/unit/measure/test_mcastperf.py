"""The models of mcastperf's output, against what the real program prints."""

import json
import random
from pathlib import Path

import pytest
from helpers import analyze

from mcastlab import LabError
from mcastlab.measure.mcastperf import parse
from mcastlab.results import Receiver, Reception, WatchedReceiver
from mcastlab.results.parts import ReceiverStats


@pytest.fixture
def output():
    Path("rx.csv").write_text("seq,sent_ns,received_ns,bytes\n0,0,1000,64\n2,2000,5000,64\n")
    return analyze("rx.csv", "--sent", "3").stdout


def test_each_figure_that_mcastperf_prints_is_parsed_and_stored(output):
    printed = json.loads(output)
    del printed["name"], printed["hops"]
    assert parse(ReceiverStats, output).model_dump(exclude_unset=True) == printed
    assert (printed["received"], printed["lost"]) == (2, 1)
    for stored in (Reception, Receiver, WatchedReceiver):
        assert printed.keys() <= stored.model_fields.keys()


def test_output_of_another_release_is_refused_by_the_fields_name(output):
    printed = json.loads(output)
    del printed["lost"]
    with pytest.raises(LabError, match=r"mcastperf's output at lost.*another release"):
        parse(ReceiverStats, json.dumps(printed))


def test_output_that_was_cut_short_is_an_error_of_the_lab(output):
    for length in random.Random(1).sample(range(len(output.strip())), 100):
        with pytest.raises(LabError, match="cannot read mcastperf's output"):
            parse(ReceiverStats, output[:length])
