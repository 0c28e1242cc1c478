"""The summary of a run, as text."""

from collections.abc import Iterator
from textwrap import fill

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcastlab.analysis.scenarios import pair_sections, scenarios
from mcastlab.report.tables.benchmarks import benchmark_tables
from mcastlab.report.tables.grid import Grid
from mcastlab.report.tables.means import brief_grid
from mcastlab.report.tables.trials import brief_receiver_grid, pair_grid
from mcastlab.report.text.conclusions import conclusions
from mcastlab.report.text.numbers import show_benchmark_metric
from mcastlab.report.text.pair_words import pair_details
from mcastlab.report.text.service_words import content_words, service_words
from mcastlab.results import BenchmarkTrial, PairTrial, Results, Trial, WatchedTrial
from mcastlab.results.labels import endpoint_of

# With more receivers than this, a trial's rows are its worst ones.
_MOST_RECEIVERS = 8
# With more kinds of traffic than this, only the report has their tables.
_MOST_TABLES = 16
_HEADING_WIDTH = 7


def _delivery(trial: Trial) -> str:
    received, sent = (
        sum(receiver.received for receiver in trial.receivers),
        sum(receiver.sent for receiver in trial.receivers),
    )
    if isinstance(trial, WatchedTrial):
        return (
            f"{trial.sent:,} packet{'s' * (trial.sent > 1)} from {trial.sender} to "
            f"{endpoint_of(trial)} in {trial.duration_s:.1f} s: {received:,} of {sent:,} delivered"
        )
    to = f" to {trial.group}" if trial.together else ""
    return (
        f"{trial.payload_bytes:>5} B at {trial.intended_pps:>9,.7g}/s from {trial.sender}{to}: "
        f"{received:,} of {sent:,} delivered"
    )


def trial_line(trial: Trial | PairTrial | BenchmarkTrial) -> Text:
    if isinstance(trial, BenchmarkTrial):
        first = trial.metrics[0]
        what = f"{trial.kind}: {first.subject}, {first.name} {show_benchmark_metric(first)}" + (
            ", …" if len(trial.metrics) > 1 else ""
        )
    else:
        what = (
            _delivery(trial)
            if isinstance(trial, Trial)
            else f"{trial.title}: {pair_details(trial).rstrip('.')}"
        )
    line = Text(f"{trial.id} {trial.variant:7} {what}")
    if not trial.is_sound:
        line.append(", timing not valid" if trial.valid else ", not valid", "bold yellow")
    for warning in trial.warnings:
        line.append(f"\n     {warning.message}", "yellow")
    for finding in trial.diagnosis[:_MOST_RECEIVERS] if isinstance(trial, Trial) else ():
        line.append(f"\n     {finding.message}")
    for sentence in (
        (*service_words(trial), *content_words(trial)) if isinstance(trial, Trial) else ()
    ):
        line.append(f"\n     {sentence}")
    return line


def _shown(trials: list[Trial]) -> list[str]:
    everyone = [receiver for trial in trials for receiver in trial.receivers]
    worst = sorted(
        everyone, key=lambda receiver: (receiver.lost, receiver.latency_us.p99 or 0), reverse=True
    )
    chosen = list(dict.fromkeys(receiver.name for receiver in worst))[:_MOST_RECEIVERS]
    return [
        name for name in dict.fromkeys(receiver.name for receiver in everyone) if name in chosen
    ]


def _table(title: str, grid: Grid) -> Iterator[RenderableType]:
    yield Text(f"\n{title}", "bold")
    if not grid.rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), collapse_padding=True)
    rows = [[cell.text + ("*" if cell.is_void else "") for cell in row.cells] for row in grid.rows]
    for heading, cells in zip(grid.headings, zip(*rows, strict=True), strict=True):
        if heading.is_text:
            table.add_column(heading.text, overflow="fold")
        else:
            # Where room is short, names break before any number does.
            lines = fill(
                heading.text, max(_HEADING_WIDTH, *map(len, cells)), break_long_words=False
            )
            table.add_column(lines, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    yield table


def _stream_grids(results: Results) -> Iterator[tuple[str, Grid]]:
    found = scenarios({"": results})
    sections = [
        ((f"{scenario.title}: " if len(found) > 1 else "") + section.title, section)
        for scenario in found
        for section in scenario.sections
    ]
    for title, section in sections if len(sections) <= _MOST_TABLES and not results.study else ():
        names = _shown([entry.trial for entry in section.entries])
        is_cut, count = len(names) < len(section.receivers), len(section.receivers)
        if is_cut or section.has_repeats:
            yield title + (f", at all {count} receivers" if count > 1 else ""), brief_grid(section)
            title = f"The worst {len(names)} receivers" if is_cut else "Each trial"
        yield title, brief_receiver_grid(section, names)


def summary(results: Results) -> Iterator[RenderableType]:
    grids = list(_stream_grids(results))
    grids += [
        (pairs.title, pair_grid(pairs, is_brief=True)) for pairs in pair_sections({"": results})
    ]
    for title, grid in grids:
        yield from _table(title, grid)
    benchmarks = benchmark_tables({"": results})
    for benchmark in benchmarks:
        yield from _table(benchmark.title, benchmark.grid)
        yield from (Text(f" {note}", "dim") for note in benchmark.notes)
    shown = [*(grid for _, grid in grids), *(benchmark.grid for benchmark in benchmarks)]
    if any(cell.is_void for grid in shown for row in grid.rows for cell in row.cells):
        yield Text(" * not valid", "yellow")
    yield Text("\n" + "\n".join(conclusions(results)))
