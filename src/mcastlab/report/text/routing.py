"""Says how a network is routed, on the page and before a run."""

from mcastlab.plan.model import Plan
from mcastlab.spec.units import show_time


def describe_routing(plan: Plan) -> str:
    """Returns how a plan is routed, or nothing for static routes by hops."""
    if plan.timers:
        return f"FRR's OSPF chooses the routes, with {plan.timers.name} timers: {plan.timers}."
    words = "" if plan.routing == "hops" else "Routes are static, by the links' costs and delays. "
    if plan.reroute_s is not None:
        words += (
            f"Static routes are planned anew {show_time(plan.reroute_s)} after a link changes. "
            "That is a model of an ideal control plane, and no protocol."
        )
    return words.strip()
