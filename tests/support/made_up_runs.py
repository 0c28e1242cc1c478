"""Records long runs of made-up trials. As a script, it records one until it is killed."""

import sys
from pathlib import Path

from helpers import FROZEN

from mcastlab.report.recording import open_recorder
from mcastlab.results import Results
from mcastlab.results.folder import RunFolder

TEMPLATE = Results.read(FROZEN)


def start_run(folder, thresholds=None):
    environment = TEMPLATE.environment.model_copy(deep=True)
    return open_recorder(environment, RunFolder.claim(Path(folder)), thresholds, draws=False)


def add_trial(recorder, *, forwarder="smcroute", lost=0):
    """Adds a trial with two receivers, and returns its id."""
    template = next(trial for trial in TEMPLATE.multicast_trials if trial.mode == "native")
    if not recorder.results.plans:
        recorder.add_plan(TEMPLATE.plans[template.plan])
    trial = template.model_copy(
        update={"id": recorder.next_id(), "plan": "native", "forwarder": forwarder}
    )
    trial.valid = True
    trial.receivers = [
        receiver.model_copy(update={"lost": lost}) for receiver in template.receivers[:2]
    ]
    recorder.add_trial(trial)
    return trial.id


if __name__ == "__main__":
    recorder = start_run(sys.argv[1])
    for number in range(1, 3000):
        if number % 7 == 0:
            add_trial(recorder)
            recorder.supersede(1)
        print(add_trial(recorder), flush=True)
