"""What a way of forwarding costs the network: copies on links, detours, and control traffic."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.observe.sightings import TunnelTraffic
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Path, Plan
from mcastlab.results import LinkState, LinkUse, OverlayUse, Recovery
from mcastlab.spec.topology import END_HOSTS
from mcastlab.spec.units import plain

Links = Mapping[tuple[str, str], LinkState]
_SAME_S = 1e-9


@dataclass(frozen=True)
class SlowRoute:
    """A receiver to which the route is not the quickest."""

    receiver: str
    routed_s: float
    quickest_s: float


def _delay_s(nodes: Iterable[str], links: Links) -> float:
    return sum(links[ends].impairment.delay_s for ends in pairwise(nodes) if ends in links)


def delay_stretch(graph: Graph, path: Path, links: Links) -> float | None:
    """Returns a path's configured delay over the routed path's, unless only that one has none."""
    if not (routed := graph.routed(path.sender, path.receiver)):
        return None
    if routed == path.nodes:
        return 1.0
    routed_s = _delay_s(routed, links)
    return round(_delay_s(path.nodes, links) / routed_s, 6) if routed_s else None


def _quickest_s(graph: Graph, source: str, links: Links) -> dict[str, float]:
    """Returns the least configured delay to each node, over links that are up."""
    found: dict[str, float] = {}
    frontier = [(0.0, source)]
    while frontier:
        delay_s, name = heapq.heappop(frontier)
        if name not in found:
            found[name] = delay_s
            # An end host forwards nothing, and sends by its first link.
            ports = (1 if name == source else 0) if graph.roles[name] in END_HOSTS else None
            for peer in graph.neighbours(name)[:ports]:
                if not ((name, peer) in links and links[name, peer].down):
                    heapq.heappush(frontier, (delay_s + _delay_s((name, peer), links), peer))
    return found


def slow_routes(
    graph: Graph, sender: str, receivers: Iterable[str], links: Links
) -> tuple[SlowRoute, ...]:
    """Returns the receivers whose route is not the quickest, the worst first."""
    quickest = _quickest_s(graph, sender, links)
    routes = (
        SlowRoute(name, _delay_s(graph.routed(sender, name), links), quickest[name])
        for name in receivers
        if name in quickest
    )
    slow = (route for route in routes if route.routed_s > route.quickest_s + _SAME_S)
    return tuple(sorted(slow, key=lambda route: route.quickest_s - route.routed_s))


def copies_on_links(links: Iterable[LinkUse], sent: int) -> dict[tuple[str, str], float]:
    """Returns how many packets entered each link for each one that was sent."""
    return {
        (link.source, link.target): plain(round(link.packets / sent, 4)) for link in links if sent
    }


def _sums(
    delta: CounterReading, seen: tuple[TunnelTraffic, float] | None, *, can_ask: bool
) -> dict[str, float | None]:
    """Returns what peers sent: by their own counters if they `can_ask`, and else as it was seen."""
    names = ("data_bytes", "control_bytes", "control_datagrams")
    if can_ask:
        total = sum((relay.counters for relay in delta.relays.values()), Counter[str]())
        sums, seconds = {name: total[name] for name in names}, delta.time_s
        packets, datagrams = float(total["packets"]), total["datagrams"]
    elif seen:
        traffic, seconds = seen
        sums = traffic.model_dump(include=set(names))
        packets, datagrams = traffic.carried, traffic.data_datagrams
    else:
        return dict.fromkeys([*names, "packets_per_datagram", "control_bps"])
    return {
        **sums,
        "packets_per_datagram": round(packets / datagrams, 3) if datagrams else None,
        "control_bps": round(8 * sums["control_bytes"] / seconds, 1),
    }


def overlay_use(
    plan: Plan, delta: CounterReading, seen: tuple[TunnelTraffic, float] | None, has_counters: bool
) -> OverlayUse | None:
    """Describes an overlay's work. Without `has_counters`, a relay has died and taken its own along."""
    if plan.overlay is None:
        return None
    relays = delta.relays
    total = sum((relay.counters for relay in relays.values()), Counter[str]())
    recovery = Recovery(
        resent=total["resent"],
        resent_bytes=total["resent_bytes"],
        recovered=total["recovered"],
        unrecovered=sum(relay.drops["unrecovered"] for relay in relays.values()),
        refused=total["resends_refused"],
    )
    can_ask = bool(relays) and has_counters
    fields = {
        "tree": {name: relay.parent for name, relay in relays.items()} or None,
        "tree_changed": (total["changes"] > 0 or not has_counters) if relays else None,
        **_sums(delta, seen, can_ask=can_ask),
        "drops": {name: dict(relay.drops) for name, relay in relays.items() if relay.drops},
        "recover_s": plan.tunnels.resends_for_s,
        "recovery": recovery if plan.tunnels.resends_for_s and can_ask else None,
    }
    return OverlayUse.model_validate({**plan.stored_options(), **fields})
