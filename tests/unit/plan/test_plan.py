import json
from ipaddress import ip_address, ip_network

import pytest
from helpers import MODES, ROOT, cli
from hypothesis import given
from hypothesis import strategies as st

from mcastlab import InputError, Topology, load
from mcastlab.plan import make_plan
from mcastlab.plan.model import is_source_specific


def problems_of(topology, *arguments, **options):
    with pytest.raises(InputError) as caught:
        make_plan(topology, *arguments, **options)
    return caught.value.problems


@pytest.mark.parametrize(
    ("name", "hops"),
    [
        ("chain_a", {"rx2": 2}),
        ("chain_b", {"rx4": 4}),
        ("chain_c", {"rx7": 7}),
        ("tree_d", {"rx1": 3, "rx4": 3, "rx6": 3, "rx7": 3}),
        ("tree_e", {"rx1": 2, "rx4": 3, "rx6": 4, "rx7": 4}),
        ("chain:254", {"rx254": 254}),
        ("tree:2,3", {"rx2": 2, "rx3": 2, "rx4": 2}),
    ],
)
@pytest.mark.parametrize("mode", MODES)
def test_hops(name, hops, mode):
    assert {path.receiver: path.hops for path in make_plan(load(name), mode).paths} == hops


def test_overlay_parents_are_the_physical_ones():
    nodes = make_plan(load("tree_e"), "overlay").nodes.values()
    parents = {node.name: node.relay.parent for node in nodes if node.relay}
    assert parents == {
        "p2": None,
        "p1": "p2",
        "p3": "p2",
        "p4": "p3",
        "p5": "p3",
        "p6": "p5",
        "p7": "p5",
    }


def test_all_errors_come_at_once():
    net = Topology("bad", groups=["10.1.1.1", "224.0.0.5"], rendezvous="nobody")
    hub = net.router("hub")
    net.router("hub")
    net.receiver("island")
    net.host("two words")
    for number in range(32):
        net.link(hub, net.host(f"h{number}"))
    net.link(hub, "hib")
    net.link(hub, hub)
    net.link("h0", hub)
    net.impair(hub, "h1", delay=10, los="1%")
    net.impair(hub, "h2", jitter="1ms")
    text = "\n".join(problems_of(net))
    for expected in (
        *(
            "duplicate name",
            "no sender",
            "receiver island is unreachable",
            "hub has too many ports: 32",
        ),
        *(
            "'two words' is no node name",
            "Did you mean hub?",
            "to itself",
            "twice",
            "not multicast",
        ),
        *(
            "link-local",
            "10 is not a time",
            "Did you mean loss?",
            "jitter needs a delay",
            "'nobody' is not a router",
        ),
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("chain:0", "1 to 254"),
        ("chain:255", "1 to 254"),
        ("tree:200,999999999", "limit of 1,000 nodes"),
        ("tree:2,31", "too many ports"),
        ("tre_e", "Did you mean tree_e?"),
        ("x" * 5000, "too long"),
    ],
)
def test_sizes_and_names_are_refused_at_once(source, words):
    done = cli("plan", source)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_node_limit():
    net = Topology("huge")
    for number in range(1001):
        net.router(f"r{number}")
    assert "1,001 nodes is past the limit of 1,000." in problems_of(net)


def test_overlay_needs_a_peer_for_each_tester():
    net = Topology("plain")
    net.chain(net.sender("tx", peer=True), net.router("r", peer=False), net.receiver("rx"))
    make_plan(net, "native")
    assert "neither rx nor a router next to it is a peer" in problems_of(net, "overlay")[0]


def test_flags_override_only_what_they_name_and_only_between_routers():
    net = load("chain_a")
    net.impair("p1", "p2", delay="5ms", loss="3%", one_way=True)
    links = make_plan(net, impairments={"loss": "1%"}).impairments()
    assert {
        ends: (impairment.delay_s, impairment.loss)
        for ends, impairment in links.items()
        if impairment
    } == {
        ("p1", "p2"): (0.005, 0.01),
        ("p2", "p1"): (0, 0.01),
    }
    assert "has none" in problems_of(load("chain:1"), impairments={"loss": "1%"})[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = (", "line 1"),
        ("import mcastlab\n\n1 / 0", "line 3: ZeroDivisionError"),
        ("", "defines 0 topologies"),
        ("raise SystemExit(0)", "SystemExit"),
        ("\0", "UTF-8"),
    ],
)
def test_a_broken_file_gets_a_message(tmp_path, text, words):
    (tmp_path / "mine.py").write_text(text)
    done = cli("plan", "mine.py")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_file_saved_on_windows_loads(tmp_path):
    text = (ROOT / "topologies" / "tree_e.py").read_text().replace("\n", "\r\n")
    (tmp_path / "my net.py").write_bytes(text.encode("utf-8-sig"))
    assert make_plan(load("my net.py")) == make_plan(load("tree_e"))


def test_plan_needs_no_root():
    # That user may not be able to read the checkout, so all is imported first.
    script = "import os, mcastlab.cli.plan, mcastlab.cli; mcastlab.forwarders.forwarders()\n"
    script += "os.setuid(os.getuid() or 65534); mcastlab.cli.main()"
    from subprocess import run
    from sys import executable

    done = run(
        [executable, "-c", script, "plan", "chain:3", "--json"],
        capture_output=True,
        text=True,
        cwd="/",
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["trials"][0] == {
        "payload_bytes": 32,
        "intended_pps": 8000,
        "count": 16000,
    }


def test_routes_grow_far_slower_than_the_square_of_the_routers():
    routes = [
        sum(len(node.routes) for node in make_plan(load(f"chain:{n}")).nodes.values())
        for n in (25, 250)
    ]
    assert routes[1] < 20 * routes[0]


@st.composite
def networks(draw):
    """Connected routers with cycles, and LANs that several routers and hosts share."""
    net = Topology("random")
    routers = [net.router(f"r{number}") for number in range(draw(st.integers(1, 8)))]
    pairs = {(draw(st.integers(0, number - 1)), number) for number in range(1, len(routers))}
    index = st.integers(0, len(routers) - 1)
    pairs |= {
        (min(pair), max(pair)) for pair in draw(st.lists(st.tuples(index, index), max_size=5))
    }
    for one, other in draw(st.permutations(sorted(pair for pair in pairs if pair[0] != pair[1]))):
        net.link(routers[one], routers[other])
    members = st.lists(st.sampled_from(routers), min_size=1, max_size=3, unique=True)
    places = routers + [
        net.lan(f"lan{number}", *draw(members)) for number in range(draw(st.integers(0, 2)))
    ]
    for add, most in ((net.sender, 2), (net.receiver, 4), (net.host, 1)):
        for _ in range(draw(st.integers(1, most))):
            net.link(add(f"h{len(net.nodes)}"), draw(st.sampled_from(places)))
    return net


def follow_routes(plan, source, target):
    """The nodes, LANs aside, that a unicast packet passes by the plan's routing tables."""
    owners = {
        interface.addresses.ipv4: node.name
        for node in plan.nodes.values()
        for interface in node.interfaces
        if interface.addresses
    }
    address, passed = ip_address(plan.address(target)), [source]
    while passed[-1] != target:
        assert len(passed) < 20
        node = plan.nodes[passed[-1]]
        table = [(ip_network(route.to), owners[route.via]) for route in node.routes]
        table += [
            (ip_network(f"{interface.addresses.ipv4}/24", strict=False), target)
            for interface in node.interfaces
        ]
        passed.append(
            max(
                (route for route in table if address in route[0]),
                key=lambda route: route[0].prefixlen,
            )[1]
        )
    return passed


@given(networks())
def test_unicast_follows_the_planned_path_there_and_back(net):
    plan = make_plan(net, "unicast")
    for path in plan.paths:
        expected = [name for name in path.nodes if plan.nodes[name].role != "lan"]
        assert follow_routes(plan, path.sender, path.receiver) == expected
        assert follow_routes(plan, path.receiver, path.sender) == expected[::-1]
    for router in plan.named("router"):
        assert follow_routes(plan, plan.named("host")[0], router)[-1] == router


@given(networks())
def test_static_routes_bring_each_host_one_copy_from_any_other(net):
    plan = make_plan(net, "native")
    hosts = [*plan.named("sender"), *plan.named("receiver"), *plan.named("host")]
    for source in hosts:
        arrived, pending = [], [(source, plan.nodes[source].interfaces[0].peer)]
        while pending:
            assert len(arrived) + len(pending) < 200
            came_from, name = pending.pop()
            node = plan.nodes[name]
            onward = [
                interface.name for interface in node.interfaces if interface.peer != came_from
            ]
            if node.role == "router":
                own = [
                    route
                    for route in node.multicast_routes
                    if route.source == plan.nodes[source].addresses
                ]
                routes = own or [route for route in node.multicast_routes if route.source is None]
                onward = [
                    out
                    for route in routes
                    if route.incoming == node.towards(came_from).name
                    for out in route.outgoing
                ]
            if name in hosts:
                arrived.append(name)
            pending += [
                (name, interface.peer) for interface in node.interfaces if interface.name in onward
            ]
        assert sorted(arrived) == sorted(set(hosts) - {source})


def test_all_that_is_wrong_with_containers_is_told_at_once():
    net = Topology("bad")
    net.lan("lan", net.sender("tx"), net.receiver("rx"), net.router("p1"))
    net.container("lan", "a")
    net.container("rz", "a")
    net.container(
        "tx", "--privileged", volumes=["data"], cpus="many", memory=64, command="'", overlay=True
    )
    with pytest.raises(InputError) as caught:
        make_plan(net)
    for words in (
        "LAN runs no",
        "no such node",
        "image's name",
        "HOST_PATH",
        "CPUs",
        "256m",
        "split",
        "p1, tx",
    ):
        assert words in str(caught.value)


@pytest.mark.parametrize(
    ("group", "wanted"),
    [
        *[("232.0.0.1", True), ("233.0.0.1", False), ("ff3e::8000:1", True), ("ff35::5", True)],
        # The second is made from the prefix 2001:db8::/64, as RFC 3306 has it.
        *[("ff0e::1", False), ("ff3e:40:2001:db8::1", False), ("ff3e:100::1", False)],
    ],
)
def test_only_the_ranges_of_rfc_4607_are_source_specific(group, wanted):
    assert is_source_specific(group) is wanted


def test_a_second_sender_with_no_router_beside_it_is_refused_in_overlay_mode():
    net = load("chain_a")
    net.lan("apart", net.sender("tx2"), "rx2")
    with pytest.raises(InputError, match="tx2"):
        make_plan(net, "overlay")
