"""Any metric against any axis of a study, with intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mcastlab.analysis import axes
from mcastlab.analysis.sweeps import Sweep
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import Looks, Panel, Plot
from mcastlab.report.figures.marks import (
    VariantLine,
    heights,
    left_out_words,
    legend_for,
    marks_of,
    says_nothing,
)
from mcastlab.report.text.phrases import and_list, sentences
from mcastlab.results.labels import lower_first, upper_first
from mcastlab.results.metrics import Metric

_MOST_NAMES_BESIDE, _MOST_PANELS_BESIDE = 4, 3


def _lines(sweep: Sweep, looks: Looks) -> Iterator[VariantLine]:
    """Yields a level line for each reference, and then the sweep's own lines."""
    ends = sweep.places[0], sweep.places[-1]
    for variant, trials in sweep.references.items():
        look = looks[variant]._replace(marker="")
        yield VariantLine(variant, look, [(end, trials) for end in ends])
    places = {line.variant: line.points for line in sweep.lines}

    def shifted(variant: str, place: float) -> float:
        present = [other for other in looks if place in places.get(other, ())]
        return place + scales.side_by_side(present.index(variant), len(present))

    for line in sweep.lines:
        points = [
            (shifted(line.variant, place) if sweep.names else place, trials)
            for place, trials in line.points.items()
        ]
        yield VariantLine(line.label, looks[line.variant], points, is_joined=not sweep.names)


def axis_figure(
    sweep: Sweep,
    looks: Looks,
    shown_metrics: Sequence[Metric],
    receiver: str | None = None,
    *,
    is_asked: bool = False,
) -> Iterator[Plot]:
    """Yields a figure with a panel for each metric that says something, or was asked for."""
    lines, title, names = list(_lines(sweep, looks)), sweep.axis.title, sweep.names
    x = scales.of_names(title, names) if names else scales.for_values(title, sweep.places)
    panels, shown, left_out = [], [], []
    for metric in shown_metrics:
        marks = [mark for line in lines for mark in marks_of(line, metric, receiver)]
        if not heights(marks) or (says_nothing(marks) and not is_asked):
            left_out.append(left_out_words(metric, marks))
        else:
            panels.append(Panel(x, scales.for_metric(metric, marks), marks))
            shown.append(metric)
    if not panels:
        return
    is_wide = len(x.names) > _MOST_NAMES_BESIDE
    beside = 1 if is_wide else 2 if len(panels) == 4 else _MOST_PANELS_BESIDE
    rows = [panels[start : start + beside] for start in range(0, len(panels), beside)]
    if is_wide:
        unnamed = replace(x, label="", names=dict.fromkeys(x.names, ""))
        rows[:-1] = [[replace(row[0], x=unnamed)] for row in rows[:-1]]
    trials = sweep.trials
    axis = "group size" if sweep.axis is axes.GROUP_SIZE else lower_first(title.partition(" (")[0])
    topic = and_list([lower_first(metric.label) for metric in shown])
    has_receivers = any(not metric.of_trial for metric in shown)
    has_samples = any(
        len({trial.topology for trial in some}) > 1 for line in lines for _, some in line.points
    )
    is_timed = any(metric.is_timing for metric in shown)
    valid, sound = sum(trial.valid for trial in trials), sum(trial.is_sound for trial in trials)
    caption = sentences(
        f"{topic if topic.startswith('p9') else upper_first(topic)} against {axis}:",
        f"{sweep.held}.",
        f"At {receiver}." if receiver and has_receivers else "",
        "A receiver's figures are averaged over all receivers."
        if has_receivers and not receiver and any(len(trial.receivers) > 1 for trial in trials)
        else "",
        "Each sample of receivers counts once." if has_samples else "",
        f"{valid} of {len(trials)} trials are valid." if valid < len(trials) else "",
        f"{sound} of {len(trials)} trials have valid timings."
        if is_timed and sound < valid
        else "",
        *left_out,
    )
    keys = legend_for({line.label: line.look for line in lines}, panels)
    subject = sentences(sweep.held.partition(", ")[0], shown[0].name if is_asked else "")
    name, height = f"{subject} against {sweep.axis.name}", 96 if len(rows) > 1 else 112
    yield Plot(name, caption, keys, rows, is_wide=is_wide, panel_height=height)
