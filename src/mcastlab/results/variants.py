"""What tells the variants of a run apart, and the names that follow from it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mcastlab.plan.model import Plan
from mcastlab.results.parts import AnyTrial
from mcastlab.spec.modes import TREES_WITH_FANOUT
from mcastlab.spec.units import show_time

# A topology may set these itself, so they tell trials apart only where they differ on one topology.
_OF_A_TOPOLOGY = ("tree", "rendezvous", "group", "routing", "reroute", "timers")


class _Origin(NamedTuple):
    # The name that the user gave, or else the mode.
    stem: str
    forwarder: str
    plan: str


def traits(forwarder: str, plan: Plan) -> dict[str, str]:
    """Each setting that can tell two variants of one mode apart, in the words for a name."""
    found = {"forwarder": f"by {forwarder}"}
    found |= {name: label.words for name, label in plan.option_labels.items() if label.words}
    if overlay := plan.overlay:
        found["tree"] = f"on {overlay.tree_words}"
        if overlay.tree in TREES_WITH_FANOUT:
            found["fanout"] = f"with fan-out {overlay.fanout}"
    found["routing"] = f"routed by {plan.routing}"
    if plan.timers:
        found["timers"] = f"with {plan.timers.name} timers"
    elif plan.reroute_s is None:
        found["reroute"] = "never rerouted"
    else:
        found["reroute"] = f"rerouted after {show_time(plan.reroute_s)}"
    if plan.rendezvous:
        found["rendezvous"] = f"through {plan.rendezvous.router}"
    return found | {"group": f"to {plan.groups[0]}"}


def variant_names(
    trials: Sequence[AnyTrial], plans: Mapping[str, Plan], given: Collection[str]
) -> list[str]:
    """For each trial: its given name or its mode, and what sets it apart from others of that name."""
    origins = [
        _Origin(
            trial.variant if trial.variant in given else trial.mode, trial.forwarder, trial.plan
        )
        for trial in trials
    ]
    described = {origin: traits(origin.forwarder, plans[origin.plan]) for origin in set(origins)}
    values = defaultdict(set)
    for origin, words in described.items():
        for trait, value in words.items():
            scope = plans[origin.plan].topology if trait in _OF_A_TOPOLOGY else None
            values[origin.stem, trait, scope].add(value)
    telling = {(stem, trait) for (stem, trait, _), seen in values.items() if len(seen) > 1}
    names = {
        origin: " ".join(
            [origin.stem, *(words[trait] for trait in words if (origin.stem, trait) in telling)]
        )
        for origin, words in described.items()
    }
    return [names[origin] for origin in origins]
