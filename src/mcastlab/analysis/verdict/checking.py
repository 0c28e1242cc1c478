"""Judges trials against bounds. What the user named is either checked, or fails by its name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcastlab.analysis.grouping import group_by
from mcastlab.analysis.verdict.bounds import Bound, Ground
from mcastlab.results import AnyTrial, Trial, WatchedTrial
from mcastlab.results.checks import Outcome
from mcastlab.results.metrics import SLOWEST_CHANGE, UNWANTED
from mcastlab.results.parts import UNMEASURED
from mcastlab.results.readings import Readout

_WATCH, _ALL = "the watch", "all receivers"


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
