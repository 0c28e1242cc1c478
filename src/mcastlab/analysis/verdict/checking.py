"""Makes the checks of trials. What the user named is either checked, or fails by its name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcastlab.analysis.verdict import criteria
from mcastlab.analysis.verdict.bounds import Bound
from mcastlab.analysis.words import endpoint_of, traffic_of
from mcastlab.results import AnyTrial, Check, PairTrial, Trial, WatchedTrial
from mcastlab.results.checks import Outcome
from mcastlab.results.parts import UNMEASURED


@dataclass(frozen=True)
class Judgement:
    """What a check says, before it is stored or raised."""

    bound: Bound
    trial: AnyTrial | None
    subject: str
    outcome: Outcome
    words: str
    value: float | None = None
    # False if it is about all the trials that ran together with that one.
    is_of_the_flow: bool = True

    def as_check(self) -> Check:
        trial, heading, flow = self.trial, "", None
        if trial:
            flow = _flow_of(trial) if self.is_of_the_flow else None
            which = _which_flow(trial) if self.is_of_the_flow else ""
            heading = f"trial {trial.id} ({trial.variant or trial.mode}{which}), "
        return Check(
            trial=trial.id if trial else None,
            flow=flow,
            receiver=self.subject,
            metric=self.bound.criterion.stored_as,
            limit=self.bound.limit,
            value=self.value,
            outcome=self.outcome,
            message=f"{heading}{self.subject}: {self.words}.",
        )


def _flow_of(trial: AnyTrial) -> str:
    if isinstance(trial, WatchedTrial):
        return f"{trial.sender} to {endpoint_of(trial)}"
    if isinstance(trial, Trial):
        return f"{trial.sender} to {trial.group}, {traffic_of(trial)}"
    return trial.title if isinstance(trial, PairTrial) else trial.kind


def _which_flow(trial: AnyTrial) -> str:
    """The little that tells it from the flows beside it."""
    if isinstance(trial, WatchedTrial):
        return f", {endpoint_of(trial)}"
    return f", {trial.group}" if isinstance(trial, Trial) and trial.together else ""


def _of_figures(trial: AnyTrial, bound: Bound) -> Iterator[Judgement]:
    for figure in bound.criterion.read(trial) or ():
        if bound.holds_for(figure.subject):
            outcome, words = bound.doubt(trial) or bound.judge(figure)
            yield Judgement(bound, trial, figure.subject, outcome, words, figure.value)


def _lacking(trials: Sequence[AnyTrial], bound: Bound, subject: str, reason: str) -> Judgement:
    """In a trial that is not valid, the machine may be why there is no figure."""
    doubts = ((trial, *doubt) for trial in trials if (doubt := bound.doubt(trial)))
    words = f"{bound.criterion.title} was not measured ({reason})"
    unmeasured: tuple[AnyTrial, Outcome, str] = trials[0], "not_measured", words
    trial, outcome, words = next(doubts, unmeasured)
    return Judgement(bound, trial, subject, outcome, words, is_of_the_flow=False)


def _of_unmeasured_traffic(trial: Trial, bound: Bound) -> Iterator[Judgement]:
    """Each trial of a watch has all of the watch's notices."""
    for notice in trial.warnings:
        subject = notice.subject or "the watch"
        # A host that asked for nothing is just what a bound on unwanted packets is about.
        is_excused = notice.code == "idle_receiver" and (
            bound.criterion is criteria.UNWANTED or not bound.holds_for(subject)
        )
        if notice.code in UNMEASURED and not is_excused:
            words = notice.message.rstrip(".")
            yield Judgement(bound, trial, subject, "not_measured", words, is_of_the_flow=False)
    if isinstance(trial, WatchedTrial) and trial.silences is None:
        words = "the release that stored it did not note what it left unmeasured"
        yield Judgement(bound, trial, "the watch", "not_measured", words, is_of_the_flow=False)


def _of_absent_figures(
    trials: Sequence[Trial], bound: Bound, found: Sequence[Judgement]
) -> Iterator[Judgement]:
    checked = {judgement.subject for judgement in found}
    if absent := [subject for subject in bound.required if subject not in checked]:
        yield from (_lacking(trials, bound, name, "it was owed no packet") for name in absent)
    elif bound.criterion is criteria.CHANNEL_CHANGE:
        could_change = any(isinstance(trial, WatchedTrial) or trial.is_channel for trial in trials)
        if could_change and not found:
            yield _lacking(trials, bound, "all receivers", "none changed its channel")
    elif isinstance(trials[0], WatchedTrial):
        channels: dict[tuple[str, str], list[Trial]] = {}
        for trial in trials:
            channels.setdefault((trial.sender, trial.group), []).append(trial)
        for (sender, group), flows in channels.items():
            if not any(map(bound.criterion.read, flows)):
                yield _lacking(flows, bound, group, f"no receiver was owed a packet of {sender}")
    elif not found:
        yield _lacking(trials, bound, "all receivers", "none was owed a packet")


def _of_measurement(trials: Sequence[AnyTrial], bound: Bound) -> list[Judgement]:
    """`trials` ran together: the flows of a watch, feeds, or channels."""
    if bound.criterion.read(trials[0]) is None:
        return []
    found = [judgement for trial in trials for judgement in _of_figures(trial, bound)]
    if streams := [trial for trial in trials if isinstance(trial, Trial)]:
        unmeasured = list(_of_unmeasured_traffic(streams[0], bound))
        told = {judgement.subject for judgement in unmeasured}
        absent = _of_absent_figures(streams, bound, found)
        return found + unmeasured + [each for each in absent if each.subject not in told]
    return found or [_lacking(trials, bound, "the test", "it gave no such figure")]


def judge(trials: Iterable[AnyTrial], bounds: Sequence[Bound]) -> list[Judgement]:
    """At least one for each bound, given trials of which no more are to come."""
    measurements: dict[frozenset[str], list[AnyTrial]] = {}
    for trial in trials:
        others = trial.together if isinstance(trial, Trial) else ()
        measurements.setdefault(frozenset((trial.id, *others)), []).append(trial)
    found = [
        judgement
        for together in measurements.values()
        for bound in bounds
        for judgement in _of_measurement(together, bound)
    ]
    return found + [
        Judgement(bound, None, "the run", "not_measured", f"no trial has {bound.criterion.title}")
        for bound in bounds
        if not any(judgement.bound is bound for judgement in found)
    ]


def final_checks(trials: Iterable[AnyTrial], bounds: Sequence[Bound]) -> list[Check]:
    return [judgement.as_check() for judgement in judge(trials, bounds)]


def early_checks(trial: AnyTrial, bounds: Sequence[Bound]) -> list[Check]:
    """Those of a trial's own figures, for a run that may never get to its end."""
    return [judgement.as_check() for bound in bounds for judgement in _of_figures(trial, bound)]
