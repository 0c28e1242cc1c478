"""The experiment of `run` and `bench`: the same work on one topology, in each variant."""

from collections.abc import Sequence

from mcastlab.backends.network import Blueprint
from mcastlab.errors import InputError
from mcastlab.experiment.model import (
    Batch,
    Cell,
    Experiment,
    VariantRun,
    Work,
    digest_of,
)
from mcastlab.forwarders.choice import asked_forwarder
from mcastlab.plan import Plan
from mcastlab.spec import limits
from mcastlab.spec.app import App
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.random_schedules import draw_name
from mcastlab.spec.topology import Topology
from mcastlab.spec.variant import Variant


def on_one_network(
    name: str,
    topology: Topology,
    planned: Sequence[tuple[Variant, Plan]],
    work: Sequence[Work],
    repeats: int,
    work_if_emulated: Sequence[Work] | None = None,
) -> Experiment:
    """Makes an experiment in which each repeat builds each variant's network anew."""
    if (total := len(planned) * max(1, len(work)) * repeats) > limits.MAX_STUDY_TRIALS:
        raise InputError(f"{total:,} trials is past a run's limit of {limits.MAX_STUDY_TRIALS:,}.")

    def batch(repeat: int, items: Sequence[Work]) -> Batch:
        runs = []
        for place, (variant, _) in enumerate(planned):
            # As in a study, the first two parts are the network and the background traffic.
            prefix = f"0/0/{repeat}/{variant.label}"
            cells = (
                Cell(f"{prefix}/{number}", item, draw_name(repeat, number))
                for number, item in enumerate(items)
            )
            runs.append(VariantRun(variant, place, tuple(cells)))
        return Batch(None, repeat, tuple(runs))

    blueprints = [Blueprint(plan, asked_forwarder(variant), {}) for variant, plan in planned]
    for test in (item for item in work if isinstance(item, PairTest)):
        blueprints = [blueprint.with_tools(test.tools()) for blueprint in blueprints]
    named = [variant.name for variant, _ in planned if variant.name]
    return Experiment(
        name,
        [batch(repeat, work) for repeat in range(repeats)],
        [batch(repeat, work_if_emulated or work) for repeat in range(repeats)],
        blueprints,
        named,
        digest_of(name, list(work), None, blueprints, named),
        apps=tuple(App.of(*declared) for declared in topology.apps),
    )
