"""Why a path has no route, in the terms of the protocols on its routers."""

from collections.abc import Iterator, Mapping

from mcastlab.forwarders.base import ProtocolState
from mcastlab.measure.diagnosis.suspects import Suspect
from mcastlab.plan.model import Path, Plan


def _faults(plan: Plan, path: Path, states: Mapping[str, ProtocolState]) -> Iterator[Suspect]:
    """Yields the protocols' faults from the receiver backwards, as joins travel."""
    routers = [name for name in path.nodes if name in states]
    for place in reversed(range(1, len(path.nodes) - 1)):
        if (state := states.get(name := path.nodes[place])) is None:
            continue
        before, after = path.nodes[place - 1], path.nodes[place + 1]
        for daemon in state.silent:
            yield Suspect("no_route", name, None, f"FRR's {daemon} does not answer")
        outwards, is_last = plan.nodes[name].towards(after).name, name == routers[-1]
        if is_last and state.members is not None and outwards not in state.members:
            yield Suspect("not_joined", name, after, "FRR knows of no member of the group there")
        for towards in (before, after):
            for protocol, other in state.absent.get(plan.nodes[name].towards(towards).name, ()):
                if other in routers:
                    yield Suspect(
                        "no_route", name, towards, f"FRR has no {protocol} neighbour {other}"
                    )
        if is_last and state.designated is not None and outwards not in state.designated:
            yield Suspect("no_route", name, after, "FRR is not the designated router there")


def explain_missing_route(
    plan: Plan, path: Path, states: Mapping[str, ProtocolState]
) -> Suspect | None:
    return next(_faults(plan, path, states), None)
