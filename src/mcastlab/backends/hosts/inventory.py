"""Which host plays which node, and which NIC is which link."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from mcastlab.errors import InputError, Problems, suggestion
from mcastlab.plan.model import Plan
from mcastlab.spec.model import Model

GROUP, VARIABLE = "mcastlab", "mcastlab_nodes"


class HostedNode(Model):
    host: str
    # By the node at the cable's other end.
    nics: dict[str, str]


def _check_nics(plan: Plan, name: str, nics: Any) -> dict[str, str]:
    peers = [interface.peer for interface in plan.node(name).interfaces]
    if not isinstance(nics, Mapping):
        raise InputError(f"give {name} a NIC for each neighbour, such as {{{peers[0]}: eth1}}.")
    faults = [
        f"{name} has no link to {nic}.{suggestion(nic, peers)}" for nic in nics if nic not in peers
    ]
    faults += [f"{name} has no NIC for its link to {peer}." for peer in peers if not nics.get(peer)]
    if faults:
        raise InputError(*faults)
    return {peer: str(nics[peer]) for peer in peers}


def place_nodes(plan: Plan, hosts: Mapping[str, Any]) -> dict[str, HostedNode]:
    """Reads each node's place from the hosts' `mcastlab_nodes`. Raises with all that is wrong."""
    problems, places, players = Problems(), {}, dict[str, str]()
    for host, nodes in hosts.items():
        if not isinstance(nodes, Mapping):
            problems.add(f"{host}: {VARIABLE} must map each of its nodes to its NICs.")
            continue
        for name, nics in nodes.items():
            if players.setdefault(name, host) != host:
                problems.add(f"both {players[name]} and {host} play {name}.")
            with problems.catching(host):
                places[name] = HostedNode(host=host, nics=_check_nics(plan, name, nics))
    if idle := [name for name in plan.nodes if name not in players]:
        problems.add(f"no host in the group {GROUP} plays {', '.join(idle)}.")
    uses = Counter((place.host, nic) for place in places.values() for nic in place.nics.values())
    for (host, nic), count in uses.items():
        if count > 1:
            problems.add(f"{host}: {nic} is given to {count} links.")
    problems.raise_if_any()
    return {name: places[name] for name in plan.nodes}


def _quoted(text: str) -> str:
    """Quotes a name where YAML would read it as something else, as it does on and null."""
    is_word = text.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    return f'"{text}"' if is_word else text


def _host_lines(plan: Plan, host: str, nodes: list[str]) -> Iterator[str]:
    yield f"    {host}:"
    yield f"      ansible_host: {host}.invalid  # its address on the management network"
    yield f"      {VARIABLE}:"
    interfaces = [(name, interface) for name in nodes for interface in plan.nodes[name].interfaces]
    for index, (name, interface) in enumerate(interfaces, 1):
        if interface is plan.nodes[name].interfaces[0]:
            yield f"        {_quoted(name)}:"
        yield f"          {_quoted(interface.peer)}: eth{index}"


def starting_file(plan: Plan, source: str, *, one_tester: bool) -> str:
    testers = [*plan.named("sender"), *plan.named("receiver")] if one_tester else []
    hosts = {"tester": testers} if testers else {}
    hosts |= {f"pc-{name}": [name] for name in plan.nodes if name not in testers}
    # As JSON, which YAML reads too. !unsafe keeps Ansible from finding a template in it.
    topology = json.dumps(source)
    lines = [
        f"# Physical hosts for {plan.topology}. Fill in each host's address and NICs, then run:",
        "#   mcastlab run TOPOLOGY --inventory THIS_FILE",
        "#",
        f"# Under {VARIABLE}, each node that a host plays lists its neighbours, each with the NIC whose",
        "# cable leads there. A host may play several nodes; testers on one host share its clock.",
        "# The NIC that carries ssh is refused. The others are put back as they were after the run.",
        f"{GROUP}:",
        "  vars:",
        "    ansible_user: root  # or a user who may sudo",
        f"    mcastlab_topology: !unsafe {topology}  # for plain ansible-playbook",
        "  hosts:",
    ]
    for host, nodes in hosts.items():
        lines += _host_lines(plan, host, nodes)
    return "\n".join(lines) + "\n"
