"""How busy the hosts were while they were watched."""

import weakref
from collections import Counter
from collections.abc import Mapping, Sequence

from mcastlab.backends.hosts.agent import Agent
from mcastlab.backends.hosts.assignment import Assignment
from mcastlab.backends.hosts.node import HostNode
from mcastlab.backends.network import MachineLoad


def shared_hosts(assignment: Assignment, kernels: Mapping[str, str]) -> dict[str, str]:
    """Returns the hosts whose CPUs belong to the lab, with their kernels.

    A router on a machine of its own is what is measured.
    """
    nodes_on = Counter(kernels[place.host] for place in assignment.places.values())
    testers = assignment.plan.named("sender") + assignment.plan.named("receiver")
    return {
        place.host: kernels[place.host]
        for name, place in assignment.places.items()
        if name in testers or nodes_on[kernels[place.host]] > 1
    }


def lab_load(loads: Mapping[str, MachineLoad], shared: Mapping[str, str]) -> MachineLoad:
    """Returns the load of the busiest shared host, with every daemon's time."""
    of_shared = [loads[host].cpu for host in shared]
    busiest = max(of_shared, key=lambda cpu: (cpu.saturated, cpu.peak)).model_copy()
    busiest.paused_s = max(cpu.paused_s or 0 for cpu in of_shared)
    busiest.outside_s = max(cpu.outside_s or 0 for cpu in of_shared)
    busiest.busy_daemons = [name for cpu in of_shared for name in cpu.busy_daemons]
    busiest.daemon_wait_s = {
        name: waited for cpu in of_shared for name, waited in cpu.daemon_wait_s.items()
    }
    busiest.daemon_cpu_s = {
        name: used for load in loads.values() for name, used in load.cpu.daemon_cpu_s.items()
    }
    return MachineLoad(
        cpu=busiest,
        duration_s=max(load.duration_s for load in loads.values()),
        interrupts_s=None,
        backlog_drops=sum(
            {kernel: loads[host].backlog_drops for host, kernel in shared.items()}.values()
        ),
        clock_step_s=max((loads[host].clock_step_s for host in shared), key=abs),
    )


class HostsWatch:
    def __init__(self, nodes: Sequence[HostNode], shared: Mapping[str, str]) -> None:
        self._shared = shared
        daemons: dict[Agent, list[tuple[str, int]]] = {node.agent: [] for node in nodes}
        for node in nodes:
            daemons[node.agent] += [
                (f"{node.name}/{daemon.name}", daemon.process.pid) for daemon in node.daemons
            ]
        self._watches = {agent: agent.begin("watch", own) for agent, own in daemons.items()}
        for agent, watch in self._watches.items():
            weakref.finalize(self, watch.close)
            agent.answer(watch)

    def sample(self) -> None:
        for watch in self._watches.values():
            watch.offer("sample")

    def read(self) -> MachineLoad:
        for watch in self._watches.values():
            watch.offer("read")
        loads = {
            agent.host: MachineLoad.model_validate(agent.answer(watch))
            for agent, watch in self._watches.items()
        }
        return lab_load(loads, self._shared)
