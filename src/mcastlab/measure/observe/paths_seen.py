"""The paths that a stream's receivers are seen to have, as routes change."""

import time
from collections.abc import Callable, Sequence

from mcastlab.measure.session import routes
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Path, Plan
from mcastlab.results import Reroute, RoutingUse

# How often the paths that protocols have chosen are looked at, in a trial with events.
PATHS_EVERY_S = 0.5


def now_and_then(every_s: float, *works: Callable[[], object]) -> Callable[[], None]:
    """What it returns does the work if that is due, and never for over a twentieth of the time."""
    due_s = 0.0

    def if_due() -> None:
        nonlocal due_s
        if (now := time.monotonic()) > due_s:
            for work in works:
                work()
            due_s = now + max(every_s, 20 * (time.monotonic() - now))

    return if_due


class PathsSeen:
    def __init__(self, context: LabContext, plan: Plan, flow: Flow, graph: Graph) -> None:
        """`plan` has the paths at the stream's start, and `graph` the unicast routes."""
        self._context, self._plan, self._flow, self.graph = context, plan, flow, graph
        self._seen = {path.receiver: [path] for path in plan.paths_from(flow.sender)}

    def note(self, graph: Graph | None = None) -> None:
        """Notes each receiver's path if it is another than before: by those routes, or as it is now."""
        context, plan, flow = self._context, self._plan, self._flow
        if not (plan.routes_can_change or context.forwarder.chooses_routes):
            return
        graph = graph or routes.stream_graph(context, flow)
        states = routes.read_routes(context, flow) if context.forwarder.chooses_routes else {}
        last = plan.model_copy(update={"paths": [seen[-1] for seen in self._seen.values()]})
        for path in routes.as_routed(context, last, graph, flow, states).paths:
            if path != (seen := self._seen[path.receiver])[-1]:
                seen.append(path)

    def later(self) -> dict[str, list[Path]]:
        return {name: seen[1:] for name, seen in self._seen.items()}

    def routing(self, reroutes: Sequence[Reroute], start_s: float) -> RoutingUse:
        """The times of `reroutes` are made to count from `start_s`."""
        chosen = {name: self.graph.routed(self._flow.sender, name) for name in self._seen}
        return RoutingUse(
            method=self._plan.routing,
            reroute_s=self._plan.reroute_s,
            reroutes=[
                Reroute(at_s=round(each.at_s - start_s, 6), took_s=round(each.took_s, 6))
                for each in reroutes
            ],
            chosen=chosen if self._plan.routing == "ospf" else None,
        )
