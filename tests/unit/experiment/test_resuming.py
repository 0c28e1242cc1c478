"""A run is resumed only with the forwarder that it measured."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from mcastlab import InputError, Results, Study
from mcastlab.experiment import resuming
from mcastlab.experiment.studies import expand
from mcastlab.forwarders.base import Forwarder, Setup
from mcastlab.report.recording import open_recorder
from mcastlab.results.folder import RunFolder
from mcastlab.spec.catalog import load_study
from mcastlab.system.environment import program_version

FROZEN = ROOT / "tests/frozen/format_1_study"
RUN = Path("run")


def mesh(*daemon, config=""):
    setup = Setup(daemon=list(daemon), files={"/run/mesh.conf": config})
    return Forwarder(name="mesh", mode="overlay", setup=lambda plan, node: setup)


def study_of(*forwarders):
    variants = {
        f"v{number}": {"mode": "overlay", "forwarder": forwarder}
        for number, forwarder in enumerate(forwarders)
    }
    return expand(Study("s", topologies=["chain_a"], variants=variants))


def store(experiment, forwarder="mesh"):
    """Begins a run as the commands do, and gives it one trial."""
    frozen = Results.read(FROZEN)
    with open_recorder(frozen.environment, RunFolder.claim(RUN), draws=False) as recorder:
        recorder.results.environment.versions = {}
        resuming.begin(experiment, recorder, is_emulated=False)
        trial = frozen.trials[0]
        trial.plan, trial.forwarder = recorder.add_plan(frozen.plans[trial.plan]), forwarder
        recorder.add_trial(trial)


def resume(experiment):
    return resuming.earlier_run(RUN, experiment, has_inventory=False)


@pytest.fixture(autouse=True)
def files(monkeypatch):
    Path("bin").mkdir()
    Path("meshd.py").write_text("import os, routing as r\n")
    for name in ("routing.py", "peers.txt", "mesh.log", "bin/meshd"):
        Path(name).write_text("#!/bin/sh\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([mesh("meshd", "1")], [mesh("meshd", "3")]),
        ([mesh("meshd", config="k 1")], [mesh("meshd", config="k 3")]),
        ([mesh("meshd", "1"), mesh("meshd", "3")], [mesh("meshd", "3"), mesh("meshd", "1")]),
    ],
)
def test_other_commands_or_files_are_refused(before, after):
    store(study_of(*before))
    assert len(resume(study_of(*before)).trials) == 1
    with pytest.raises(InputError, match="other commands or files for the forwarder mesh"):
        resume(study_of(*after))


@pytest.mark.parametrize(("per_hop", "how"), [(True, "with"), (False, "without")])
def test_trials_with_and_without_per_hop_are_not_mixed(per_hop, how):
    same, other = (
        expand(Study("s", topologies=["chain_a"], per_hop=asked))
        for asked in (per_hop, not per_hop)
    )
    store(same, "nftables")
    assert len(resume(same).trials) == 1
    with pytest.raises(InputError, match=f"measured {how} --per-hop"):
        resume(other)


@pytest.mark.parametrize(
    ("daemon", "changed"),
    [
        (["meshd"], "bin/meshd"),
        (["env", "K=1", "meshd"], "bin/meshd"),
        ([sys.executable, "meshd.py"], "meshd.py"),
        ([sys.executable, "meshd.py"], "routing.py"),
        ([sys.executable, "-m", "meshd"], "routing.py"),
        (["sh", "-c", "exec python3 meshd.py;"], "meshd.py"),
        (["meshd", "--peers=peers.txt"], "peers.txt"),
    ],
)
def test_a_changed_program_script_or_input_is_refused_by_name(daemon, changed):
    experiment = study_of(mesh(*daemon, "--log", "mesh.log", "--state", "state"))
    store(experiment)
    # What it writes itself is no change, and nor is a file's time.
    Path("mesh.log").write_text("started")
    Path("state").write_text("up")
    Path(changed).touch()
    assert resume(experiment)
    Path(changed).write_text("#!/bin/sh\n# other\n")
    with pytest.raises(InputError, match=f"before a change to {Path(changed).name}, which"):
        resume(experiment)


def test_a_file_that_only_the_configuration_names_counts():
    experiment = study_of(mesh("meshd", config=f"include {Path('peers.txt').absolute()}\n"))
    store(experiment)
    Path("peers.txt").unlink()
    with pytest.raises(InputError, match=r"peers\.txt"):
        resume(experiment)


def test_a_forwarder_that_has_no_trial_yet_may_change():
    store(study_of("mcastrelay", mesh("meshd", "1")), "mcastrelay")
    assert resume(study_of("mcastrelay", mesh("meshd", "3")))


def test_a_run_without_digests_resumes_only_with_the_labs_forwarders_in_their_versions():
    shutil.copytree(FROZEN, RUN)
    experiment, results = expand(load_study(FROZEN / "definition.py")), Results.read(RUN)
    results.environment.versions |= {name: program_version(name) for name in ("nft", "mcastrelay")}
    (RUN / "results.json").write_text(results.to_json())
    assert len(resume(experiment).trials) == 4
    results.environment.versions["mcastrelay"] = "0.0.1"
    (RUN / "results.json").write_text(results.to_json())
    with pytest.raises(InputError, match=r"with mcastrelay 0\.0\.1, not"):
        resume(experiment)

    shutil.rmtree(RUN)
    store(own := study_of(mesh("meshd")))
    (RUN / "results.json").write_text(
        Results.read(RUN).model_copy(update={"forwarders": {}}).to_json()
    )
    with pytest.raises(InputError, match="did not store what mesh ran"):
        resume(own)
