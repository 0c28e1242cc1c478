"""Where and how an experiment is to run, as the user has chosen."""

from dataclasses import dataclass
from pathlib import Path

from mcastlab.spec.thresholds import Thresholds


@dataclass(frozen=True)
class JobSettings:
    runtime: str
    kernel: str
    impairer: str
    inventory: Path | None
    seed: int | None
    repeats: int
    retries: int
    thresholds: Thresholds
    out: Path | None
    # Whether `out` may hold an earlier part of the same experiment.
    may_resume: bool
    junit: Path | None
    capture: bool
    shell: bool
