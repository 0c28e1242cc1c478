"""Hands half of the kernel's forwarding to a second CPU, for a rate that one cannot carry.

Forwarding runs within the sender's system call. Receive packet steering on a link ends that call
there. The hand-over adds a few microseconds, so such a trial is good for counts only.
"""

from collections.abc import Iterable

from mcastlab.backends.network import Network
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.mcastperf import SenderStats
from mcastlab.measure.stream.commands import Stream
from mcastlab.measure.stream.testers import Testers
from mcastlab.plan.model import Path, Plan
from mcastlab.spec.traffic import Traffic

Ends = tuple[str, str]

_REHEARSAL_PORT, _REHEARSAL_S = 7707, 0.05
# Link crossings a second that any machine manages on one CPU, and the share of one that is too much.
_SURELY_FINE, _TOO_BUSY = 150_000, 0.8
# Sending a packet costs about as much as this many crossings.
_SENDING = 2


def halfway(plan: Plan, sender: str, paths: Iterable[Path]) -> list[Ends]:
    """Returns the links beyond which half of the work lies. In a tree, one may not be enough."""
    stress = plan.link_stress(sender)
    beyond: dict[Ends, set[Ends]] = {}
    for links in (path.links() for path in paths):
        for index, ends in enumerate(links):
            beyond.setdefault(ends, set()).update(links[index:])
    work = {ends: sum(stress[link] for link in links) for ends, links in beyond.items()}
    wanted = (stress.total() + _SENDING) / 2
    chosen = [min(work, key=lambda ends: abs(work[ends] - wanted))]
    for ends in sorted(work, key=work.__getitem__, reverse=True):
        is_apart = all(beyond[ends].isdisjoint(beyond[other]) for other in chosen)
        if is_apart and sum(work[other] for other in chosen) + work[ends] <= wanted + 0.5:
            chosen.append(ends)
    return chosen


def is_needed(network: Network, conditions: StreamConditions) -> bool:
    """Finds by a short rehearsal whether one CPU is too few. Daemons spread work by themselves."""
    plan, traffic = conditions.plan, conditions.traffic
    crossings = traffic.intended_pps * plan.link_stress(conditions.flow.sender).total()
    has_relays = plan.overlay and not plan.tunnels.in_kernel
    if has_relays or conditions.links or crossings < _SURELY_FINE or not network.has_second_cpu:
        return False
    count = min(traffic.count, 5000, max(100, round(traffic.intended_pps * _REHEARSAL_S)))
    with Testers(network, Stream(plan, conditions.flow, _REHEARSAL_PORT)) as testers:
        testers.start_receivers()
        sender = testers.start_sender(
            Traffic(traffic.payload_bytes, traffic.intended_pps, count), conditions.ttl, 1
        )
        (stats,) = testers.results(SenderStats, [sender], COMMAND_TIMEOUT_S)
    return (stats.send_cpu_us or 0) * traffic.intended_pps > _TOO_BUSY * 1e6
