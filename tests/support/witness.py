"""Sees each trial that this process measures, whether or not its run has a folder.

As a plugin of a pytest that a test starts, it stores those runs where `voids` finds them.
"""

import os
from pathlib import Path

import pytest

from mcastlab.results.recorder import Recorder

FOLDER_VARIABLE = "MCASTLAB_TEST_WITNESS"
SUFFIX = ".witnessed.json"


def after_each_trial(patch, note):
    """Has `note` called with the run's results and the trial."""
    add_trial = Recorder.add_trial

    def add_and_note(recorder, trial):
        add_trial(recorder, trial)
        note(recorder.results, trial)

    patch.setattr(Recorder, "add_trial", add_and_note)


def pytest_configure(config):
    # Keeping each run keeps its id from being used again.
    runs = {}

    def store(results, _trial):
        runs[id(results)] = results
        name = f"{os.getpid()}-{id(results)}{SUFFIX}"
        Path(os.environ[FOLDER_VARIABLE], name).write_text(results.to_json())

    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    after_each_trial(patch, store)
