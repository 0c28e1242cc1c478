"""The steps from a topology to a plan."""

from collections.abc import Mapping
from itertools import product

from mcastlab.errors import Problems, choose
from mcastlab.plan import addressing, checks, overlay, trees
from mcastlab.plan.events import check_events, check_named_groups
from mcastlab.plan.graph import Graph
from mcastlab.plan.groups import check_group, check_groups
from mcastlab.plan.metrics import link_metrics
from mcastlab.plan.model import Node, Plan, is_ipv6
from mcastlab.plan.multicast import add_multicast_routes, place_rendezvous
from mcastlab.plan.paths import stream_path
from mcastlab.plan.routing import check_router_lines, check_routing, with_interfaces
from mcastlab.plan.tree_rules import RULES
from mcastlab.spec.modes import MODES, ROUTING_OPTIONS, Mode, Shape
from mcastlab.spec.topology import Topology


def make_plan(
    topology: Topology,
    mode: Mode = "native",
    *,
    group: str | None = None,
    rendezvous: str | None = None,
    impairments: Mapping[str, object] | None = None,
    relays: Mapping[str, object] | None = None,
    routes: Mapping[str, object] | None = None,
    shape: Shape | None = None,
) -> Plan:
    """Plans a topology, or raises an InputError with all that is wrong with it.

    `group` becomes the first group. `impairments` apply to every link between two routers.
    `relays` holds tree and fanout, unless the forwarder has only one `shape`. `routes` overrides
    routing, reroute and timers.
    """
    choose("mode", mode, MODES)
    problems = Problems()
    checks.check_size(topology, problems)
    is_oversized = bool(problems.found)
    problems.found += topology.origin.faults
    roles = checks.check_nodes(topology, problems)
    if is_oversized:
        # The remaining checks would take long on it.
        problems.raise_if_any()
    cables = checks.check_links(topology, roles, problems)
    place_of = checks.node_places(topology)
    # A YAML file is not to blame for a keyword that is overridden.
    overrides = {**(routes or {}), **(relays or {}), "rendezvous": rendezvous}
    keywords = ("rendezvous", "tree", *ROUTING_OPTIONS)
    in_file = topology.origin.whole.only(*(key for key in keywords if not overrides.get(key)))
    with in_file.only(*ROUTING_OPTIONS).blamed(problems) as own:
        routing = check_routing(topology, routes or {}, own)
    first = []
    if group is not None:
        with problems.catching():
            first = [check_group(group)]
    if topology.groups or not first:
        checks.check_own_groups(topology, problems)
    groups, ranges = check_groups([*first, *topology.groups], Problems())
    links = checks.check_impairments(topology, roles, cables, impairments or {}, problems)
    has_ipv6 = any(map(is_ipv6, groups))
    checks.check_link_options(topology, links, has_ipv6, problems)
    # A link with a problem is missing from `links`.
    is_whole = bool(links) and len(links) == len(cables)
    graph = Graph(roles, cables, link_metrics(links, routing.routing) if is_whole else ())
    checks.check_graph(graph, place_of, problems)
    senders, receivers = graph.named("sender"), graph.named("receiver")
    peers = dict.fromkeys(str(node) for node in topology.nodes if node.peer)
    entries = (
        overlay.find_entries(graph, peers, senders[0], place_of, problems)
        if senders and mode == "overlay" and all(graph.weights.values())
        else {}
    )
    tree, fanout = (relays or {}).get("tree"), (relays or {}).get("fanout")
    if shape:
        tree = "star"
    elif tree is None:
        tree = topology.tree
    with in_file.only("tree").blamed(problems) as own:
        settings = overlay.check_tree(tree, fanout, own)
    with in_file["rendezvous"].blamed(problems) as own:
        meeting = checks.check_rendezvous(rendezvous or topology.rendezvous, roles, own)
    events, schedules = check_events(topology, roles, links, next(iter(groups), None), problems)
    containers = checks.check_containers(topology, roles, problems)
    checks.check_apps(topology, roles, problems)
    switches = checks.check_switches(topology, problems)
    lines = check_router_lines(topology, graph, routing.routing, problems)
    problems.raise_if_any()

    subnets = addressing.number_subnets(graph, senders)
    mtus = {frozenset((link.a, link.b)): link.mtu for link in links}
    nodes = addressing.make_nodes(graph, subnets, mtus, has_ipv6)
    is_static = routing.routing != "ospf"
    if mode == "native" and is_static:
        add_multicast_routes(graph, nodes, senders)
    if mode == "overlay":
        root = entries[senders[0]]
        parents = overlay.fixed_tree(graph, peers, senders[0], root)
        if rule := tree if callable(tree) else RULES.get(settings.tree):
            given = trees.describe_peers(graph, links, peers, root, topology.sites, settings.fanout)
            with in_file["tree"].blamed(
                problems, f"tree {settings.tree_function or settings.tree}"
            ):
                parents = trees.apply_rule(rule, given, is_bounded=fanout is not None)
            problems.raise_if_any()
        overlay.add_relays(graph, nodes, parents, entries)
    _default_multicast_devices(graph, nodes, senders[0])
    addressing.add_routes(graph, subnets, nodes, of_routers=is_static)
    for name, node in nodes.items():
        node.container, node.snooping = containers.get(name), switches.get(name)
        node.frr_lines = with_interfaces(node, lines.get(name, []))
        if site := topology.sites.get(name):
            node.label, node.position = site.label, site.position

    parents = {name: node.relay.parent for name, node in nodes.items() if node.relay}
    if shape == "mesh":
        settings.tree = shape
    paths = []
    for sender, receiver in product(senders, receivers):
        if path := stream_path(
            graph, mode, None if shape == "mesh" else parents, entries, sender, receiver
        ):
            paths.append(path)
        else:
            problem = f"{mode} mode: no route leads from {sender} to {receiver}."
            problems.add(place_of(receiver).locate(problem))
    problems.raise_if_any()
    plan = Plan(
        topology=topology.name,
        mode=mode,
        groups=groups,
        nodes=nodes,
        links=links,
        paths=paths,
        overlay=settings if mode == "overlay" else None,
        entries=entries,
        events=events,
        schedules=schedules,
        rendezvous=place_rendezvous(graph, nodes, senders[0], meeting)
        if mode == "native"
        else None,
        group_ranges=ranges,
        routing=routing.routing,
        reroute_s=routing.reroute_s,
        timers=routing.timers,
        backbone=topology.backbone,
        notes=topology.notes,
    )
    check_named_groups(plan, topology)
    return plan


def _default_multicast_devices(graph: Graph, nodes: dict[str, Node], sender: str) -> None:
    parents = graph.tree(sender).parents
    for name, node in nodes.items():
        if node.role != "lan" and node.multicast_device is None:
            first = node.interfaces[0].peer
            towards = first if node.role == "sender" else parents.get(name, first)
            node.multicast_device = node.towards(towards).device
