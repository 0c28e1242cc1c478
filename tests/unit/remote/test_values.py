"""Arguments and errors on their way through a channel."""

import json
from fractions import Fraction
from pathlib import Path

import numpy
import pytest

from mcastlab import InputError, LabError, Topology
from mcastlab.errors import Located
from mcastlab.remote import values
from mcastlab.remote.channel import RequestFailed
from mcastlab.spec.app import App
from mcastlab.spec.pair_test import PairTest


def travelled(value):
    return json.loads(json.dumps(value))


def test_a_callers_arguments_keep_their_meaning():
    node, app = Topology("t").receiver("rx1"), App("tx", ("./feed", "a b", ">/x", "|"))
    test = PairTest.parse("tcp tx rx1,rx2 --connections 4")
    numbers = [
        numpy.int64(3),
        numpy.float32(0.5),
        numpy.False_,
        numpy.array([1, 2]),
        Fraction(1, 4),
    ]
    *sent, app_text, test_text = travelled(
        values.plain([*numbers, {"to": iter([node])}, Path("/a"), None, app, test])
    )
    assert repr(sent) == "[3, 0.5, False, [1, 2], 0.25, {'to': ['rx1']}, '/a', None]"
    assert (App.parse(app_text), PairTest.parse(test_text)) == (app, test)


@pytest.mark.parametrize(
    "error",
    [InputError("one", Located("a.yml", 3, "two")), LabError("no"), TypeError("no keyword x")],
)
def test_an_error_keeps_its_type_text_and_problems(error):
    with pytest.raises(type(error)) as raised, values.raising_their_errors():
        raise RequestFailed(travelled(values.dump_error(error)))
    assert (str(raised.value), vars(raised.value)) == (str(error), vars(error))
    if isinstance(error, InputError):
        assert vars(raised.value.problems[1]) == {"file": "a.yml", "line": 3, "text": "two"}
