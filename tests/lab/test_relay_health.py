"""What a relay tells its operator: status, metrics, health and the log."""

import signal
import socket
from datetime import UTC, datetime
from http.client import HTTPResponse

import pytest
from helpers import planted, relay_status, wait_for
from prometheus_client.parser import text_string_to_metric_families
from relays import GROUP, assert_carried, at, log_until, wait_for_stream
from sockets import joined, say
from squatting import squatting

from mcastlab import Lab, Topology
from mcastlab.system.relay_status import ask_status

METRICS = ("127.0.0.1", 9702)


@pytest.fixture(scope="module")
def lab():
    net = Topology("hosts")
    net.lan("lan", net.sender("a"), net.receiver("b"))
    with Lab(net, "unicast") as lab:
        yield lab


def connect(node):
    return node.in_network(lambda: socket.create_connection(METRICS, 30))


def fetch(node, request):
    with connect(node) as stream:
        stream.sendall(f"{request} HTTP/1.1\r\nHost: relay\r\n\r\n".encode())
        with HTTPResponse(stream) as response:
            response.begin()
            return response.status, response.read().decode()


def sample(node, name, **labels):
    families = text_string_to_metric_families(fetch(node, "GET /metrics")[1])
    (value,) = (
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"mcastrelay_{name}" and labels.items() <= sample.labels.items()
    )
    return value


def test_metrics_count_a_groups_packets_a_tunnels_loss_and_lost_pieces(lab, start):
    start("a")
    start("b", "--parent", at(lab, "a"), "--metrics", "127.0.0.1:9702")
    # A client that says nothing holds up no other.
    with connect(lab["b"]), joined(lab["b"], GROUP) as member:
        wait_for_stream(lab["a"], member)
        wait_for(lambda: relay_status(lab["b"])["parent"]["mtu"])
        before = sample(lab["b"], "group_bytes_total", group=GROUP)
        assert_carried(lab["a"], member, 100, 72)
        assert sample(lab["b"], "group_bytes_total", group=GROUP) - before == 100 * 100
        # The second byte of a datagram is 3 for a piece. The shorter of each two is dropped.
        with planted(lab["b"], "udp dport 7702 @th,72,8 3 meta length < 1000 drop"):
            say(lab["a"], GROUP, [bytes(1472)] * 7)
            wait_for(lambda: sample(lab["b"], "drops_total", reason="incomplete") == 7)
    assert sample(lab["b"], "tunnel_missing_datagrams", peer="a", direction="in") == 7
    wait_for(lambda: relay_status(lab["a"])["children"][0]["outbound"]["lost"] == 7)
    assert sample(lab["b"], "tunnel_mtu_bytes") == 1500
    assert 0 < sample(lab["b"], "tunnel_round_trip_seconds") < 5
    answers = [fetch(lab["b"], line)[0] for line in ("GET /", "POST /metrics", "not http at all")]
    assert answers == [404, 405, 400]


def test_health_and_the_log_follow_a_wrong_key_and_a_silent_parent(lab, start):
    def health():
        check = lab["b"].run(["mcastrelay", "status", "--check"])
        return check.returncode, fetch(lab["b"], "GET /health")[0]

    child = start("b", "--parent", at(lab, "a"), "--metrics", "127.0.0.1:9702")
    stranger = start("a", key="other key")
    line = log_until(child, "with the same key")
    assert abs((datetime.now(UTC) - datetime.fromisoformat(line.split()[0])).total_seconds()) < 60
    assert (health(), lab["b"].run(["mcastrelay", "status"]).returncode) == ((1, 503), 0)
    stranger.kill()
    stranger.wait()
    parent = start("a")
    log_until(child, "the problem is over")
    assert health() == (0, 200)

    child.send_signal(signal.SIGHUP)
    assert f"a at {at(lab, 'a')}, round trip" in log_until(child, "round trip")
    parent.kill()
    log_until(child, "is silent")
    assert (health(), relay_status(lab["b"])["stable"]) == ((1, 503), False)


@pytest.mark.parametrize("backlog", [0, 100])
def test_another_users_sockets_neither_stop_a_relay_nor_pass_for_one(lab, start, backlog):
    names = ("mcastrelay/mc0", "mcastrelay/mc0/0", "mcastrelay/mc0/ff", "mcastrelay/lo")
    with squatting(*names, popen=lab["a"].popen, backlog=backlog):
        relay = start("a", "--metrics", "127.0.0.1:9702")
        assert relay_status(lab["a"])["name"] == "a"
        assert fetch(lab["a"], "GET /health")[0] == 200
        assert lab["a"].in_network(lambda: ask_status("mc0"))["name"] == "a"
        if backlog:
            relay.kill()
            relay.wait()
            done = lab["a"].run(["mcastrelay", "status", "--check"])
            assert (done.returncode, "another user's program" in done.stderr) == (3, True)
            assert lab["a"].in_network(lambda: ask_status("mc0")) is None


def test_root_reaches_a_relay_that_runs_as_a_user_with_only_the_capability(lab):
    # The second capability lets it reach the program and /dev/net/tun on any machine.
    kept = "+net_admin,+dac_override"
    as_service = ["setpriv", "--reuid=4321", f"--inh-caps={kept}", f"--ambient-caps={kept}"]
    argv = ["mcastrelay", "--tap", "mc0", "--listen", at(lab, "a"), "--name", "own", "--no-auth"]
    with (
        squatting("mcastrelay/mc0", popen=lab["a"].popen),
        lab["a"].popen([*as_service, *argv], stderr=-1, text=True) as relay,
    ):
        try:
            log_until(relay, "is listening")
            assert relay_status(lab["a"])["name"] == "own"
        finally:
            relay.kill()
