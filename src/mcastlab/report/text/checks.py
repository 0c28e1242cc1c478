"""Puts judgements into words: each stored check's message, and the run's verdict."""

from collections import Counter
from collections.abc import Iterable

from mcastlab.analysis.verdict import Ground, Judgement, bounds_of, judge, judge_readings
from mcastlab.results import AnyTrial, Check, PairTrial, Results, Trial, WatchedTrial
from mcastlab.results.labels import endpoint_of, traffic_of
from mcastlab.spec.thresholds import Thresholds

_FAULTS = {"missed": "missed", "not_measured": "not measured", "not_valid": "not valid"}
_WORDS = {
    Ground.WITHIN: "{title} is {value}, within the limit of {limit}",
    Ground.OVER: "{title} is {value}, over the limit of {limit}",
    Ground.UNDER: "{title} is {value}, under the limit of {least}",
    Ground.UNKNOWN: "{title} is unknown ({reason})",
    Ground.PERHAPS_OVER: "{title} may be {perhaps} ({reason})",
    Ground.ONLY_AT_LEAST: "{title} is only known to be at least {value} ({reason})",
    Ground.VOID_TRIAL: "{title} rests on a trial that is not valid ({codes})",
    Ground.REMARK: "{reason}",
    Ground.OLD_WATCH: "the release that stored it did not note what it left unmeasured",
    Ground.RECEIVER_OWED_NOTHING: "{title} was not measured (it was owed no packet)",
    Ground.GROUP_OWED_NOTHING: (
        "{title} was not measured (no receiver was owed a packet of {trial.sender})"
    ),
    Ground.ALL_OWED_NOTHING: "{title} was not measured (none was owed a packet)",
    Ground.NO_CHANNEL_CHANGE: "{title} was not measured (none changed its channel)",
    Ground.NOT_IN_TEST: "{title} was not measured (it gave no such figure)",
    Ground.NOT_IN_RUN: "no trial has {title}",
}


def judgement_words(judgement: Judgement) -> str:
    """Returns what a judgement says of its subject, without a full stop."""
    bound, trial, reading = judgement.bound, judgement.trial, judgement.reading
    if judgement.ground is Ground.OVER and reading.fault:
        return reading.fault
    show = bound.criterion.unit.show
    return _WORDS[judgement.ground].format(
        title=bound.criterion.title,
        value=show(reading.value or 0),
        perhaps=show(reading.perhaps_up_to),
        limit=show(bound.limit),
        least=show(bound.least or 0),
        reason=reading.reason,
        trial=trial,
        codes=trial and ", ".join(dict.fromkeys(warning.code for warning in trial.doubts)),
    )


def _flow_of(trial: AnyTrial) -> tuple[str, str]:
    """Names what a trial measured: in full, and just enough to tell it from the flows beside it."""
    if isinstance(trial, WatchedTrial):
        return f"{trial.sender} to {endpoint_of(trial)}", f", {endpoint_of(trial)}"
    if isinstance(trial, Trial):
        brief = f", {trial.group}" if trial.together else ""
        return f"{trial.sender} to {trial.group}, {traffic_of(trial)}", brief
    return trial.title if isinstance(trial, PairTrial) else trial.kind, ""


def _as_check(judgement: Judgement) -> Check:
    trial, reading, criterion = judgement.trial, judgement.reading, judgement.bound.criterion
    flow, brief = _flow_of(trial) if trial and judgement.is_of_the_flow else (None, "")
    heading = f"trial {trial.id} ({trial.variant or trial.mode}{brief}), " if trial else ""
    return Check(
        trial=trial.id if trial else None,
        flow=flow,
        receiver=reading.subject,
        metric=criterion.threshold.stored_as or criterion.metric.name,
        limit=judgement.bound.limit,
        value=reading.value,
        outcome=judgement.outcome,
        message=f"{heading}{reading.subject}: {judgement_words(judgement)}.",
    )


def final_checks(trials: Iterable[AnyTrial], thresholds: Thresholds) -> list[Check]:
    """Returns all checks of a run that has ended."""
    return list(map(_as_check, judge(trials, bounds_of(thresholds))))


def early_checks(trial: AnyTrial, thresholds: Thresholds) -> list[Check]:
    """Returns the checks of one trial's own figures, for a run that may never get to its end."""
    judged = (judge_readings(trial, bound) for bound in bounds_of(thresholds))
    return [_as_check(judgement) for of_bound in judged for judgement in of_bound]


def faults(results: Results) -> list[str]:
    """Returns the message of each check that was not met, once: several can have one cause."""
    return list(dict.fromkeys(check.message for check in results.checks if check.outcome != "met"))


def verdict_line(results: Results) -> str | None:
    if results.verdict is None:
        return None
    total = len(results.checks)
    if results.verdict == "passed":
        met = f"all {total:,} threshold checks were" if total > 1 else "the threshold was"
        return f"Passed: {met} met."
    counts = Counter[str](check.outcome for check in results.checks)
    parts = [f"{counts['met']:,} of {total:,} threshold checks met"] if total else []
    parts += [
        f"{counts[outcome]:,} {words}" for outcome, words in _FAULTS.items() if counts[outcome]
    ]
    if results.status != "complete":
        parts.append("the run did not finish")
    return f"{results.verdict.capitalize()}: {', '.join(parts)}."
