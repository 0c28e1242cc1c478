"""Judges trials against bounds. What the user named is either checked, or fails by its name."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from mcastlab.analysis.grouping import group_by
from mcastlab.results import AnyTrial, Trial, WatchedTrial
from mcastlab.results.checks import Outcome
from mcastlab.results.metrics import SLOWEST_CHANGE, UNWANTED
from mcastlab.results.parts import UNMEASURED
from mcastlab.results.readings import Readout
from mcastlab.results.thresholds import CRITERIA, Criterion
from mcastlab.spec.thresholds import Thresholds

_WATCH, _ALL = "the watch", "all receivers"
# The warnings that void a trial on any machine, however often it is tried.
_OF_THE_SETUP = {
    *("watch_limit", "uncountable", "unmatched", "sender_link_down"),
    *("still_member", "changed_meanwhile"),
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


@dataclass(frozen=True)
class Judgement:
    """The outcome of one check, before it is put into words."""

    bound: Bound
    trial: AnyTrial | None
    reading: Readout
    outcome: Outcome
    ground: Ground
    # False if it is about all the trials that ran together with `trial`.
    is_of_the_flow: bool = False


def judge_readings(trial: AnyTrial, bound: Bound) -> Iterator[Judgement]:
    """Judges the figures that one trial has, without asking what it lacks."""
    for reading in bound.criterion.read(trial) or ():
        if bound.holds_for(reading.subject):
            outcome, ground = bound.doubt(trial) or bound.judge(reading)
            yield Judgement(bound, trial, reading, outcome, ground, is_of_the_flow=True)


def _lacking(trials: Sequence[AnyTrial], bound: Bound, subject: str, ground: Ground) -> Judgement:
    """Fails a subject that has no figure. If a trial is not valid, the machine may be the cause."""
    for trial in trials:
        if doubt := bound.doubt(trial):
            return Judgement(bound, trial, Readout(subject, None), *doubt)
    return Judgement(bound, trials[0], Readout(subject, None), "not_measured", ground)


def _judge_remarks(trial: Trial, bound: Bound) -> Iterator[Judgement]:
    """Fails what a trial's remarks call unmeasured. Each trial of a watch has all its remarks."""
    for notice in trial.warnings:
        reading = Readout(notice.subject or _WATCH, None, notice.message.rstrip("."))
        # A host that asked for nothing is just what a bound on unwanted packets is about.
        is_excused = notice.code == "idle_receiver" and (
            bound.criterion.metric is UNWANTED or not bound.holds_for(reading.subject)
        )
        if notice.code in UNMEASURED and not is_excused:
            yield Judgement(bound, trial, reading, "not_measured", Ground.REMARK)
    if isinstance(trial, WatchedTrial) and trial.silences is None:
        yield Judgement(bound, trial, Readout(_WATCH, None), "not_measured", Ground.OLD_WATCH)


def _judge_absences(
    trials: Sequence[Trial], bound: Bound, judged: Sequence[Judgement]
) -> Iterator[Judgement]:
    """Fails the receivers and groups that should have a figure, and are not among `judged`."""
    checked = {judgement.reading.subject for judgement in judged}
    is_of_changes = bound.criterion.metric is SLOWEST_CHANGE
    if absent := [subject for subject in bound.required if subject not in checked]:
        ground = Ground.NOT_IN_TEST if is_of_changes else Ground.RECEIVER_OWED_NOTHING
        yield from (_lacking(trials, bound, name, ground) for name in absent)
    elif is_of_changes:
        could_change = any(isinstance(trial, WatchedTrial) or trial.is_channel for trial in trials)
        if could_change and not judged:
            yield _lacking(trials, bound, _ALL, Ground.NO_CHANNEL_CHANGE)
    elif isinstance(trials[0], WatchedTrial):
        for flows in group_by(trials, lambda trial: (trial.sender, trial.group)):
            if not any(map(bound.criterion.read, flows)):
                yield _lacking(flows, bound, flows[0].group, Ground.GROUP_OWED_NOTHING)
    elif not judged:
        yield _lacking(trials, bound, _ALL, Ground.ALL_OWED_NOTHING)


def _judge_measurement(trials: Sequence[AnyTrial], bound: Bound) -> list[Judgement]:
    """Judges trials that ran together: the flows of a watch, feeds, or channels."""
    if bound.criterion.read(trials[0]) is None:
        return []
    judged = [judgement for trial in trials for judgement in judge_readings(trial, bound)]
    if streams := [trial for trial in trials if isinstance(trial, Trial)]:
        remarks = list(_judge_remarks(streams[0], bound))
        told = {judgement.reading.subject for judgement in remarks}
        absences = _judge_absences(streams, bound, judged)
        return judged + remarks + [lack for lack in absences if lack.reading.subject not in told]
    return judged or [_lacking(trials, bound, "the test", Ground.NOT_IN_TEST)]


def _ran_with(trial: AnyTrial) -> frozenset[str]:
    return frozenset([trial.id, *(trial.together if isinstance(trial, Trial) else ())])


def judge(trials: Iterable[AnyTrial], bounds: Sequence[Bound]) -> list[Judgement]:
    """Returns at least one judgement for each bound, given trials of which no more are to come."""
    judged = [
        judgement
        for together in group_by(trials, _ran_with)
        for bound in bounds
        for judgement in _judge_measurement(together, bound)
    ]
    return judged + [
        Judgement(bound, None, Readout("the run", None), "not_measured", Ground.NOT_IN_RUN)
        for bound in bounds
        if not any(judgement.bound is bound for judgement in judged)
    ]
