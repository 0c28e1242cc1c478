"""report.html, which needs no network, and beside it each figure and table as a file."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from jinja2 import Environment

from mcastlab.analysis import words
from mcastlab.analysis.differences import compare
from mcastlab.analysis.scenarios import Scenario, pair_sections, scenarios, variant_ranks
from mcastlab.report import page_parts, templating, thesis
from mcastlab.report.export import tidy_tables as tables
from mcastlab.report.export.csv_text import csv_text
from mcastlab.report.figures.charts import Chart, looks_for
from mcastlab.report.figures.pairs import pair_figure
from mcastlab.report.figures.plot_requests import PlotRequest, requested_figures
from mcastlab.report.figures.rendering import RenderedFigure, render
from mcastlab.report.figures.selection import ChapterCharts, chapter_charts, overview_charts
from mcastlab.report.network.figure import network_figure
from mcastlab.report.tables.benchmarks import benchmark_tables
from mcastlab.report.text.check_words import faults, verdict_line
from mcastlab.report.text.conclusions import answer
from mcastlab.results import Results
from mcastlab.results.folder import REPORT_NAME, make_folders, write_atomically

# Lists the figures that the last report drew, so that the next can remove those that it has not.
_DRAWN = "figures/.drawn"


@dataclass(frozen=True)
class _Chapter:
    scenario: Scenario
    network: RenderedFigure | None
    figures: list[RenderedFigure]
    # One for each section, or none at all.
    of_sections: list[RenderedFigure]


@dataclass(frozen=True)
class _Figures:
    # In the page's order, which gives them their numbers.
    every: list[RenderedFigure]
    overview: list[RenderedFigure]
    # Those on which no stream ran.
    networks: list[RenderedFigure]
    chapters: list[_Chapter]
    of_pairs: list[RenderedFigure]

    def files(self) -> dict[str, str | bytes]:
        files: dict[str, str | bytes] = {}
        for number, figure in enumerate(self.every, 1):
            stem = f"figures/{number:02}-{figure.stem}"
            files |= {f"{stem}.svg": figure.svg, f"{stem}.pdf": figure.pdf}
        return files


def _draw(
    overview: list[Chart],
    networks: list[Chart],
    chapters: list[tuple[Scenario, ChapterCharts]],
    of_pairs: list[Chart],
) -> _Figures:
    in_chapters = (chart for _, charts in chapters for chart in charts)
    drawn = render([*overview, *networks, *in_chapters, *of_pairs])

    def each(charts: list[Chart]) -> list[RenderedFigure]:
        return [drawn[chart] for chart in charts]

    finished = [
        _Chapter(
            scenario,
            drawn[its.network] if its.network else None,
            each(its.others),
            each(its.of_sections),
        )
        for scenario, its in chapters
    ]
    return _Figures(list(drawn.values()), each(overview), each(networks), finished, each(of_pairs))


def _remove_stale_figures(folder: Path, names: Collection[str]) -> None:
    """An earlier report's figure would pass for one of these trials."""
    with suppress(OSError):
        earlier = (folder / _DRAWN).read_text(errors="replace").split()
        for name in set(earlier).difference(names):
            if re.fullmatch(r"figures/\d+-[a-z0-9_-]*\.(svg|pdf)", name):
                (folder / name).unlink(missing_ok=True)


def _repeating(command: list[str]) -> str:
    """The command that repeats a run. It leaves out the folder, which is in use now."""
    flags = ("--out", "--resume")
    kept = [
        word
        for before, word in zip(["", *command], command, strict=False)
        if before not in flags and word.partition("=")[0] not in flags
    ]
    return shlex.join(kept)


def _templates() -> Environment:
    templates = templating.templates()
    templates.filters |= {
        "command": _repeating,
        **page_parts.FILTERS,
    }
    templates.globals["most_events"] = words.MOST_EVENTS
    return templates


def _export(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for relative, content in files.items():
        make_folders((folder / relative).parent)
        write_atomically(folder / relative, content)


def write_report(
    runs: Mapping[str, Results],
    folder: Path,
    requests: Iterable[PlotRequest] = (),
    *,
    all_figures: bool = False,
) -> None:
    found, pairs = scenarios(runs), pair_sections(runs)
    looks = looks_for(variant_ranks(runs))
    others = {
        plan.topology: plan
        for run in runs.values()
        for plan in sorted(run.plans.values(), key=lambda plan: plan.mode == "overlay")
    }
    requested = requested_figures(requests, found, looks)
    figures = _draw(
        [*requested, *overview_charts(found, looks, everything=all_figures)],
        [
            network_figure(name, [plan], [], looks)
            for name, plan in others.items()
            if all(scenario.topology != name for scenario in found)
        ],
        list(zip(found, chapter_charts(found, looks, everything=all_figures), strict=True)),
        [pair_figure(section, looks) for section in pairs],
    )
    comparison = compare(found, runs)
    findings = {name: thesis.findings(run) for name, run in runs.items()}

    rows = {
        "means": list(tables.mean_rows(found)),
        "conditions": list(tables.condition_rows(runs)),
        "links": list(tables.link_rows(runs)),
        "benchmarks": list(tables.benchmark_rows(runs)),
        "outages": list(tables.outage_rows(runs)),
        "bystanders": list(tables.bystander_rows(runs)),
        "channel_changes": list(tables.channel_change_rows(runs)),
        "differences": list(map(tables.difference_row, comparison.differences)),
        "thesis": [
            {"run": name, **asdict(finding)} for name, each in findings.items() for finding in each
        ],
    }
    files: dict[str, str | bytes] = {
        f"tables/{name}.csv": csv_text(list(table[0]), table)
        for name, table in rows.items()
        if table
    }
    drawn = figures.files()
    files |= drawn | {_DRAWN: "\n".join(drawn)}
    names = [*(scenario.topology for scenario in found if scenario.topology in others), *others]
    files[REPORT_NAME] = (
        _templates()
        .get_template("report.html")
        .render(
            title=", ".join(dict.fromkeys(others[name].backbone or name for name in names)),
            channels={
                (name, trial.id): trial
                for name, run in runs.items()
                for trial in run.multicast_trials
                if trial.is_channel
            },
            runs=runs,
            verdict_line=verdict_line,
            faults=faults,
            answers={name: answer(run) for name, run in runs.items()},
            findings={
                name: (verdicts, thesis.what_differs(runs[name]))
                for name, verdicts in findings.items()
                if verdicts
            },
            differences=comparison.differences,
            left_out=comparison.left_out,
            numbers={figure: number for number, figure in enumerate(figures.every, 1)},
            overview=figures.overview,
            networks=figures.networks,
            chapters=figures.chapters,
            benchmarks=benchmark_tables(runs),
            pair_sections=list(zip(pairs, figures.of_pairs, strict=True)),
        )
    )
    _remove_stale_figures(folder, drawn)
    _export(folder, files)
