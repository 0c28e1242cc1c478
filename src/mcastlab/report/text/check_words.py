"""A run's verdict on its thresholds, in words."""

from collections import Counter

from mcastlab.results import Results

_FAULTS = {"missed": "missed", "not_measured": "not measured", "not_valid": "not valid"}


def faults(results: Results) -> list[str]:
    """What each check says that was not met. Several thresholds can fail for one reason."""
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
