"""A threshold, and how one figure fares against it."""

from collections.abc import Collection
from dataclasses import dataclass

from mcastlab.analysis.verdict import criteria
from mcastlab.analysis.verdict.criteria import Criterion, SubjectFigure
from mcastlab.results import AnyTrial
from mcastlab.results.checks import Outcome
from mcastlab.spec.thresholds import Thresholds

# What voids a trial on any machine, however often it is tried.
_OF_THE_SETUP = {
    *("watch_limit", "uncountable", "unmatched", "sender_link_down"),
    *("host_dropped", "still_member", "changed_meanwhile"),
}


@dataclass(frozen=True)
class Bound:
    """Its ends are in the unit in which the figure is stored."""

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

    def doubt(self, trial: AnyTrial) -> tuple[Outcome, str] | None:
        """Why no figure of that trial can be held against it, if none can."""
        # Latency at a load that was not offered says nothing either, so it needs valid counts too.
        if trial.is_sound if self.criterion.is_timing else trial.valid:
            return None
        codes = dict.fromkeys(warning.code for warning in trial.doubts)
        # A watcher that has missed frames also finds packets that it cannot match.
        would_recur = bool(_OF_THE_SETUP & codes.keys()) and "watcher_drops" not in codes
        words = f"{self.criterion.title} rests on a trial that is not valid ({', '.join(codes)})"
        return "not_measured" if would_recur else "not_valid", words

    def judge(self, figure: SubjectFigure) -> tuple[Outcome, str]:
        title, show, value = self.criterion.title, self.criterion.show, figure.value
        unknown: Outcome = "not_valid" if figure.by_machine else "not_measured"
        if value is None:
            return unknown, f"{title} is unknown ({figure.reason})"
        stated = f"{title} is {show(value)},"
        if self.most is not None and value > self.most:
            return "missed", figure.fault or f"{stated} over the limit of {show(self.most)}"
        if self.most is not None and figure.perhaps_up_to > self.most:
            return unknown, f"{title} may be {show(figure.perhaps_up_to)} ({figure.reason})"
        is_under = self.least is not None and value < self.least
        if figure.is_at_least and (is_under or self.most is not None):
            return unknown, f"{title} is only known to be at least {show(value)} ({figure.reason})"
        if is_under:
            return "missed", f"{stated} under the limit of {show(self.least or 0)}"
        return "met", f"{stated} within the limit of {show(self.limit)}"


def in_unit(time_s: float | None, per_second: float) -> float | None:
    return None if time_s is None else round(time_s * per_second, 6)


def bounds_of(thresholds: Thresholds) -> list[Bound]:
    """One for each threshold that is set."""
    bounds = [
        Bound(criteria.LOSS, thresholds.max_loss),
        Bound(criteria.P99, in_unit(thresholds.max_p99_s, 1e6)),
        Bound(criteria.RATE, least=thresholds.min_pps),
        Bound(criteria.JOIN_DELAY, in_unit(thresholds.max_join_delay_s, 1e3)),
        Bound(criteria.OUTAGE, thresholds.max_outage_s),
        Bound(criteria.UNWANTED, thresholds.max_unwanted),
        Bound(criteria.CHANNEL_CHANGE, in_unit(thresholds.max_channel_change_s, 1e3)),
    ]
    return [bound for bound in bounds if (bound.most, bound.least) != (None, None)]
