"""Takes what one machine measured of a spread study into the study's run."""

import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path

from mcastlab.results import FILE_NAME, Environment, Results, StoredTrial, Trial
from mcastlab.results.folder import RunFolder
from mcastlab.results.recorder import Recorder

# From a file's name in the machine's run folder to one in the study's.
Copy = Callable[[str, str], None]


def _merge_environment(machine: str, theirs: Environment, whole: Results) -> None:
    whole.machines[machine] = theirs.model_copy(update={"machine": machine})
    for kind, settings in theirs.lab_settings.items():
        whole.environment.lab_settings.setdefault(kind, {}).update(settings)
    known = whole.environment.substitutes
    known += [substitute for substitute in theirs.substitutes if substitute not in known]


def _merge_plans(part: Results, recorder: Recorder, copy: Copy) -> dict[str, str]:
    """Returns the name that each plan has in the study's run."""
    named = {
        trial.plan: trial.variant for trial in part.trials if trial.variant in part.named_variants
    }
    names = {name: recorder.add_plan(plan, named.get(name)) for name, plan in part.plans.items()}
    for name, plan in part.plans.items():
        for node in plan.nodes:
            copy(f"logs/{name}/{node}.log", f"logs/{names[name]}/{Path(node).name}.log")
    return names


def merge(machine: str, archive: Path, recorder: Recorder, folder: RunFolder) -> list[Trial]:
    """Returns the trials, with new ids. Files are read by name, so no archive can say where they go."""
    with tarfile.open(archive) as packed:

        def copy(name: str, relative: str) -> None:
            with folder.open(relative) as target:
                shutil.copyfileobj(packed.extractfile(f"./{name}") or target, target)

        stored = packed.extractfile(f"./{FILE_NAME}")
        part = Results.model_validate_json(stored.read() if stored else b"")
        _merge_environment(machine, part.environment, recorder.results)
        names = _merge_plans(part, recorder, copy)
        ids = {trial.id: recorder.next_id() for trial in part.multicast_trials}

        def renumbered(old: str) -> str:
            """Returns the new id of a trial, or of an attempt such as 0001.2."""
            trial_id, dot, attempt = old.partition(".")
            return f"{ids[trial_id]}{dot}{attempt}"

        def adopt(trial: StoredTrial) -> StoredTrial:
            def bring(source: str) -> str:
                relative = f"records/{trial.id}-{Path(source).name.partition('-')[2]}"
                folder.create(relative)
                copy(source, relative)
                return relative

            trial.id, trial.machine, trial.plan = renumbered(trial.id), machine, names[trial.plan]
            if isinstance(trial, Trial):
                trial.together = list(map(renumbered, trial.together))
            trial.rename_files(bring)
            return trial

        attempts: dict[str, list[StoredTrial]] = {trial_id: [] for trial_id in ids}
        for attempt in part.superseded:
            attempts[attempt.id.partition(".")[0]].append(attempt)
        last_of_cell = {trial.cell: trial for trial in part.multicast_trials}
        for trial in part.multicast_trials:
            for attempt in attempts[trial.id]:
                recorder.add_superseded(adopt(attempt))
            adopt(trial)
            # An interruption must not leave some of a cell's trials to pass for all of them.
            recorder.results.open_cell = None if trial is last_of_cell[trial.cell] else trial.cell
            with recorder.labelling(repeat=trial.repeat):
                recorder.add_trial(trial)
    return part.multicast_trials
