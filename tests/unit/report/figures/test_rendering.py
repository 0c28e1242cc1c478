"""Figures as files, and the processes that draw them."""

import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from planting import made_up, run_of

from mcastlab.report.figures import rendering, scales
from mcastlab.report.figures.charts import LegendEntry, Look, Panel, Plot, Scale, Series
from mcastlab.report.figures.painting import paint
from mcastlab.report.page import write_report

# A user's script: it has a thread, no guard, and a fork that keeps its pipes open for a while.
SCRIPT = """
import os, sys, threading, time
from pathlib import Path
from mcastlab.report.figures import rendering
from mcastlab.report.figures.charts import Panel, Plot, Scale

with open("starts", "a") as starts:
    starts.write("x")
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
os.sched_getaffinity = lambda _: {0, 1}

def leave_all_to_the_helper(waiting, take=rendering._take):
    if threading.current_thread() is not threading.main_thread():
        # The helper has said that it is ready, and now waits for a chart.
        helper = Path(f"/proc/self/task/{os.getpid()}/children").read_text().strip()
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        print(helper, flush=True)
    time.sleep(60)

rendering._take = leave_all_to_the_helper
scale = Scale("", (0, 1))
rendering.render([Plot("", "", [], [[Panel(scale, scale, [])]]) for _ in range(10)])
"""


def plot(panels=1, text="x"):
    look, scale = Look("#0072B2", "o"), Scale(text, (0, 1))
    panel = Panel(scale, scale, [Series(look, [0, 1], [0, 1])])
    return Plot(text, "", [LegendEntry(text, look)], [[panel] * panels])


@pytest.mark.parametrize(("panels", "inches"), [(1, 3.3), (3, 7)])
def test_a_pdf_fits_a_column_or_a_page_and_has_its_font(panels, inches):
    _, pdf = paint(plot(panels))
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(72 * inches)
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)


@pytest.mark.parametrize("panels", [1, 3])
def test_long_labels_stay_on_the_paper(monkeypatch, panels):
    words, outside = "Time to the answer's head with a long name (ms)", []
    x = scales.of_names(words, [f"rx_Kaiserslautern{number}" for number in range(8)])
    keys = [LegendEntry(f"overlay over TCP with fan-out {n}", Look("red", "o")) for n in range(6)]
    panel = Panel(x, Scale(words, (0, 250_000)), [])

    def measure(figure, *_, **__):
        FigureCanvasAgg(figure)
        drawn, paper = figure.get_tightbbox(), figure.bbox_inches
        outside.extend([*(paper.min - drawn.min), *(drawn.max - paper.max)])

    monkeypatch.setattr(Figure, "savefig", measure)
    paint(Plot("", "", keys, [[panel] * panels]))
    assert max(outside) < 1 / 72


def test_users_text_stays_text_and_their_settings_change_nothing():
    text = '_<g id="a_1">$1.2345$&網'
    with matplotlib.rc_context({"axes.facecolor": "red", "text.usetex": True}):
        svg, _ = paint(plot(text=f"{text}\x01"))
        assert matplotlib.rcParams["axes.facecolor"] == "red"
    assert svg == paint(plot(text=f"{text}\x01"))[0]
    shown = [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")]
    assert shown.count(f"{text}\ufffd") == 3


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(rendering, "_CHARTS_PER_PROCESS", 1)


@pytest.mark.usefixtures("two_cores")
def test_a_helper_draws_what_this_process_would(monkeypatch):
    charts, here, take = [plot(text="a"), plot(text="b")], [], rendering._take
    taken = os.eventfd(0)

    def take_and_tell(waiting):
        for chart in take(waiting):
            if chart is charts[1]:
                os.eventfd_write(taken, 1)
            yield chart

    def paint_once_the_helper_has_the_other(chart):
        here.append(chart)
        os.eventfd_read(taken)
        return paint(chart)

    monkeypatch.setattr(rendering, "_take", take_and_tell)
    monkeypatch.setattr(rendering, "paint", paint_once_the_helper_has_the_other)
    drawn = rendering.render(charts)
    os.close(taken)
    assert len(here) == 1
    assert [(each.svg, each.pdf) for each in drawn.values()] == list(map(paint, charts))


@pytest.mark.usefixtures("two_cores")
@pytest.mark.parametrize("python", ["/bin/false", "/no/such/python"])
def test_without_helpers_all_is_drawn_here(monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    drawn = rendering.render([plot(), plot()])
    assert [figure.pdf[:4] for figure in drawn.values()] == [b"%PDF"] * 2


def test_a_script_runs_once_and_its_helper_dies_with_it():
    Path("script.py").write_text(SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "script.py"], **pipes) as script:
        helper = os.pidfd_open(int(script.stdout.readline()))
        ended = select.poll()
        ended.register(helper, select.POLLIN)
        was_alive = not ended.poll(0)
        script.send_signal(signal.SIGKILL)
        has_ended = bool(ended.poll(30_000))
        os.close(helper)
    assert (was_alive, has_ended, Path("starts").read_text()) == (True, True, "x")


def test_a_new_report_removes_the_last_ones_figures_and_no_others(monkeypatch):
    monkeypatch.setattr(rendering, "paint", lambda _: ('<svg width="1pt"/>', b""))
    monkeypatch.setattr(rendering, "_CHARTS_PER_PROCESS", 1000)
    runs = {"": run_of([made_up("native", 64, pps) for pps in (1000, 2000)])}
    write_report(runs, Path("out"), ["loss:load"])
    (asked,) = Path("out/figures").glob("01-*loss_percent-against-load_mbps.svg")
    own = asked.with_stem(f"{asked.stem}-edited")
    own.touch()
    write_report(runs, Path("out"))
    assert (asked.exists(), own.exists()) == (False, True)
