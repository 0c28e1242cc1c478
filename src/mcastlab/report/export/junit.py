"""A run as JUnit XML, which CI systems show: a test case for the run, and one for each check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mcastlab.report.figures.svg_text import printable
from mcastlab.results import AnyTrial, Check, Results, Trial


def _legal(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _add_case(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=_legal(group), name=_legal(name))


def _reasons(check: Check, trial: AnyTrial | None) -> list[str]:
    findings = trial.diagnosis if isinstance(trial, Trial) else []
    return [
        check.message,
        *(finding.message for finding in findings if check.receiver in finding.receivers),
        *(warning.message for warning in (trial.warnings if trial else ())),
    ]


def _add_check(suite: Element, topology: str, check: Check, trial: AnyTrial | None) -> None:
    group, name = topology, f"{check.metric} at {check.receiver}"
    if trial:
        group = f"{trial.topology}.{trial.variant}"
        name = f"trial {trial.id}{f', {check.flow}' if check.flow else ''}: {name}"
    case, message = _add_case(suite, group, name), _legal(check.message)
    if check.outcome == "met":
        SubElement(case, "system-out").text = message
    else:
        kind = "error" if check.outcome == "not_valid" else "failure"
        fault = SubElement(case, kind, type=check.outcome, message=message)
        fault.text = _legal("\n".join(_reasons(check, trial)))


def junit_xml(topology: str, results: Results | None, error: str | None) -> str:
    """Returns a run as JUnit XML. `error` is why the run did not end well, if it did not."""
    suite = Element("testsuite", name=_legal(f"mcastlab {topology}"))
    whole = _add_case(suite, topology, "the lab ran")
    if error is not None:
        SubElement(whole, "error", message=_legal(error.partition("\n")[0])).text = _legal(error)
    trials = {trial.id: trial for trial in results.trials} if results else {}
    for check in results.checks if results else ():
        _add_check(suite, topology, check, trials.get(check.trial or ""))
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for attribute, path in counted.items():
        suite.set(attribute, str(len(suite.findall(path))))
    suites = Element("testsuites")
    suites.append(suite)
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suites, encoding="unicode")}\n'
