"""A verdict on a claim, which reaches only as far as the cases that were measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcastlab.analysis.cases import (
    TOO_FEW,
    Case,
    Coverage,
    and_list,
    flattened,
    is_enough,
    range_words,
    rate_words,
)
from mcastlab.analysis.estimates import Quantity
from mcastlab.report.text.set_aside import latency_words, loss_words


@dataclass(frozen=True)
class Claim:
    """A test of the cases that a statement speaks of."""

    cases: Sequence[Case]
    # It says which trials are valid for the claim.
    quantity: Quantity
    # Of some of the cases. `None` if they cannot tell.
    holds: Callable[[Sequence[Case]], bool | None]
    # What the valid trials showed. Asked only if there are enough.
    figures: Callable[[], str]
    # The outcome that no further case could overturn: one loss refutes "it never loses".
    final: bool | None = None
    # Whether a case's interval is narrow enough to bear the statement out.
    can_confirm: Callable[[Case], bool] = lambda case: True

    def verdict(self) -> str:
        coverage = Coverage(self.cases, self.quantity)
        outcome = self.holds(self.cases) if coverage.is_enough else None
        if outcome is None:
            return TOO_FEW
        if outcome and not all(map(self.can_confirm, coverage.measured)):
            telling, total = sum(map(self.can_confirm, coverage.measured)), len(self.cases)
            is_told = is_enough(telling, total)
            return f"confirmed in {telling} of {total} cases" if is_told else TOO_FEW
        word = "confirmed" if outcome else "not confirmed"
        if coverage.is_complete or outcome == self.final:
            return word
        lowest, whole = coverage.lowest_rates(), coverage.whole_topologies()
        for part in sorted((lowest, whole), key=len, reverse=True):
            if is_enough(len(part), len(self.cases)) and self.holds(part) == outcome:
                if part is lowest:
                    return word + rate_words(part, " up to ")
                return f"{word} on {and_list(sorted({case.topology for case in part}))}"
        return TOO_FEW

    def measured(self) -> str:
        coverage = Coverage(self.cases, self.quantity)
        if not coverage.is_enough:
            return f"Too few cases were measured: {len(coverage.measured)} of {len(self.cases)}."
        every = "both cases" if len(self.cases) == 2 else f"all {len(self.cases)} cases"
        reach = every if coverage.is_complete else coverage.words()
        return f"{self.figures()} That covers {reach}."

    def set_aside(self) -> str:
        trials = flattened(Coverage(self.cases, self.quantity).set_aside)
        void = [trial for trial in trials if not self.quantity.holds_in(trial)]
        said = []
        if void:
            showed = loss_words(void)
            if self.quantity.is_timing:
                showed = f"{latency_words(void)}, and {showed}"
            count = f"{len(void)} trials" if void[1:] else f"Trial {void[0].id}"
            said.append(f"{count} on {range_words(void)}: {showed}.")
        if missing := sum(not case.repeats for case in self.cases):
            said.append(f"{missing} of the {len(self.cases)} cases never ran.")
        return " ".join(said)
