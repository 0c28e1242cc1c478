"""The search for the highest rate, and the options of bench."""

from helpers import cli
from hypothesis import given
from hypothesis import strategies as st

from mcastlab.measure.rfc3918.search import RESOLUTION, Failure, highest


@given(st.floats(10, 1e6), st.booleans())
def test_the_search_ends_just_below_the_limit(limit, whole):
    tried = []
    found = highest(
        lambda rate: tried.append(rate) or (Failure("", False) if rate > limit else None),
        2000,
        10,
        1e6,
        whole=whole,
    )
    assert limit / (1 + RESOLUTION) - whole <= found.best <= limit
    assert len(tried) <= 14


def test_bad_options_are_told_at_once():
    done = cli(
        "bench",
        "chain_a",
        "--only",
        "speed",
        "--payload",
        "5",
        "--max-groups",
        "0",
        "--mode",
        "magic",
    )
    assert (done.returncode, "4 problems" in done.stderr) == (2, True), done.stderr
