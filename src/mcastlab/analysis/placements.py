"""Which of a run's topologies are samples, and which of those are one and the same draw.

Repeats on one sample say nothing of the next, so an interval over samples counts each draw once.
The plans tell which topologies are samples, whether the lab drew them or the user's own code did.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Scenario
from mcastlab.plan.model import Plan

# Fewer networks that look alike are more likely alternatives than samples.
_LEAST_ALIKE = 3


@dataclass(frozen=True)
class _Shape:
    is_from_graph: bool
    # Of one from a graph: its links with their delays, without the receivers'. Of another: its links.
    wiring: frozenset[Hashable]
    routers: int
    receivers: frozenset[str]
    # The routers that relay in any variant.
    peers: frozenset[str]

    @classmethod
    def of(cls, plans: Sequence[Plan]) -> "_Shape":
        plan, receivers = plans[0], frozenset(plans[0].named("receiver"))
        wiring = frozenset(
            (link.a, link.b, link.forward.delay_s if plan.backbone else None)
            for link in plan.links
            if not plan.backbone or receivers.isdisjoint((link.a, link.b))
        )
        routers = plan.named("router")
        relays = frozenset(name for variant in plans for name in variant.parents())
        return cls(bool(plan.backbone), wiring, len(routers), receivers, relays & set(routers))

    @property
    def size(self) -> tuple[int, int, int]:
        return self.routers, len(self.receivers), len(self.peers)

    def is_sample_among(self, networks: Iterable["_Shape"]) -> bool:
        kin = [other for other in networks if other.is_from_graph == self.is_from_graph]
        alike = {other.wiring for other in kin if other.size[:2] == self.size[:2]}
        if not self.is_from_graph:
            return len(alike) >= _LEAST_ALIKE
        is_placed = len(self.receivers) < self.routers - 1 or 0 < len(self.peers) < self.routers
        return is_placed or len(alike) > 1 or len({other.wiring for other in kin}) >= _LEAST_ALIKE

    def is_nested_with(self, other: "_Shape") -> bool:
        """Whether one is a smaller sample within the other, as those of one seed are."""
        sets = (self.receivers, other.receivers), (self.peers, other.peers)
        return (
            self.wiring == other.wiring
            and self.size != other.size
            and all(one <= another or another <= one for one, another in sets)
        )


def placements(scenarios: Iterable[Scenario]) -> dict[str, int]:
    """Returns the number of its draw for each topology that is a sample."""
    plans = collect((scenario.topology, plan) for scenario in scenarios for plan in scenario.plans)
    networks = {name: _Shape.of(own) for name, own in plans.items()}
    draws: list[list[str]] = []
    for name, network in networks.items():
        if not network.is_sample_among(networks.values()):
            continue
        for draw in draws:
            if all(network.is_nested_with(networks[other]) for other in draw):
                draw.append(name)
                break
        else:
            draws.append([name])
    return {name: number for number, draw in enumerate(draws) for name in draw}
