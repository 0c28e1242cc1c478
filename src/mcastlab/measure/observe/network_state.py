"""What a live network is like at the moment: its counters, its routes, and the paths they give."""

import time
from collections.abc import Iterator

from mcastlab.forwarders.base import RouteState
from mcastlab.measure.diagnosis.counters import CounterReading, read_relays
from mcastlab.measure.diagnosis.events import EarlierChanges
from mcastlab.measure.evaluate.conditions import EMULATED_SLOWDOWN, StreamConditions
from mcastlab.measure.session import routes, tree
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import is_ipv6
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.topology import END_HOSTS
from mcastlab.spec.traffic import Traffic


class NetworkState:
    def __init__(self, context: LabContext) -> None:
        self.context = context
        # Its paths follow the tree that an overlay forms, and the routes in force.
        self.plan = context.network.plan
        is_emulated = context.recorder.results.environment.emulated_cpu
        self.timeout_scale = EMULATED_SLOWDOWN if is_emulated else 1
        # By flow: what was changed since its last trial.
        self.earlier_changes: dict[Flow, EarlierChanges] = {}
        self._first_parents: dict[str, str | None] | None = None
        self._told_unrouted: set[tuple[str, str]] = set()

    def read(self, flow: Flow) -> CounterReading:
        network, forwarder = self.context.network, self.context.forwarder
        reading, source = CounterReading(), self.plan.address(flow.sender, like=flow.group)
        network.check_daemons()
        network.on_each_node(
            lambda name: reading.add(network.nodes[name], forwarder, source, flow.group)
        )
        reading.drops = self.context.links.drops()
        reading.relays = read_relays(network.nodes, forwarder)
        reading.time_s = time.monotonic()
        if forwarder.counters:
            for name, node in network.nodes.items():
                if self.plan.has_forwarder_on(name) and not network.is_killed(name):
                    reading.of_forwarder[name] = forwarder.counts(node, reading.relays.get(name))
        return reading

    def follow(self, flow: Flow, reading: CounterReading) -> Graph:
        """Brings the plan's paths up to date with a reading, and returns the unicast routes."""
        graph = routes.stream_graph(self.context, flow)
        formed = tree.as_formed(self.plan, reading.relays, graph)
        self.plan = routes.as_routed(self.context, formed, graph, flow, reading.routes)
        return graph

    def conditions(self, flow: Flow, traffic: Traffic, ttl: int = MAX_TTL) -> StreamConditions:
        links, forwarder = self.context.links.states(), self.context.forwarder
        return StreamConditions(
            self.plan,
            forwarder,
            flow,
            links,
            self.timeout_scale,
            traffic,
            ttl,
            killed=self.context.network.killed,
            earlier_changes=self.earlier_changes.get(flow),
        )

    def moved_peers(self) -> tuple[tuple[str, str | None, str | None], ...]:
        """Returns the peers that have another parent than in the first trial, with both parents."""
        parents = self.plan.parents()
        first = self._first_parents = self._first_parents or parents
        return tuple(
            (peer, first[peer], now) for peer, now in parents.items() if now != first[peer]
        )

    def _routes_at_the_edge(self) -> Iterator[RouteState]:
        """Yields the routes of the routers next to end hosts, which all streams must pass."""
        plan = self.plan
        hosts = (node for node in plan.nodes.values() if node.role in END_HOSTS)
        edge = {
            name
            for host in hosts
            for port in host.interfaces
            for name in plan.routers_on(host, port)
        }
        for group in {is_ipv6(group): group for group in plan.groups}.values():
            flow = Flow(plan.named("sender")[0], group)
            yield from routes.read_routes(self.context, flow, edge).values()

    def unrouted(self, reading: CounterReading | None = None) -> list[tuple[str, str]]:
        """Returns the senders and groups that static routers have seen, and do not forward."""
        if self.context.forwarder.follows_joins:
            return []
        states = reading.routes.values() if reading else self._routes_at_the_edge()
        streams = {
            pair
            for state in states
            for pair in state.unrouted
            if not self.context.network.plan.has_group(pair[1])
        }
        names = {
            address: node.name
            for node in (self.plan.nodes.values() if streams else ())
            for port in node.interfaces
            for address in (port.addresses.each() if port.addresses else ())
        }
        return sorted((names.get(source, source), group) for source, group in streams)

    def newly_unrouted(self, reading: CounterReading | None = None) -> tuple[tuple[str, str], ...]:
        news = tuple(pair for pair in self.unrouted(reading) if pair not in self._told_unrouted)
        self._told_unrouted.update(news)
        return news
