"""The way that each sender's stream has to each receiver at this moment."""

from collections.abc import Collection, Iterator, Mapping

from mcastlab.backends.impairers.links import Direction
from mcastlab.measure.session import routes
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.session.tree import root_of
from mcastlab.measure.stream.commands import Flow
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Path
from mcastlab.plan.paths import stream_path
from mcastlab.results.snapshot import LivePath

Parents = Mapping[str, str | None]
# Each costs a reading of routers' tables.
_MOST_GROUPS = 16


class LivePaths:
    def __init__(self, context: LabContext) -> None:
        self._context = context
        # Not the lab's own graph: one fills its caches as it is used, so threads cannot share it.
        self._intact = self._static = Graph.of(context.network.plan)

    def _unicast_graph(self) -> Graph:
        plan = self._context.network.plan
        if plan.routing == "ospf":
            return routes.stream_graph(self._context, Flow(plan.named("sender")[0], plan.groups[0]))
        if set(avoided := self._context.links.rerouter.graph.down) != set(self._static.down):
            self._static = self._intact.without(avoided)
        return self._static

    def _over_unicast_routes(self, parents: Parents) -> Iterator[tuple[Path, None, Path | None]]:
        plan, graph = self._context.network.plan, self._unicast_graph()
        for planned in plan.paths:
            ends = planned.sender, planned.receiver
            roots = {root_of(parents, plan.entries[end]) for end in ends if plan.mode == "overlay"}
            is_apart = None in roots or len(roots) > 1
            tree = None if plan.is_mesh else parents
            found = None if is_apart else stream_path(graph, plan.mode, tree, plan.entries, *ends)
            yield planned, None, found

    def _by_pim(self) -> Iterator[tuple[Path, str | None, Path | None]]:
        """Yields the paths of each group that a sender's own routers know. Others have no tree."""
        context, plan = self._context, self._context.network.plan
        groups = list(dict.fromkeys([*context.watched, *plan.groups]))[:_MOST_GROUPS]
        for sender in plan.named("sender"):
            beside, has_tree = self._intact.routers_beside(sender, 1), False
            for flow in (Flow(sender, group) for group in groups):
                at_the_edge = routes.read_routes(context, flow, beside).values()
                if any(route.incoming for route in at_the_edge):
                    has_tree = True
                    found = routes.traces(
                        plan, self._intact, flow, routes.read_routes(context, flow)
                    )
                    for planned in plan.paths_from(sender):
                        yield planned, flow.group, found[planned.receiver]
            if not has_tree:
                found = routes.traces(plan, self._intact, Flow(sender, groups[0]), {})
                for planned in plan.paths_from(sender):
                    yield planned, None, found[planned.receiver]

    def read(
        self, parents: Parents | None, down: Collection[Direction], killed: Collection[str]
    ) -> list[LivePath]:
        """Returns all paths. An overlay without known `parents` is taken to have the plan's."""
        plan = self._context.network.plan

        def is_whole(path: Path) -> bool:
            # A tunnel passes a router whose relay is dead.
            forwarding = path.nodes if plan.mode == "native" else path.relays
            return not (
                any(ends in down for ends in path.links())
                or any(name in killed for name in forwarding)
            )

        if self._context.forwarder.chooses_routes:
            found = list(self._by_pim())
        else:
            found = list(self._over_unicast_routes(plan.parents() if parents is None else parents))
        return [
            LivePath(
                sender=planned.sender,
                receiver=planned.receiver,
                group=group,
                nodes=path.nodes if path and is_whole(path) else None,
            )
            for planned, group, path in found
        ]
