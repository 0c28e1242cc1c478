"""Distributions of stretch, stress, delivery spread and channel-change time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean

from mcastlab.analysis.scenarios import Scenario, StreamSection, sections_of
from mcastlab.report.figures import scales
from mcastlab.report.figures.charts import Look, Looks, Panel, Plot, Scale, Series
from mcastlab.report.figures.marks import PERCENTILES, legend_for
from mcastlab.report.text.phrases import sentences
from mcastlab.results import Trial
from mcastlab.results.metrics import MOST_STRESS, is_above_one


def cumulative(samples: Sequence[Sequence[float]], look: Look) -> Series:
    """Returns the percentage of values at or below each value. Every sample weighs the same."""
    weights: dict[float, float] = {}
    for sample in samples:
        for value, count in Counter(sample).items():
            weights[value] = weights.get(value, 0) + 100 * count / len(sample) / len(samples)
    values = sorted(weights)
    shares = accumulate(weights[value] for value in values)
    return Series(look, [*values[:1], *values], [0, *shares] if values else [], "steps")


def _shares_panel(x: Scale, y_label: str, curves: Sequence[Series]) -> Panel:
    return Panel(x, Scale(y_label, (0, 104)), curves)


def _stretches(trial: Trial) -> list[float]:
    stretches = (receiver.delay_stretch for receiver in trial.receivers)
    return [stretch for stretch in stretches if stretch is not None]


def _stresses(trial: Trial) -> list[float]:
    return [link.copies for link in trial.link_stress or ()]


def _cost_panel(
    alike: Sequence[Scenario],
    looks: Looks,
    read: Callable[[Trial], list[float]],
    labels: tuple[str, str],
) -> Iterator[Panel]:
    """Yields the distribution of a cost, unless no valid trial has a value."""
    curves = []
    for variant, look in looks.items():
        # A network counts once, however many of its trials were valid.
        by_network = (scenario.variants.get(variant, []) for scenario in alike)
        valid = ([trial for trial in trials if trial.valid] for trials in by_network)
        samples = ([value for trial in trials for value in read(trial)] for trials in valid)
        if filled := list(filter(None, samples)):
            curves.append(cumulative(filled, look))
    values = [value for curve in curves for value in curve.xs]
    if values:
        x, least, most = scales.for_values(labels[0], values), min(1, *values), max(1, *values)
        margin = 0.05 * (most - least)
        x = replace(x, limits=(least - margin, most + margin))
        yield _shares_panel(x, labels[1], curves)


def _spread_panel(alike: Sequence[Scenario], looks: Looks) -> tuple[list[Panel], str]:
    """Returns a panel and its caption, at the traffic that most variants have sound trials of."""
    by_traffic: dict[str, dict[str, list[Trial]]] = {}
    for section in sections_of(alike):
        for entry in (entry for entry in section.entries if entry.trial.delivery_spread_us):
            variants = by_traffic.setdefault(section.title, {})
            variants.setdefault(entry.variant, []).append(entry.trial)

    def merit(traffic: str) -> int:
        return sum(
            any(trial.is_sound for trial in trials) for trials in by_traffic[traffic].values()
        )

    if (traffic := max(by_traffic, key=merit, default=None)) is None:
        return [], ""
    curves, every = [], [trial for trials in by_traffic[traffic].values() for trial in trials]
    for variant, trials in by_traffic[traffic].items():
        sound = [trial for trial in trials if trial.is_sound]
        spreads = [trial.delivery_spread_us for trial in sound or trials]
        means = [fmean(getattr(spread, name) for spread in spreads) for name in PERCENTILES]
        shares = list(PERCENTILES.values())
        curves.append(Series(looks[variant], means, shares, is_hollow=not sound))
    values = (value for curve in curves for value in curve.xs)
    x = scales.for_values("Delivery spread (µs)", values, may_be_log=True)
    words = (
        f"Delivery spread is the time from a packet's first receiver to its last, with {traffic}. "
        "Its marks are the least, p50, p90, p99 and the most, each a mean over trials. "
        f"{sum(trial.is_sound for trial in every)} of {len(every)} trials have valid timings."
    )
    return [_shares_panel(x, "Packets (%)", curves)], words


def distribution_figure(name: str, alike: Sequence[Scenario], looks: Looks) -> Iterator[Plot]:
    """Pools scenarios that differ only in their sender, or in their sample of receivers."""
    stresses = list(_cost_panel(alike, looks, _stresses, ("Link stress", "Links in use (%)")))
    costs = [*_cost_panel(alike, looks, _stretches, ("Delay stretch", "Receivers (%)")), *stresses]
    trials = [trial for scenario in alike for trial in scenario.trials]
    has_copies = any(map(is_above_one, MOST_STRESS.values(trials)))
    # A panel in which every value is 1, or a stress that only loss has lowered, is told in words.
    plain = [
        panel
        for panel in costs
        if panel.x.limits == (1, 1) or (panel in stresses and not has_copies)
    ]
    costs = [panel for panel in costs if panel not in plain]
    spreads, spread_words = _spread_panel(alike, looks)
    if not (panels := costs + spreads):
        return
    is_known = all(
        trial.link_stress and all(found.path for found in trial.receivers) for trial in trials
    )
    where = "throughout" if is_known else "where it is known"
    caption = sentences(
        f"Cumulative distributions on {name}, with {len(alike[0].receivers)} receivers"
        f"{f' and {alike[0].conditions}' if alike[0].conditions else ''}.",
        f"Each of {len(alike)} choices of sender and receivers has the same weight."
        if len(alike) > 1
        else "",
        f"Stretch and stress are from the {sum(trial.valid for trial in trials)} valid trials of "
        f"{len(trials)}."
        if costs
        else "",
        *(
            f"{panel.x.label} is {'' if panel.x.limits == (1, 1) else 'at most '}1 {where}."
            for panel in plain
        ),
        spread_words,
    )
    yield Plot(f"{name} distributions", caption, legend_for(looks, panels), [panels])


def channel_figure(scenario: Scenario, looks: Looks) -> Iterator[Plot]:
    def has_changes(section: StreamSection) -> bool:
        return any(entry.trial.channel_changes for entry in section.entries)

    if not (sections := list(filter(has_changes, scenario.sections))):
        return
    section, curves = max(sections, key=lambda section: section.pps), []
    for variant, trials in section.variants.items():
        sound = [trial for trial in trials if trial.is_sound]
        changes = [
            change.time_ms
            for trial in sound or trials
            for change in (trial.channel_changes.changes if trial.channel_changes else ())
        ]
        if times_ms := [time_ms for time_ms in changes if time_ms is not None]:
            curve = cumulative([times_ms], looks[variant])
            shares = [share * len(times_ms) / len(changes) for share in curve.ys]
            curves.append(replace(curve, ys=shares, is_hollow=not sound))
    if not curves:
        return
    times = (time_ms for curve in curves for time_ms in curve.xs)
    x = scales.for_values("From the join to the first packet (ms)", times)
    panel = _shares_panel(x, "Channel changes done (%)", curves)
    caption = (
        f"The distribution of channel-change time, with {section.title} on each channel. "
        "A line that ends below 100 % has changes that brought no packet."
    )
    keys = legend_for(looks, [panel])
    yield Plot(f"{scenario.title} channel changes", caption, keys, [[panel]])
