"""Any quantity against any axis of a study, with intervals."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from mcastlab.analysis import axes
from mcastlab.analysis.axes import Axis
from mcastlab.analysis.conditions import UNIMPAIRED
from mcastlab.analysis.estimates import Quantity
from mcastlab.analysis.scenarios import Column, Scenario
from mcastlab.analysis.sweeps import Sweep, sweeps
from mcastlab.report.figures.charts import (
    Looks,
    Panel,
    Plot,
    Scale,
    heights,
    keys_for,
    named_scale,
    scale_for,
    sentences,
    side_by_side,
)
from mcastlab.report.figures.estimate_marks import (
    Line,
    left_out_words,
    marks_of,
    says_nothing,
    scale_of_quantity,
)
from mcastlab.results import Trial

# It has no `read` of its own: a column knows the name of its conditions.
CONDITIONS = Axis("conditions", "Conditions", "conditions", lambda *_: None, is_numeric=False)
# Where a variant stands that an option does not apply to.
_NO_PLACE = "n/a"
_MOST_NAMES, _MOST_NAMES_BESIDE, _MOST_PANELS_BESIDE = 48, 4, 3


@dataclass(frozen=True)
class Comparison:
    """Trials that differ along one axis, and in nothing else but their variant."""

    axis: Axis
    # What they share, in words.
    held: str
    x: Scale
    lines: list[Line]
    # Variants that have no place on the axis, such as native mode along fan-out.
    references: list[Line]
    # The titles of the scenarios that it covers.
    scenarios: frozenset[str]

    @property
    def trials(self) -> list[Trial]:
        return [trial for line in self.lines for _, trials in line.points for trial in trials]

    @property
    def place_count(self) -> int:
        return len(self.x.names or {place for line in self.lines for place, _ in line.points})


def _of_sweep(sweep: Sweep, axis: Axis, looks: Looks) -> Comparison:
    lines = [
        Line(
            series.label,
            looks[series.variant],
            [
                (trials[0].intended_pps if axis is axes.RATE else place, trials)
                for place, trials in series.points.items()
            ],
        )
        for series in sweep.series
    ]
    places = [place for line in lines for place, _ in line.points]
    ends = min(places), max(places)
    references = [
        Line(variant, looks[variant]._replace(marker=""), [(end, trials) for end in ends])
        for variant, trials in sweep.references.items()
    ]
    covered = frozenset(scenario.title for scenario in sweep.scenarios)
    return Comparison(axis, sweep.held, scale_for(axis.title, places), lines, references, covered)


def _name_on(axis: Axis, column: Column[Trial]) -> str:
    if axis is CONDITIONS:
        return column.conditions_name or UNIMPAIRED
    if axis.name == "background":
        # Its commands are too long for a tick.
        briefs = (aspect.brief for aspect in column.conditions if aspect.name == axis.name)
        return next(briefs, "none").removeprefix("beside ")
    value = axis.read(column.trial, column.plan)
    return ("on" if value else "off") if isinstance(value, bool) else str(value or _NO_PLACE)


def _held(axis: Axis, scenario: Scenario, column: Column[Trial]) -> tuple[str, Hashable]:
    """What is the same along an axis of names, apart from the traffic: in words, and exactly."""
    network = "" if axis is axes.TOPOLOGY else scenario.topology
    if scenario.sender and axis not in (axes.TOPOLOGY, axes.SENDER):
        network += f" from {scenario.sender}"
    if axis is CONDITIONS:
        return network, None
    rest = tuple(aspect for aspect in column.conditions if aspect.name != axis.name)
    words = column.conditions_name
    if axis.part == "conditions":
        words = ", ".join(aspect.brief for aspect in rest)
    return ", ".join(filter(None, (network, words))), rest


def _by_names(found: Sequence[Scenario], axis: Axis, looks: Looks) -> Iterator[Comparison]:
    groups: dict[tuple[str, Hashable], dict[str, list[tuple[str, Column[Trial]]]]] = {}
    for scenario in found:
        for section in scenario.sections:
            for column in section.columns:
                words, exactly = _held(axis, scenario, column)
                key = ", ".join(filter(None, (words, section.title))), exactly
                at_name = groups.setdefault(key, {}).setdefault(_name_on(axis, column), [])
                at_name.append((scenario.title, column))
    for (held, _), group in groups.items():
        if len(group.keys() - {_NO_PLACE}) < 2:
            continue
        for start in range(0, len(group), _MOST_NAMES):
            names = list(group)[start : start + _MOST_NAMES]
            points: dict[str, list[tuple[float, Sequence[Trial]]]] = {}
            for place, name in enumerate(names):
                columns = [column for _, column in group[name]]
                variants = [each for each in looks if any(one.variant == each for one in columns)]
                for rank, variant in enumerate(variants):
                    trials = [column.trial for column in columns if column.variant == variant]
                    shifted = place + side_by_side(rank, len(variants))
                    points.setdefault(variant, []).append((shifted, trials))
            lines = [Line(each, looks[each], own, is_joined=False) for each, own in points.items()]
            covered = frozenset(title for name in names for title, _ in group[name])
            yield Comparison(axis, held, named_scale(axis.title, names), lines, [], covered)


def comparisons(
    found: list[Scenario], wanted: Sequence[Axis], looks: Looks
) -> dict[Axis, list[Comparison]]:
    """All that there are along each of those axes."""
    swept, along = sweeps(found), {}
    for axis in wanted:
        if axis.is_numeric:
            own = (
                each for each in swept if each.axis is (axes.LOAD if axis is axes.RATE else axis)
            )
            along[axis] = [_of_sweep(sweep, axis, looks) for sweep in own]
        else:
            along[axis] = list(_by_names(found, axis, looks))
    return along


def _lower(words: str) -> str:
    return words if words[:2].isupper() else words[:1].lower() + words[1:]


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def axis_figure(
    comparison: Comparison,
    quantities: Sequence[Quantity],
    receiver: str | None = None,
    *,
    is_asked: bool = False,
) -> Iterator[Plot]:
    """A panel for each quantity that says something, or that was asked for and is known."""
    lines = [*comparison.references, *comparison.lines]
    panels, shown, left_out = [], [], []
    for quantity in quantities:
        marks = [mark for line in lines for mark in marks_of(line, quantity, receiver)]
        if not heights(marks) or (says_nothing(marks) and not is_asked):
            left_out.append(left_out_words(quantity, marks))
        else:
            panels.append(Panel(comparison.x, scale_of_quantity(quantity, marks), marks))
            shown.append(quantity)
    if not panels:
        return
    is_wide = len(comparison.x.names) > _MOST_NAMES_BESIDE
    beside = 1 if is_wide else 2 if len(panels) == 4 else _MOST_PANELS_BESIDE
    rows = [panels[start : start + beside] for start in range(0, len(panels), beside)]
    if is_wide:
        unnamed = replace(comparison.x, label="", names=dict.fromkeys(comparison.x.names, ""))
        rows[:-1] = [[replace(row[0], x=unnamed)] for row in rows[:-1]]
    trials, title = comparison.trials, comparison.axis.title.partition(" (")[0]
    axis = "group size" if comparison.axis is axes.GROUP_SIZE else _lower(title)
    topic = _joined([_lower(quantity.label) for quantity in shown])
    has_receivers = any(not quantity.of_trial for quantity in shown)
    has_samples = any(
        len({trial.topology for trial in some}) > 1 for line in lines for _, some in line.points
    )
    is_timed = any(quantity.is_timing for quantity in shown)
    valid, sound = sum(each.valid for each in trials), sum(each.is_sound for each in trials)
    caption = sentences(
        f"{topic if topic.startswith('p9') else topic[0].upper() + topic[1:]} against {axis}:",
        f"{comparison.held}.",
        f"At {receiver}." if receiver and has_receivers else "",
        "A receiver's figures are averaged over all receivers."
        if has_receivers and not receiver and any(trial.receivers[1:] for trial in trials)
        else "",
        "Each sample of receivers counts once." if has_samples else "",
        f"{valid} of {len(trials)} trials are valid." if valid < len(trials) else "",
        f"{sound} of {len(trials)} trials have valid timings."
        if is_timed and sound < valid
        else "",
        *left_out,
    )
    looks = {line.label: line.look for line in lines}
    keys = keys_for(looks, panels)
    subject = sentences(comparison.held.partition(", ")[0], shown[0].name if is_asked else "")
    yield Plot(
        f"{subject} against {comparison.axis.name}",
        caption,
        keys,
        rows,
        is_wide=is_wide,
        panel_height=96 if rows[1:] else 112,
    )
