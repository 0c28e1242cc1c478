"""The summary of a run, as text."""

from collections import Counter
from collections.abc import Iterator
from textwrap import fill

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcastlab.analysis.hop_times import slowest_receiver
from mcastlab.analysis.scenarios import Scenario, StreamSection, pair_sections, scenarios
from mcastlab.report.tables.benchmarks import benchmark_tables
from mcastlab.report.tables.grid import Grid
from mcastlab.report.tables.hop_times import MOST_HOPS, hop_grid
from mcastlab.report.tables.means import brief_grid
from mcastlab.report.tables.trials import brief_receiver_grid, pair_grid
from mcastlab.report.text.conclusions import conclusions
from mcastlab.report.text.numbers import show_benchmark_metric
from mcastlab.report.text.trial_words import (
    content_words,
    delivered_words,
    pair_details,
    service_words,
)
from mcastlab.report.text.unseen import unseen_words
from mcastlab.results import BenchmarkTrial, PairTrial, Results, Trial, WatchedTrial
from mcastlab.results.labels import endpoint_of, listing

# With more receivers than this, a trial's rows are its worst ones.
_MOST_RECEIVERS = 8
# With more kinds of traffic than this, only the report has their tables.
_MOST_TABLES = 16
_HEADING_WIDTH = 7


def _headline(trial: Trial | PairTrial | BenchmarkTrial) -> str:
    if isinstance(trial, WatchedTrial):
        packets = f"{trial.sent:,} packet{'s' * (trial.sent > 1)} from {trial.sender}"
        return f"{packets} to {endpoint_of(trial)} in {trial.duration_s:.1f} s: {delivered_words(trial)}"
    if isinstance(trial, Trial):
        traffic = f"{trial.payload_bytes:>5} B at {trial.intended_pps:>9,.7g}/s"
        to = f" to {trial.group}" if trial.together else ""
        return f"{traffic} from {trial.sender}{to}: {delivered_words(trial)}"
    if isinstance(trial, PairTrial):
        return f"{trial.title}: {pair_details(trial).rstrip('.')}"
    first, more = trial.metrics[0], ", …" if len(trial.metrics) > 1 else ""
    return f"{trial.kind}: {first.subject}, {first.name} {show_benchmark_metric(first)}{more}"


def _finding_words(trial: Trial) -> Iterator[str]:
    """Where receivers lost different packets at one place, each line says whose it counts."""
    kinds = Counter((own.cause, own.node, own.towards) for own in trial.diagnosis)
    for own in trial.diagnosis[:_MOST_RECEIVERS]:
        is_one_of_several = own.receivers and kinds[own.cause, own.node, own.towards] > 1
        whose = f" Affects {listing(own.receivers, 3)}." if is_one_of_several else ""
        yield own.message + whose


def trial_line(trial: Trial | PairTrial | BenchmarkTrial) -> Text:
    """Returns what the terminal says when a trial has ended."""
    line = Text(f"{trial.id} {trial.variant:7} {_headline(trial)}")
    if not trial.is_sound:
        line.append(", timing not valid" if trial.valid else ", not valid", "bold yellow")
    for warning in trial.warnings:
        line.append(f"\n     {warning.message}", "yellow")
    if isinstance(trial, Trial):
        for sentence in (*_finding_words(trial), *service_words(trial), *content_words(trial)):
            line.append(f"\n     {sentence}")
    return line


def _worst_receivers(section: StreamSection) -> list[str]:
    """Names the receivers that have rows, in their usual order."""
    receptions = list(section.receptions)
    worst = sorted(receptions, key=lambda found: (-found.lost, -(found.latency_us.p99 or 0)))
    chosen = list(dict.fromkeys(receiver.name for receiver in worst))[:_MOST_RECEIVERS]
    return list(dict.fromkeys(receiver.name for receiver in receptions if receiver.name in chosen))


def _table(title: str, grid: Grid) -> Iterator[RenderableType]:
    yield Text(f"\n{title}", "bold")
    if not grid.rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), collapse_padding=True)
    rows = [[cell.text + ("*" if cell.is_void else "") for cell in row.cells] for row in grid.rows]
    for column, cells in zip(grid.columns, zip(*rows, strict=True), strict=True):
        if column.is_text:
            table.add_column(column.heading, overflow="fold")
        else:
            # Where room is short, names break before any number does.
            width = max(_HEADING_WIDTH, *map(len, cells))
            lines = fill(column.heading, width, break_long_words=False)
            table.add_column(lines, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    yield table


def _hop_grids(found: list[Scenario]) -> Iterator[tuple[str, Grid]]:
    for scenario in found:
        if receiver := slowest_receiver(scenario):
            title = f"Each hop to {receiver.name}, the slowest receiver, with {receiver.traffic}"
            if any(len(path.hops) > MOST_HOPS for path in receiver.paths):
                title += f" (the {MOST_HOPS} slowest hops)"
            yield f"{scenario.title}: {title}" if len(found) > 1 else title, hop_grid(receiver)


def _stream_grids(results: Results, found: list[Scenario]) -> Iterator[tuple[str, Grid]]:
    sections = [(scenario, section) for scenario in found for section in scenario.sections]
    if len(sections) > _MOST_TABLES or results.study:
        return
    for scenario, section in sections:
        title = f"{scenario.title}: {section.title}" if len(found) > 1 else section.title
        names = _worst_receivers(section)
        is_cut, count = len(names) < len(section.receivers), len(section.receivers)
        if is_cut or section.has_repeats:
            yield title + (f", at all {count} receivers" if count > 1 else ""), brief_grid(section)
            title = f"The worst {len(names)} receivers" if is_cut else "Each trial"
        yield title, brief_receiver_grid(section, names)
    yield from _hop_grids(found)


def summary(results: Results) -> Iterator[RenderableType]:
    runs = {"": results}
    found = scenarios(runs)
    grids = list(_stream_grids(results, found))
    grids += [(pairs.title, pair_grid(pairs, is_brief=True)) for pairs in pair_sections(runs)]
    for title, grid in grids:
        yield from _table(title, grid)
    for title, grid, notes in benchmark_tables(runs):
        grids.append((title, grid))
        yield from _table(title, grid)
        yield from (Text(f" {note}", "dim") for note in notes)
    if any(cell.is_void for _, grid in grids for row in grid.rows for cell in row.cells):
        yield Text(" * not valid", "yellow")
    yield Text("\n" + "\n".join([*conclusions(results), *unseen_words(*found)]))
