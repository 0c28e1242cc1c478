"""Finds the trials of a run that differ along one axis, and in nothing else but their variant."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mcastlab.analysis import axes
from mcastlab.analysis.axes import Axis
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.scenarios import Scenario, StreamSection, TrialEntry, by_rank
from mcastlab.plan.model import Plan
from mcastlab.results import Trial
from mcastlab.results.conditions import UNIMPAIRED, Conditions, LinkAspect, name_conditions
from mcastlab.results.labels import show_axis_value

# It has no `read` of its own, since only a report knows the name of a trial's conditions.
CONDITIONS = Axis("conditions", "Conditions", "conditions", lambda *_: None, is_numeric=False)
_SETTING_OF = {axis: setting for setting, axis in axes.LINK_AXES.items()}
# Where a variant stands on the axis of an option that it does not have.
_NO_PLACE = "n/a"
# An axis with more names than this gives several sweeps.
_MOST_NAMES = 48


@dataclass(frozen=True)
class SweepLine:
    """One variant along an axis. Along an option, the variants that differ only in that option."""

    label: str
    # Whose colour and marker it takes.
    variant: str
    # By rising value. Along group size, a value may have several samples of a backbone's receivers.
    points: dict[float, list[Trial]]


@dataclass(frozen=True)
class Sweep:
    axis: Axis
    # A name for what all its trials share: "tree_e, delay 5 ms, 64 B at 1,000 packets/s".
    held: str
    lines: list[SweepLine]
    # The titles of the scenarios that it covers.
    scenarios: frozenset[str]
    # The trials of variants that have no place on the axis, such as native mode along fan-out.
    references: dict[str, list[Trial]] = field(default_factory=dict)
    # On an axis that is not numeric: the names of the places 0, 1 and so on.
    names: Sequence[str] = ()

    @property
    def places(self) -> list[float]:
        return sorted({place for line in self.lines for place in line.points})

    @property
    def trials(self) -> list[Trial]:
        return [trial for line in self.lines for trials in line.points.values() for trial in trials]


class _Located(NamedTuple):
    scenario: Scenario
    section: StreamSection
    entry: TrialEntry[Trial]


def _joined(*names: str) -> str:
    return ", ".join(filter(None, names))


def _titles(members: Iterable[_Located]) -> frozenset[str]:
    return frozenset(member.scenario.title for member in members)


def _family(plan: Plan, topology: str, axis: Axis) -> str:
    """Names what the topologies along an axis have in common."""
    if axis is axes.GROUP_SIZE:
        return plan.backbone or topology.partition(":")[0]
    if axis is axes.HOPS and axes.is_chain(plan):
        return "chains"
    return topology


def _conditions_without(entry: TrialEntry[Trial], name: str | None) -> Conditions:
    return tuple(aspect for aspect in entry.conditions if aspect.name != name)


def _held_traffic(section: StreamSection, axis: Axis) -> list[tuple[str, Hashable]]:
    """Returns each traffic's name and exact value. Payloads are compared by rate, and by load."""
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


def _by_links(members: list[_Located], axis: Axis) -> list[list[_Located]]:
    """Splits trials by which links have the swept impairment. Trials without it go with each part."""
    plain, groups = [], dict[Hashable, list[_Located]]()
    for member in members:
        aspects = {aspect.name: aspect for aspect in member.entry.conditions}
        if not isinstance(swept := aspects.get(_SETTING_OF.get(axis, "")), LinkAspect):
            plain.append(member)
        elif swept.value is not None:
            groups.setdefault(swept.directions, []).append(member)
    return [plain + group for group in groups.values()] or [plain]


def _line_key(entry: TrialEntry[Trial], axis: Axis) -> Hashable:
    if axis.part != "variant":
        return entry.variant
    others = axes.values_of(entry.trial, entry.plan, axes.variant_axes([entry.plan]))
    others.pop(axis.name, None)
    return entry.run, entry.trial.group, *others.items()


def _numeric_sweep(axis: Axis, held: str, members: list[_Located]) -> Sweep | None:
    """Returns `None` unless a line has two points, and each point is of one variant and network."""
    grouped: dict[Hashable, dict[float, list[TrialEntry[Trial]]]] = {}
    references: dict[str, list[Trial]] = {}
    for entry in by_rank(member.entry for member in members):
        if isinstance(place := axis.read(entry.trial, entry.plan), int | float):
            grouped.setdefault(_line_key(entry, axis), {}).setdefault(place, []).append(entry)
        else:
            references.setdefault(entry.variant, []).append(entry.trial)
    # Only samples of one backbone are alike enough to share a point.
    is_mixed = any(
        len({(entry.variant, entry.plan.backbone or entry.trial.topology) for entry in entries}) > 1
        for line in grouped.values()
        for entries in line.values()
    )
    if is_mixed or all(len(line) < 2 for line in grouped.values()):
        return None
    lines = []
    for line in grouped.values():
        names = list(dict.fromkeys(line[place][0].variant for place in sorted(line)))
        points = {place: [entry.trial for entry in line[place]] for place in sorted(line)}
        label = f"{names[0]} to {names[-1]}" if len(names) > 1 else names[0]
        lines.append(SweepLine(label, names[0], points))
    return Sweep(axis, held, lines, _titles(members), references)


def _along_numbers(axis: Axis, members: list[_Located]) -> Iterator[Sweep]:
    groups: dict[tuple[str, Conditions, tuple[str, Hashable]], list[_Located]] = {}
    for member in members:
        scenario, section, entry = member
        # A program's rate and payload are what it happened to send.
        if axis.part != "traffic" or not section.is_watched:
            network = _family(entry.plan, scenario.topology, axis)
            network += f" from {scenario.sender}" if scenario.sender else ""
            conditions = _conditions_without(entry, _SETTING_OF.get(axis))
            for traffic in _held_traffic(section, axis):
                groups.setdefault((network, conditions, traffic), []).append(member)
    if axis.part == "links":
        names = name_conditions(conditions for _, conditions, _ in groups)
    else:
        names = {entry.conditions: entry.conditions_name for *_, entry in members}
    for (network, conditions, (traffic_name, _)), group in groups.items():
        held = _joined(network, names[conditions], traffic_name)
        parts = _by_links(group, axis)
        yield from filter(None, (_numeric_sweep(axis, held, part) for part in parts))


def _by_rate(line: SweepLine) -> SweepLine:
    return replace(line, points={trials[0].intended_pps: trials for trials in line.points.values()})


def _name_on(axis: Axis, entry: TrialEntry[Trial]) -> str:
    if axis is CONDITIONS:
        return entry.conditions_name or UNIMPAIRED
    if axis.name == "background":
        # Its commands are too long for a tick.
        briefs = (aspect.brief for aspect in entry.conditions if aspect.name == axis.name)
        return next(briefs, "none").removeprefix("beside ")
    return show_axis_value(axis.read(entry.trial, entry.plan)) or _NO_PLACE


def _held_along_names(axis: Axis, member: _Located) -> tuple[str, Hashable]:
    """Returns a name for what stays the same along an axis of names, and its exact value."""
    scenario, section, entry = member
    network = "" if axis is axes.TOPOLOGY else scenario.topology
    if scenario.sender and axis not in (axes.TOPOLOGY, axes.SENDER):
        network += f" from {scenario.sender}"
    if axis is CONDITIONS:
        return _joined(network, section.title), None
    rest, conditions = _conditions_without(entry, axis.name), entry.conditions_name
    if axis.part == "conditions":
        conditions = _joined(*(aspect.brief for aspect in rest))
    return _joined(network, conditions, section.title), rest


def _along_names(axis: Axis, members: list[_Located]) -> Iterator[Sweep]:
    groups = collect((_held_along_names(axis, member), member) for member in members)
    for (held, _), group in groups.items():
        by_name = collect((_name_on(axis, member.entry), member) for member in group)
        if len(by_name.keys() - {_NO_PLACE}) < 2:
            continue
        for start in range(0, len(by_name), _MOST_NAMES):
            names = list(by_name)[start : start + _MOST_NAMES]
            points: dict[str, dict[float, list[Trial]]] = {}
            for place, name in enumerate(names):
                for entry in by_rank(member.entry for member in by_name[name]):
                    points.setdefault(entry.variant, {}).setdefault(place, []).append(entry.trial)
            lines = [SweepLine(variant, variant, own) for variant, own in points.items()]
            covered = _titles(member for name in names for member in by_name[name])
            yield Sweep(axis, held, lines, covered, names=names)


def sweeps_along(axis: Axis, scenarios: Iterable[Scenario]) -> list[Sweep]:
    """Returns every set of trials that has two places or more on the axis."""
    if axis is axes.RATE:
        # The rate is swept as the load, at one payload.
        return [
            replace(sweep, axis=axis, lines=list(map(_by_rate, sweep.lines)))
            for sweep in sweeps_along(axes.LOAD, scenarios)
        ]
    members = [
        _Located(scenario, section, entry)
        for scenario in scenarios
        for section in scenario.sections
        for entry in section.entries
    ]
    if not axis.is_numeric:
        return list(_along_names(axis, members))
    is_varied = axes.varying(((entry.trial, entry.plan) for *_, entry in members), [axis])
    return list(_along_numbers(axis, members)) if is_varied else []
