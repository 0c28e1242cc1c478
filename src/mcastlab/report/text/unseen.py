"""Says why links, paths or the times of hops are missing: each reason once, however many trials share it."""

from collections.abc import Iterator, Sequence

from mcastlab.analysis.hop_times import has_hop_times, slowest_receiver
from mcastlab.analysis.scenarios import Scenario
from mcastlab.report.text.phrases import and_list, with_variant
from mcastlab.results.labels import listing, upper_first

_MOST_NAMED, _MOST_REASONS = 6, 8


class _Unseen:
    """All that is missing for one reason."""

    def __init__(self) -> None:
        # Dictionaries, to keep the order.
        self.variants: dict[str, None] = {}
        self.trials: dict[tuple[str, str], None] = {}
        self.receivers: dict[str, None] = {}
        self.has_links = False

    def words(self, total: int) -> str:
        missing = ["the links that carried the flow"] if self.has_links else []
        if names := list(self.receivers):
            listed = and_list(names) if len(names) <= _MOST_NAMED else listing(names, _MOST_NAMED)
            missing.append(f"the path{'s' * (len(names) > 1)} to {listed}")
        verb = "are" if self.has_links or len(names) > 1 else "is"
        where = f" in {len(self.trials):,} of {total:,} trials" if len(self.trials) < total else ""
        lead = with_variant(and_list(list(self.variants)))
        return f"{lead}, {' and '.join(missing)} {verb} not known{where}."


def _unseen_ways(scenarios: Sequence[Scenario]) -> Iterator[str]:
    entries = [entry for scenario in scenarios for entry in scenario.entries]
    by_reason: dict[str, _Unseen] = {}
    for entry in entries:
        trial = entry.trial
        notes = [(receiver.name, receiver.path_note) for receiver in trial.receivers]
        for name, note in ((None, trial.links_note), *notes):
            if note:
                unseen = by_reason.setdefault(note, _Unseen())
                unseen.variants[entry.variant] = unseen.trials[entry.run, trial.id] = None
                unseen.has_links |= name is None
                unseen.receivers |= {name: None} if name else {}
    for note, unseen in list(by_reason.items())[:_MOST_REASONS]:
        total = sum(entry.variant in unseen.variants for entry in entries)
        yield f"{unseen.words(total)} {upper_first(note).rstrip('.')}."
    if len(by_reason) > _MOST_REASONS:
        yield f"summary.csv has all {len(by_reason):,} reasons, in links_note and path_note."


def unseen_words(*scenarios: Scenario) -> list[str]:
    said = list(_unseen_ways(scenarios))
    if any(has_hop_times(scenario) and not slowest_receiver(scenario) for scenario in scenarios):
        said.append("The times of hops are not shown where no trial has valid timings.")
    return said
