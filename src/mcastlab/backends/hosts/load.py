"""How busy the hosts were while they were watched."""

import weakref
from collections import Counter
from collections.abc import Mapping, Sequence

from mcastlab.backends.hosts.assignment import Assignment
from mcastlab.backends.hosts.node import HostNode
from mcastlab.backends.network import MachineLoad


def shared_hosts(job: Assignment, kernels: Mapping[str, str]) -> dict[str, str]:
    """The hosts whose CPUs belong to the lab, with their kernels.

    A router on a machine of its own is what is measured.
    """
    nodes_on = Counter(kernels[place.host] for place in job.places.values())
    testers = job.plan.named("sender") + job.plan.named("receiver")
    return {
        place.host: kernels[place.host]
        for name, place in job.places.items()
        if name in testers or nodes_on[kernels[place.host]] > 1
    }


def lab_load(loads: Mapping[str, MachineLoad], shared: Mapping[str, str]) -> MachineLoad:
    """The load of the busiest shared host, with every daemon's time."""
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
        self._numbers = {node.agent: next(node.agent.numbers) for node in nodes}
        answers = []
        for agent, number in self._numbers.items():
            daemons = [
                (f"{node.name}/{daemon.name}", daemon.process.pid)
                for node in nodes
                for daemon in node.daemons
                if node.agent is agent
            ]
            answers.append((agent, agent.begin("watch", number, daemons)))
            weakref.finalize(self, agent.tell, "forget_watch", number)
        for agent, answer in answers:
            agent.finish(answer)

    def sample(self) -> None:
        for agent, number in self._numbers.items():
            agent.tell("sample", number)

    def read(self) -> MachineLoad:
        answers = {
            agent: agent.begin("read_watch", number) for agent, number in self._numbers.items()
        }
        loads = {
            agent.host: MachineLoad.model_validate(agent.finish(answer))
            for agent, answer in answers.items()
        }
        return lab_load(loads, self._shared)
