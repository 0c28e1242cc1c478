"""The overlay in the lab: transparent to programs, and honestly accounted for."""

import json
import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from delivery import assert_perfect
from helpers import (
    PPS,
    binomial_bounds,
    causes,
    cli,
    losses,
    planted,
    relay_status,
    stored,
    wait_for,
    warning_codes,
)
from sockets import BLOCK_SOURCE, JOIN, PORT, ask, joined, say, udp

from mcastlab import Lab, LabError, Topology, load


@pytest.fixture(scope="module", params=["udp", "tcp"])
def lab(request):
    net = load("tree_e")
    net.groups = ["224.1.2.3", "ff0e::123"]
    with Lab(net, "overlay", tunnel=request.param) as lab:
        yield lab


def wanted(lab, peer, group):
    """The filters that a peer has for a group, by the neighbour that they came from."""
    members = relay_status(lab[peer])["members"]
    return {
        member["via"]: (member["excludes"], member["sources"])
        for member in members
        if member["group"] == group
    }


def forwarded(lab):
    return {name: relay_status(lab[name])["counters"]["forwarded"] for name in lab.plan.parents()}


def counter_delta(lab, before):
    return {name: now - before[name] for name, now in forwarded(lab).items() if now > before[name]}


@pytest.mark.parametrize(
    ("setting", "version", "group"),
    [
        *(
            ("ipv4/conf/rx6-eth0/force_igmp_version", version, f"239.0.0.{version}")
            for version in (1, 2, 3)
        ),
        *(
            ("ipv6/conf/rx6-eth0/force_mld_version", version, f"ff05::{version}")
            for version in (1, 2)
        ),
    ],
)
def test_a_group_reaches_only_branches_with_members_until_they_leave(lab, setting, version, group):
    lab["rx6"].set_sysctls({f"net/{setting}": str(version)})
    with joined(lab["rx6"], group) as member:
        wait_for(lambda: wanted(lab, "p2", group))
        before = forwarded(lab)
        say(lab["tx"], group, [b"x"] * 50)
        assert [member.recv(9) for _ in range(50)] == [b"x"] * 50
        assert counter_delta(lab, before) == {"p2": 50, "p3": 50, "p5": 50}
    # IGMP's first version has no leave.
    if (version, ":" in group) != (1, False):
        wait_for(lambda: not wanted(lab, "p2", group))
        unwanted, before = relay_status(lab["p2"])["drops"]["no_members"], forwarded(lab)
        say(lab["tx"], group, [b"x"] * 50)
        wait_for(lambda: relay_status(lab["p2"])["drops"]["no_members"] == unwanted + 50)
        assert counter_delta(lab, before) == {}
    lab["rx6"].set_sysctls({f"net/{setting}": "0"})


@pytest.mark.parametrize("group", ["232.5.5.5", "ff35::5"])
def test_source_filters_hold_packets_back_at_their_first_relay(lab, group):
    tx, rx1 = (lab.plan.address(name, like=group) for name in ("tx", "rx1"))
    with joined(lab["rx4"], group, tx) as only_tx, joined(lab["rx7"], group) as not_tx:
        ask(not_tx, BLOCK_SOURCE, group, tx)
        wait_for(lambda: wanted(lab, "p3", group) == {"p4": (False, [tx]), "p5": (True, [tx])})
        wait_for(lambda: wanted(lab, "p1", group) == {"p2": (True, [])})
        before = forwarded(lab)
        say(lab["tx"], group, [b"a"] * 10)
        say(lab["rx1"], group, [b"b"] * 20)
        assert {only_tx.recvfrom(9)[1][0] for _ in range(10)} == {tx}
        assert {not_tx.recvfrom(9)[1][0] for _ in range(20)} == {rx1}
        assert counter_delta(lab, before) == {"p1": 20, "p2": 30, "p3": 30, "p5": 20}


def test_any_member_may_send_to_many_groups(lab):
    groups = [f"239.7.{number >> 8}.{number & 255}" for number in range(600)]
    with ExitStack() as sockets:
        member = sockets.enter_context(udp(lab["rx1"], port=PORT))
        # A socket's own memberships are few, but it hears those of the others.
        for start in range(0, 600, 20):
            joiner = sockets.enter_context(udp(lab["rx1"]))
            for group in groups[start : start + 20]:
                ask(joiner, JOIN, group)
        wait_for(
            lambda: (
                set(groups) <= {member["group"] for member in relay_status(lab["p7"])["members"]}
            )
        )
        for group in groups:
            say(lab["rx7"], group, [group.encode()])
        assert sorted(member.recv(99).decode() for _ in groups) == sorted(groups)


@pytest.mark.parametrize(
    ("group", "longest"), [("239.8.8.8", 65507), ("ff05::8", 65527), ("224.0.0.251", 9000)]
)
def test_datagrams_of_any_size_arrive_whole(lab, group, longest):
    payloads = [os.urandom(size) for size in (*range(20), *range(1350, 1500), 2900, 2960, longest)]
    with joined(lab["rx7"], group) as member:
        wait_for(lambda: group == "224.0.0.251" or wanted(lab, "p2", group))
        say(lab["tx"], group, payloads)
        assert sorted(member.recv(70_000) for _ in payloads) == sorted(payloads)


def test_iperf_2_works_through_it(lab):
    with lab["rx7"].popen(
        ["iperf", "-su", "-B", "239.9.0.1", "-t", "20"], stdout=-1, text=True
    ) as server:
        wait_for(lambda: wanted(lab, "p2", "239.9.0.1"))
        lab["tx"].run(["iperf", "-uc", "239.9.0.1", "-b", "5M", "-n", "735000"], check=True)
        report = next(line for line in server.stdout if "%" in line)
        server.kill()
    lost, total = map(int, re.search(r"(\d+)/\s*(\d+) ", report).groups())
    assert (lost, 500 <= total <= 503) == (0, True)


def test_mgen_works_through_it(lab):
    listen = [
        "mgen",
        "flush",
        "event",
        "LISTEN UDP 5001",
        "event",
        "JOIN 239.9.0.2",
        "output",
        "log",
    ]
    with lab["rx4"].popen(listen) as receiver:
        wait_for(lambda: wanted(lab, "p2", "239.9.0.2"))
        flow = "ON 1 UDP DST 239.9.0.2/5001 PERIODIC [500 512] COUNT 200"
        lab["tx"].run(["mgen", "event", flow], timeout=60, check=True)
        wait_for(lambda: Path("log").read_text().count(" RECV ") == 200)
        receiver.kill()


@pytest.mark.parametrize("tunnel", ["udp", "tcp"])
def test_a_slow_child_and_a_dead_one_hold_up_no_other(tunnel):
    with Lab("tree:2,3", "overlay", tunnel=tunnel) as lab:
        slow = f"tc qdisc add dev {lab['p1'].interface('p2')} root tbf rate 100kbit burst 2000 limit 100000000"
        lab["p1"].run(slow.split(), check=True)
        os.kill(lab["p3"].daemons[0].process.pid, signal.SIGSTOP)
        trial = lab.measure(payload=1300, pps=3000, count=9000)
    lost = losses(trial)
    assert (lost["rx2"] > 8000, lost["rx3"], lost["rx4"]) == (True, 9000, 0)
    assert trial.overlay.drops["p1"]["slow_peer" if tunnel == "tcp" else "send_failed"] > 1000


def test_what_waits_past_the_queue_limit_is_dropped_and_counted():
    with Lab("chain_a", "overlay", packing=False) as lab, joined(lab["rx2"], "224.1.2.3") as member:
        relay = lab["p2"].daemons[0].process
        relay.send_signal(signal.SIGSTOP)
        say(lab["tx"], "224.1.2.3", [b"old"] * 1000)
        lab["tx"].run(["sleep", "0.5"])
        relay.send_signal(signal.SIGCONT)
        say(lab["tx"], "224.1.2.3", [b"new"])
        passed = len(list(iter(lambda: member.recv(9), b"new")))
        # A short queue is taken for a pause of the machine, and passes.
        assert passed < 300
        assert relay_status(lab["p2"])["drops"]["queue_limit"] == 1000 - passed


@pytest.mark.parametrize("packing", [True, False])
def test_waiting_packets_share_datagrams_unless_that_is_turned_off(packing):
    with Lab("chain_b", "overlay", packing=packing) as lab:
        trial = lab.measure(payload=32, pps=5_000_000, count=3000)
        resident_kib = (
            Path(f"/proc/{lab['p2'].daemons[0].process.pid}/status").read_text().split("VmHWM:")[1]
        )
    assert (trial.overlay.packing, trial.overlay.packets_per_datagram > 1) == (packing, packing)
    assert int(resident_kib.split()[0]) < 10_000


def test_a_relay_passes_on_one_copy_and_the_expected_loss_says_so():
    with Lab("chain_b", "overlay", loss="20%", duplicate="50%", packing=False) as lab:
        (receiver,) = lab.measure(pps=PPS, count=3000).receivers
    least, most = binomial_bounds(3000, 1 - 0.9**3)
    assert (receiver.duplicates, receiver.expected.loss) == (0, pytest.approx(1 - 0.9**3))
    assert least < receiver.lost < most


def test_large_packets_lose_what_their_pieces_predict():
    with Lab("chain_a", "overlay", loss="10%") as lab:
        for payload, pieces in ((1398, 1), (1399, 2)):
            trial = lab.measure(payload=payload, pps=PPS, count=3000)
            least, most = binomial_bounds(3000, 1 - 0.9**pieces)
            assert trial.overlay.packets_per_datagram == 1 / pieces
            assert trial.receivers[0].expected.loss == pytest.approx(1 - 0.9**pieces)
            assert least < trial.receivers[0].lost < most


def test_what_the_kernel_copies_is_counted_and_loses_what_its_fragments_predict():
    with Lab("chain_a", "overlay", datapath="kernel") as lab:
        trial = lab.measure(payload=1000, pps=PPS, count=1000)
        assert_perfect(trial)
        assert relay_status(lab["p2"])["parent"]["datapath"] == "kernel"
        # VXLAN's header, and the inner Ethernet, IP and UDP.
        assert trial.overlay.data_bytes == 1000 * (1000 + 50)
        assert (trial.overlay.auth, trial.overlay.packing) == (False, False)
        lab.impair("p1", "p2", loss="20%")
        for payload, fragments in ((1422, 1), (1423, 2)):
            trial = lab.measure(payload=payload, pps=PPS, count=2000)
            least, most = binomial_bounds(2000, 1 - 0.8**fragments)
            assert trial.receivers[0].expected.loss == pytest.approx(1 - 0.8**fragments)
            assert least < trial.receivers[0].lost < most
            assert causes(trial) == {("configured_loss", "p1", "p2")}


def test_a_missing_join_is_named():
    net = load("chain_a")
    net.groups.append("239.1.1.1")
    with (
        Lab(net, "overlay") as lab,
        planted(lab["rx2"], "ip protocol igmp drop", hook="output"),
        pytest.raises(LabError, match="p1: p2 knows of no member of the group"),
    ):
        lab.probe(group="239.1.1.1", timeout="1s")


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["native", "overlay", "unicast"])
def test_link_stress_is_what_the_links_carry(mode):
    with Lab("wide_area", mode, packing=False) as lab, ExitStack() as rules:
        readers = {
            (near, far): rules.enter_context(
                planted(
                    lab[far],
                    "meta length > 500 counter",
                    family="netdev",
                    hook="ingress",
                    device=lab[far].interface(near),
                )
            )
            for near, far in (
                ("tx", "bern_lan"),
                ("bern", "london"),
                ("london", "boston"),
                ("bern", "mumbai"),
            )
        }
        trial = lab.measure(pps=200, count=100)
        counted = {ends: read()[0] / 100 for ends, read in readers.items()}
    assert_perfect(trial)
    stated = {(stress.source, stress.target): stress.copies for stress in trial.link_stress}
    assert counted == {ends: stated[ends] for ends in counted}
    # Its links have delays.
    assert trial.cpu.per_packet_us is None
    if mode == "overlay":
        # One copy crosses to each far site, and is shared out there.
        assert (counted["london", "boston"], counted["bern", "mumbai"]) == (1, 1)
        assert trial.overlay.tree["tx"] is None
        assert max(map(list(trial.overlay.tree.values()).count, trial.overlay.tree)) <= 4
        assert 0 < trial.overlay.control_bytes < trial.overlay.data_bytes
    else:
        assert (counted["london", "boston"], trial.overlay) == (3 if mode == "unicast" else 1, None)


@pytest.mark.timed
def test_stretch_and_expected_delay_follow_the_tree_that_formed():
    net = Topology("star", tree="measured")
    hub = net.router("hub", peer=False)
    net.link(hub, net.sender("tx", peer=True), delay="10ms")
    for name in ("a", "b"):
        net.link(hub, net.receiver(name, peer=True), delay="20ms")
    with Lab(net, "overlay", fanout=1) as lab:
        trial = lab.measure(pps=200, count=100)
        near, far = sorted(trial.receivers, key=lambda receiver: receiver.hops)
        assert trial.overlay.tree == {"tx": None, near.name: "tx", far.name: near.name}
        assert (near.delay_stretch, far.delay_stretch) == (1, pytest.approx(70 / 30))
        assert far.expected.delay_us == 70_000 <= far.latency_us.min < 80_000

        lab.link_down("hub", near.name)
        outage = lab.measure(pps=100, count=1000)
        assert "tree_changed" in warning_codes(outage)
        assert 0 < outage.receiver(far.name).lost < 1000
        assert ("link_down", "hub", near.name) in causes(outage)
        lab.link_up("hub", near.name)
        lab.settle()
        healed = lab.measure(pps=200, count=100)
    assert_perfect(healed)
    assert healed.receiver(near.name).path == ["tx", "hub", far.name, "hub", near.name]


def test_the_flags_reach_the_relays_and_the_runs_key_is_stored_nowhere():
    flags = ["--tree", "measured", "--fanout", "2", "--tunnel", "tcp", "--no-packing"]
    done = cli(
        "run",
        "tree_d",
        "--mode",
        "overlay",
        *flags,
        "--pps",
        "500",
        "--count",
        "100",
        "--out",
        "run",
    )
    assert done.returncode == 0, done.stderr
    (trial,) = stored("run")["trials"]
    assert [trial["overlay"][key] for key in ("tunnel", "packing", "auth")] == ["tcp", False, True]
    assert [receiver["received"] for receiver in trial["receivers"]] == [100] * 4
    texts = [
        path.read_text() for path in Path("run").rglob("*") if path.suffix in (".log", ".json")
    ]
    assert "--key-file" in "".join(texts)
    forwarder = stored("run")["forwarders"]["mcastrelay"]
    digests = {stored("run")["digest"], forwarder["setup"], *forwarder["contents"].values()}
    assert set(re.findall("[0-9a-f]{64}", "".join(texts))) == digests
    assert (
        json.loads(cli("plan", "tree_d", "--no-auth", "--json").stdout)["plans"]["overlay"][
            "options"
        ]["auth"]
        is False
    )
