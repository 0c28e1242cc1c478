"""What came of holding trials against thresholds."""

from collections.abc import Collection
from typing import Literal

from mcastlab.spec.model import Model

# "not_valid" is the machine's fault, so another try may tell. "not_measured" would recur.
Outcome = Literal["met", "missed", "not_measured", "not_valid"]
Verdict = Literal["passed", "failed", "inconclusive"]


class Check(Model):
    """One threshold held against one subject: a receiver, a group, or a figure of a benchmark."""

    # `None` for a threshold that no trial has a figure for.
    trial: str | None
    # What that trial measured. `None` where the check is about all trials of a watch.
    flow: str | None = None
    receiver: str
    metric: str
    limit: float
    value: float | None
    outcome: Outcome
    message: str


def verdict_of(outcomes: Collection[Outcome], *, is_complete: bool) -> Verdict:
    if any(outcome in ("missed", "not_measured") for outcome in outcomes):
        return "failed"
    return "passed" if is_complete and set(outcomes) == {"met"} else "inconclusive"
