"""A machine's side of a study that is spread out: runs one batch, and packs its folder."""

import fcntl
import pickle
import shutil
import sys
import tarfile
from pathlib import Path

from mcastlab.backends.emulator.backend import Emulator
from mcastlab.cli import exit_with
from mcastlab.experiment.running import run_batch
from mcastlab.report.recording import open_recorder
from mcastlab.results.folder import RunFolder


def _work(errand: Path, archive: Path) -> int:
    batch, impairer, seed, study, retries = pickle.loads(errand.read_bytes())
    folder = archive.with_name("run")
    with archive.with_name("lock").open("w") as lock:
        # A batch whose controller has gone may still be running, and would spoil this one's timings.
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder, ignore_errors=True)
        backend = Emulator("netns", impairer)
        with open_recorder(
            backend.describe(seed), RunFolder.claim(folder), draws=False
        ) as recorder:
            recorder.results.study, recorder.results.digest = study, study.digest
            list(
                run_batch(
                    batch, recorder, {"backend": backend, "retries": retries, "announce": print}
                )
            )
        with tarfile.open(archive, "w") as packed:
            packed.add(folder, ".")
    return 0


def serve() -> None:
    exit_with(lambda: _work(*map(Path, sys.argv[1:])))
