"""The network's side of one stream, whether the lab's tester sends it or a user's program."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from mcastlab.backends.impairers.links import Direction
from mcastlab.measure.diagnosis import switches
from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.diagnosis.suspects import Suspect
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.session import routes
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.paths import for_receivers
from mcastlab.results import Receiver, Reroute, RoutingUse
from mcastlab.results.parts import ReceiverStats
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.traffic import Traffic

R = TypeVar("R", bound=Receiver)


class TrackedStream:
    """A stream's conditions, the routes that it begins with, and how the counters move meanwhile."""

    def __init__(
        self,
        state: NetworkState,
        flow: Flow,
        traffic: Traffic,
        ttl: int = MAX_TTL,
        *,
        only: Sequence[str] | None = None,
        has_company: bool,
    ) -> None:
        """Reads the counters and the routes. The stream goes `only` to some receivers, or to all."""
        self._state, self.context, self.flow = state, state.context, flow
        self._before = state.read(flow)
        self.graph = state.follow(flow, self._before)
        plan = state.plan if only is None else for_receivers(state.plan, only)
        conditions = state.conditions(flow, traffic, ttl)
        self.conditions = replace(conditions, plan=plan, has_company=has_company)
        self.counter_delta = CounterReading()
        self._forgotten: dict[Direction, Suspect] = {}

    def find_forgotten_ports(self, dead: Collection[str], *, sees_other_drops: bool) -> None:
        """Notes the switch ports that hold the stream back. Call it while its receivers are members."""
        self._forgotten = switches.forgotten_ports(
            self.context.network, self.flow.group, dead, sees_other_drops=sees_other_drops
        )

    def read_counters(self, *, may_have_lost: bool) -> None:
        self.counter_delta = self._state.read(self.flow).since(self._before)
        self.counter_delta.forgotten = self._forgotten
        if may_have_lost:
            self.counter_delta.protocols = routes.read_protocols(self.context, self.flow)

    def routing(self, reroutes: Sequence[Reroute], start_s: float) -> RoutingUse:
        """Returns how the stream was routed, with times that count from `start_s`."""
        plan, sender = self.conditions.plan, self.flow.sender
        chosen = {name: self.graph.routed(sender, name) for name in self.conditions.paths}
        return RoutingUse(
            method=plan.routing,
            reroute_s=plan.reroute_s,
            reroutes=[
                Reroute(at_s=round(reroute.at_s - start_s, 6), took_s=round(reroute.took_s, 6))
                for reroute in reroutes
            ],
            chosen=chosen if plan.routing == "ospf" else None,
        )

    def receiver(self, model: type[R], name: str, stats: ReceiverStats, **fields: object) -> R:
        """Makes a receiver of what it measured. `assemble` adds what was seen of its path."""
        of_path = dict.fromkeys(("path", "hops", "link_stress", "delay_stretch"))
        own = {"name": name, "label": self.conditions.plan.nodes[name].label}
        return model.model_validate(dict(stats) | of_path | own | fields)
