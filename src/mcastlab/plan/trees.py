"""Gives a tree rule its input, and checks what it returns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise

from mcastlab.errors import InputError, Problems, running_users_code, suggestion
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Link, by_direction
from mcastlab.spec.topology import NodeRef, Site
from mcastlab.spec.trees import Peers, TreeRule
from mcastlab.spec.units import first_few


def function_name(function: object) -> str:
    """What reports call a user's function, which may be a `functools.partial` or any object."""
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def describe_peers(
    graph: Graph,
    links: Sequence[Link],
    names: Iterable[str],
    root: str,
    sites: Mapping[str, Site],
    fanout: int,
) -> Peers:
    ordered = dict.fromkeys([root, *names])
    delays_s = {ends: impairment.delay_s for ends, impairment in by_direction(links).items()}

    @cache
    def route(source: str, target: str) -> tuple[float, int]:
        for name in (source, target):
            if name not in ordered:
                raise InputError(f"{name!r} is no peer.{suggestion(name, ordered)}")
        if not (nodes := graph.path(source, target)):
            return math.inf, 0
        return round(math.fsum(map(delays_s.__getitem__, pairwise(nodes))), 12), len(nodes) - 1

    return Peers(
        names=tuple(ordered),
        delay_s=lambda source, target: route(str(source), str(target))[0],
        links=lambda source, target: route(str(source), str(target))[1],
        positions={
            name: site.position for name in ordered if (site := sites.get(name)) and site.position
        },
        fanout=fanout,
    )


def _as_parents(returned: object, peers: Peers) -> dict[str, str | None]:
    if not isinstance(returned, Mapping):
        raise InputError(
            f"it must return a dictionary of each peer's parent, not {type(returned).__name__}."
        )
    problems, known = Problems(), set(peers.names)

    def peer(given: object) -> str:
        if not (isinstance(given, str | NodeRef) and str(given) in known):
            problems.add(f"{given!r} is no peer.{suggestion(given, peers.names)}")
        return str(given)

    parents = {
        peer(child): None if parent is None else peer(parent) for child, parent in returned.items()
    }
    if parents.get(peers.root) is not None:
        problems.add(f"{peers.root} is the root, and cannot be below {parents[peers.root]}.")
    if orphans := [name for name in peers.names[1:] if parents.get(name) is None]:
        problems.add(f"it gives no parent to {first_few(orphans)}. Only {peers.root} has none.")
    problems.raise_if_any()
    return {name: parents.get(name) for name in peers.names}


def below_root(parents: Mapping[str, str | None]) -> list[str]:
    """The first peer without a parent, and all that descend from it."""
    children: dict[str | None, list[str]] = {}
    for name, parent in parents.items():
        children.setdefault(parent, []).append(name)
    reached = children.get(None, [])[:1]
    for name in reached:
        reached += children.get(name, [])
    return reached


def apply_rule(rule: TreeRule, peers: Peers, *, is_bounded: bool) -> dict[str, str | None]:
    """Each peer's parent. Raises unless they make one tree, which keeps to the fan-out if bounded."""
    with running_users_code("it"):
        returned = rule(peers)
    parents, problems = _as_parents(returned, peers), Problems()
    reached = set(below_root(parents))
    if astray := [name for name in parents if name not in reached]:
        problems.add(
            f"the parents of {first_few(astray)} lead into a loop, and not to {peers.root}."
        )
    for name, parent in parents.items():
        if parent and math.inf in (peers.delay_s(parent, name), peers.delay_s(name, parent)):
            problems.add(f"no route joins {name} and its parent {parent}.")
    for parent, count in Counter(filter(None, parents.values())).items():
        if is_bounded and count > peers.fanout:
            problems.add(f"{parent} has {count} children, and the fanout is {peers.fanout}.")
    problems.raise_if_any()
    return parents
