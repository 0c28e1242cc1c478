"""What a built-in study says of its own run, in studies/findings/NAME_claims.py."""

import runpy
from dataclasses import dataclass

from mcastlab.results import Results
from mcastlab.spec.catalog import shipped


@dataclass(frozen=True)
class ClaimVerdict:
    claim: str
    verdict: str
    # What the valid trials showed.
    ours: str
    set_aside: str = ""


@dataclass(frozen=True)
class StudyFindings:
    # Its table is tables/NAME.csv.
    name: str
    # As HTML.
    title: str
    # Where the claims are from.
    source: str
    verdicts: list[ClaimVerdict]
    what_differs: str


def study_findings(results: Results) -> StudyFindings | None:
    """Calls `findings` in the file of the run's study. A stored name can load only shipped code."""
    path = results.study and shipped("studies/findings").get(f"{results.study.name}_claims")
    return runpy.run_path(str(path))["findings"](results) if path else None
