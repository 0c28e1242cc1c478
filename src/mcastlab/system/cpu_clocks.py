"""The kernel's counts of CPU time. Ansible also takes this file to hosts, so it suits Python 3.8."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

WINDOW_S = 0.25
# Switching in and out of idle is nobody's time, so a full machine shows a little under 1.
SATURATED_PEAK, SATURATED_MEAN = 0.95, 0.9
# Stolen time comes in steps of 10 ms, so a smaller jump may be many short delays added up.
_LEAST_PAUSE_S = 0.025
# Shares of a trial. One that only waits is starved, and not busy.
_LEAST_AWAKE, _LEAST_RUNNING = 0.9, 0.1
_KERNEL_THREAD = 0x00200000


def interrupts_s() -> float:
    """Returns the time in soft interrupts, or 0 if processes' clocks include that time."""
    *_, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    # Only CONFIG_IRQ_TIME_ACCOUNTING does that, and only with it does a hard interrupt ever count.
    return soft / os.sysconf("SC_CLK_TCK") if hard else 0.0


def stolen_s(cpus: set[int]) -> dict[int, float]:
    """Returns the time for which a hypervisor has kept each CPU from running."""
    rows = re.findall(r"^cpu(\d+)(?: \d+){7} (\d+)", Path("/proc/stat").read_text(), re.MULTILINE)
    return {
        int(cpu): int(ticks) / os.sysconf("SC_CLK_TCK") for cpu, ticks in rows if int(cpu) in cpus
    }


class BusyClock:
    """Seconds for which our CPUs have run any process, or were taken away by a hypervisor.

    /proc/stat only looks at each tick of the scheduler. A paced stream keeps step with those ticks,
    and then shows as anything from no load to full load. Processes' own clocks are exact.
    """

    def __init__(self, cpus: set[int], networks: set[int]) -> None:
        """`networks` are the inodes of the lab's network namespaces."""
        self._cpus, self._networks = cpus, networks
        self._last: dict[int, float] = {}
        self._total = 0.0
        # The part of the total since the first reading that went to processes outside the lab.
        self.outside_s = 0.0

    def _is_outside(self, pid: int) -> bool:
        """Whether a process is outside the lab. Kernel threads and ended processes are not."""
        with suppress(OSError):
            network = Path(f"/proc/{pid}/ns/net").stat().st_ino
            if pid != os.getpid() and network not in self._networks:
                flags = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[6]
                return not int(flags) & _KERNEL_THREAD
        return False

    def read(self) -> float:
        now = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(OSError):
                # A process that may run on other CPUs is taken to do so.
                if pid in self._last or os.sched_getaffinity(pid) <= self._cpus:
                    # What clock_getcpuclockid() returns, which Python does not offer.
                    now[pid] = time.clock_gettime(~pid << 3 | 2)
        for pid, used_s in now.items():
            delta_s = max(0.0, used_s - self._last.get(pid, 0.0))
            self._total += delta_s
            if delta_s and self._last and self._is_outside(pid):
                self.outside_s += delta_s
        self._last = now
        return self._total + interrupts_s() + sum(stolen_s(self._cpus).values())


def throttled_s() -> float | None:
    """Returns the time for which a cgroup's quota has stopped this process."""
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError):
                text = Path(f"/sys/fs/cgroup/{controllers}{folder}/cpu.stat").read_text()
                if stat := re.search(r"throttled_(usec|time) (\d+)", text):
                    found.append(int(stat[2]) / (1e6 if stat[1] == "usec" else 1e9))
    return sum(found) if found else None


def backlog_drops() -> int:
    with suppress(OSError):
        return sum(
            int(row.split()[1], 16)
            for row in Path("/proc/net/softnet_stat").read_text().splitlines()
        )
    return 0


def schedule(pids: Iterable[int]) -> tuple[float, float] | None:
    """Returns the time on a CPU and the time waiting for one, over all threads of the processes."""
    with suppress(OSError):
        files = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
        if rows := [file.read_text().split() for file in files]:
            return sum(int(row[0]) for row in rows) / 1e9, sum(int(row[1]) for row in rows) / 1e9
    return None


def clock_gap_ns() -> int:
    """Returns wall time less monotonic time, from the least disturbed of a few readings."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2


def is_busy(ran_s: float, waited_s: float, duration_s: float) -> bool:
    """Whether a daemon never slept, and so could not have done more, however many CPUs idle."""
    duration_s = max(duration_s, WINDOW_S)
    return ran_s + waited_s > _LEAST_AWAKE * duration_s and ran_s > _LEAST_RUNNING * duration_s


class CpuWatch:
    """Watches this machine from when it is made. Call `sample` a few times a second."""

    def __init__(
        self, daemons: Sequence[tuple[str, Callable[[], list[int]]]], networks: set[int]
    ) -> None:
        """Each daemon is a name, and a function that finds its pids."""
        self._cpus = os.sched_getaffinity(0)
        self._clock = BusyClock(self._cpus, networks)
        self._daemons = [(name, pids, schedule(pids())) for name, pids in daemons]
        self._throttled_s, self._backlog_drops = throttled_s(), backlog_drops()
        self._interrupts_s, self._clock_gap_ns = interrupts_s(), clock_gap_ns()
        self._samples: list[tuple[float, float]] = []
        self._peak = 0.0
        self._stolen_s, self._paused_s = stolen_s(self._cpus), 0.0
        self._first = self.sample()

    def _busy(self, earlier: tuple[float, float], later: tuple[float, float]) -> float:
        elapsed_s, busy_s = later[0] - earlier[0], later[1] - earlier[1]
        return round(min(1.0, busy_s / elapsed_s / len(self._cpus)), 3)

    def _note_pause(self) -> None:
        before, self._stolen_s = self._stolen_s, stolen_s(self._cpus)
        jumps = (stolen - before.get(cpu, stolen) for cpu, stolen in self._stolen_s.items())
        jump = max(jumps, default=0)
        self._paused_s += jump if jump > _LEAST_PAUSE_S else 0

    def sample(self) -> tuple[float, float]:
        self._note_pause()
        now = time.monotonic(), self._clock.read()
        old_enough = [sample for sample in self._samples if now[0] - sample[0] >= WINDOW_S]
        if old_enough:
            self._peak = max(self._peak, self._busy(old_enough[-1], now))
            del self._samples[: len(old_enough) - 1]
        self._samples.append(now)
        return now

    def _daemon_times(self, duration_s: float) -> dict[str, Any]:
        ran: dict[str, float] = {}
        waited: dict[str, float] = {}
        busy = []
        for name, pids, before in self._daemons:
            after = schedule(pids())
            if before and after:
                ran_s, waited_s = after[0] - before[0], after[1] - before[1]
                ran[name] = round(ran.get(name, 0) + ran_s, 6)
                waited[name] = round(waited.get(name, 0) + waited_s, 6)
                if is_busy(ran_s, waited_s, duration_s):
                    busy.append(name)
        return {"daemon_cpu_s": ran, "daemon_wait_s": waited, "busy_daemons": busy}

    def read(self) -> dict[str, Any]:
        """Returns the load so far, with the fields of `backends.network.MachineLoad`."""
        last = self.sample()
        mean, duration_s = self._busy(self._first, last), last[0] - self._first[0]
        peak, throttled = max(mean, self._peak), throttled_s()
        if throttled is not None:
            throttled = round(throttled - (self._throttled_s or 0), 6)
        return {
            "cpu": {
                "cpus": len(self._cpus),
                "mean": mean,
                "peak": peak,
                "saturated": peak >= SATURATED_PEAK or mean >= SATURATED_MEAN or bool(throttled),
                "throttled_s": throttled,
                "paused_s": round(self._paused_s, 3),
                "outside_s": round(self._clock.outside_s, 3),
                **self._daemon_times(duration_s),
            },
            "duration_s": duration_s,
            "interrupts_s": interrupts_s() - self._interrupts_s,
            "backlog_drops": backlog_drops() - self._backlog_drops,
            "clock_step_s": (clock_gap_ns() - self._clock_gap_ns) / 1e9,
        }
