"""Holds one figure against one threshold."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from mcastlab.results import AnyTrial
from mcastlab.results.checks import Outcome
from mcastlab.results.readings import Readout
from mcastlab.results.thresholds import CRITERIA, Criterion
from mcastlab.spec.thresholds import Thresholds

# The warnings that void a trial on any machine, however often it is tried.
_OF_THE_SETUP = {
    *("watch_limit", "uncountable", "unmatched", "sender_link_down"),
    *("host_dropped", "still_member", "changed_meanwhile"),
}


class Ground(Enum):
    """Why a check has its outcome. report/text/checks.py has the words for each."""

    WITHIN = auto()
    OVER = auto()
    UNDER = auto()
    UNKNOWN = auto()
    PERHAPS_OVER = auto()
    ONLY_AT_LEAST = auto()
    VOID_TRIAL = auto()
    # These say why there is no reading at all.
    REMARK = auto()
    OLD_WATCH = auto()
    RECEIVER_OWED_NOTHING = auto()
    GROUP_OWED_NOTHING = auto()
    ALL_OWED_NOTHING = auto()
    NO_CHANNEL_CHANGE = auto()
    NOT_IN_TEST = auto()
    NOT_IN_RUN = auto()


@dataclass(frozen=True)
class Bound:
    """The range that a figure must lie in, in the unit in which checks store the figure."""

    criterion: Criterion
    most: float | None = None
    least: float | None = None
    # The only subjects that it holds for, if the user has chosen some.
    only: Collection[str] | None = None
    # The subjects that must have a figure.
    required: Collection[str] = ()

    @property
    def limit(self) -> float:
        return (self.least or 0) if self.most is None else self.most

    def holds_for(self, subject: str) -> bool:
        return self.only is None or subject in self.only

    def doubt(self, trial: AnyTrial) -> tuple[Outcome, Ground] | None:
        """Returns the outcome of all checks of a trial that is not valid, and else `None`."""
        if self.criterion.metric.is_valid_in(trial):
            return None
        codes = {warning.code for warning in trial.doubts}
        # A watcher that has missed frames also finds packets that it cannot match.
        would_recur = bool(_OF_THE_SETUP & codes) and "watcher_drops" not in codes
        return "not_measured" if would_recur else "not_valid", Ground.VOID_TRIAL

    def judge(self, reading: Readout) -> tuple[Outcome, Ground]:
        unknown: Outcome = "not_valid" if reading.by_machine else "not_measured"
        if reading.value is None:
            return unknown, Ground.UNKNOWN
        if self.most is not None and reading.value > self.most:
            return "missed", Ground.OVER
        if self.most is not None and reading.perhaps_up_to > self.most:
            return unknown, Ground.PERHAPS_OVER
        is_under = self.least is not None and reading.value < self.least
        if reading.is_at_least and (is_under or self.most is not None):
            return unknown, Ground.ONLY_AT_LEAST
        return ("missed", Ground.UNDER) if is_under else ("met", Ground.WITHIN)


def bounds_of(thresholds: Thresholds) -> list[Bound]:
    """Returns a bound for each limit, in the table's order. An unknown key raises an error."""
    keys = sorted(thresholds, key=list(CRITERIA).index)
    limits = ((CRITERIA[key], thresholds[key]) for key in keys)
    return [
        Bound(criterion, least=limit) if criterion.is_least else Bound(criterion, most=limit)
        for criterion, limit in limits
    ]
