"""The descriptors that a lab holds, and the caller's limit on them."""

import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mcastlab.errors import LabError
from mcastlab.plan.events import channels
from mcastlab.plan.model import Plan

# A node has a log and a terminal's two ends. A program that the lab talks to has two pipes.
_PER_NODE, _PER_PROGRAM = 3, 2
# For the commands that run on several nodes at once.
_SPARE = 160
# A user's own programs and later impairments take more, so the soft limit must leave this much.
_ROOM_PER_NODE = 10
_ROOM_FOR_CALLER = 256


@dataclass(eq=False)
class _Claim:
    wanted: int
    raised_by: int = 0


# One for each lab that runs in this process.
_claims: list[_Claim] = []
_limit_lock = threading.Lock()


def _open_now() -> int:
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


def needed(plan: Plan, *, follows_joins: bool, containers: int, captures: bool, wires: bool) -> int:
    impaired = sum(map(bool, plan.impairments().values())) if wires else 0
    # Each trial's receivers, and those that stay members between trials.
    streams = len(plan.named("sender")) * (2 if follows_joins else 1)
    programs = streams * len(plan.named("receiver")) + impaired + containers
    # A channel has a sender, and a program and a counter on each of its receivers.
    programs += sum(1 + 2 * len(names) for names in channels(plan.events).values())
    programs += len(plan.named("host")) * (1 + len(channels(plan.events)))
    captured = len(plan.links) if captures else 0
    return _PER_NODE * len(plan.nodes) + _PER_PROGRAM * programs + captured + _SPARE


def check(plan: Plan, count: int) -> None:
    """Refuses a lab for whose `count` descriptors the hard limit has no room."""
    total = count + _open_now()
    if total > (hard := resource.getrlimit(resource.RLIMIT_NOFILE)[1]):
        ample = max(2 * total, _ROOM_PER_NODE * len(plan.nodes))
        raise LabError(
            f"{plan.topology} in {plan.mode} mode needs about {total:,} open files for its "
            f"{len(plan.nodes):,} nodes, and the hard limit is {hard:,}. Raise it, as root, with "
            f"ulimit -n {ample}, or for a container with --ulimit nofile={ample}."
        )


@contextmanager
def allowing(plan: Plan, count: int) -> Iterator[int | None]:
    """Raises the caller's soft limit for a while, if it has too little room for the lab.

    Programs on the nodes inherit the limit. Yields the limit if it is now above the caller's own.
    If labs overlap, the last to end restores the caller's limit.
    """
    claim = _Claim(wanted=count + _ROOM_PER_NODE * len(plan.nodes))
    with _limit_lock:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Other labs may not have opened theirs yet.
        total = _open_now() + sum(lab.wanted for lab in (claim, *_claims)) + _ROOM_FOR_CALLER
        claim.raised_by = min(claim.wanted, hard - soft) if total > soft else 0
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft + claim.raised_by, hard))
        _claims.append(claim)
        is_raised = any(lab.raised_by for lab in _claims)
    try:
        yield soft + claim.raised_by if is_raised else None
    finally:
        with _limit_lock:
            _claims.remove(claim)
            # A lab that began meanwhile may count on this share, and then undoes it in its turn.
            if _claims:
                _claims[-1].raised_by += claim.raised_by
            else:
                soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft - claim.raised_by, hard))
