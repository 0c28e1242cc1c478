"""What the lab sets on its nodes, against a namespace that it has not touched."""

import re
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import call, planted, stored, warning_codes

from mcastlab import Lab, Topology
from mcastlab.forwarders import tinc
from mcastlab.system import socket_buffers

READ_ALL = "cd /proc/sys; grep -rs . net/core net/ipv4 net/ipv6 --exclude-dir=neigh; true"
JOIN = """
import socket
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for number in range(30):
    udp.setsockopt(0, socket.IP_ADD_MEMBERSHIP, bytes([239, 1, 2, number, 127, 0, 0, 1]))
    print(number + 1)
"""
FRAGMENT_LIMITS = ["net.ipv4.ipfrag_high_thresh", "net.ipv4.ipfrag_max_dist"]


@pytest.fixture(scope="module")
def lab():
    net = Topology("settings", groups=["239.1.1.1", "ff0e::1"])
    net.chain(net.sender("tx"), net.router("p1"), net.router("p2"), net.receiver("rx"))
    with Lab(net, "overlay") as lab:
        yield lab


def parsed(text):
    rows = (line.partition(":") for line in text.splitlines())
    return {path.replace("/", "."): value for path, _, value in rows}


def changed_on(node):
    """But for those of single interfaces, which follow `all` and `default`."""
    stock = parsed(call("unshare", "--net", "sh", "-c", READ_ALL))
    now = parsed(node.run(["sh", "-c", READ_ALL]).stdout)
    # The key is random, and IPv4's `forwarding` is another name for ip_forward.
    names = (
        name for name in stock if not re.search(r"\.lo\.|fastopen_key|ipv4.*\.forwarding", name)
    )
    return {name: now[name] for name in names if now[name] != stock[name]}


def test_an_end_host_has_linuxs_limits_and_all_that_is_set_is_stored(lab):
    settings = lab.results.environment.lab_settings
    on_host, on_router = changed_on(lab["rx"]), changed_on(lab["p1"])
    assert on_host.items() <= settings["end_hosts"].items()
    assert not any(word in name for name in on_host for word in ("max", "thresh", "ttl", "limit"))
    assert on_router["net.ipv4.igmp_max_memberships"] == "1024"
    assert on_router.items() <= settings["routers"].items()
    joining = lab["rx"].run([sys.executable, "-c", JOIN])
    assert (joining.stdout.split()[-1], "No buffer space" in joining.stderr) == ("20", True)


def test_the_tester_has_room_for_fragments_only_while_it_needs_it(lab):
    def limits():
        return lab["rx"].run(["sysctl", "-n", *FRAGMENT_LIMITS], check=True).stdout.split()

    # A user's own value, with which no datagram of 8,000 bytes could be put together.
    lab["rx"].set_sysctls({"net/ipv4/ipfrag_low_thresh": "0", "net/ipv4/ipfrag_high_thresh": "1"})
    assert lab.measure(payload=8000, pps=200, count=20).receiver("rx").received == 20
    (pair,) = lab.test("udp tx rx --payload 8000 --pps 200 --count 20")
    assert (pair.receivers[0].received, limits()) == (20, ["1", "64"])
    during = lab.results.environment.lab_settings["end_hosts_during_tests"]
    assert [during[name] for name in FRAGMENT_LIMITS] == [str(256 << 20), "0"]


def test_a_watch_does_not_lose_to_the_fragments_that_the_tester_has_left(start_lab):
    lab = start_lab("chain:1")
    lab["rx1"].set_sysctls({"net/ipv4/ipfrag_time": "3"})
    # Each datagram lacks its last fragment, and together they fill Linux's 4 MiB.
    with planted(lab["p1"], "ip frag-off & 0x2000 == 0 ip frag-off & 0x1fff != 0 drop"):
        assert lab.measure(payload=60000, pps=200, count=100).receiver("rx1").received == 0
    send = f"mcastperf send {lab.plan.groups[0]}:5000 --payload 8000 --pps 200 --count 20 --ttl 9"
    with lab.watch() as watch:
        lab["tx"].run(send.split(), check=True)
    (trial,) = watch.trials
    assert trial.receiver("rx1").received == 20


@pytest.mark.parametrize(("soft", "is_raised"), [(1024, False), (128, True)])
def test_programs_get_the_callers_limit_on_open_files_or_the_run_says_what_they_got(
    soft, is_raised
):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    script = """
from mcastlab import Lab
with Lab("chain:1", "unicast", out="run") as lab:
    print(lab["rx1"].run(["sh", "-c", "ulimit -n"]).stdout)
"""
    inside = int(subprocess.check_output([sys.executable, "-c", script], preexec_fn=limit))
    told = stored("run")["environment"]["lab_settings"].get("processes")
    assert (inside != soft, told) == (is_raised, {"open_files": str(inside)} if is_raised else None)


def buffers_of_tinc(node):
    """As `ss` has them: twice what was asked for."""
    memory = node.run(["ss", "-Huanm", "sport = :655"], check=True).stdout
    return [int(size) // 2 for size in re.findall(r",[rt]b(\d+)", memory)]


@pytest.fixture
def past_the_limit(monkeypatch):
    """Has tinc ask for more than this machine allows, as 4 MiB is by Linux's defaults."""
    limits = [int(Path(f"/proc/sys/net/core/{way}mem_max").read_text()) for way in "rw"]
    monkeypatch.setattr(tinc, "SOCKET_BYTES", size := max(limits) + (1 << 20))
    return size, limits


def test_tinc_gets_its_buffers_past_the_kernels_limit_also_after_a_restart(past_the_limit):
    size, _ = past_the_limit
    with Lab("chain_a", "overlay", forwarder="tinc") as lab:
        assert "unequal_buffers" not in warning_codes(lab.measure(pps=200, count=10))
        lab.restart("p2")
        assert [buffers_of_tinc(lab[peer]) for peer in ("p1", "p2")] == [[size, size]] * 2


def test_a_trial_says_so_where_tinc_cannot_be_given_them(past_the_limit, monkeypatch):
    _, limits = past_the_limit
    # No kernel has a call of this number, as none before 5.6 has pidfd_getfd.
    monkeypatch.setattr(socket_buffers, "_PIDFD_GETFD", 9999)
    with Lab("chain_a", "overlay", forwarder="tinc") as lab:
        assert buffers_of_tinc(lab["p1"]) == limits
        trial = lab.measure(pps=200, count=10)
    (said,) = (each.message for each in trial.warnings if each.code == "unequal_buffers")
    assert f"On p1, p2, tinc had socket buffers of only {min(limits):,} bytes" in said
