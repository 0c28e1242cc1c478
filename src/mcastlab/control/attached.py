"""A lab that stays up, as the library offers it."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike, fspath
from typing import Any, Self

from mcastlab.backends.emulator.node import RunsByPopen
from mcastlab.control.client import LabClient
from mcastlab.errors import LabError
from mcastlab.plan.model import Node as PlannedNode
from mcastlab.plan.model import Plan
from mcastlab.remote import values
from mcastlab.results import BenchmarkTrial, Notice, Results, StoredTrial, Trial, WatchedTrial
from mcastlab.results.snapshot import Snapshot
from mcastlab.spec.topology import NodeRef

# The methods of `Lab` that run in the lab's process, with what they return. These take turns.
MEASURING: dict[str, Any] = {
    "measure": Trial,
    "measure_together": list[Trial],
    "run_apps": list[WatchedTrial],
    "benchmark": BenchmarkTrial,
    "unrouted": list[tuple[str, str]],
    "test": list[StoredTrial],
    **dict.fromkeys(("tcp", "udp", "rtt", "http", "stream", "iperf3"), StoredTrial),
    **dict.fromkeys(("probe", "settle")),
}
# These run at any time.
_IMMEDIATE: dict[str, Any] = {
    "vtysh": str,
    "snapshot": Snapshot,
    **dict.fromkeys(("impair", "link_down", "link_up", "kill", "restart")),
}
_RETURNS = MEASURING | _IMMEDIATE


class AttachedNode(RunsByPopen):
    def __init__(self, lab: str, planned: PlannedNode) -> None:
        self._lab, self.planned, self.name = lab, planned, planned.name
        self.address = planned.addresses.ipv4 if planned.addresses else None

    def interface(self, towards: object) -> str:
        return self.planned.towards(str(towards)).name

    def popen(self, argv: Sequence[str] | str, **options: Any) -> subprocess.Popen[Any]:
        """Starts a program through `mcastlab exec`, which passes on streams, signals and the status."""
        words = [argv] if isinstance(argv, str | PathLike) else list(argv)
        shell = ["/bin/sh", "-c"] if options.pop("shell", False) else []
        own = [sys.executable, "-P", "-m", "mcastlab", "exec", self._lab, self.name, "--"]
        options.setdefault("start_new_session", "process_group" not in options)
        process = subprocess.Popen([*own, *shell, *map(fspath, words)], **options)
        process.args = argv
        return process


class HeldBlock:
    """A `with` block that the lab's process is in for as long as ours is."""

    def __init__(self, lab: "AttachedLab", method: str, *arguments: object, **keywords: object):
        self._lab = lab
        self._request = {"method": method, "arguments": arguments, "keywords": keywords}
        # Those of a watch, once it has ended.
        self.trials: list[WatchedTrial] = []
        self.notices: list[Notice] = []

    def __enter__(self) -> Self:
        with ExitStack() as scope:
            self._held = scope.enter_context(self._lab.client.asking("hold", **self._request))
            self._held.outcome(None, **self._lab.listeners)
            self._scope = scope.pop_all()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._scope:
            self._held.send("release", error is None)
            ending = self._held.outcome(None, **self._lab.listeners)
        self.trials, self.notices = values.parse(tuple[list[WatchedTrial], list[Notice]], ending)


class AttachedLab:
    """What `Lab.attach` returns. Only `down` ends the lab: leaving a `with` block does not."""

    def __init__(
        self, name: str, progress: Callable[[str], None], announce: Callable[[str], None]
    ) -> None:
        self.name, self.client = name, LabClient(name)
        self.listeners = {"progress": progress, "notice": announce}
        self.plan: Plan = self.client.get("plan", Plan)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Does nothing, since each request has a connection of its own."""

    def down(self) -> None:
        self.client.end()

    @property
    def results(self) -> Results:
        """A copy of all trials that the lab has measured so far, for any client."""
        results: Results = self.client.get("results", Results)
        return results

    def __getitem__(self, name: NodeRef | str) -> AttachedNode:
        return AttachedNode(self.name, self.plan.node(name))

    def watch(self, *groups: str, join: bool = True) -> HeldBlock:
        return HeldBlock(self, "watch", *groups, join=join)

    def background(self, test: object) -> HeldBlock:
        return HeldBlock(self, "background", test)

    def _call(self, method: str, /, *arguments: object, **keywords: object) -> Any:
        returned = self.client.call(method, arguments, keywords, **self.listeners)
        return values.parse(_RETURNS[method], returned)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _RETURNS:
            return partial(self._call, name)
        if name in ("mininet", "shell"):
            raise LabError(f"Mininet is in the lab's own process. Try: mcastlab exec {self.name}")
        raise AttributeError(f"an attached lab has no attribute {name!r}")
