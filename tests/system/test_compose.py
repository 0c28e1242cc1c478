"""docker-compose.yml, from a copy of the checkout. Its image runs scripts/setup in a bare Debian."""

import os
import secrets
import subprocess
from pathlib import Path

import pytest
from helpers import copy_checkout, stored

from mcastlab.system import programs

OWNER = 1234
# The same crates by the same steps, in a third of the time. Only the relay's speed bears on a count.
QUICK_TO_COMPILE = """
[profile.release]
opt-level = 0
panic = "abort"
package.mcastrelay.opt-level = 1
package.ring.opt-level = 1
"""


def find_compose():
    """The one that scripts/setup prefers."""
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        return ["docker", "compose"]
    private = programs.PRIVATE_FOLDER / "compose/bin/docker-compose"
    return [private if private.exists() else "docker-compose"]


@pytest.mark.docker
@pytest.mark.timeout(2400)
@pytest.mark.usefixtures("docker_base")
def test_compose_up_runs_tree_e_and_passes_on_the_status():
    source = copy_checkout(Path(f"mcastlab-{secrets.token_hex(4)}"))
    manifest = source / "Cargo.toml"
    manifest.write_text(manifest.read_text().partition("[profile.release]")[0] + QUICK_TO_COMPILE)
    reports = source / "reports"
    reports.mkdir(exist_ok=True)
    os.chown(reports, OWNER, OWNER)
    compose = find_compose()

    def up(*flags, **variables):
        argv = [*compose, "up", "--exit-code-from", "lab", *flags]
        return subprocess.run(
            argv, cwd=source, env=os.environ | variables, capture_output=True, text=True
        )

    try:
        done = up("--build")
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        (run,) = reports.glob("*-tree_e")
        trials = stored(run)["trials"]
        assert [trial["mode"] for trial in trials] == ["native"] * 3 + ["overlay"] * 3
        assert [[receiver["received"] for receiver in trial["receivers"]] for trial in trials] == [
            [count] * 4 for count in (16_000, 10_000, 6000) * 2
        ]
        assert (run / "report.html").stat().st_uid == OWNER

        options = "--loss 50% --count 200 --max-loss 1% --out reports/lossy"
        done = up(TOPOLOGY="topologies/chain_a.py", MODE="unicast", OPTIONS=options)
        assert done.returncode == 1, done.stdout[-3000:] + done.stderr[-3000:]
        assert [
            (trial["topology"], trial["mode"]) for trial in stored(reports / "lossy")["trials"]
        ] == [("chain_a", "unicast")]
    finally:
        subprocess.run([*compose, "down"], cwd=source, capture_output=True)
