"""Which figures a report has by itself: no more than a reader can use, unless all are asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mcastlab.analysis import axes
from mcastlab.analysis.grouping import group_by
from mcastlab.analysis.scenarios import Scenario, sections_of
from mcastlab.analysis.sweeps import CONDITIONS, Sweep, sweeps_along
from mcastlab.report.figures.against_axis import axis_figure
from mcastlab.report.figures.along_path import path_figure
from mcastlab.report.figures.charts import Chart, Looks
from mcastlab.report.figures.distributions import channel_figure, distribution_figure
from mcastlab.report.figures.hops import hops_figure
from mcastlab.report.figures.load import load_figures
from mcastlab.report.figures.receivers import receiver_figure
from mcastlab.report.figures.timeline import badness, close_look, outage_timeline
from mcastlab.report.network.figure import network_figure
from mcastlab.results import metrics
from mcastlab.results.metrics import LOSS, MEAN_STRETCH, MEDIAN, MOST_STRESS, TAIL

# With more scenarios, each network has the figures of its worst one alone.
_MOST_SCENARIOS = 6
# With more kinds of traffic than this, each has only its table.
_MOST_SECTIONS = 8
_MOST_PER_AXIS = 3
_USUAL = (LOSS, MEDIAN, TAIL)
# Load and hops have figures of their own. Conditions come last, for what no other axis has shown.
_SHOWN_ALONG = {
    axes.GROUP_SIZE: (
        *(metrics.TOTAL_COPIES, metrics.MEAN_STRESS, MOST_STRESS),
        *(MEAN_STRETCH, metrics.MOST_STRETCH, MEDIAN),
    ),
    **dict.fromkeys(axes.LINK_AXES.values(), _USUAL),
    axes.FANOUT: (MOST_STRESS, MEAN_STRETCH, MEDIAN),
    axes.REROUTE: (metrics.WORST_OUTAGE, LOSS),
    axes.PAYLOAD: _USUAL,
    axes.SENDER: (LOSS, MEDIAN, MEAN_STRETCH),
    CONDITIONS: (LOSS, MEDIAN),
}


@dataclass
class Chapter:
    """A scenario and its figures. It has none if the page shows only its tables."""

    scenario: Scenario
    network: Chart | None = None
    others: Sequence[Chart] = ()
    # One for each section, or none at all.
    of_sections: Sequence[Chart] = ()

    def __iter__(self) -> Iterator[Chart]:
        return filter(None, (self.network, *self.others, *self.of_sections))


def _network_name(scenario: Scenario) -> str:
    """Returns a name that all samples of a backbone's receivers share."""
    return scenario.plans[0].backbone or scenario.topology


def _severity(scenario: Scenario) -> tuple[object, ...]:
    ranks = (badness(trial, receiver) for trial in scenario.trials for receiver in trial.receivers)
    return len(scenario.receivers), max(ranks)


def _along_axes(scenarios: list[Scenario], looks: Looks, *, everything: bool) -> Iterator[Chart]:
    networks = {scenario.title: _network_name(scenario) for scenario in scenarios}
    options = axes.forwarder_axes(plan for scenario in scenarios for plan in scenario.plans)
    shown = _SHOWN_ALONG | {axis: _USUAL for axis in options if axis.is_numeric}
    swept: set[str] = set()

    def merit(sweep: Sweep) -> tuple[int, int]:
        return len(sweep.places), sum(trial.is_sound for trial in sweep.trials)

    for axis, shown_metrics in shown.items():
        some = sweeps_along(axis, scenarios)
        if axis.part in ("links", "variant") or axis is axes.SENDER:
            some = [sweep for sweep in some if len(sweep.places) > 2]
        if not everything:
            if axis is axes.PAYLOAD and sweeps_along(axes.LOAD, scenarios):
                continue
            if axis is CONDITIONS:
                some = [sweep for sweep in some if not sweep.scenarios <= swept]
            by_network = group_by(some, lambda sweep: networks[min(sweep.scenarios)])
            some = [max(alike, key=merit) for alike in by_network][:_MOST_PER_AXIS]
        for sweep in some:
            swept |= sweep.scenarios if axis.part == "links" else set()
            yield from axis_figure(sweep, looks, shown_metrics)


def _distributions(scenarios: list[Scenario], looks: Looks, *, everything: bool) -> Iterator[Chart]:
    pools = group_by(
        (scenario for scenario in scenarios if len(scenario.receivers) > 1),
        lambda scenario: (_network_name(scenario), scenario.conditions, len(scenario.receivers)),
    )
    if not everything:
        by_network = group_by(pools, lambda pool: _network_name(pool[0]))[:_MOST_SCENARIOS]
        pools = [max(alike, key=lambda pool: len(pool[0].receivers)) for alike in by_network]
    for pool in pools:
        yield from distribution_figure(_network_name(pool[0]), pool, looks)


def overview_charts(scenarios: list[Scenario], looks: Looks, *, everything: bool) -> list[Chart]:
    return [
        *_along_axes(scenarios, looks, everything=everything),
        *hops_figure(scenarios, looks),
        *_distributions(scenarios, looks, everything=everything),
    ]


def chapter_charts(scenarios: list[Scenario], looks: Looks, *, everything: bool) -> list[Chapter]:
    detailed = scenarios
    if len(scenarios) > _MOST_SCENARIOS and not everything:
        worst = (max(alike, key=_severity) for alike in group_by(scenarios, _network_name))
        detailed = sorted(worst, key=_severity, reverse=True)[:_MOST_SCENARIOS]
    has_sections = everything or len(sections_of(scenarios)) <= _MOST_SECTIONS

    def chapter(scenario: Scenario) -> Chapter:
        if scenario not in detailed:
            return Chapter(scenario)
        others = [
            *load_figures(scenario, looks, every_receiver=everything),
            *outage_timeline(scenario, looks),
            *close_look(scenario, looks),
            *path_figure(scenario),
            *channel_figure(scenario, looks),
        ]
        sections = scenario.sections if has_sections else []
        of_sections = [receiver_figure(scenario.title, section, looks) for section in sections]
        return Chapter(scenario, network_figure(scenario, looks), others, of_sections)

    return list(map(chapter, scenarios))
