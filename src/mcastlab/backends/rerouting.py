"""A model of an ideal control plane: a set time after a link changes, all routers have new routes."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager

from mcastlab.backends.network import Network
from mcastlab.plan.graph import Graph
from mcastlab.plan.model import Node
from mcastlab.plan.paths import rerouted
from mcastlab.results import Reroute

Directions = frozenset[tuple[str, str]]


def _changes(before: Node, after: Node, down: Directions) -> list[str]:
    """Returns ip's commands for a node's new routes. A device that is down gets them once up."""
    lost = {port.name for port in after.interfaces if (after.name, port.peer) in down}
    old, new = (
        {route.to: route for route in node.routes if route.device not in lost}
        for node in (before, after)
    )
    changes = [("replace", route) for to, route in new.items() if old.get(to) != route]
    changes += [("del", route) for to, route in old.items() if to not in new]
    return [
        f"route {verb} {route.to} via {route.via} dev {route.device}" for verb, route in changes
    ]


class Rerouter:
    def __init__(
        self, network: Network, lock: AbstractContextManager[object], down: Callable[[], Directions]
    ) -> None:
        """No link changes while `lock` is held. `down` gives the directions that are down."""
        self._network, self._lock, self._down = network, lock, down
        self.graph = Graph.of(network.plan)
        # On the monotonic clock.
        self.history: list[Reroute] = []
        self._worker = ThreadPoolExecutor(1, "reroute")
        self._pending: list[Future[None]] = []
        self._is_closing = threading.Event()

    def link_has_changed(self, one: str, other: str, at_s: float) -> None:
        after_s = self._network.plan.reroute_s
        if after_s is not None and self.graph.can_avoid(one, other):
            self._pending.append(self._worker.submit(self._reroute, self._down(), at_s + after_s))

    def _reroute(self, down: Directions, due_s: float) -> None:
        plan, graph = rerouted(self._network.plan, down)
        if self._is_closing.wait(max(0, due_s - time.monotonic())):
            return
        with self._lock:
            start_s, earlier = time.monotonic(), self._network.routed
            self._network.routed, self.graph = plan, graph

            def apply(name: str) -> None:
                if plan.nodes[name].multicast_routes != earlier.nodes[name].multicast_routes:
                    self._network.reconfigure_forwarder(name, earlier)
                if script := _changes(earlier.nodes[name], plan.nodes[name], self._down()):
                    self._network.nodes[name].must(["ip", "-batch", "-"], script)

            self._network.on_each_node(apply)
            self.history.append(Reroute(at_s=start_s, took_s=time.monotonic() - start_s))

    def wait(self) -> None:
        """Returns when the routes fit the links. Raises if any could not be set."""
        while self._pending:
            self._pending.pop(0).result()

    def close(self) -> None:
        self._is_closing.set()
        self._worker.shutdown(cancel_futures=True)
