"""The names by which a lab's nodes find each other."""

from mcastlab.plan.model import Plan

HOSTS_FILE = "/etc/hosts"


def named_addresses(plan: Plan) -> list[tuple[str, str]]:
    """Returns each node's name with each of its addresses. localhost keeps its usual meaning."""
    return [
        (name, address)
        for name, node in plan.nodes.items()
        if node.addresses and name.lower() != "localhost"
        for address in node.addresses.each()
    ]


def hosts_file(plan: Plan, host_entries: bytes) -> bytes:
    """Returns /etc/hosts for a lab: the nodes, then the host's entries less the nodes' names."""
    nodes = [(name.encode(), address.encode()) for name, address in named_addresses(plan)]
    taken = {name.lower() for name, _ in nodes}
    lines = [[address, name] for name, address in nodes]
    for line in host_entries.splitlines():
        words = [word for word in line.partition(b"#")[0].split() if word.lower() not in taken]
        if len(words) > 1:
            lines.append(words)
    return b"".join(b" ".join(words) + b"\n" for words in lines)
