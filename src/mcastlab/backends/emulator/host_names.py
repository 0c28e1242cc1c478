"""The names by which a lab's nodes find each other."""

from mcastlab.plan.model import Plan

HOSTS_FILE = "/etc/hosts"


def named_addresses(plan: Plan) -> list[tuple[str, str]]:
    """Each node's name with each of its addresses. localhost keeps its usual meaning."""
    return [
        (name, address)
        for name, node in plan.nodes.items()
        if node.addresses and name.lower() != "localhost"
        for address in node.addresses.each()
    ]


def hosts_file(plan: Plan, of_the_host: bytes) -> bytes:
    """The nodes, and then the host's own entries, less the names that nodes have taken."""
    nodes = [(name.encode(), address.encode()) for name, address in named_addresses(plan)]
    taken = {name.lower() for name, _ in nodes}
    lines = [[address, name] for name, address in nodes]
    for line in of_the_host.splitlines():
        words = [word for word in line.partition(b"#")[0].split() if word.lower() not in taken]
        if len(words) > 1:
            lines.append(words)
    return b"".join(b" ".join(words) + b"\n" for words in lines)
