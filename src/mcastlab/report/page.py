"""report.html, which needs no network, and beside it each figure and table as a file."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from mcastlab.analysis.differences import compare
from mcastlab.analysis.scenarios import Scenario, pair_sections, scenarios, variant_ranks
from mcastlab.report.export.tidy_tables import PARTIAL_SUMMARY, csv_tables
from mcastlab.report.figures.charts import looks_for
from mcastlab.report.figures.pairs import pair_figure
from mcastlab.report.figures.plot_requests import requested_figures
from mcastlab.report.figures.rendering import render
from mcastlab.report.figures.selection import chapter_charts, overview_charts
from mcastlab.report.network.figure import network_figure
from mcastlab.report.study_findings import study_findings
from mcastlab.report.tables import means, settings, trials
from mcastlab.report.tables.benchmarks import benchmark_tables
from mcastlab.report.templating import templates
from mcastlab.report.text.checks import faults, verdict_line
from mcastlab.report.text.conclusions import answer
from mcastlab.report.text.numbers import show_estimate, show_value
from mcastlab.report.text.set_aside import set_aside_rows
from mcastlab.report.text.trial_words import pair_details, service_words
from mcastlab.report.text.unseen import unseen_words
from mcastlab.results import Results
from mcastlab.results.folder import REPORT_NAME, make_folders, write_atomically
from mcastlab.results.labels import MOST_EVENTS, listing

# Lists the files that only some reports have, so that the next report can remove those it lacks.
_DRAWN = "figures/.drawn"


def _remove_stale_files(folder: Path, names: Collection[str]) -> None:
    """Removes an earlier report's figures and partial summary, which would pass for this one's."""
    with suppress(OSError):
        earlier = (folder / _DRAWN).read_text(errors="replace").split()
        for name in set(earlier).difference(names):
            if name == PARTIAL_SUMMARY or re.fullmatch(r"figures/\d+-[a-z0-9_-]*\.(svg|pdf)", name):
                (folder / name).unlink(missing_ok=True)


def repeating_command(command: list[str]) -> str:
    """Returns the command that repeats a run, without its folder, which is in use now."""
    flags = ("--out", "--resume")
    kept = [
        word
        for before, word in zip(["", *command], command, strict=False)
        if before not in flags and word.partition("=")[0] not in flags
    ]
    return shlex.join(kept)


# The tables and sentences that the templates ask for, by their functions' names.
_FILTERS: tuple[Callable[..., object], ...] = (
    *(means.cost_grid, means.delivery_grid, means.receiver_means_grid),
    *(settings.conditions_grid, settings.routing_sentences, settings.variants_grid),
    *(trials.content_grid, trials.pair_grid, trials.receiver_grid, trials.trial_grid),
    *(answer, faults, verdict_line, pair_details, service_words, repeating_command),
    *(listing, set_aside_rows, show_estimate, show_value, unseen_words),
)


def report_files(
    runs: Mapping[str, Results], requests: Iterable[str] = (), *, all_figures: bool = False
) -> dict[str, str | bytes]:
    """Returns the content of each file of a report, by its path. `requests` are those of --plot."""
    found, looks = scenarios(runs), looks_for(variant_ranks(runs))
    plans = {
        plan.topology: plan
        for run in runs.values()
        for plan in sorted(run.plans.values(), key=lambda plan: plan.mode == "overlay")
    }
    streamed = [scenario.topology for scenario in found]
    overview = [
        *requested_figures(requests, found, looks),
        *overview_charts(found, looks, everything=all_figures),
    ]
    networks = [
        network_figure(Scenario.without_streams(plan), looks)
        for name, plan in plans.items()
        if name not in streamed
    ]
    chapters = chapter_charts(found, looks, everything=all_figures)
    pairs = {pair_figure(section, looks): section for section in pair_sections(runs)}
    rendered = render([*overview, *networks, *chain(*chapters), *pairs])
    figures: dict[str, str | bytes] = {}
    for figure in rendered.values():
        stem = f"figures/{figure.number:02}-{figure.stem}"
        figures |= {f"{stem}.svg": figure.svg, f"{stem}.pdf": figure.pdf}
    comparison = compare(found, runs)
    findings = {name: of_run for name, run in runs.items() if (of_run := study_findings(run))}
    names = [name for name in (*streamed, *plans) if name in plans]

    environment = templates()
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.globals["most_events"] = MOST_EVENTS
    page = environment.get_template("report.html").render(
        title=", ".join(dict.fromkeys(plans[name].backbone or name for name in names)),
        channels={
            (name, trial.id): trial
            for name, run in runs.items()
            for trial in run.multicast_trials
            if trial.is_channel
        },
        runs=runs,
        findings=findings,
        differences=comparison.differences,
        left_out=comparison.left_out,
        rendered=rendered,
        overview=overview,
        networks=networks,
        chapters=chapters,
        benchmarks=benchmark_tables(runs),
        pairs=pairs,
    )
    tables = csv_tables(runs, found, comparison.differences, findings)
    passing = "\n".join([*figures, *(tables.keys() & {PARTIAL_SUMMARY})])
    return {**tables, **figures, _DRAWN: passing, REPORT_NAME: page}


def save_report(files: Mapping[str, str | bytes], folder: Path) -> None:
    _remove_stale_files(folder, files)
    for relative, content in files.items():
        make_folders((folder / relative).parent)
        write_atomically(folder / relative, content)


def write_report(runs: Mapping[str, Results], folder: Path, requests: Iterable[str] = ()) -> None:
    save_report(report_files(runs, requests), folder)
