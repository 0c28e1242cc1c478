"""What each link costs a route."""

from collections.abc import Sequence

from mcastlab.plan.model import Link
from mcastlab.spec.limits import MAX_COST
from mcastlab.spec.modes import Routing


def _milliseconds(link: Link) -> float:
    """Returns the cost, or else the mean delay of both directions, since routes are symmetric."""
    return link.cost or 500 * (link.forward.delay_s + link.backward.delay_s)


def ospf_costs(links: Sequence[Link]) -> list[int]:
    """Returns whole costs. If a link has only a delay, all are scaled by a power of ten."""
    values = list(map(_milliseconds, links))
    has_delays = any(link.cost is None and _milliseconds(link) for link in links)
    scales = (1000, 100, 10) if has_delays else ()
    scale = next((scale for scale in scales if scale * max(values) <= MAX_COST), 1)
    return [max(1, round(scale * value)) for value in values]


def link_metrics(links: Sequence[Link], routing: Routing) -> list[int]:
    if routing == "ospf":
        return ospf_costs(links)
    return [round(1e6 * _milliseconds(link)) if routing == "delay" else 0 for link in links]
