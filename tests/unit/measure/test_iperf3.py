"""The figures that are taken from iperf3's output."""

import json

import pytest

from mcastlab.measure.pairs import iperf3


def iperf3_output(*, target=0, read=1000, user=0, system=0, **start):
    """What iperf3 says of a TCP test of 1 s, whose sender wrote 1000 bytes."""
    start = {"protocol": "TCP", "num_streams": 1, "reverse": 0, "bytes": 0, "blocks": 0} | start
    sums = {"sum_sent": 1000, "sum_received": read}
    end = {
        name: {"bytes": total, "seconds": 1, "bits_per_second": 8 * total}
        for name, total in sums.items()
    }
    load = {"host_total": user + system, "host_system": system, "remote_total": 1}
    output = {
        "start": {"test_start": start, "target_bitrate": target},
        "end": end | {"cpu_utilization_percent": load},
    }
    return iperf3.parse(json.dumps(output))


@pytest.mark.parametrize(
    ("target", "cpu_share", "has_kept"), [(0, 1, False), (8000, 0.05, True), (16_000, 0.05, False)]
)
def test_spinning_to_keep_a_rate_is_not_taken_for_work(target, cpu_share, has_kept):
    output = iperf3_output(target=target, user=95, system=5)
    assert iperf3.trial_fields(output, None)["cpu_share"] == cpu_share
    assert output.has_kept_its_rate == has_kept


@pytest.mark.parametrize(("read", "codes"), [(1000, []), (100, ["cut_short"])])
def test_a_transfer_that_iperf3_did_not_see_to_its_end_is_marked(read, codes):
    fields = iperf3.trial_fields(iperf3_output(bytes=1000, read=read), None)
    assert [warning.code for warning in fields["warnings"]] == codes
