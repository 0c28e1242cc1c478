"""A machine's side of a study that is spread out: runs a job of one batch, and packs its folder."""

import fcntl
import json
import shutil
import sys
import tarfile
from pathlib import Path

from mcastlab.cli import exit_with
from mcastlab.experiment.job import Job
from mcastlab.experiment.running import run_batch
from mcastlab.results import StudyFacts


def _work(job_file: Path, archive: Path) -> int:
    job, folder = Job.parse(json.loads(job_file.read_bytes())), archive.with_name("run")
    study, (batch,) = job.experiment, job.experiment.batches
    with archive.with_name("lock").open("w") as lock:
        # A batch whose controller has gone may still be running, and would spoil this one's timings.
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder, ignore_errors=True)
        with job.open_recorder(folder, draws=False) as recorder:
            facts = StudyFacts(name=study.name, digest=study.digest, cells=len(batch.cells))
            recorder.results.study, recorder.results.digest = facts, study.digest
            list(run_batch(job, batch, recorder, announce=print))
        with tarfile.open(archive, "w") as packed:
            packed.add(folder, ".")
    return 0


def serve() -> None:
    exit_with(lambda: _work(*map(Path, sys.argv[1:])))
