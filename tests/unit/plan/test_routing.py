"""Costs, two-link hosts, trunks, ranges and FRR's settings, as the plan has them."""

import random
from ipaddress import ip_address, ip_network
from itertools import permutations

import pytest

from mcastlab import InputError, Lab, Topology, load
from mcastlab.errors import InputWarning
from mcastlab.forwarders.choice import wanted_forwarder
from mcastlab.plan import make_plan
from mcastlab.plan.chosen import ChosenGraph, TableEntry, traced
from mcastlab.plan.graph import Graph
from mcastlab.plan.metrics import ospf_costs
from mcastlab.plan.paths import rerouted


def diamond(upper, lower, **options):
    net = Topology("diamond", **options)
    a, b, c, d = map(net.router, "abcd")
    net.link(net.sender("tx"), a)
    net.chain(a, b, d, **upper)
    net.chain(a, c, d, **lower)
    net.link(d, net.receiver("rx"))
    return net


@pytest.mark.parametrize(
    ("routing", "upper", "lower", "by"),
    [
        ("hops", {"delay": "9ms"}, {"delay": "1ms"}, "b"),
        ("delay", {"delay": "9ms"}, {"delay": "1ms"}, "c"),
        ("delay", {"delay": "9ms", "cost": 1}, {"delay": "1ms", "cost": 2}, "b"),
        ("delay", {"cost": 3}, {"delay": "2.5ms"}, "c"),
        ("delay", {}, {}, "b"),
        ("ospf", {"delay": "0.3ms"}, {"delay": "0.2ms"}, "c"),
    ],
)
def test_a_route_goes_by_cost_and_else_by_delay(routing, upper, lower, by):
    assert make_plan(diamond(upper, lower, routing=routing)).paths[0].nodes[2] == by


def test_ospf_gets_costs_as_they_are_unless_delays_need_finer_steps():
    assert ospf_costs(make_plan(diamond({"cost": 10}, {"cost": 25})).links) == [
        1,
        10,
        10,
        25,
        25,
        1,
    ]
    assert ospf_costs(make_plan(diamond({"cost": 99}, {"delay": "1.5ms"})).links)[1:4] == [
        9900,
        9900,
        150,
    ]


def random_network(chance):
    """Routers, LANs with and without trunks, and hosts with one link or two."""
    net = Topology("random", routing=chance.choice(["hops", "delay"]))
    routers, links = [net.router(f"r{number}") for number in range(chance.randint(2, 7))], set()

    def link(one, other):
        if one != other and frozenset((one, other)) not in links:
            links.add(frozenset((one, other)))
            net.link(one, other, delay=f"{chance.choice([0, 1, 1, 2, 20])}ms")

    for place, router in enumerate(routers[1:], 1):
        link(router, chance.choice(routers[:place]))
        link(router, chance.choice(routers))
    subnets = [[router] for router in routers]
    for number in range(chance.randint(0, 2)):
        lans = [net.lan(f"lan{number}_{part}") for part in range(chance.randint(1, 3))]
        for place, lan in enumerate(lans[1:], 1):
            link(lan, chance.choice(lans[:place]))
        for router in chance.sample(routers, chance.randint(1, 2)):
            link(router, chance.choice(lans))
        subnets += [lans] * 2
    for add, name in (
        (net.sender, "tx"),
        (net.receiver, "rx1"),
        (net.receiver, "rx2"),
        (net.host, "pc"),
    ):
        host = add(name)
        for subnet in {
            id(each): each for each in chance.choices(subnets, k=chance.randint(1, 2))
        }.values():
            link(host, chance.choice(subnet))
    return net


def kernels(plan, down=()):
    """Paths as the nodes' own tables give them."""
    tables = {}
    for name, node in plan.nodes.items():
        ports = [
            port for port in node.interfaces if port.addresses and (name, port.peer) not in down
        ]
        routes = [(ip_network(f"{port.addresses.ipv4}/24", strict=False), 0) for port in ports]
        routes += [(ip_network(route.to), int(ip_address(route.via))) for route in node.routes]
        entries = (
            TableEntry(int(to.network_address), 32 - to.prefixlen, via) for to, via in routes
        )
        tables[name] = sorted(entries, key=lambda entry: entry.host_bits)
    return ChosenGraph(plan, tables, like="")


@pytest.mark.parametrize("seed", range(60))
def test_planned_paths_are_those_that_the_planned_routes_give(seed):
    chance = random.Random(seed)
    intact = make_plan(random_network(chance))
    link = chance.choice(
        [link for link in intact.links if Graph.of(intact).can_avoid(link.a, link.b)]
    )
    down = {(link.a, link.b), (link.b, link.a)}
    addressed = [name for name, node in intact.nodes.items() if node.addresses]
    for plan, graph, lost in ((intact, Graph.of(intact), ()), (*rerouted(intact, down), down)):
        real = kernels(plan, lost)
        for source, target in permutations(addressed, 2):
            if (planned := graph.path(source, target)) or not lost:
                assert planned == real.path(source, target) != []
        routes = {
            name: (route.incoming, frozenset(route.outgoing))
            for name, node in plan.nodes.items()
            for route in node.multicast_routes
            if route.source
        }
        for path in plan.paths:
            if graph.tree("tx").path(path.receiver):
                assert traced(plan, graph, path, routes) == path
                assert plan.port(path) == intact.port(intact.paths[plan.paths.index(path)])


def test_two_networks_may_meet_only_at_their_receivers():
    net = Topology("apart", groups=["239.1.1.1", "239.1.1.2"])
    rx = net.receiver("rx")
    for side in "ab":
        net.chain(net.sender(f"tx_{side}"), net.router(side), rx)
    for mode in ("native", "unicast"):
        assert [path.nodes for path in make_plan(net, mode).paths] == [
            ["tx_a", "a", "rx"],
            ["tx_b", "b", "rx"],
        ]
    with pytest.raises(InputError, match="no route leads from tx_a to the peer b"):
        make_plan(net, "overlay")
    with pytest.raises(InputError, match="b has no route to the rendezvous point"):
        Lab(net, router="frr")


def test_ranges_stand_beside_single_groups():
    net = load("chain_a")
    net.groups = ["239.1.0.0/16", "239.1.2.0/24", "239.1.1.1", "225.0.0.1", "ff0e::/120"]
    plan = make_plan(net)
    assert plan.groups[0] == "239.1.0.1"
    assert plan.routed_groups() == ["225.0.0.1", "239.1.0.0/16", "ff0e::/120"]
    assert [plan.has_group(group) for group in ("239.1.255.9", "239.2.0.1", "ff0e::9")] == [
        True,
        False,
        True,
    ]
    net.groups = ["224.0.0.0/4"]
    assert (make_plan(net).has_group("224.0.0.5"), make_plan(net).has_group("238.1.1.1")) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda net: net.link("b", "c", cost=0),
            {},
            "link b-c: cost must be a whole number from 1",
        ),
        (lambda net: net.link("b", "c", mtu="big"), {}, "mtu must be a whole number from 576"),
        (lambda net: net.link("b", "c", mtu=1000), {"group": "ff0e::1"}, "an mtu of at least 1280"),
        (lambda net: net.chain("b", "rx", "c"), {}, "rx has too many ports: 3"),
        (
            lambda net: net.chain(*map(net.lan, "xyz"), "x", "a"),
            {},
            "trunks of x, y, z form a loop",
        ),
        (lambda net: net.chain("a", *map(net.lan, "xy"), "a"), {}, "a has two links to one subnet"),
        (lambda net: net.lan("x", "a", fast_leave=True), {}, "fast_leave needs snooping=True"),
        (lambda net: net.lan("x", "a", snooping=True, expiry="1s"), {}, "expiry must be from 4s"),
        (lambda net: net.groups.append("239.1.1.1/16"), {}, "has host bits set"),
        (lambda net: net.groups.append("10.0.0.0/8"), {}, "not within 224.0.0.0/4"),
        (lambda net: net.configure("rx", "ip pim"), {"router": "frr"}, "no such router"),
        (
            lambda net: net.configure("a", "interface {d}"),
            {"router": "frr"},
            "it has no link to 'd'",
        ),
        (id, {"routing": "rip"}, "routing must be one of hops, delay, ospf"),
        (id, {"reroute": "200"}, "reroute: '200' is not a time"),
        (id, {"routing": "ospf", "reroute": "1s"}, "OSPF finds its own way"),
        (id, {"routing": "ospf", "router": "smcroute"}, "smcroute goes by static routes"),
        (id, {"routing": "delay", "router": "frr"}, "routing cannot be delay"),
        (id, {"timers": "1.5s"}, "timers must be fast, standard, or whole seconds"),
    ],
)
def test_bad_settings_are_named(change, options, message):
    change(net := diamond({}, {}))
    with pytest.raises(InputError, match=message):
        Lab(net, **options)


def test_frr_and_ospf_imply_each_other():
    net = diamond({}, {}, reroute="200ms")
    for options in ({"router": "frr"}, {"routing": "ospf"}):
        plan = Lab(net, **options).plan
        assert (plan.routing, plan.reroute_s, wanted_forwarder(plan, "auto").name) == (
            "ospf",
            None,
            "frr",
        )
        assert plan.nodes["a"].routes == plan.nodes["a"].multicast_routes == []
    assert Lab(net, "overlay", router="frr").plan.routing == "ospf"


def test_frr_gets_both_syntaxes_and_the_protocols_own_timers_on_request():
    def files(**options):
        plan = Lab(diamond({}, {}, groups=["239.1.1.1", "ff0e::1"]), router="frr", **options).plan
        return wanted_forwarder(plan, "frr").service(plan, plan.nodes["d"]).files, plan.address("a")

    fast, meeting = files()
    assert f"\nip pim rp {meeting} 224.0.0.0/4\n" in fast["/run/frr/pimd.conf"]
    assert f"router pim\n rp {meeting} 224.0.0.0/4\n" in fast["/run/frr/pimd-10.conf"]
    assert "router pim6\n rp fd00:" in fast["/run/frr/pim6d-10.conf"]
    standard, _ = files(timers="standard")
    assert "dead-interval minimal" in fast["/run/frr/ospfd.conf"]
    assert "dead-interval 40" in standard["/run/frr/ospfd.conf"]
    assert "throttle" not in standard["/run/frr/ospfd.conf"]
    assert "ip pim hello 30 105" in standard["/run/frr/pimd.conf"]


def test_lines_for_frr_are_not_dropped_in_silence():
    net = diamond({}, {})
    net.configure("a", "interface {b}\n ip ospf cost 7")
    assert Lab(net, routing="ospf").plan.nodes["a"].frr_lines == [
        "interface a-eth1",
        "ip ospf cost 7",
    ]
    with pytest.raises(InputError, match="have no effect with static routes"):
        Lab(net)
    net.routing = "ospf"
    with pytest.warns(InputWarning, match="have no effect with static routes"):
        Lab(net, routing="hops")
    net.configure("a", "interface b")
    with pytest.raises(InputError, match=r"no interface b\..* interface \{b\}"):
        Lab(net)
