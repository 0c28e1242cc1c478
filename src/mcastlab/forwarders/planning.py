"""Plans a variant, with its forwarder's options checked and written into the plan."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcastlab.errors import InputError, Problems, running_users_code, suggestion
from mcastlab.forwarders import registry
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import (
    OSPF_ROUTER,
    asked_forwarder,
    forwarder_for_plan,
    variant_forwarder,
    wanted_forwarder,
)
from mcastlab.forwarders.command import with_whole_paths
from mcastlab.plan import Plan, make_plan
from mcastlab.plan.model import MTU, Tunnels
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.modes import ROUTING_OPTIONS, TREE_OPTIONS, TREES_WITH_FANOUT
from mcastlab.spec.options import OptionLabel, OptionValue
from mcastlab.spec.topology import Topology
from mcastlab.spec.variant import LAB_OPTIONS, Variant


def located(variant: Variant, folder: Path | None = None) -> Variant:
    """Makes the paths that a variant names whole, so that any process finds the files."""
    options, folder = dict(variant.options), folder or Path()
    named = options.get("forwarder")
    if isinstance(named, os.PathLike) or (isinstance(named, str) and registry.is_file_name(named)):
        options["forwarder"] = str((folder / os.path.expanduser(named)).absolute())  # noqa: PTH111
    if options.get("command") is not None:
        options["command"] = with_whole_paths(options["command"], folder)
    return replace(variant, options=options)


def with_run_options(variant: Variant, common: Mapping[str, Any]) -> Variant:
    """Adds the run's options that apply to the variant. The variant's own win."""
    own, forwarder = variant.options, variant_forwarder(variant)
    applying = {*LAB_OPTIONS, *forwarder.option_names}
    if forwarder.tree:
        applying -= {*TREE_OPTIONS}
    if isinstance(own.get("tree"), str) and own["tree"] not in TREES_WITH_FANOUT:
        applying -= {"fanout"}
    if own.get("routing") == "ospf" or OSPF_ROUTER in (own.get("router"), own.get("forwarder")):
        # A protocol is then held against the static routes that the run's flags describe.
        applying -= {"routing", "reroute"}
    inherited = {name: value for name, value in common.items() if name in applying}
    return replace(variant, options={**inherited, **own})


def check_all_apply(common: Mapping[str, Any], variants: Iterable[Variant]) -> None:
    """Refuses an option of the whole run that none of its forwarders has.

    One for another mode is let pass, so that the same flags serve for every --mode.
    """
    used, problems = [variant_forwarder(variant) for variant in variants], Problems()
    for name, value in common.items():
        if value is None or any(name in forwarder.option_names for forwarder in used):
            continue
        if name in TREE_OPTIONS:
            overlays = [forwarder for forwarder in used if forwarder.mode == "overlay"]
            if overlays and all(forwarder.tree for forwarder in overlays):
                with problems.catching():
                    _check_shape(overlays[0], {name: value})
        elif name not in LAB_OPTIONS:
            owners = _owners(name)
            modes = {owner.mode for owner in owners} or {"overlay", used[0].mode}
            if lacking := [forwarder for forwarder in used if forwarder.mode in modes]:
                problems.add(_no_such_option(lacking[-1], name))
    problems.raise_if_any()


def without_other_modes_options(variant: Variant) -> Variant:
    """Drops the options that only the forwarders of another mode have."""
    if variant.mode == "overlay":
        return variant
    foreign = registry.declared_options("overlay").keys() - variant_forwarder(variant).option_names
    kept = {name: value for name, value in variant.options.items() if name not in foreign}
    return replace(variant, options=kept)


def _owners(option: str) -> list[Forwarder]:
    return [owner for owner in registry.forwarders().values() if option in owner.option_names]


def _no_such_option(forwarder: Forwarder, name: str) -> str:
    owners = _owners(name)
    if owners and all(owner.mode != forwarder.mode for owner in owners):
        return f"{name} is for {owners[0].mode} mode, not {forwarder.mode}."
    if owners:
        return f"{name} is an option of {', '.join(owner.name for owner in owners)}, not of {forwarder.name}."
    hint = suggestion(name, [*forwarder.option_names, *LAB_OPTIONS])
    hint = hint or f" Its own are: {', '.join(forwarder.option_names) or 'none'}."
    return f"{name!r} is no option of the lab or of {forwarder.name}.{hint}"


def _check_shape(forwarder: Forwarder, options: Mapping[str, Any]) -> None:
    for name in TREE_OPTIONS:
        if forwarder.tree and options.get(name) not in (None, forwarder.tree):
            raise InputError(
                f"{name} is no option of {forwarder.name}, whose peers form a {forwarder.tree}."
            )


def given_options(forwarder: Forwarder, variant: Variant) -> dict[str, OptionValue]:
    """Reads the values that the variant gives to the forwarder's options."""
    declared, problems = {option.name: option for option in forwarder.options}, Problems()
    given = {}
    for name, value in variant.forwarder_options.items():
        with problems.catching():
            if name not in declared:
                raise InputError(_no_such_option(forwarder, name))
            given[name] = declared[name].parse(value)
    with problems.catching():
        _check_shape(forwarder, variant.options)
    problems.raise_if_any()
    return given


def _options_in_force(forwarder: Forwarder, variant: Variant) -> dict[str, Any]:
    """Returns the plan's fields for the forwarder's options: as given, implied, or by default."""
    given, values, labels = given_options(forwarder, variant), {}, {}
    with running_users_code(f"the forwarder {forwarder.name}"):
        implied = forwarder.check_options(given) or {}
        for option in forwarder.options:
            value = {**given, **implied}.get(option.name, option.parse(option.default))
            values[option.name] = value
            labels[option.name] = option.label(value, is_implied=option.name in implied)
    if variant.mode == "overlay" and (command := variant.options.get("command")):
        values["command"] = command
        labels["command"] = OptionLabel(title="Command", words=f"as {command}")
    return {"options": values, "option_labels": labels}


def _plan_network(variant: Variant, topology: Topology, forwarder: Forwarder | None) -> Plan:
    options = variant.options
    routes = {name: options.get(name) for name in ROUTING_OPTIONS}
    # Also in other modes, so that a run compares like with like.
    if OSPF_ROUTER in (options.get("router"), options.get("forwarder")):
        routes["routing"] = routes["routing"] or "ospf"
        if variant.mode == "native" and routes["routing"] != "ospf":
            raise InputError(
                f"{OSPF_ROUTER} gets its routes from ospf, so routing cannot be {routes['routing']}."
            )
    shape = forwarder.tree if forwarder else None
    return make_plan(
        topology,
        variant.mode,
        group=options.get("group"),
        rendezvous=options.get("rendezvous"),
        impairments={name: value for name, value in options.items() if name in SETTINGS},
        relays={} if shape else {name: options.get(name) for name in TREE_OPTIONS},
        routes=routes,
        shape=shape,
    )


def _try_plugin(forwarder: Forwarder, plan: Plan) -> None:
    """Calls a plug-in's pure functions, so that a fault shows before its network is built."""
    forwarder.services(plan)
    with running_users_code(f"the forwarder {forwarder.name}"):
        registry.check_needs(forwarder, forwarder.needs_for(plan))
        if forwarder.tunnel_frames:
            forwarder.tunnel_frames(plan, MTU)


def plan_variant(variant: Variant, topology: Topology) -> Plan:
    """Plans the topology, or raises with all that keeps the variant from running on it."""
    problems, named = Problems(), None
    with problems.catching():
        named = variant_forwarder(variant)
        fields = _options_in_force(named, variant)
    with problems.catching():
        plan = _plan_network(variant, topology, named)
    if problems.found or named is None:
        raise problems.error()
    asked = asked_forwarder(variant)
    if (forwarder := forwarder_for_plan(plan, asked, named)) is not named:
        fields = _options_in_force(forwarder, variant)
    plan = plan.model_copy(update=fields)
    plan.counter_titles = dict(forwarder.counters)
    with running_users_code(f"the forwarder {forwarder.name}"):
        plan.tunnels = forwarder.tunnels(plan)
    if not isinstance(plan.tunnels, Tunnels):
        raise InputError(f"the tunnels of {forwarder.name} must return a Tunnels.")
    wanted = wanted_forwarder(plan, asked)
    if wanted.source:
        _try_plugin(wanted, plan)
    return plan
