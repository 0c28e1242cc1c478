"""VXLAN, WireGuard, OpenVPN, igmpproxy and the others, held against what tcpdump sees on the links."""

import hashlib
from collections import Counter

import pytest
from delivery import assert_perfect
from helpers import BIN, PPS, assert_accounted_for, binomial_bounds, losses, stored
from unprivileged import run_as_user
from wire_counts import assert_links, assert_stress_and_paths, frames_on_links

from mcastlab import Lab, Topology
from mcastlab.forwarders import KEY_FILE
from mcastlab.plan.frames import ETHERNET, fragments
from mcastlab.system import abilities

OVERLAYS = {"vxlan": {}, "wireguard": {"implementation": "go"}, "openvpn": {}}
IPV4, IPV6 = "239.1.1.1", "ff0e::1"
COUNT = 40


def sites(*groups):
    """A ring, two senders, a LAN, a host that is a peer, a peer without hosts, a router that is none."""
    net = Topology("sites", groups=list(groups))
    west, core, east = net.router("west"), net.router("core", peer=False), net.router("east")
    net.link(net.sender("tx"), west)
    net.chain(west, core, east)
    net.chain(core, net.router("spare"), west)
    net.link(core, net.receiver("solo", peer=True))
    net.link(net.sender("roamer", peer=True), core)
    net.lan("office", east, net.receiver("desk1"), net.receiver("desk2"))
    return net


@pytest.fixture(scope="module", params=OVERLAYS)
def lab(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    with Lab(
        sites(IPV4, IPV6), "overlay", forwarder=request.param, out=out, **OVERLAYS[request.param]
    ) as running:
        running.folder = out
        yield running


def assert_frames_as_declared(lab, payload, group=IPV4, sender="tx", link=("core", "solo")):
    with frames_on_links(lab) as frames:
        trial = lab.measure(payload=payload, pps=PPS / 10, count=COUNT, group=group, sender=sender)
    assert_perfect(trial)
    inner = fragments(8 + payload, 40 if group == IPV6 else 20, lab.plan.sending_mtu(sender))
    wrap = lab.context.forwarder.tunnel_frames
    declared = Counter(length for frame in inner for length in wrap(lab.plan, frame - ETHERNET))
    # Control frames are too few to make up one for each packet.
    counted = Counter({kind[0]: count // COUNT for kind, count in frames[link].items()})
    assert +counted == declared


def assert_as_on_the_wire(lab, sender="tx", group=IPV4, pps=PPS):
    lab.probe(sender=sender, group=group)
    with frames_on_links(lab) as frames:
        trial = lab.measure(payload=700, pps=pps, count=COUNT, sender=sender, group=group)
    assert_perfect(trial)
    assert_stress_and_paths(lab, trial, frames)


@pytest.mark.parametrize(("sender", "group"), [("tx", IPV4), ("roamer", IPV6)])
def test_link_stress_paths_and_hops_are_those_on_the_wire(lab, sender, group):
    assert_as_on_the_wire(lab, sender, group)


@pytest.mark.parametrize(
    ("payload", "group", "sender"),
    [(100, IPV4, "tx"), (1472, IPV4, "roamer"), (8000, IPV4, "tx"), (8000, IPV6, "tx")],
)
def test_frames_in_tunnels_have_the_declared_lengths(lab, payload, group, sender):
    assert_frames_as_declared(lab, payload, group, sender)


def test_loss_and_duplicates_on_a_tunnels_link_are_as_expected(lab):
    lab.impair("core", "solo", loss="10%", one_way=True)
    lab.impair("core", "east", duplicate="50%", one_way=True)
    try:
        cut = lab.measure(payload=1472, pps=PPS, count=1500)
        whole = lab.measure(payload=100, pps=PPS, count=100)
    finally:
        lab.impair("core", "solo", loss="0%", one_way=True)
        lab.impair("core", "east", duplicate="0%", one_way=True)
    solo = next(receiver for receiver in cut.receivers if receiver.name == "solo")
    least, most = binomial_bounds(1500, solo.expected.loss)
    assert (solo.expected.loss, least < solo.lost < most) == (pytest.approx(1 - 0.9**2), True)
    assert_accounted_for(cut)
    duplicates = next(rx.duplicates for rx in whole.receivers if rx.name == "desk1")
    assert bool(duplicates) == lab.plan.tunnels.passes_duplicates


def assert_dies_and_returns(lab, peer, cut_off):
    lab.kill(peer)
    dead = lab.measure(pps=PPS, count=COUNT)
    lab.restart(peer)
    lab.settle()
    assert {name for name, lost in losses(dead).items() if lost} == cut_off
    assert {losses(dead)[name] for name in cut_off} == {COUNT}
    assert_accounted_for(dead)
    assert_perfect(lab.measure(payload=1472, pps=PPS, count=COUNT))


def test_a_killed_peer_passes_nothing_until_it_is_restarted(lab):
    assert_dies_and_returns(lab, "solo", {"solo"})
    assert_dies_and_returns(lab, "west", {"solo", "desk1", "desk2"})


def test_no_part_of_the_runs_secret_is_stored(lab):
    if not lab.context.forwarder.service(lab.plan, lab.plan.nodes["west"]).needs_key:
        assert not lab["west"].path(KEY_FILE).exists()
        return
    secret = lab["west"].path(KEY_FILE).read_bytes()
    files = [path.read_bytes() for path in lab.folder.rglob("*") if path.is_file()]
    # The private keys are made of that digest.
    digest = hashlib.sha256(secret).hexdigest().encode()
    parts = [text[start : start + 12] for text in (secret, digest) for start in range(0, 48, 4)]
    assert len(files) > 5
    assert [part for part in parts for content in files if part in content] == []


@pytest.mark.parametrize("forwarder", OVERLAYS)
def test_jumbo_frames_cross_whole(forwarder):
    net = Topology("jumbo", groups=[IPV4])
    nodes = net.sender("tx"), net.router("west"), net.router("core", peer=False)
    net.chain(*nodes, net.receiver("solo", peer=True), mtu=9000)
    with Lab(net, "overlay", forwarder=forwarder, **OVERLAYS[forwarder]) as jumbo:
        assert_frames_as_declared(jumbo, 8000)
        assert_frames_as_declared(jumbo, 8972)


def test_openvpn_over_tcp_turns_loss_into_delay():
    with Lab(sites(IPV4), "overlay", forwarder="openvpn", tunnel="tcp") as tcp:
        assert_as_on_the_wire(tcp, pps=PPS / 10)
        tcp.impair("core", "solo", loss="5%", one_way=True)
        assert_perfect(tcp.measure(payload=100, pps=PPS, count=600))


def test_all_run_without_root_and_a_substitute_for_wireguard_is_never_silent():
    variants = [
        f"--variant={name}:overlay,forwarder={name}" for name in ("vxlan", "wireguard", "openvpn")
    ]
    flags = ["--payload=2000", "--pps=500", "--count=50", "--out=run"]
    done = run_as_user(BIN / "mcastlab", "run", "chain_a", *variants, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    results = stored("run")
    assert [
        (trial["forwarder"], trial["receivers"][0]["received"]) for trial in results["trials"]
    ] == [("vxlan", 50), ("wireguard", 50), ("openvpn", 50)]
    stored_substitutes = {entry["used"] for entry in results["environment"]["substitutes"]}
    said = "wireguard-go is the substitute for wireguard" in done.stdout + done.stderr
    assert ("wireguard-go" in stored_substitutes) == said == bool(abilities.obstacle("wireguard"))
    assert ("wireguard-go" in results["environment"]["versions"]) == said


@pytest.mark.real_kernel
def test_the_kernels_wireguard_is_taken_where_there_is_one():
    net = Topology("pair", groups=[IPV4])
    net.chain(net.sender("tx"), net.router("core"), net.receiver("solo", peer=True))
    with Lab(net, "overlay", forwarder="wireguard") as kernel:
        assert_frames_as_declared(kernel, 2000)
        assert_as_on_the_wire(kernel)
        assert_dies_and_returns(kernel, "solo", {"solo"})
    trial = kernel.results.trials[0]
    assert (trial.forwarder, kernel.results.environment.substitutes) == ("wireguard", [])
    assert (trial.cpu.per_packet_us, "threads" in trial.cpu.per_packet_note) == (None, True)


@pytest.mark.real_kernel
def test_igmpproxy_cascades_without_a_second_copy_and_only_towards_members():
    net = Topology("homes", groups=[IPV4])
    top, left, right = map(net.router, ("top", "left", "right"))
    net.lan("studio", net.sender("tx"), net.sender("tx2"), top)
    net.chain(left, top, right)
    net.lan("home", left, right, net.receiver("tv"))
    net.link(right, net.host("idle"))
    with Lab(net, router="igmpproxy") as proxies:
        with frames_on_links(proxies) as frames:
            trial = proxies.measure(payload=700, pps=PPS, count=COUNT)
        assert_perfect(trial)
        assert_perfect(proxies.measure(payload=8000, pps=PPS / 10, count=10, sender="tx2"))
    routed = {
        link: sum(count for kind, count in kinds.items() if kind[0] > 700)
        for link, kinds in frames.items()
        if link[0] in ("top", "left", "right")
    }
    assert +Counter(routed) == {("top", "left"): COUNT, ("left", "home"): COUNT}
    assert_links(trial, frames)
    assert trial.receivers[0].path == ["tx", "studio", "top", "left", "home", "tv"]
    assert trial.unwanted() == {"idle": 0, "tv": 0}
    assert proxies.results.environment.versions["igmpproxy"].startswith("0.")


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "native", "router": "nftables"},
        {"mode": "unicast"},
        {"mode": "overlay"},
        {"mode": "overlay", "tunnel": "tcp"},
        {"mode": "overlay", "datapath": "kernel", "auth": False},
        {"mode": "overlay", "forwarder": "tinc"},
        {"mode": "overlay", "forwarder": "tinc", "tunnel": "tcp"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_link_stress_of_the_remaining_forwarders_is_that_on_the_wire(options):
    with Lab(sites(IPV4), **options) as other:
        assert_as_on_the_wire(other, pps=PPS / 10)
