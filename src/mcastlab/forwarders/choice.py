"""Which forwarder a variant asks for, whatever the machine can run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcastlab.errors import InputError, choose
from mcastlab.forwarders import registry
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.command import FROM_COMMAND, command_forwarder
from mcastlab.forwarders.container_overlay import CONTAINER_OVERLAY
from mcastlab.forwarders.files import BUNDLED_COPIES, bundled_copies, using_copies
from mcastlab.forwarders.ospf import over_ospf
from mcastlab.plan import Plan
from mcastlab.spec.modes import Mode
from mcastlab.spec.variant import Variant

# The only router that takes its routes from OSPF.
OSPF_ROUTER = "frr"


def routers() -> list[str]:
    return ["auto", *registry.forwarders("native")]


def asked_forwarder(variant: Variant) -> str | Forwarder:
    """Returns the forwarder that the variant names, or "auto". A router counts only in native mode."""
    router = choose("router", variant.options.get("router", "auto"), routers())
    if variant.mode == "overlay" and variant.options.get("command") is not None:
        return FROM_COMMAND
    return variant.options.get("forwarder") or (router if variant.mode == "native" else "auto")


def _find(asked: str | Forwarder, mode: Mode, options: Mapping[str, Any]) -> Forwarder:
    if asked == FROM_COMMAND and options.get("command") is not None:
        return command_forwarder(options["command"], options)
    if asked == "auto":
        return next(own for own in registry.shipped().values() if own.is_usual and own.mode == mode)
    forwarder = asked if isinstance(asked, Forwarder) else registry.find(str(asked), mode)
    choose(f"the mode for {forwarder.name}", mode, [forwarder.mode])
    return forwarder


def variant_forwarder(variant: Variant) -> Forwarder:
    """Returns the forwarder that the variant names, or else its mode's usual one."""
    return _find(asked_forwarder(variant), variant.mode, variant.options)


def forwarder_for_plan(plan: Plan, asked: str | Forwarder, named: Forwarder) -> Forwarder:
    """Returns `named`, or the forwarder that OSPF or the topology's own overlay calls for."""
    if isinstance(asked, Forwarder):
        return named
    if plan.routing == "ospf" and plan.mode == "native" and named.source is None:
        if asked not in ("auto", OSPF_ROUTER):
            raise InputError(
                f"{asked} goes by static routes. With routing by ospf, the router is {OSPF_ROUTER}."
            )
        return registry.shipped()[OSPF_ROUTER]
    if plan.has_own_overlay and asked != "auto":
        raise InputError(f"{plan.topology} brings its own overlay, so {named.name} cannot run it.")
    return CONTAINER_OVERLAY if plan.has_own_overlay else named


def wanted_forwarder(plan: Plan, asked: str | Forwarder) -> Forwarder:
    """Returns the forwarder that is to run a plan. Raises if no kernel would let it."""
    forwarder = forwarder_for_plan(plan, asked, _find(asked, plan.mode, plan.options))
    if forwarder.implementation:
        forwarder = replace(forwarder.implementation(plan), source=forwarder.source)
    if reason := forwarder.refusal(plan):
        raise InputError(f"{forwarder.name} cannot run {plan.topology}: {reason}")
    if forwarder.source:
        forwarder = using_copies(forwarder, bundled_copies(), BUNDLED_COPIES)
    return over_ospf(forwarder) if plan.routing == "ospf" else forwarder


def substitute_for(forwarder: Forwarder, asked: str | Forwarder) -> str | Forwarder | None:
    """Returns the forwarder's substitute. A named one may get only another implementation."""
    may_stand_in = asked == "auto" or isinstance(forwarder.substitute, Forwarder)
    return forwarder.substitute if may_stand_in else None
