"""Which forwarder a variant asks for, whatever the machine can run."""

from mcastlab.errors import InputError, choose
from mcastlab.forwarders import forwarders
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.ospf import over_ospf
from mcastlab.forwarders.own_overlay import OWN_OVERLAY
from mcastlab.plan import Plan, make_plan
from mcastlab.spec.modes import OVERLAY_OPTIONS, ROUTING_OPTIONS
from mcastlab.spec.topology import Topology
from mcastlab.spec.variant import Variant


def routers() -> list[str]:
    return ["auto", *forwarders("native")]


def wanted_forwarder(plan: Plan, asked: str | Forwarder) -> Forwarder:
    """The forwarder that was asked for, or for "auto" the mode's usual one.

    Raises if it could not run this plan on any kernel.
    """
    offered = forwarders(plan.mode)
    is_over_ospf = plan.routing == "ospf"
    if is_over_ospf and plan.mode == "native" and not isinstance(asked, Forwarder):
        if asked not in ("auto", "frr"):
            raise InputError(
                f"{asked} goes by static routes. With routing by ospf, the router is frr."
            )
        asked = "frr"
    if isinstance(asked, Forwarder):
        forwarder = asked
        choose(f"the mode for {forwarder.name}", plan.mode, [forwarder.mode])
    elif asked != "auto":
        forwarder = offered[choose(f"the forwarder in {plan.mode} mode", asked, offered)]
        if plan.has_own_overlay:
            raise InputError(f"{plan.topology} brings its own overlay, so {asked} cannot run it.")
    elif plan.has_own_overlay:
        forwarder = OWN_OVERLAY
    else:
        forwarder = next(forwarder for forwarder in offered.values() if forwarder.is_usual)
    if reason := forwarder.refusal(plan):
        raise InputError(f"{forwarder.name} cannot run {plan.topology}: {reason}")
    return over_ospf(forwarder) if is_over_ospf else forwarder


def substitute_for(forwarder: Forwarder, asked: str | Forwarder) -> str | None:
    """The name of what may stand in for it. Nothing may for one that the user named."""
    return forwarder.substitute if asked == "auto" else None


def asked_forwarder(variant: Variant) -> str | Forwarder:
    """What the variant names, or "auto". A router counts only in native mode."""
    router = choose("router", variant.options.get("router", "auto"), routers())
    return variant.options.get("forwarder") or (router if variant.mode == "native" else "auto")


def plan_variant(variant: Variant, topology: Topology) -> Plan:
    """Plans the topology, or raises with all that keeps the variant from running on it."""
    impairments = dict(variant.options)
    group, rendezvous = impairments.pop("group", None), impairments.pop("rendezvous", None)
    relays = {name: impairments.pop(name, None) for name in OVERLAY_OPTIONS}
    routes = {name: impairments.pop(name, None) for name in ROUTING_OPTIONS}
    named = [impairments.pop(name, None) for name in ("router", "forwarder")]
    # Also in other modes, so that a run compares like with like.
    if "frr" in named and routes["routing"] is None:
        routes["routing"] = "ospf"
    if asked_forwarder(variant) == "frr" and routes["routing"] != "ospf":
        raise InputError(
            f"frr gets its routes from ospf, so routing cannot be {routes['routing']}."
        )
    plan = make_plan(
        topology,
        variant.mode,
        group=group,
        rendezvous=rendezvous,
        impairments=impairments,
        relays=relays,
        routes=routes,
    )
    wanted_forwarder(plan, asked_forwarder(variant))
    return plan
