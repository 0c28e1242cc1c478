"""Several daemons on one node, in order."""

from pathlib import Path

import pytest
from helpers import with_events
from staged_forwarder import FORWARDER as STAGED

from mcastlab import Lab, LabError
from mcastlab.forwarders.base import Forwarder, Service, ServiceDaemon


@pytest.mark.timed
def test_kill_ends_all_of_a_services_daemons_and_restart_starts_them_in_order():
    net = with_events("chain_a", ("300ms", "kill", "p2"), ("600ms", "restart", "p2"))
    with Lab(net, "overlay", forwarder=STAGED) as lab:
        before = list(lab["p2"].daemons)
        (receiver,) = lab.measure(pps=100, duration="5s").receivers
        assert [daemon.name for daemon in lab["p2"].daemons] == ["sh", "sh", "mcastrelay"]
        assert None not in [daemon.process.poll() for daemon in before]
    assert (len(receiver.outages), receiver.repair_s is None) == (1, False)


@pytest.mark.parametrize(
    ("script", "words"),
    [("exec sleep 60", "sh is not ready after 1 s"), ("exit 7", "sh ended with status 7")],
)
def test_the_next_daemon_does_not_start_after_one_that_is_never_ready(script, words):
    daemons = [
        ServiceDaemon(["sh", "-c", script], ready=["false"], ready_within_s=1),
        ServiceDaemon(["touch", str(Path("started").absolute())]),
    ]
    forwarder = Forwarder("stuck", "native", lambda plan, node: Service(daemons=daemons))
    with pytest.raises(LabError, match=words):
        Lab("chain_a", forwarder=forwarder).start()
    assert not Path("started").exists()
