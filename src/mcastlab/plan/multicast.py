"""Static multicast routes. They cannot follow joins, so they reach every end host."""

from mcastlab.plan.graph import Graph
from mcastlab.plan.model import MulticastRoute, Node, Rendezvous
from mcastlab.spec.topology import END_HOSTS


def _branches(graph: Graph, root: str) -> dict[str, list[str]]:
    """Returns the parent and then the children of each node between `root` and an end host."""
    parents = graph.tree(root).parents
    children: dict[str, list[str]] = {}
    for name in reversed(parents):
        if graph.roles[name] in END_HOSTS or name in children:
            children.setdefault(parents[name], []).insert(0, name)
    return {name: [parents[name], *below] for name, below in children.items() if name != root}


def add_multicast_routes(graph: Graph, nodes: dict[str, Node], senders: list[str]) -> None:
    """Adds each sender's shortest-path tree. Other hosts share the first, in all directions."""

    def add(router: Node, sender: str | None, incoming: str, peers: list[str]) -> None:
        route = MulticastRoute(
            source=nodes[sender].addresses if sender else None,
            incoming=router.towards(incoming).name,
            outgoing=[router.towards(peer).name for peer in peers if peer != incoming],
        )
        router.multicast_routes.append(route)

    routers = [node for node in nodes.values() if node.role == "router"]
    shared: dict[str, list[str]] = {}
    covered: set[str] = set()
    for sender in senders:
        branches, parents = _branches(graph, sender), graph.tree(sender).parents
        reached = [router for router in routers if router.name in parents]
        if covered.isdisjoint(router.name for router in reached):
            shared |= branches
            covered.update(router.name for router in reached)
        for router in reached:
            # Even without a branch it needs the route, or the shared tree would add a second copy.
            add(router, sender, parents[router.name], branches.get(router.name, []))
    for router in routers:
        for incoming in shared.get(router.name, []):
            add(router, None, incoming, shared[router.name])


def place_rendezvous(
    graph: Graph, nodes: dict[str, Node], sender: str, router: str | None
) -> Rendezvous | None:
    """Returns PIM's rendezvous point, on the port towards the sender: pimd ignores loopbacks."""
    parents = graph.tree(sender).parents
    router = router or next((name for name in parents if graph.roles[name] == "router"), None)
    if router is None:
        return None
    side = nodes[router].towards(parents.get(router) or graph.neighbours(router)[0])
    return Rendezvous(router=router, address=side.addresses.ipv4) if side.addresses else None
