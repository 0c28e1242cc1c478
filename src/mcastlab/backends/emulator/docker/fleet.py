"""The containers of one lab, from their start until none is left."""

import json
import secrets
import select
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcastlab.backends.emulator.docker import engine
from mcastlab.backends.emulator.docker.recipes import RUN_LABEL, Recipe, run_arguments
from mcastlab.backends.emulator.holder import Holder
from mcastlab.errors import LabError
from mcastlab.plan.model import Plan
from mcastlab.system import programs
from mcastlab.system.syscalls import lifelines

_START_S = 300
_AT_ONCE = 4
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class RunningContainer:
    name: str
    recipe: Recipe
    # The host's pid for the container's first process.
    pid: int
    # `docker run`, which ends when the container does, and the other way round.
    client: subprocess.Popen[bytes]
    search_path: list[str]


class Fleet:
    def __init__(self, holder: Holder) -> None:
        self._holder = holder
        self._run = secrets.token_hex(6)
        self._janitor: subprocess.Popen[bytes] | None = None
        self._clients: list[subprocess.Popen[bytes]] = []
        self._is_settled = False

    def start(
        self, plan: Plan, recipes: Mapping[str, Recipe], progress: Callable[[str], None]
    ) -> dict[str, RunningContainer]:
        if not recipes:
            return {}
        # Outside the holder, and in a session of its own, so that it outlives whatever ends the lab.
        with lifelines() as descriptors:
            script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("janitor.py"))]
            self._janitor = subprocess.Popen(
                [*script, f"{RUN_LABEL}={self._run}", "0", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
                start_new_session=True,
                env=programs.environment(),
            )
        running, pool = {}, ThreadPoolExecutor(_AT_ONCE)
        try:
            started = pool.map(lambda name: self._start_one(plan, name, recipes[name]), recipes)
            for name, container in zip(recipes, started, strict=True):
                running[name] = container
                progress(f"{len(running)} of {len(recipes)} containers are up")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._is_settled = True
        return running

    def _start_one(self, plan: Plan, node: str, recipe: Recipe) -> RunningContainer:
        name, pipe = f"mcastlab-{self._run}-{node}", subprocess.PIPE
        argv = run_arguments(plan, plan.nodes[node], recipe, self._run, name)
        client = self._holder.spawn(
            argv, None, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        self._clients.append(client)
        answer = select.poll()
        answer.register(client.stdout or -1, select.POLLIN)
        if not (answer.poll(_START_S * 1000) and client.stdout and client.stdout.readline()):
            client.kill()
            reason = client.communicate()[1].decode(errors="replace").strip().partition("\n\n")[0]
            raise LabError(
                f"{node}: its container did not start: {reason or 'Docker does not answer'}"
            )
        (found,) = json.loads(engine.call("container", "inspect", name).stdout or "[]") or [None]
        with suppress(OSError, TypeError):
            pid = found["State"]["Pid"]
            if name.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                variables = dict(line.partition("=")[::2] for line in found["Config"]["Env"] or [])
                path = variables.get("PATH", _DEFAULT_PATH)
                return RunningContainer(name, recipe, pid, client, path.split(":"))
        raise LabError(
            f"{node}: its container's processes cannot be seen from here, as under Docker Desktop or "
            "from inside a container. Run the whole lab in one container: docker compose up"
        )

    def close(self) -> None:
        """Waits until the containers are removed. The holder must have closed before."""
        for client in self._clients:
            client.__exit__(None, None, None)
        if janitor := self._janitor:
            self._janitor = None
            _, complaint = janitor.communicate(b"." if self._is_settled else b"")
            if janitor.returncode:
                raise LabError(complaint.decode(errors="replace").strip().rpartition("\n")[2])
