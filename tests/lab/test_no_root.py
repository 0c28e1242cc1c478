"""An ordinary user runs labs. Under sudo, what they write is that user's."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from delivery import assert_seen_as_planned
from helpers import BIN, ROOT, SHORT, cli, stored, tagged_processes, wait_for
from traces import host_state
from unprivileged import UID, as_user, run_as_user

from mcastlab import LabError, Results
from mcastlab.results.folder import RunFolder

MCASTLAB = BIN / "mcastlab"


def owners(folder):
    return {path.lstat().st_uid for path in Path(folder).rglob("*")}


@pytest.mark.timed
def test_an_ordinary_user_measures_captures_and_is_told_what_differs():
    flags = ["--mode", "native,overlay", "--delay", "3ms", "--capture", "--out", "run", *SHORT]
    done = run_as_user(MCASTLAB, "run", "chain:2", *flags)
    assert done.returncode == 0, done.stderr
    results = stored("run")
    for trial in results["trials"]:
        (receiver,) = trial["receivers"]
        assert (receiver["received"], receiver["latency_us"]["min"] >= 3000) == (100, True)
    for trial in Results.read("run").trials:
        assert_seen_as_planned(trial, "chain:2")
    assert (len(results["trials"]), results["environment"]["root"]) == (2, False)
    assert done.stdout.count("substitute for root: net.core.rmem_max") == 1
    assert "substitute for root" in Path("run/report.html").read_text()
    assert [path.stat().st_size > 100 * 512 for path in Path().rglob("*.pcap")] == [True] * 6
    assert owners("run") == {UID}

    resumed = cli("run", "chain:2", *flags[:5], *SHORT, "--resume", "run")
    assert (resumed.returncode, "measured with root False" in resumed.stderr) == (2, True)


def test_the_library_and_the_plugin_serve_an_ordinary_user():
    shutil.copy(ROOT / "tests/support/rootless_caller.py", "test_caller.py")
    done = run_as_user(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
    assert (done.returncode, "7 passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_leaves_nothing_of_an_ordinary_users_lab(number):
    tag, before = secrets.token_hex(8), host_state()
    argv = as_user(
        MCASTLAB, "run", "chain:2", "--mode", "overlay", "--pps", "100", "--count", "6000"
    )
    with subprocess.Popen(
        argv, env=os.environ | {"TAG": tag}, stdout=-1, stderr=-1, text=True, start_new_session=True
    ) as process:
        try:
            wait_for(lambda: "mcastrelay" in tagged_processes(tag).values())
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert errors == ("mcastlab: interrupted.\n" if number == signal.SIGINT else "")
    wait_for(lambda: not tagged_processes(tag))
    assert host_state() == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--mode", "overlay"], "sudo chmod 666 /dev/net/tun"),
        (["--mode", "unicast", "--impairer", "userspace", "--delay", "1ms"], "tun is closed"),
        (["--mode", "unicast", "--runtime", "docker"], "containers as nodes take root"),
    ],
)
def test_what_the_machine_forbids_is_named_before_anything_is_written(flags, words):
    done = run_as_user(MCASTLAB, "run", "chain:2", "--kernel", "host", *flags, tun_mode=0o600)
    assert (done.returncode, words in done.stderr) == (3, True), done.stderr
    assert not Path("reports").exists()


def test_the_doctor_names_the_setting_that_turns_user_namespaces_off():
    # Each user namespace has that limit of its own, so the host's stays as it is.
    script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all "$@"'
    done = run_as_user("unshare", "-Ur", "sh", "-c", script, "sh", MCASTLAB, "doctor", "--json")
    first = json.loads(done.stdout)["checks"][0]
    assert (done.returncode, first["name"], first["ok"]) == (3, "namespaces", False)
    assert "user.max_user_namespaces is 0" in first["detail"]
    assert first["remedy"].endswith("sudo sysctl user.max_user_namespaces=10000")


def test_under_sudo_caches_and_bytecode_become_the_users():
    Path("own.py").write_text("")
    os.chown(".", UID, UID)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG", "MPL"))}
    env |= {"SUDO_UID": str(UID), "SUDO_GID": str(UID), "HOME": str(Path.cwd())}
    # Bytecode is written for that one module only, and not into the checkout.
    script = (
        "import sys; sys.dont_write_bytecode = False; import own; sys.dont_write_bytecode = True\n"
    )
    Path("script.py").write_text(f"{script}import mcastlab; mcastlab.main()")
    argv = ["run", "chain:1", "--mode", "unicast", "--junit", "ci/junit.xml", *SHORT]
    subprocess.run([sys.executable, "script.py", *argv], env=env, check=True, capture_output=True)
    (report,) = Path().glob("reports/*/results.json")
    assert stored(report.parent)["environment"]["root"] is True
    assert [*Path().glob("__pycache__/own.*")]
    assert [*Path().glob(".cache/matplotlib/*")]
    roots = {str(path) for path in Path().rglob("*") if path.lstat().st_uid != UID}
    assert roots == {"own.py", "script.py"}


def test_under_sudo_no_link_gives_away_what_the_lab_did_not_make(monkeypatch):
    for name in ("SUDO_UID", "SUDO_GID"):
        monkeypatch.setenv(name, str(UID))
    Path("roots/folder").mkdir(parents=True)
    for name in ("file", "linked", "folder/inner"):
        Path("roots", name).write_text("kept")
    folder = RunFolder.claim(Path("run"))
    Path("run/logs/a-own").touch()
    Path("run/logs/a-soft").symlink_to("../../roots/file")
    Path("run/logs/a-hard").hardlink_to("roots/linked")
    Path("run/records").symlink_to("../roots/folder")
    folder.adopt("logs/a-")
    folder.adopt("records/")
    folder.adopt("records/in")
    folder.open("logs/a-hard").close()
    with pytest.raises(LabError, match="cannot write"):
        folder.create("logs/a-soft")
    assert (owners("roots"), Path("roots/file").read_text()) == ({0}, "kept")
    assert Path("run/logs/a-own").stat().st_uid == UID
