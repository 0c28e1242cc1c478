"""Hands batches to whichever machine is free, and decides what a failure means."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mcastlab.errors import LabError

Work = TypeVar("Work")
Outcome = TypeVar("Outcome")


class MachineLost(LabError):
    """The machine can take no work of any kind."""


@dataclass(eq=False)
class _Task(Generic[Work]):
    batch: Work
    # By the machines that have tried it.
    errors: dict[str, str] = field(default_factory=dict)


def dispatch(
    batches: Sequence[Work],
    machines: Sequence[str],
    run: Callable[[str, Work], Outcome],
    pool: Executor,
    announce: Callable[[str], None],
) -> Iterator[tuple[str, Outcome]]:
    """Yields each batch's outcome, after the name of the machine that ran it.

    A batch that fails goes to a machine that has not tried it. If none can run it, that is raised
    once all other batches have ended.
    """
    waiting, idle = [_Task(batch) for batch in batches], list(machines)
    running: dict[Future[Outcome], tuple[str, _Task[Work]]] = {}
    while True:
        for machine in list(idle):
            if task := next((task for task in waiting if machine not in task.errors), None):
                idle.remove(machine)
                waiting.remove(task)
                running[pool.submit(run, machine, task.batch)] = machine, task
        if not running:
            break
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            machine, task = running.pop(future)
            error = future.exception()
            if isinstance(error, MachineLost):
                announce(f"{machine} is lost, and its work goes to another: {error}")
                waiting.insert(0, task)
                continue
            if isinstance(error, LabError):
                announce(f"A lab failed on {machine}, which goes on with other work: {error}")
                task.errors[machine] = str(error)
                waiting.insert(0, task)
            else:
                yield machine, future.result()
            idle.append(machine)
    if waiting and not idle:
        raise LabError("no machine is left to run the rest of the study.")
    if waiting:
        errors = dict.fromkeys(task.errors[idle[0]] for task in waiting)
        raise LabError(
            f"no machine could run {len(waiting)} of the study's {len(batches)} batches. "
            "All others are stored." + "".join(f"\n  - {error}" for error in errors)
        )
