"""What a variant's flow did on each link, over the trials that repeat each other."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mcastlab.analysis.scenarios import Scenario
from mcastlab.results import Trial

# A link's two ends, in no order.
Ends = frozenset[str]


class Carried(NamedTuple):
    # Of each packet sent, in the busier direction.
    copies: float
    # The share of the copies that the link lost. `None` if it was not measured.
    loss: float | None = None


def predates_links(trial: Trial) -> bool:
    """Whether a release that did not observe links stored the trial."""
    return trial.links is None and trial.links_note is None


def _pooled(trials: Sequence[Trial]) -> dict[Ends, Carried]:
    copies: dict[tuple[str, str], float] = {}
    entered, lost = Counter[Ends](), Counter[Ends]()
    for trial in trials:
        for stress in trial.link_stress or ():
            direction = stress.source, stress.target
            copies[direction] = copies.get(direction, 0) + stress.copies
        for link in trial.links or ():
            entered[ends := Ends((link.source, link.target))] += link.packets
            lost[ends] += link.lost
    found = {}
    for (source, target), total in copies.items():
        ends, busier = Ends((source, target)), max(total, copies.get((target, source), 0))
        loss = lost[ends] / entered[ends] if entered[ends] else None
        found[ends] = Carried(busier / len(trials), loss)
    return found


def carried_by(variant: str, scenario: Scenario) -> dict[Ends, Carried] | None:
    """Returns the links that carried a variant's flow, or `None` if they are not known.

    They are pooled over the valid trials of one traffic: that at which a link lost most.
    """
    if predates_links(last := scenario.variants[variant][-1]):
        return _pooled([last]) or None
    by_traffic = (section.variants.get(variant, []) for section in reversed(scenario.sections))
    seen = (
        [trial for trial in trials if trial.valid and trial.links is not None]
        for trials in by_traffic
    )

    def worst_loss(links: dict[Ends, Carried]) -> float:
        return max((link.loss or 0 for link in links.values()), default=0)

    return max(map(_pooled, filter(None, seen)), key=worst_loss, default=None)
