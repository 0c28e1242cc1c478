"""Draws a report's charts on all cores.

The helpers are new interpreters that import only the painter. A fork would not be safe beside
threads, and `multiprocessing` would run a user's script again.
"""

import os
import pickle
import select
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from mcastlab.report.figures.charts import Chart
from mcastlab.report.figures.painting import paint
from mcastlab.system.syscalls import lifelines

# A helper takes about as long to start as this many charts take to draw.
_CHARTS_PER_PROCESS = 5
# A screen is read from farther away than paper. In a narrow window, a figure scrolls.
_MOST_ZOOM, _LEAST_ZOOM = 1.45, 0.9
_Painted = dict[Chart, tuple[str, bytes]]


@dataclass(frozen=True, eq=False)
class RenderedFigure:
    # From 1, in the order in which the charts were given.
    number: int
    stem: str
    caption: str
    svg: str
    pdf: bytes

    @property
    def inline(self) -> str:
        """The SVG as an element for a page."""
        rest = self.svg.partition("<svg")[2]
        width = float(rest.partition(' width="')[2].partition("pt")[0])
        size = f"clamp({_LEAST_ZOOM * width:.0f}pt,100%,{_MOST_ZOOM * width:.0f}pt)"
        return f'<svg style="width:{size};height:auto"{rest}'


def _exit_when_readable(descriptor: int) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    poller.poll()
    os._exit(0)


def serve() -> None:
    """Paints the charts on a helper's input until the input ends, or the parent does."""
    for lifeline in sys.argv[1:]:
        threading.Thread(target=_exit_when_readable, args=[int(lifeline)], daemon=True).start()
    painted = None
    with suppress(EOFError):
        while True:
            pickle.dump(painted, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            painted = paint(pickle.load(sys.stdin.buffer))


def _take(waiting: deque[Chart]) -> Iterator[Chart]:
    with suppress(IndexError):
        while True:
            yield waiting.popleft()


def _feed(
    helper: "subprocess.Popen[bytes]", waiting: deque[Chart], done: _Painted, busy: threading.Lock
) -> None:
    assert helper.stdin
    assert helper.stdout
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        # It gets no chart before it is ready, so nobody waits for one that starts slowly.
        pickle.load(helper.stdout)
        with busy:
            for chart in _take(waiting):
                pickle.dump(chart, helper.stdin)
                helper.stdin.flush()
                done[chart] = pickle.load(helper.stdout)


@contextmanager
def _helping(waiting: deque[Chart], done: _Painted) -> Iterator[None]:
    """Runs a helper that takes charts meanwhile. Without an error, it may finish its last chart."""
    with lifelines() as descriptors:
        start = f"from {__name__} import serve; serve()"
        helper = subprocess.Popen(
            [sys.executable, "-P", "-c", start, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    busy = threading.Lock()
    feeder = threading.Thread(target=_feed, args=(helper, waiting, done, busy), daemon=True)
    try:
        feeder.start()
        yield
        with busy:
            pass
    finally:
        helper.kill()
        if feeder.is_alive():
            feeder.join()
        with suppress(BrokenPipeError), helper:
            pass


def render(charts: Sequence[Chart]) -> dict[Chart, RenderedFigure]:
    """Draws here, and in a helper for each further core that there is enough work for."""
    waiting, done = deque(charts), _Painted()
    processes = min(len(os.sched_getaffinity(0)), len(charts) // _CHARTS_PER_PROCESS)
    with ExitStack() as helpers:
        # Where no process or thread can be had, it only takes longer.
        with suppress(OSError, RuntimeError):
            for _ in range(processes - 1):
                helpers.enter_context(_helping(waiting, done))
        for chart in _take(waiting):
            done[chart] = paint(chart)
    # What a helper failed at is drawn here, where an error can be told.
    return {
        chart: RenderedFigure(number, chart.stem, chart.caption, *(done.get(chart) or paint(chart)))
        for number, chart in enumerate(charts, 1)
    }
