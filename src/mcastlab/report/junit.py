"""A run as JUnit XML, which CI systems show: a test case for the run, and one for each threshold."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mcastlab.results import Results


def _legal(text: str) -> str:
    return "".join(
        letter if letter.isprintable() or letter == "\n" else "\ufffd" for letter in text
    )


def junit_xml(topology: str, results: Results | None, error: str | None) -> str:
    """`error` is why the run did not end well, if it did not."""
    suite = Element("testsuite", name=f"mcastlab {topology}")

    def case(group: str, name: str) -> Element:
        return SubElement(suite, "testcase", classname=group, name=name)

    whole = case(topology, "the lab ran")
    if error is not None:
        SubElement(whole, "error", message=_legal(error.partition("\n")[0])).text = _legal(error)
    trials = {trial.id: trial for trial in results.trials} if results else {}
    for check in results.checks if results else ():
        trial = trials[check.trial]
        element = case(
            f"{trial.topology}.{trial.variant}",
            f"trial {trial.id}: {check.metric} at {check.receiver}",
        )
        if check.outcome == "met":
            SubElement(element, "system-out").text = check.message
        else:
            findings = [
                finding.message
                for finding in getattr(trial, "diagnosis", [])
                if check.receiver in finding.receivers
            ]
            reasons = [check.message, *findings, *(warning.message for warning in trial.warnings)]
            SubElement(
                element, "failure", type=check.outcome, message=check.message
            ).text = "\n".join(reasons)
    for attribute, path in (
        ("tests", "testcase"),
        ("failures", "*/failure"),
        ("errors", "*/error"),
    ):
        suite.set(attribute, str(len(suite.findall(path))))
    suites = Element("testsuites")
    suites.append(suite)
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suites, encoding="unicode")}\n'
