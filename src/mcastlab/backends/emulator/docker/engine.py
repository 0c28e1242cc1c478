"""Talks to Docker's engine through its command, which knows the user's contexts and log-ins."""

import json
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from typing import IO, Any

from mcastlab.errors import LabError
from mcastlab.system import privileges, programs
from mcastlab.system.environment import guest_kind

_ANSWER_S = 120


def call(*arguments: str, timeout_s: float = _ANSWER_S) -> subprocess.CompletedProcess[str]:
    try:
        return programs.run(["docker", *arguments], timeout_s=timeout_s)
    except subprocess.TimeoutExpired:
        raise LabError(f"docker {arguments[0]} took more than {timeout_s:g} s.") from None


def require_root() -> None:
    if not privileges.can_make_namespaces():
        raise LabError(
            "containers as nodes take root, even for a member of the group docker: only root can "
            "put links into their networks. Run the same command with sudo, or use --runtime netns "
            "and a topology without images."
        )


def version() -> str:
    """Returns the engine's version. Raises with what to do if there is no engine."""
    otherwise = "or use --runtime netns and a topology without images"
    if not programs.find("docker"):
        raise LabError(f"Docker is not installed. Run: sudo apt install docker.io, {otherwise}.")
    done = call("version", "--format", "{{.Server.Version}}")
    if done.returncode:
        reason = " ".join(done.stderr.split()).rstrip(".")
        remedy = "A guest has none: use the host's kernel" if guest_kind() else "Start it"
        raise LabError(f"Docker's engine does not answer ({reason}). {remedy}, {otherwise}.")
    return done.stdout.strip()


def inspect_image(name: str) -> Any:
    """Returns what `docker image inspect` says, or `None` if there is no such image."""
    done = call("image", "inspect", name)
    return None if done.returncode else json.loads(done.stdout)[0]


def follow(
    what: str, argv: Sequence[str], progress: Callable[[str], None], stdin: IO[bytes] | None = None
) -> None:
    """Runs a long command that dies with us, and shows each line of its output."""
    tail: deque[str] = deque(maxlen=12)
    with subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *argv],
        stdin=stdin or subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=programs.environment(),
    ) as process:
        try:
            for line in filter(None, map(str.strip, process.stdout or ())):
                tail.append(line)
                progress(f"{what}: {''.join(filter(str.isprintable, line))}")
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise LabError(f"{what} failed:" + "".join(f"\n  | {line}" for line in tail))
