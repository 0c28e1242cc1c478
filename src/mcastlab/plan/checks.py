"""Finds every error of a topology, and keeps the part without errors, so that the checks can go on."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import product

from mcastlab.errors import InputError, Problems, suggestion
from mcastlab.plan.graph import Graph
from mcastlab.plan.groups import check_groups
from mcastlab.plan.model import Link, Snooping
from mcastlab.spec import limits, units
from mcastlab.spec.app import App
from mcastlab.spec.container import Container, parse_container
from mcastlab.spec.impairment import Impairment, parse_settings
from mcastlab.spec.origin import NOWHERE, Place
from mcastlab.spec.topology import NODE_NAME, Role, Topology

_MAX_PORTS = {"router": limits.MAX_ROUTER_PORTS, "lan": limits.MAX_LAN_PORTS}


def node_places(topology: Topology) -> Callable[[str], Place]:
    places = {
        str(node): topology.origin.of("nodes", index) for index, node in enumerate(topology.nodes)
    }
    return places.__getitem__


def check_size(topology: Topology, problems: Problems) -> None:
    senders = sum(node.role == "sender" for node in topology.nodes)
    for what, count, most in (
        ("nodes", len(topology.nodes), limits.MAX_NODES),
        ("links", len(topology.links), limits.MAX_LINKS),
        ("senders", senders, limits.MAX_SENDERS),
        ("groups", len(topology.groups), limits.MAX_GROUPS),
    ):
        if count > most:
            problem = f"{count:,} {what} is past the limit of {most:,}."
            problems.add(topology.origin.whole[what].locate(problem))


def check_nodes(topology: Topology, problems: Problems) -> dict[str, Role]:
    title, whole = topology.name, topology.origin.whole
    if not (isinstance(title, str) and title.strip() and title.isprintable() and len(title) <= 100):
        problem = f"the topology's name {title!r} must be 1 to 100 printable characters."
        problems.add(whole["name"].locate(problem))
    roles: dict[str, Role] = {}
    for index, node in enumerate(topology.nodes):
        with topology.origin.of("nodes", index).blamed(problems) as here:
            if not (isinstance(node.name, str) and NODE_NAME.fullmatch(node.name)):
                here.add(
                    f"{node.name!r} is no node name: use a letter, then up to 31 letters, digits, _ or -."
                )
            if str(node) in roles:
                here.add(f"duplicate name: there is more than one {node}.")
        roles.setdefault(str(node), node.role)
    for role in ("sender", "receiver"):
        if all(node.role != role for node in topology.nodes):
            how = f"{role}s: [name]" if whole.file else f'.{role}("name")'
            problems.add(whole[f"{role}s"].locate(f"there is no {role}. Add one with {how}."))
    return roles


def check_own_groups(topology: Topology, problems: Problems) -> None:
    listed = topology.origin.whole["groups"]
    # Checked one by one, so that each has its line. An empty list is checked too, and is wrong.
    for index, groups in enumerate([[group] for group in topology.groups] or [[]]):
        with listed[index].blamed(problems) as here:
            check_groups(groups, here)


def check_links(
    topology: Topology, roles: Mapping[str, Role], problems: Problems
) -> list[tuple[str, str]]:
    links: dict[frozenset[str], tuple[str, str]] = {}
    for index, (one, other) in enumerate(topology.links):
        where = f"link {one}-{other}"
        with topology.origin.of("links", index).blamed(problems) as here:
            if unknown := [name for name in (one, other) if name not in roles]:
                for name in unknown:
                    here.add(f"{where}: there is no node {name!r}.{suggestion(name, roles)}")
            elif one == other:
                here.add(f"{where} joins a node to itself.")
            elif frozenset((one, other)) in links:
                here.add(
                    f"{where} is there twice. For a second link between two routers, "
                    "put a LAN of its own between them."
                )
            else:
                links[frozenset((one, other))] = (one, other)
    return list(links.values())


def _check_subnet(graph: Graph, lan: str, problems: Problems) -> None:
    lans, members = graph.domain(lan).costs, Counter(graph.members(lan))
    title = ", ".join(sorted(lans))
    trunk_ends = sum(peer in lans for name in lans for peer in graph.weights[name])
    if trunk_ends > 2 * (len(lans) - 1):
        problems.add(f"the trunks of {title} form a loop, and LANs run no spanning tree.")
    for name in (name for name, links in members.items() if links > 1):
        problems.add(f"{name} has two links to one subnet, which trunks make of {title}.")
    if len(lans) > 1 and len(members) > limits.MAX_LAN_PORTS:
        problems.add(f"{title} are one subnet, which holds {limits.MAX_LAN_PORTS} nodes at most.")


def check_graph(graph: Graph, place_of: Callable[[str], Place], problems: Problems) -> None:
    for name, role in graph.roles.items():
        ports, most = len(graph.weights[name]), _MAX_PORTS.get(role, limits.MAX_HOST_PORTS)
        if ports > most:
            problem = (
                f"{name} has too many ports: {ports}, where a {role} may have {most}. "
                "Add a router or a LAN to share them."
            )
            problems.add(place_of(name).locate(problem))
        # LANs that trunks join are checked as one.
        if role == "lan" and name == min(graph.domain(name).costs):
            with place_of(name).blamed(problems) as here:
                _check_subnet(graph, name, here)
    senders = graph.named("sender")
    # Without a sender, reachability from any node still shows what has come loose.
    origins = senders or list(graph.roles)[:1]
    for name, role in graph.roles.items():
        cut_off = [origin for origin in origins if name not in graph.tree(origin).costs]
        # Networks may lie apart, each with its sender, if every receiver has a link to each.
        if cut_off and (role == "receiver" or cut_off == origins):
            problem = f"{role} {name} is unreachable from {cut_off[0]}."
            problems.add(place_of(name).locate(f"{problem} Link it to a router or a LAN."))
    for sender, receiver in product(senders, graph.named("receiver")):
        if (hops := graph.hops(graph.tree(sender).path(receiver))) > limits.MAX_HOPS:
            problem = (
                f"{receiver} is {hops} routers from {sender}; a TTL crosses {limits.MAX_HOPS}."
            )
            problems.add(place_of(receiver).locate(problem))


def check_link_options(
    topology: Topology, links: list[Link], has_ipv6: bool, problems: Problems
) -> None:
    """Checks each link's cost and MTU, and sets them on `links`."""
    places = {ends: topology.origin.of("links", index) for index, ends in enumerate(topology.links)}
    for link in links:
        options, place = topology.link_options.get((link.a, link.b), {}), places[link.a, link.b]
        with place.blamed(problems, f"link {link.a}-{link.b}"):
            if (cost := options.get("cost")) is not None:
                link.cost = units.check_whole("cost", cost, 1, limits.MAX_COST)
        with place["mtu"].blamed(problems, f"link {link.a}-{link.b}"):
            if (mtu := options.get("mtu")) is not None:
                link.mtu = units.check_whole("mtu", mtu, *limits.MTUS)
            if has_ipv6 and link.mtu < limits.LEAST_IPV6_MTU:
                raise InputError(f"an IPv6 group needs an mtu of at least {limits.LEAST_IPV6_MTU}.")


def _snooping(options: Mapping[str, object]) -> Snooping:
    switches = {name: value for name, value in options.items() if name != "expiry"}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise InputError(f"{name} must be True or False, not {value!r}.")
    if not switches.pop("snooping"):
        option = next(name for name in options if name != "snooping")
        raise InputError(f"{option} needs snooping=True.")
    snooping = Snooping.model_validate(switches)
    if "expiry" in options:
        snooping.expiry_s = units.seconds(options["expiry"])
        # Linux queries once a second at most.
        if not 4 <= snooping.expiry_s <= 3600:
            raise InputError(f"expiry must be from 4s to 1h, not {options['expiry']}.")
    return snooping


def check_switches(topology: Topology, problems: Problems) -> dict[str, Snooping]:
    switches = {}
    for index, (name, options) in enumerate(topology.switches.items()):
        with topology.origin.of("switches", index).blamed(problems, f"LAN {name}"):
            switches[name] = _snooping(options)
    return switches


def check_impairments(
    topology: Topology,
    roles: Mapping[str, Role],
    links: list[tuple[str, str]],
    for_all: Mapping[str, object],
    problems: Problems,
) -> list[Link]:
    """Returns the links with their impairments. `for_all` overrides those between two routers."""
    fields: dict[tuple[str, str], dict[str, float | None]] = {}
    for one, other in links:
        fields[one, other], fields[other, one] = {}, {}
    # The links that the topology impairs, each with the place that does so last.
    named: dict[frozenset[str], Place] = {}
    for index, entry in enumerate(topology.impairments):
        ends = (entry.source, entry.target)
        place = named[frozenset(ends)] = topology.origin.of("impairments", index)
        with place.blamed(problems, f"link {entry.source}-{entry.target}"):
            changes = parse_settings(entry.settings)
            if ends in fields:
                for direction in [ends] if entry.one_way else [ends, ends[::-1]]:
                    fields[direction] |= changes
            elif ends not in topology.links:
                raise InputError("there is no such link to impair.")
    core = [ends for ends in fields if roles[ends[0]] == roles[ends[1]] == "router"]
    with problems.catching():
        overrides = parse_settings(for_all)
        for ends in core:
            fields[ends] |= overrides
    if for_all and not core:
        problems.add(
            f"{', '.join(for_all)} would apply to links between routers, and {topology.name} has "
            "none. Impair its links in the topology file."
        )

    planned = []
    for one, other in links:
        # An error in the settings for all links is reported once, not once for each.
        cable = frozenset((one, other))
        where = f"link {one}-{other}" if cable in named else ""
        with named.get(cable, NOWHERE).blamed(problems, where):
            forward, backward = (
                Impairment().changed(fields[ends]) for ends in ((one, other), (other, one))
            )
            planned.append(Link(a=one, b=other, forward=forward, backward=backward))
    return planned


def check_rendezvous(router: object, roles: Mapping[str, Role], problems: Problems) -> str | None:
    if router is not None and roles.get(str(router)) != "router":
        routers = (name for name, role in roles.items() if role == "router")
        problems.add(
            f"the rendezvous point {str(router)!r} is not a router.{suggestion(router, routers)}"
        )
    return None if router is None else str(router)


def check_app(app: App, roles: Mapping[str, Role]) -> None:
    if app.node not in roles:
        raise InputError(f"there is no node {app.node!r}.{suggestion(app.node, roles)}")
    if roles[app.node] == "lan":
        raise InputError("a LAN runs no program.")


def check_apps(topology: Topology, roles: Mapping[str, Role], problems: Problems) -> None:
    for index, (name, command) in enumerate(topology.apps):
        with topology.origin.of("apps", index).blamed(problems, f"app on {name}"):
            check_app(App.of(name, command), roles)


def check_containers(
    topology: Topology, roles: Mapping[str, Role], problems: Problems
) -> dict[str, Container]:
    containers = {}
    for index, (name, settings) in enumerate(topology.containers.items()):
        with topology.origin.of("containers", index).blamed(problems, f"container {name}"):
            if name not in roles:
                raise InputError(f"there is no such node.{suggestion(name, roles)}")
            if roles[name] == "lan":
                raise InputError("a LAN runs no program.")
            containers[name] = parse_container(settings)
    overlaid = {name for name, settings in topology.containers.items() if settings["overlay"]}
    if overlaid and (odd := sorted(overlaid ^ {str(node) for node in topology.nodes if node.peer})):
        problem = f"your own overlay must run on every peer and on no other node, which fails at {', '.join(odd)}."
        problems.add(topology.origin.whole["containers"].locate(problem))
    return containers
