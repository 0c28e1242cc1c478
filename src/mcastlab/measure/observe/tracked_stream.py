"""The network's side of one stream, whether the lab's tester sends it or a user's program."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from mcastlab.backends.impairers.links import Direction
from mcastlab.measure.diagnosis import switches
from mcastlab.measure.diagnosis.counters import CounterReading
from mcastlab.measure.evaluate import cost
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.path_history import PathHistory
from mcastlab.measure.session import routes
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.paths import for_receivers
from mcastlab.results import Receiver
from mcastlab.results.parts import ReceiverStats
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.traffic import Traffic

R = TypeVar("R", bound=Receiver)


class TrackedStream:
    """A stream's conditions, the paths that it takes, and how the counters move meanwhile."""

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
        """Reads the counters and the paths. The stream goes `only` to some receivers, or to all."""
        self._state, self._context, self.flow = state, state.context, flow
        self._before = state.read(flow)
        graph = state.follow(flow, self._before)
        plan = state.plan if only is None else for_receivers(state.plan, only)
        conditions = state.conditions(flow, traffic, ttl)
        self.conditions = replace(conditions, plan=plan, has_company=has_company)
        self.paths = PathHistory(self._context, plan, flow, graph)
        self.counter_delta = CounterReading()
        self._forgotten: dict[Direction, str] = {}

    def find_forgotten_ports(self, members: Collection[str], dead: Collection[str]) -> None:
        """Notes the switch ports that hold the stream back from receivers that still want it."""
        paths = (self.conditions.paths[name] for name in members if name not in dead)
        crossed = {ends for path in paths for ends in path.links()}
        forgotten = switches.forgotten_ports(self._context.network, self.flow.group, dead)
        self._forgotten = {ends: words for ends, words in forgotten.items() if ends in crossed}

    def read_counters(self, *, may_have_lost: bool) -> None:
        self.counter_delta = self._state.read(self.flow).since(self._before)
        self.counter_delta.forgotten = self._forgotten
        if may_have_lost:
            self.counter_delta.protocols = routes.read_protocols(self._context, self.flow)

    def receiver(self, model: type[R], name: str, stats: ReceiverStats, **fields: object) -> R:
        """Joins what a receiver measured with what is known of its path."""
        conditions, path = self.conditions, self.conditions.paths[name]
        of_path: dict[str, object] = {
            "name": name,
            "label": conditions.plan.nodes[name].label,
            "hops": path.hops,
            "path": path.nodes,
            "later_paths": [later.nodes for later in self.paths.later(name)],
            "link_stress": None,
            "delay_stretch": None,
        }
        if stress := conditions.link_stress:
            of_path["link_stress"] = max(stress[ends] for ends in path.links())
            of_path["delay_stretch"] = cost.delay_stretch(self.paths.graph, path, conditions.links)
        return model.model_validate(dict(stats) | of_path | fields)
