"""Finds the trials of a run that differ along one numeric axis, and in nothing else."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mcastlab.analysis import axes
from mcastlab.analysis.axes import Axis
from mcastlab.analysis.conditions import Conditions, LinkAspect, name_conditions
from mcastlab.analysis.scenarios import Column, Scenario, StreamSection
from mcastlab.plan.model import Plan
from mcastlab.results import Trial

_SETTING_OF = {axis: setting for setting, axis in axes.LINK_AXES.items()}


@dataclass
class Series:
    """One line: a variant, or along an option the variants that differ only in it."""

    label: str
    # Whose colour and marker it takes.
    variant: str
    # By rising value. Along group size, a value may have several samples of a backbone's receivers.
    points: dict[float, list[Trial]]


@dataclass
class Sweep:
    axis: Axis
    # What all its trials share, in words: "tree_e, delay 5 ms, 64 B at 1,000 packets/s".
    held: str
    series: list[Series]
    # The trials of variants that have no place on the axis, such as native mode along fan-out.
    references: dict[str, list[Trial]]
    # Those that its trials are of.
    scenarios: list[Scenario]

    @property
    def places(self) -> list[float]:
        return sorted({place for series in self.series for place in series.points})


class _Entry(NamedTuple):
    scenario: Scenario
    section: StreamSection
    column: Column[Trial]


def _family(plan: Plan, topology: str, axis: Axis) -> str:
    """What the topologies along an axis have in common."""
    if axis is axes.GROUP_SIZE:
        return plan.backbone or topology.partition(":")[0]
    if axis is axes.HOPS and all(len(node.interfaces) <= 2 for node in plan.nodes.values()):
        return "chains"
    return topology


def _held_conditions(column: Column[Trial], axis: Axis) -> Conditions:
    return tuple(aspect for aspect in column.conditions if aspect.name != _SETTING_OF.get(axis))


def _held_traffic(section: StreamSection, axis: Axis) -> list[tuple[str, Hashable]]:
    """In words and exactly. Payloads are compared both at one rate and at one load."""
    if section.is_watched or axis.part != "traffic":
        return [(section.title, None)]
    duration_s = section.count and round(section.count / section.pps, 2)
    length = f" for {duration_s:g} s" if duration_s else ""
    if axis is axes.LOAD:
        return [(f"{section.payload_bytes} B{length}", None)]
    # A whole number of packets a second seldom makes the very same load.
    return [
        (f"{section.pps:,.7g} packets/s{length}", section.pps),
        (f"{float(f'{section.load_mbps:.3g}'):g} Mbit/s{length}", None),
    ]


def _by_links(entries: list[_Entry], axis: Axis) -> list[list[_Entry]]:
    """Splits by which links have the swept impairment. Trials without it go with each."""
    plain, groups = [], dict[Hashable, list[_Entry]]()
    for entry in entries:
        swept = (each for each in entry.column.conditions if each.name == _SETTING_OF.get(axis))
        if not isinstance(aspect := next(swept, None), LinkAspect):
            plain.append(entry)
        elif aspect.value is not None:
            groups.setdefault(aspect.directions, []).append(entry)
    return [plain + group for group in groups.values()] or [plain]


def _series_key(column: Column[Trial], axis: Axis) -> Hashable:
    if axis.part != "variant":
        return column.variant
    others = axes.values_of(column.trial, column.plan, axes.variant_axes([column.plan]))
    others.pop(axis.name, None)
    return column.run, column.trial.group, *others.items()


def _sweep(axis: Axis, held: str, entries: list[_Entry]) -> Sweep | None:
    lines: dict[Hashable, dict[float, list[Column[Trial]]]] = {}
    references: dict[str, list[Trial]] = {}
    for column in sorted((entry.column for entry in entries), key=lambda column: column.rank):
        if isinstance(place := axis.read(column.trial, column.plan), int | float):
            lines.setdefault(_series_key(column, axis), {}).setdefault(place, []).append(column)
        else:
            references.setdefault(column.variant, []).append(column.trial)
    # Only samples of one backbone are alike enough to share a point.
    is_mixed = any(
        len({(each.variant, each.plan.backbone or each.trial.topology) for each in columns}) > 1
        for line in lines.values()
        for columns in line.values()
    )
    if is_mixed or all(len(line) < 2 for line in lines.values()):
        return None
    series = []
    for line in lines.values():
        names = list(dict.fromkeys(columns[0].variant for _, columns in sorted(line.items())))
        points = {place: [column.trial for column in line[place]] for place in sorted(line)}
        label = f"{names[0]} to {names[-1]}" if names[1:] else names[0]
        series.append(Series(label, names[0], points))
    scenarios = {id(entry.scenario): entry.scenario for entry in entries}
    return Sweep(axis, held, series, references, list(scenarios.values()))


def _along(axis: Axis, entries: list[_Entry]) -> Iterator[Sweep]:
    groups: dict[tuple[str, Conditions, tuple[str, Hashable]], list[_Entry]] = {}
    for entry in entries:
        scenario, section, column = entry
        # A program's rate and payload are what it happened to send.
        if axis.part != "traffic" or not section.is_watched:
            network = _family(column.plan, scenario.topology, axis)
            network += f" from {scenario.sender}" if scenario.sender else ""
            for traffic in _held_traffic(section, axis):
                key = network, _held_conditions(column, axis), traffic
                groups.setdefault(key, []).append(entry)
    if axis.part == "links":
        names = name_conditions(conditions for _, conditions, _ in groups)
    else:
        names = {entry.column.conditions: entry.column.conditions_name for entry in entries}
    for (network, conditions, (traffic_words, _)), group in groups.items():
        held = ", ".join(filter(None, (network, names[conditions], traffic_words)))
        yield from filter(None, (_sweep(axis, held, part) for part in _by_links(group, axis)))


def sweeps(found: list[Scenario]) -> list[Sweep]:
    """Each has a series with two points or more."""
    entries = [
        _Entry(scenario, section, column)
        for scenario in found
        for section in scenario.sections
        for column in section.columns
    ]
    trials = [(entry.column.trial, entry.column.plan) for entry in entries]
    known = axes.all_axes(plan for _, plan in trials)
    # The rate is swept as the load.
    swept = [axis for axis in known if axis.is_numeric and axis is not axes.RATE]
    return [sweep for axis in axes.varying(trials, swept) for sweep in _along(axis, entries)]
