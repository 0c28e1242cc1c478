"""Saving a run: what that costs, and what a kill, a full disk or a reader meanwhile finds."""

import csv
import json
import random
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import made_up_runs
import pytest
from helpers import FROZEN, cli, recorded_seqs, stored
from made_up_runs import add_trial, start_run

from mcastlab import InputError, LabError
from mcastlab.report.recording import open_recorder
from mcastlab.results import Results
from mcastlab.results.folder import RunFolder
from mcastlab.spec.thresholds import Thresholds

JOURNAL = Path("run/journal.jsonl")
NO_LOSS = Thresholds(max_loss=0)


def ids(results):
    return [trial.id for trial in results.trials]


def numbered(count):
    return [f"{number:04}" for number in range(1, count + 1)]


def summary_rows():
    with Path("run/summary.csv").open() as file:
        return list(csv.DictReader(file))


def large_run(thresholds=None):
    """Returns the recorder of a run whose last three trials are only in its journal."""
    recorder = start_run("run", thresholds)
    while not JOURNAL.exists() or JOURNAL.read_bytes().count(b"\n") < 3:
        add_trial(recorder)
    return recorder


def bytes_written():
    return int(Path("/proc/thread-self/io").read_text().split("wchar: ")[1].split()[0])


def test_the_bytes_written_for_a_trial_do_not_grow_with_the_run():
    recorder, written = start_run("run"), []
    for _ in range(600):
        written.append(bytes_written())
        add_trial(recorder)
    early, late = (written[199] - written[99]) / 100, (written[599] - written[299]) / 300
    recorder.finish(None)
    of_one_trial = Path("run/results.json").stat().st_size / 600
    assert max(early, late) < 10 * of_one_trial


def test_the_files_of_a_small_run_hold_each_trial_at_once():
    recorder = start_run("run")
    for count in range(1, 11):
        add_trial(recorder)
        assert [trial["id"] for trial in stored("run")["trials"]] == numbered(count)
        assert len(summary_rows()) == 2 * count
    assert (JOURNAL.exists(), "journal" in stored("run")) == (False, False)


def test_a_results_json_that_is_behind_says_so_and_has_not_passed():
    recorder = large_run(NO_LOSS)
    add_trial(recorder, lost=1)
    behind = stored("run")
    assert len(behind["trials"]) == len(summary_rows()) / 2 == len(recorder.results.trials) - 4
    assert (behind["status"], behind["verdict"]) == ("running", "inconclusive")
    assert behind["journal"]
    assert Results.read("run").verdict == "failed"


@pytest.mark.parametrize("error", [None, KeyboardInterrupt(), LabError("a node died.")])
def test_a_run_that_has_ended_needs_no_journal(error):
    recorder = large_run()
    recorder.finish(error)
    assert Path("run/results.json").read_text() == recorder.results.to_json()
    assert [row["trial"] for row in summary_rows()[::2]] == ids(recorder.results)
    assert (JOURNAL.exists(), "journal" in stored("run")) == (False, False)


def test_the_folder_reads_as_the_run_after_any_change():
    recorder, chance = large_run(NO_LOSS), random.Random(1)
    results, forwarders = recorder.results, ["smcroute"]

    def add_plan():
        topology = f"net{len(results.plans)}"
        recorder.add_plan(results.plans["native"].model_copy(update={"topology": topology}))

    def set_open_cell():
        results.open_cell = None if results.open_cell else "a cell"
        recorder.save()

    def add_any_trial():
        add_trial(recorder, forwarder=chance.choice(forwarders), lost=chance.random() < 0.1)

    def supersede():
        recorder.supersede(chance.randint(1, 2))

    for step in range(60):
        if step == 30:
            # This renames the variant of every earlier trial.
            add_trial(recorder, forwarder="pimd")
            forwarders.append("pimd")
        chance.choice([add_plan, set_open_cell, supersede, *3 * [add_any_trial]])()
        assert Results.read("run") == results, step
        in_file = {trial["id"]: trial["variant"] for trial in stored("run")["trials"]}
        assert in_file.items() <= {trial.id: trial.variant for trial in results.trials}.items()
        assert {row["trial"]: row["variant"] for row in summary_rows()} == in_file
    assert results.trials[0].variant == "native by smcroute"


def test_a_torn_last_line_costs_only_its_own_trial():
    count = len(large_run().results.trials)
    whole = JOURNAL.read_bytes()
    start = whole.rindex(b"\n", 0, -1) + 1
    with_a_hole = whole[: start + 100] + bytes(512) + whole[start + 612 :]
    for torn in (*(whole[:end] for end in (start, start + 1, start + 999, -1)), with_a_hole):
        JOURNAL.write_bytes(torn)
        assert ids(Results.read("run")) == numbered(count - 1)


def test_a_damaged_journal_is_named_and_never_read_in_part():
    count, chance = len(large_run().results.trials), random.Random(2)
    first, second, third = JOURNAL.read_bytes().splitlines(keepends=True)
    entry = json.loads(second)
    other_id = entry | {"run": entry["run"] | {"journal": "another"}}
    damaged = [b"", b"[]\n", b"{}\n", b"\xff\n", json.dumps(other_id).encode() + b"\n"]
    damaged += [second[: chance.randrange(len(second) - 1)] + b"\n" for _ in range(10)]
    for value in (None, "x", [], {}, -1):
        damaged += [json.dumps(entry | {key: value}).encode() + b"\n" for key in entry]
    for line in damaged:
        JOURNAL.write_bytes(first + line + third)
        with pytest.raises(InputError, match=r"journal\.jsonl is damaged at line [23]"):
            Results.read("run")
    JOURNAL.write_bytes(first + second + third)
    assert ids(Results.read("run/results.json")) == numbered(count)


def test_a_journal_that_a_kill_left_after_a_rewrite_is_ignored():
    recorder = large_run()
    old = JOURNAL.read_bytes()
    add_trial(recorder)
    recorder.save(whole=True)
    JOURNAL.write_bytes(old)
    assert Results.read("run") == recorder.results


@contextmanager
def disk_full_at(file_bytes):
    """The kernel then writes a part of what is asked, and fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_keeps_the_finished_trials_and_the_run_can_go_on():
    recorder = large_run()
    count = len(recorder.results.trials)
    with disk_full_at(JOURNAL.stat().st_size + 1000):
        with pytest.raises(LabError, match=r"cannot write .*journal\.jsonl"):
            add_trial(recorder)
        with pytest.raises(LabError, match=r"cannot write .*results\.json"):
            recorder.save()
    assert not JOURNAL.read_bytes().endswith(b"\n")
    assert ids(Results.read("run")) == numbered(count)
    for _ in range(3):
        add_trial(recorder)
    assert ids(Results.read("run")) == numbered(count + 4)


def test_a_run_does_not_look_complete_while_its_summary_lacks_trials():
    recorder = large_run()
    Path("run/.summary.csv.partial").mkdir()
    with pytest.raises(LabError, match=r"cannot write .*summary\.csv"):
        recorder.finish(None)
    results = Results.read("run")
    assert (results.status, ids(results)) == ("running", ids(recorder.results))


@pytest.mark.parametrize("killed_after", [5, 90, 230])
def test_a_reader_and_a_kill_at_any_moment_find_each_finished_trial(killed_after):
    argv = [sys.executable, made_up_runs.__file__, "run"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as writer:
        try:
            while (finished := int(writer.stdout.readline())) < killed_after:
                if finished % 40 == 1:
                    found = ids(Results.read("run"))
                    assert found == numbered(max(finished, len(found)))
                    assert all(None not in row.values() for row in summary_rows())
        finally:
            writer.kill()
        finished = max([finished, *map(int, writer.stdout)])
    earlier = Results.read("run")
    assert ids(earlier) in (numbered(finished), numbered(finished + 1))
    count = len(earlier.trials)
    with open_recorder(
        earlier.environment, RunFolder(Path("run")), earlier=earlier, draws=False
    ) as recorder:
        add_trial(recorder)
    assert [trial["id"] for trial in stored("run")["trials"]] == numbered(count + 1)
    assert (len(summary_rows()), JOURNAL.exists()) == (2 * (count + 1), False)


def test_a_study_that_a_release_was_killed_in_opens_whole_and_is_drawn():
    folder = FROZEN.with_name("killed_format_1")
    results = Results.read(folder)
    assert (len(stored(folder)["trials"]), ids(results)) == (22, numbered(23))
    assert [check.trial for check in results.checks] == numbered(23)
    for trial in (*results.trials, *results.superseded):
        (receiver,) = trial.receivers
        assert len(recorded_seqs(folder / receiver.records)) == receiver.received
    assert cli("report", folder, "--out", "drawn").returncode == 0
    with Path("drawn/tables/summary.csv").open() as file:
        assert [row["trial"] for row in csv.DictReader(file)] == numbered(23)
