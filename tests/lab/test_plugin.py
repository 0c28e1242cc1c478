"""The pytest plugin, as another project meets it."""

import re

import pytest
from other_project import run


@pytest.mark.alone
@pytest.mark.usefixtures("witnessed_pytest")
def test_a_failure_shows_the_diagnosis_and_a_bad_topology_its_problems(pytester):
    result = run(
        pytester,
        """
        import pytest
        from mcastlab import Topology
        from mcastlab.testing import assert_delivered, assert_latency, assert_loss

        @pytest.mark.mcastlab("tree:2,2", retries=5)
        @pytest.mark.parametrize("live_lab", ["native", "overlay"], indirect=True)
        def test_whole(live_lab):
            assert_delivered(live_lab.measure(count=100, pps=100))

        @pytest.mark.mcastlab("tree:2,2", mode="unicast")
        def test_lossy(live_lab):
            live_lab.impair("p1", "p3", loss="100%")
            assert_loss(live_lab.measure(count=100), at_most="1%")

        def test_slow(start_lab):
            assert_latency(start_lab("chain_a", delay="20ms").measure(count=100), at_most="5ms", of="p50")

        def test_void(start_lab):
            assert_delivered(start_lab("chain_a").measure(pps=5_000_000, count=5000))

        def test_bad(start_lab):
            start_lab(Topology("empty"))
        """,
    )
    result.assert_outcomes(passed=2, failed=4)
    said = result.stdout.str()
    assert "rx3: loss is 100 %, over the limit of 1 %" in said
    assert "rx2: loss" not in said
    assert "diagnosis: p1→p3: configured loss (100 packets)." in said
    assert re.search(r"rx2: p50 latency is [\d.]+ ms, over the limit of 5 ms", said)
    assert "warning: The sender offered" in said
    assert "there is no sender" in said
