"""The experiment that a study describes."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import product
from os import PathLike
from typing import Any

from mcastlab.backends.network import Blueprint
from mcastlab.errors import InputError, Located, Problems, choose
from mcastlab.experiment.model import (
    Batch,
    Cell,
    Experiment,
    Multicast,
    Together,
    VariantRun,
    digest_of,
)
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import asked_forwarder, routers, variant_forwarder
from mcastlab.forwarders.planning import (
    check_all_apply,
    given_options,
    located,
    plan_variant,
    with_run_options,
)
from mcastlab.forwarders.registry import declared_options, is_file_name
from mcastlab.plan import Plan
from mcastlab.plan.workload import check_background, check_traffic
from mcastlab.results.thresholds import TRIAL_CRITERIA, parse_thresholds
from mcastlab.spec import limits, units
from mcastlab.spec.catalog import load
from mcastlab.spec.impairment import SYNONYMS, parse_settings
from mcastlab.spec.modes import MODES, TREE_OPTIONS
from mcastlab.spec.origin import Place
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.profiles import load_profile
from mcastlab.spec.random_schedules import draw_name
from mcastlab.spec.study import Study
from mcastlab.spec.topology import Topology
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.variant import LAB_OPTIONS, RESERVED_NAMES, Variant, check_distinct

_TRAFFIC_KEYS = ("payload", "pps", "count", "load", "duration")


def _listed(study: Study, name: str) -> list[Any]:
    """Returns a study's setting as a list. A single item will do for a list of one."""
    value = getattr(study, name)
    items = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not items:
        raise InputError(f"{name} is empty.")
    return items


def _row(keywords: object) -> Traffic:
    if not isinstance(keywords, Mapping) or set(keywords) - set(_TRAFFIC_KEYS):
        raise InputError(
            f"{keywords!r} is not a dictionary with keys from {', '.join(_TRAFFIC_KEYS)}."
        )
    return Traffic.of(**keywords)


def _traffic(study: Study, is_emulated: bool) -> list[Traffic]:
    if isinstance(study.traffic, str | PathLike):
        return load_profile(str(study.traffic), is_emulated)
    problems, rows = Problems(), []
    listed = study.origin.whole["traffic"]
    for index, keywords in enumerate(_listed(study, "traffic")):
        with (listed[index] if isinstance(listed.content, list) else listed).blamed(problems):
            rows.append(_row(keywords))
    problems.raise_if_any()
    return rows


def _background(text: str | None, plan: Plan) -> PairTest | None:
    if text is None:
        return None
    test, sender = PairTest.parse(str(text)), plan.named("sender")[0]
    names = {
        "SENDER": sender,
        "FARTHEST": max(plan.paths_from(sender), key=lambda path: path.hops).receiver,
    }
    test = replace(
        test,
        client=names.get(test.client, test.client),
        servers=tuple(names.get(server, server) for server in test.servers),
    )
    check_background(test, plan)
    return test


def _topologies(study: Study, allow_python: bool, problems: Problems) -> Iterator[Topology]:
    names, origin = [], study.origin
    for index, source in enumerate(_listed(study, "topologies")):
        with origin.of("topologies", index).blamed(problems):
            if not isinstance(source, Topology):
                source = load(source, origin.folder, allow_python=allow_python or not origin.folder)
            topology = _with_events_of(study, source)
            if topology.name in names:
                raise InputError(f"two topologies are named {topology.name}.")
            names.append(topology.name)
            yield topology


def _with_events_of(study: Study, source: Topology) -> Topology:
    topology = copy(source)
    topology.events = [*source.events, *study.events]
    places = [
        owner.origin.of("events", index)
        for owner in (source, study)
        for index in range(len(owner.events))
    ]
    topology.origin = replace(source.origin, places={**source.origin.places, "events": places})
    return topology


def _check_name(study: Study) -> None:
    if not (isinstance(study.name, str) and study.name.strip() and study.name.isprintable()):
        raise InputError(f"the study's name {study.name!r} must be printable text.")


def _check_repeats(study: Study) -> None:
    if not (type(study.repeats) is int and study.repeats >= 1):
        raise InputError(f"repeats must be a whole number from 1 up, not {study.repeats!r}.")


def _check_switch(study: Study, name: str) -> None:
    if not isinstance(value := getattr(study, name), bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def _check_words(study: Study, what: str, known: Sequence[str]) -> None:
    problems = Problems()
    for word in _listed(study, what):
        with problems.catching():
            choose(f"each of {what}", word, known)
    problems.raise_if_any()


def _check_impairments(study: Study) -> None:
    problems = Problems()
    for index, settings in enumerate(_listed(study, "impairments")):
        if not isinstance(settings, Mapping):
            raise InputError(
                'impairments is a list of dictionaries, such as [{}, {"delay": "10ms"}].'
            )
        with study.origin.whole["impairments"][index].blamed(problems):
            parse_settings(settings)
    problems.raise_if_any()


def _check_overlay(study: Study) -> None:
    if not isinstance(study.overlay, Mapping):
        raise InputError('overlay is a dictionary, such as {"tunnel": "tcp"}.')
    for name in study.overlay:
        if name in RESERVED_NAMES and name not in TREE_OPTIONS:
            raise InputError(
                f"{name} is no key of overlay, which takes tree, fanout and the forwarders' options."
            )


def _check_thresholds(study: Study) -> None:
    problems, place = Problems(), study.origin.whole["thresholds"]
    with problems.catching():
        parse_thresholds(place.drop_unknown(study.thresholds, TRIAL_CRITERIA, problems))
    problems.raise_if_any()


_CHECKS: dict[str, Callable[[Study], object]] = {
    "name": _check_name,
    "topologies": lambda study: _listed(study, "topologies"),
    "repeats": _check_repeats,
    "together": lambda study: _check_switch(study, "together"),
    "per_hop": lambda study: _check_switch(study, "per_hop"),
    "modes": lambda study: _check_words(study, "modes", MODES),
    "routers": lambda study: _check_words(study, "routers", routers()),
    "impairments": _check_impairments,
    "overlay": _check_overlay,
    "background": lambda study: _listed(study, "background"),
    "thresholds": _check_thresholds,
}


def _sound_part(study: Study, problems: Problems) -> Study:
    """Returns a copy with the default for each setting that is wrong, so that the checks can go on."""
    sound, defaults = copy(study), Study("study", topologies=[])
    sound.repeats = units.plain(study.repeats)
    for keyword, check in _CHECKS.items():
        with study.origin.whole[keyword].blamed(problems) as own:
            with own.catching():
                check(sound)
            if own.found:
                setattr(sound, keyword, getattr(defaults, keyword))
    return sound


def _option_names(used: Iterable[Forwarder]) -> list[str]:
    """Returns the options of the forwarders in use, and of all that have a name."""
    names = [name for forwarder in used for name in forwarder.option_names]
    return list(dict.fromkeys([*declared_options(), *names]))


def _named_variant(study: Study, name: str, keywords: object, allow_python: bool) -> Variant:
    variant, folder = Variant.named(name, keywords), study.origin.folder
    is_from_yaml, file = (
        study.origin.whole["variants"][name].parts,
        variant.options.get("forwarder"),
    )
    if is_from_yaml and is_file_name(file) and not allow_python:
        raise InputError(
            f"{file!r} would be run as Python, and a YAML study runs no code. "
            "If you trust that file, give --allow-python."
        )
    problems = Problems()
    with problems.catching(name):
        variant = located(variant, folder if is_from_yaml else None)
        forwarder, place = variant_forwarder(variant), study.origin.whole["variants"][name]
        known = ["mode", *LAB_OPTIONS, *_option_names([forwarder])]
        options = place.drop_unknown(variant.options, known, problems, SYNONYMS)
        given_options(forwarder, replace(variant, options=options))
    problems.raise_if_any()
    return variant


def _variants(study: Study, allow_python: bool, problems: Problems) -> dict[str, Variant]:
    """Returns the study's variants, by the part of a cell's key that stands for each."""
    modes, native = _listed(study, "modes"), _listed(study, "routers")
    if study.variants is None:
        return {
            f"{mode}/{router}": Variant(mode, {"router": router})
            for mode in modes
            for router in (native if mode == "native" else ["auto"])
        }
    variants, listed = {}, study.origin.whole["variants"]
    with listed.blamed(problems) as own:
        if (modes, native) != (list(Study.modes), list(Study.routers)):
            own.add("each variant names its mode and router, so leave modes and routers out.")
        if not (isinstance(study.variants, Mapping) and study.variants):
            raise InputError('variants is a dictionary, such as {"ip": {"mode": "native"}}.')
        for name, keywords in study.variants.items():
            with listed[name].blamed(problems, "variants"):
                variants[name] = _named_variant(study, name, keywords, allow_python)
        check_distinct(variants.values())
    # Without any, the topologies are still checked.
    return variants or {"": Variant("native")}


@contextmanager
def _checking_on(topology: Topology, place: Place, problems: Problems) -> Iterator[None]:
    """Names the topology in each problem, unless that lies in the topology's own file."""
    own = Problems()
    with own.catching():
        yield
    for problem in own.found:
        if isinstance(problem, Located) and problem.file != topology.origin.whole.file:
            problems.add(Located(problem.file, problem.line, f"{topology.name}: {problem.text}"))
        else:
            with place.blamed(problems, topology.name):
                raise InputError(problem)


def _options_place(study: Study, impairments: int, variant: Variant) -> Place:
    """Returns the place in the study's file that gives a variant its options."""
    whole = study.origin.whole
    common, own = whole["impairments"][impairments], whole["variants"][variant.name]
    parts = {**common.parts, **whole["overlay"].parts, **own.parts}
    if variant.name:
        # One that --variant gave is on no line.
        return own.holding(parts) if own.parts else Place(content=parts)
    has_router = variant.options.get("router") != "auto"
    return (whole["routers"] if has_router else common).holding(parts)


def expand(study: Study, *, allow_python: bool = False) -> Experiment:
    """Crosses all that the study lists. Raises with all that is wrong.

    Only with `allow_python` may a YAML study name a topology in a Python file.
    """
    problems, rows, rows_if_emulated = Problems(), [], []
    problems.found += study.origin.faults
    study, whole = _sound_part(study, problems), study.origin.whole
    with whole["traffic"].blamed(problems, "traffic"):
        rows = _traffic(study, False)
        rows_if_emulated = _traffic(study, True) if study.traffic == "quick" else rows
    variants = _variants(study, allow_python, problems)
    topologies = list(_topologies(study, allow_python, problems)) if study.topologies else []
    backgrounds = _listed(study, "background")
    conditions = _listed(study, "impairments")
    senders = sum(node.role == "sender" for topology in topologies for node in topology.nodes)
    # What is missing for a problem counts as one, so that the limit bounds the checks too.
    sizes = (max(senders, len(topologies)), len(rows) or 1, study.repeats)
    total = math.prod((*sizes, len(conditions), len(backgrounds), len(variants)))
    if total > limits.MAX_STUDY_TRIALS:
        problem = f"{total:,} trials is past a study's limit of {limits.MAX_STUDY_TRIALS:,}."
        problems.add(whole["repeats"].locate(problem))
        problems.raise_if_any()

    blueprints, batches, batches_if_emulated = list[Blueprint](), list[Batch](), list[Batch]()
    settled: dict[str, tuple[Variant, int]] = {}
    networks = product(topologies, enumerate(conditions))
    for number, (topology, (position, impairments)) in enumerate(networks):
        settled, tests = {}, []
        for key, variant in variants.items():
            with _checking_on(topology, _options_place(study, position, variant), problems):
                variant = with_run_options(variant, {**impairments, **study.overlay})
                plan = plan_variant(variant, topology)
                settled[key] = variant, len(blueprints)
                blueprints.append(Blueprint(plan, asked_forwarder(variant), {}))
        if not settled:
            continue
        for row in rows:
            with _checking_on(topology, whole["traffic"], problems):
                check_traffic(row, plan, together=study.together)
        for index, text in enumerate(backgrounds):
            with _checking_on(topology, whole["background"][index], problems):
                tests.append(_background(text, plan))
        if not problems.found:
            for (index, test), repeat in product(enumerate(tests), range(study.repeats)):
                for made, traffic in ((batches, rows), (batches_if_emulated, rows_if_emulated)):
                    runs = (
                        VariantRun(
                            variant,
                            place,
                            _cells((number, index, repeat), key, plan, traffic, study),
                        )
                        for key, (variant, place) in settled.items()
                    )
                    made.append(Batch(test, repeat, tuple(runs)))
    if settled:
        with whole["overlay"].blamed(problems):
            planned = [variant for variant, _ in settled.values()]
            known = [*TREE_OPTIONS, *_option_names(map(variant_forwarder, planned))]
            options = whole["overlay"].drop_unknown(study.overlay, known, problems)
            check_all_apply(options, planned)
    problems.raise_if_any()
    named = list(study.variants or ())
    digest = digest_of(
        study.name,
        list(map(Together, rows)) if study.together else rows,
        backgrounds,
        blueprints,
        named,
    )
    experiment = Experiment(
        study.name, batches, batches_if_emulated, blueprints, named, digest, is_study=True
    )
    return experiment.timing_each_hop() if study.per_hop else experiment


def _cells(
    batch: tuple[int, int, int], variant: str, plan: Plan, rows: list[Traffic], study: Study
) -> tuple[Cell, ...]:
    network, background, repeat = batch
    senders = ["all senders"] if study.together else plan.named("sender")
    return tuple(
        Cell(
            f"{network}/{background}/{repeat}/{variant}/{sender}/{row_number}",
            Together(row) if study.together else Multicast(sender, row),
            draw_name(repeat, network, background, sender_number, row_number),
        )
        for sender_number, sender in enumerate(senders)
        for row_number, row in enumerate(rows)
    )
