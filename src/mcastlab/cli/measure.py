"""mcastlab measure"""

import argparse
import shutil
from collections.abc import Collection
from functools import partial
from pathlib import Path

from mcastlab.cli.console import Terminal
from mcastlab.cli.job_options import add_per_hop_argument, add_threshold_arguments, read_thresholds
from mcastlab.cli.lab_name import add_lab_name
from mcastlab.cli.outcome import tell_outcome, writing_junit
from mcastlab.cli.work_options import add_work_arguments, read_work
from mcastlab.control.client import LabClient, working_folder
from mcastlab.errors import LabError, Problems
from mcastlab.experiment.checkable import check_thresholds_fit
from mcastlab.experiment.model import Work
from mcastlab.plan import Plan
from mcastlab.remote import values
from mcastlab.report.recording import open_recorder
from mcastlab.report.text.terminal import trial_line
from mcastlab.results import Environment, Results, StoredTrial
from mcastlab.results.folder import RunFolder, check_unused
from mcastlab.results.recorder import Recorder
from mcastlab.spec.app import App


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_lab_name(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="a run folder with a report of just these trials. The lab's own folder has them anyway",
    )
    add_per_hop_argument(parser)
    add_work_arguments(parser)
    add_threshold_arguments(parser)
    parser.set_defaults(shell=False, inventory=None)


def _copy(source: Path, target: RunFolder, relative: str) -> str:
    with (source / relative).open("rb") as stored, target.open(relative) as copy:
        # A file may belong to several trials.
        copy.truncate(0)
        shutil.copyfileobj(stored, copy)
    return relative


def _take_over(ids: Collection[str], source: Path, recorder: Recorder) -> None:
    """Adds the lab's trials with these ids, with their earlier attempts and their files."""
    stored, own = Results.read(source), recorder.results
    own.environment, own.retries = stored.environment, stored.retries
    own.plans, own.named_variants = stored.plans, stored.named_variants
    for trials, add in (
        (stored.superseded, recorder.add_superseded),
        (stored.trials, recorder.add_trial),
    ):
        for trial in (trial for trial in trials if trial.id.partition(".")[0] in ids):
            if recorder.folder:
                trial.rename_files(partial(_copy, source, recorder.folder))
            add(trial)


def execute(arguments: argparse.Namespace) -> int:
    client, terminal, problems = LabClient(arguments.lab), Terminal(), Problems()
    plan, apps = client.get("plan", Plan), client.get("apps", list[App])
    if "folder" not in (facts := client.describe()):
        raise LabError(f"{client.name}: {facts['problem']}")
    asked = read_work(arguments, [plan], apps, problems)
    thresholds = read_thresholds(arguments, problems)
    if arguments.out:
        with problems.catching():
            check_unused(arguments.out)
    problems.raise_if_any()
    work, source = asked.work(plan, is_emulated=facts["emulated_cpu"]), Path(facts["folder"])
    check_thresholds_fit(thresholds, work, [plan], problems)
    problems.raise_if_any()
    environment, ids = client.get("environment", Environment), set[str]()

    def show(sent: object) -> None:
        trial = values.parse(StoredTrial, sent)
        ids.add(trial.id)
        terminal.print(trial_line(trial))

    out = arguments.out and arguments.out.absolute()
    results: Results | None = None
    with (
        writing_junit(arguments.junit, plan.topology, lambda: results),
        open_recorder(environment, out and RunFolder.claim(out), thresholds) as recorder,
    ):
        results = recorder.results
        try:
            pieces = values.dump(list[Work], work)
            with client.asking(
                "perform", work=pieces, folder=working_folder(), per_hop=arguments.per_hop
            ) as connection:
                connection.outcome(progress=terminal.status, notice=terminal.notice, trial=show)
        finally:
            _take_over(ids, source, recorder)
            terminal.status("drawing the report")
    return tell_outcome(recorder.results, out, terminal)
