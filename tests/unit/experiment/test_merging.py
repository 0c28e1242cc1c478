"""A machine's trials get new ids in a spread study, and so does all that names them."""

import tarfile
from pathlib import Path

from helpers import ROOT

from mcastlab import Results
from mcastlab.experiment.merging import merge
from mcastlab.report.recording import open_recorder
from mcastlab.results.folder import RunFolder


def packed_batch():
    """Two feeds that ran together and were tried twice. Each file holds its first name."""
    part = Results.read(ROOT / "tests/frozen/format_1_study")

    def feed(trial_id, other):
        trial = part.trials[0].model_copy(deep=True)
        trial.id, trial.together, trial.cell = trial_id, [other], "cell"
        trial.receivers[0].records = f"records/{trial_id}-rx2.csv.gz"
        return trial

    part.superseded = [feed("0001.1", "0002.1"), feed("0002.1", "0001.1")]
    part.trials = [feed("0001", "0002"), feed("0002", "0001")]
    files = [trial.receivers[0].records for trial in (*part.trials, *part.superseded)]
    files += [f"logs/{name}/{node}.log" for name, plan in part.plans.items() for node in plan.nodes]
    for name in files:
        Path("part", name).parent.mkdir(parents=True, exist_ok=True)
        Path("part", name).write_text(name)
    Path("part/results.json").write_text(part.to_json())
    with tarfile.open("part.tar", "w") as packed:
        packed.add("part", ".")
    return Path("part.tar"), part.environment


def test_feeds_and_their_attempts_still_name_each_other_after_a_merge():
    archive, environment = packed_batch()
    folder = RunFolder.claim(Path("run"))
    with open_recorder(environment, folder, draws=False) as recorder:
        for machine in ("one", "two"):
            merge(machine, archive, recorder, folder)
    whole = Results.read("run")
    found = {
        trial.id: (
            trial.machine,
            *trial.together,
            Path("run", trial.receivers[0].records).read_text(),
        )
        for trial in (*whole.trials, *whole.superseded)
    }
    assert found == {
        "0001": ("one", "0002", "records/0001-rx2.csv.gz"),
        "0002": ("one", "0001", "records/0002-rx2.csv.gz"),
        "0003": ("two", "0004", "records/0001-rx2.csv.gz"),
        "0004": ("two", "0003", "records/0002-rx2.csv.gz"),
        "0001.1": ("one", "0002.1", "records/0001.1-rx2.csv.gz"),
        "0002.1": ("one", "0001.1", "records/0002.1-rx2.csv.gz"),
        "0003.1": ("two", "0004.1", "records/0001.1-rx2.csv.gz"),
        "0004.1": ("two", "0003.1", "records/0002.1-rx2.csv.gz"),
    }
    assert whole.open_cell is None
