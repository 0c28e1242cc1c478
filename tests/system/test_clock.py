"""A clock that is really set during a stream. That is done only to a guest's own."""

import time

import pytest
from helpers import PPS, once_packets_flow, warning_codes

from mcastlab import Lab
from mcastlab.system.environment import guest_kind

pytestmark = [pytest.mark.own_kernel, pytest.mark.timed]


def stepping(lab, seconds):
    assert guest_kind()
    return once_packets_flow(
        lab, lambda: time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)
    )


@pytest.fixture(scope="module")
def lab():
    with Lab("chain_a", delay="100ms") as lab:
        yield lab


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_it_loses_no_packet_and_leaves_no_timing(lab, seconds):
    with stepping(lab, seconds):
        trial = lab.measure(pps=PPS, count=300)
    (receiver,) = trial.receivers
    assert (receiver.received, receiver.late, receiver.latency_us.min) == (300, 0, None)
    assert "clock_step" in warning_codes(trial)


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_it_drops_no_frame_of_a_media_stream(lab, seconds):
    with stepping(lab, seconds):
        trial = lab.stream("rx2", "tx", rate="500kbit", duration="2s")
    assert (trial.completed, trial.connections[0].pdv_us.max) == (60, None)
