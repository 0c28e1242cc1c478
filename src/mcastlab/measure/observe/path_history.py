"""The paths that a stream's receivers are seen to have, as routes change."""

from collections.abc import Sequence

from mcastlab.measure.session import routes
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Path, Plan
from mcastlab.results import Reroute, RoutingUse

# How often the paths that protocols have chosen are looked at, in a trial with events.
PATHS_EVERY_S = 0.5


class PathHistory:
    def __init__(self, context: LabContext, plan: Plan, flow: Flow, graph: Graph) -> None:
        """Starts from the paths of `plan`, and from the unicast routes of `graph`."""
        self._context, self._plan, self._flow, self.graph = context, plan, flow, graph
        self._paths = {path.receiver: [path] for path in plan.paths_from(flow.sender)}
        self._reroutes: list[Reroute] = []

    def note(self, graph: Graph | None = None) -> None:
        """Notes each path that has changed, by the routes of `graph` or else by the present ones."""
        context, plan, flow = self._context, self._plan, self._flow
        if not (plan.routes_can_change or context.forwarder.chooses_routes):
            return
        graph = graph or routes.stream_graph(context, flow)
        states = routes.read_routes(context, flow) if context.forwarder.chooses_routes else {}
        last = plan.model_copy(update={"paths": [paths[-1] for paths in self._paths.values()]})
        for path in routes.as_routed(context, last, graph, flow, states).paths:
            if path != (known := self._paths[path.receiver])[-1]:
                known.append(path)

    def finish(self, reroutes: Sequence[tuple[Reroute, Graph]]) -> None:
        """Notes the paths after each of the stream's reroutes, and at its end."""
        for reroute, graph in reroutes:
            self._reroutes.append(reroute)
            self.note(graph)
        self.note()

    def later(self, receiver: str) -> list[Path]:
        """Returns the paths that a receiver moved to, in order."""
        return self._paths[receiver][1:]

    def routing(self, start_s: float) -> RoutingUse:
        """Returns how the stream was routed, with times that count from `start_s`."""
        chosen = {name: self.graph.routed(self._flow.sender, name) for name in self._paths}
        return RoutingUse(
            method=self._plan.routing,
            reroute_s=self._plan.reroute_s,
            reroutes=[
                Reroute(at_s=round(reroute.at_s - start_s, 6), took_s=round(reroute.took_s, 6))
                for reroute in self._reroutes
            ],
            chosen=chosen if self._plan.routing == "ospf" else None,
        )
